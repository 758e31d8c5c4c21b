"""The Helm chart. Its templates are the same for every operator, and read what differs from one data file."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from kopfstand.declarations.operator import Declarations
from kopfstand.manifests.argo import health_checks
from kopfstand.manifests.chart.crd_templates import crd_templates
from kopfstand.manifests.chart.disowned import owned_elsewhere
from kopfstand.manifests.chart.values import as_json, parsed, settings_schema, with_missing
from kopfstand.manifests.files import HEADER, TEMPLATE_HEADER, Files, generated, is_copied, read
from kopfstand.manifests.rbac import rules_of, user_rules_of
from kopfstand.manifests.rights_guard import rights_guard
from kopfstand.manifests.webhooks import webhooks_of
from kopfstand.manifests.yaml import to_yaml
from kopfstand.model.json import Json

_SOURCE = Path(__file__).with_name("source")


def chart_files(operator: Declarations, crds: Sequence[Json], arguments: Sequence[str], chart: Path) -> Files:
    """What each file of the chart should hold. `arguments` tell `kopf run` what to load."""

    def source(path: Path) -> str:
        return path.read_text(encoding="utf-8").replace("OPERATOR", operator.slug)

    data = {
        "arguments": list(arguments),
        "drainTimeout": operator.settings.drain_timeout,
        "shards": operator.settings.shards,
        "rules": rules_of(operator)._asdict(),
        "rightsGuard": rights_guard("ROLE"),
        "webhooks": webhooks_of(operator),
        "converts": bool(operator.converters),
        "userRules": user_rules_of(crds),
        "ownedElsewhere": owned_elsewhere(operator),
        "uses": {
            "externals": any(handler.externals for handler in operator.handlers),
            "clusters": any(handler.remote for handler in operator.handlers),
        },
    }
    templates = sorted(_SOURCE.glob("templates/*"))
    wanted = {chart / "templates" / path.name: TEMPLATE_HEADER + source(path) for path in templates}
    monitoring = sorted(_SOURCE.glob("monitoring/*"))
    wanted |= {chart / "monitoring" / path.name: HEADER + source(path) for path in monitoring}
    wanted |= crd_templates(crds, chart, f"{operator.slug}.labels", operator.slug)
    if judged := operator.judged_kinds():
        wanted[chart / "argocd" / "health.yaml"] = HEADER + to_yaml(health_checks(judged))
    wanted[chart / "operator.yaml"] = HEADER + to_yaml(data)

    schema = yaml.safe_load(source(_SOURCE / "values.schema.yaml"))
    schema["properties"]["settings"] = settings_schema()
    alerts = list(yaml.safe_load(source(_SOURCE / "monitoring" / "alerts.yaml")))
    schema["properties"]["prometheusRule"]["properties"]["disabled"]["items"] = {"enum": alerts}
    own = parsed(chart / "values.schema.json")
    schema = own | schema | {"properties": own.get("properties", {}) | schema["properties"]}
    among = [path for path in chart.glob("templates/**/*") if not is_copied(path)]
    return generated(wanted, among) | {
        chart / "Chart.yaml": read(chart / "Chart.yaml") or source(_SOURCE / "Chart.yaml"),
        chart / "values.yaml": with_missing(chart / "values.yaml", source(_SOURCE / "values.yaml")),
        chart / "values.schema.json": as_json(schema),
    }
