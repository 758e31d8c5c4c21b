"""Objects exactly as each format version left them in etcd, and their operator.

Never regenerate the files.
"""

import json
from pathlib import Path

from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1Secret

from kopfstand import Operator
from tests.support.widgets import Widget, WidgetStatus
from tests.support.workloads import deployment


def stored(format):
    """The objects by their paths in etcd.

    0181fac wrote format 1, fb1812c format 2, 86d0ecd format 3, and release 0.3.0 format 4.
    """
    return json.loads(Path(__file__).with_name(f"stored_format_{format}.json").read_text())


def stored_operator(cleaned):
    app = Operator("Stored Operator")

    @app.reconcile(Widget, owns=[V1ConfigMap, V1Deployment, V1Secret])
    async def reconcile(obj, ctx):
        for name in obj.spec.names:
            await ctx.apply(V1ConfigMap(metadata={"name": name}, data={"key": name}), keep=name == "kept")
        await ctx.apply(V1Secret(string_data={"password": "é"}))
        await ctx.apply(deployment(ports=[{"containerPort": 80}]) | {"metadata": {"labels": {"a": "b"}}})
        ctx.set_condition("Own", True, "Set")
        return WidgetStatus(size=obj.spec.size, ports=[{"name": "web"}])

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        cleaned.append(obj.metadata.name)

    return app
