"""Rendering charts with the real helm."""

import yaml

from tests.support.process import BIN, ROOT, script

CHART = ROOT / "deploy" / "chart"


def rendered(cluster, *flags, chart=CHART):
    return [doc for doc in yaml.safe_load_all(cluster.run("helm", "template", "r", chart, *flags)) if doc]


def chart_of(cluster, folder, source):
    """The chart of an operator whose source is written to `folder/op.py`."""
    generate = BIN / "kopfstand", "generate", script(folder, source), "--chart", folder / "chart"
    cluster.run("env", f"PYTHONPATH={ROOT}", *generate)
    return folder / "chart"
