"""The Helm chart. Its templates are the same for every operator, and read what differs from one data file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from kopfstand.declarations.operator import Declarations
from kopfstand.manifests.chart.crd_templates import crd_templates
from kopfstand.manifests.chart.disowned import owned_elsewhere
from kopfstand.manifests.chart.values import as_json, parsed, settings_schema, with_missing
from kopfstand.manifests.files import HEADER, TEMPLATE_HEADER, Files, generated, is_authors, is_copied, read
from kopfstand.manifests.rbac import rules_of, user_rules_of
from kopfstand.manifests.webhooks import webhooks_of
from kopfstand.manifests.yaml import to_yaml
from kopfstand.model.json import Json

_SOURCE = Path(__file__).with_name("source")
# These templates and their values are younger than some charts, whose authors may use the same names.
_OPTIONAL = {
    "alerts.yaml": "prometheusRule",
    "dashboard.yaml": "grafanaDashboard",
    "network-policy.yaml": "networkPolicy",
    "user-roles.yaml": "userRoles",
}


def chart_files(operator: Declarations, crds: Sequence[Json], arguments: Sequence[str], chart: Path) -> Files:
    """What each file of the chart should hold. `arguments` tell `kopf run` what to load."""

    def source(path: Path) -> str:
        return path.read_text(encoding="utf-8").replace("OPERATOR", operator.slug)

    data = {
        "arguments": list(arguments),
        "drainTimeout": operator.settings.drain_timeout,
        "shards": operator.settings.shards,
        "rules": rules_of(operator)._asdict(),
        "webhooks": webhooks_of(operator),
        "converts": bool(operator.converters),
        "userRules": user_rules_of(crds),
        "ownedElsewhere": owned_elsewhere(operator),
        "uses": {
            "externals": any(handler.externals for handler in operator.handlers),
            "clusters": any(handler.remote for handler in operator.handlers),
        },
    }
    wanted = {chart / "templates" / name: TEMPLATE_HEADER + source(path) for name, path in _templates(chart)}
    monitoring = sorted(_SOURCE.glob("monitoring/*"))
    wanted |= {chart / "monitoring" / path.name: HEADER + source(path) for path in monitoring}
    wanted |= crd_templates(crds, chart, f"{operator.slug}.labels", operator.slug)
    wanted[chart / "operator.yaml"] = HEADER + to_yaml(data)

    schema = yaml.safe_load(source(_SOURCE / "values.schema.yaml"))
    schema["properties"]["settings"] = settings_schema()
    alerts = list(yaml.safe_load(source(_SOURCE / "monitoring" / "alerts.yaml")))
    schema["properties"]["prometheusRule"]["properties"]["disabled"]["items"] = {"enum": alerts}
    for value in authors_values(chart):
        del schema["properties"][value]
    own = parsed(chart / "values.schema.json")
    schema = own | schema | {"properties": own.get("properties", {}) | schema["properties"]}
    among = [path for path in chart.glob("templates/**/*") if not is_copied(path)]
    return generated(wanted, among) | {
        chart / "Chart.yaml": read(chart / "Chart.yaml") or source(_SOURCE / "Chart.yaml"),
        chart / "values.yaml": with_missing(chart / "values.yaml", source(_SOURCE / "values.yaml")),
        chart / "values.schema.json": as_json(schema),
    }


def authors_values(chart: Path) -> list[str]:
    """The values of our optional templates that this chart's own templates had taken first."""
    values, own = (
        parsed(chart / "values.yaml"),
        [path for path in chart.glob("templates/**/*") if is_authors(path)],
    )
    return [
        value
        for name, value in _OPTIONAL.items()
        if value in values
        and not _place_of(name, chart).is_file()
        and any(f".Values.{value}".encode() in path.read_bytes() for path in own)
    ]


def _templates(chart: Path) -> Iterator[tuple[str, Path]]:
    """The name in this chart and the source of each of our templates that it gets."""
    taken = authors_values(chart)
    for path in sorted(_SOURCE.glob("templates/*")):
        if _OPTIONAL.get(path.name) not in taken:
            yield _place_of(path.name, chart).name, path


def _place_of(name: str, chart: Path) -> Path:
    usual = chart / "templates" / name
    return usual.with_name(f"kopfstand-{name}") if name in _OPTIONAL and is_authors(usual) else usual
