"""CRDs as Helm templates, in our chart or someone else's.

In `templates/`, because Helm never upgrades what is in `crds/`.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from kopfstand.manifests.chart.values import as_json, parsed, with_missing
from kopfstand.manifests.files import COPIED, MARK, TEMPLATE_HEADER, Files, generated, read
from kopfstand.manifests.yaml import for_helm, to_yaml
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json

_STANDARD_LABELS = """app.kubernetes.io/name: {{ .Chart.Name | quote }}
    app.kubernetes.io/instance: {{ .Release.Name | quote }}"""

_VALUE = """# Whether this chart installs and upgrades the CRDs. Uninstalling keeps them either way.
crds:
  install: true"""


def crd_templates(crds: Sequence[Json], chart: Path, labels_template: str | None) -> dict[Path, str]:
    """The text of each CRD as a template, by its path. `labels_template` names the helper for labels."""
    labels = f'{{{{- include "{labels_template}" . | nindent 4 }}}}' if labels_template else _STANDARD_LABELS
    return {
        chart / "templates" / "crds" / f"{crd['metadata']['name']}.yaml": f"""{TEMPLATE_HEADER}\
{{{{- if dig "install" true (.Values.crds | default dict) }}}}
apiVersion: {crd["apiVersion"]}
kind: {crd["kind"]}
metadata:
  name: {crd["metadata"]["name"]}
  labels:
    {labels}
  annotations:
    # Deleting a CRD deletes all of its objects.
    helm.sh/resource-policy: keep
{for_helm(to_yaml({"spec": crd["spec"]}))}{{{{- end }}}}
"""
        for crd in crds
    }


def copy_into(crds: Sequence[Json], chart: Path) -> Files:
    """What must change in someone else's chart for it to carry `crds`."""
    if not (name := parsed(chart / "Chart.yaml").get("name")):
        raise UsageError(f"{chart} is not a Helm chart: it has no Chart.yaml with a name")
    values, schema_path = chart / "values.yaml", chart / "values.schema.json"
    if not isinstance(parsed(values).get("crds"), dict | None):
        raise UsageError(
            f"{values} has a value `crds` that is not a mapping: rename it, as we need crds.install"
        )
    # Other operators' CRDs may be here too, so only our own groups are tidied.
    groups = {crd["spec"]["group"] for crd in crds}
    ours = [path for path in chart.glob("templates/crds/*.yaml") if path.stem.partition(".")[2] in groups]
    texts = crd_templates(crds, chart, _labels_template(chart, name))
    files = generated({path: text.replace(MARK, f"{MARK} {COPIED}", 1) for path, text in texts.items()}, ours)
    files[values] = with_missing(values, _VALUE)
    schema = parsed(schema_path)
    if schema and "install" not in schema.get("properties", {}).get("crds", {}).get("properties", {}):
        value = schema.setdefault("properties", {}).setdefault("crds", {"type": "object"})
        value.setdefault("properties", {})["install"] = {"type": "boolean"}
        files[schema_path] = as_json(schema)
    return files


def _labels_template(chart: Path, name: str) -> str | None:
    """The chart's own labels, by the convention of `helm create`."""
    sources = "".join(read(path) or "" for path in sorted(chart.glob("templates/**/_*")))
    defined: list[str] = re.findall(r'define\s+"((?:[-\w.]+\.)?labels)"', sources)
    return min(
        defined, key=lambda template: (template != f"{name}.labels", template.count(".")), default=None
    )
