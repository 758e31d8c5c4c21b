"""CRDs as Helm templates, in our chart or someone else's.

They go into `templates/`, because Helm never upgrades what is in `crds/`.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from kopfstand.manifests.chart.rollback_guard import guard_for, marks_of
from kopfstand.manifests.chart.schemas import allow_install
from kopfstand.manifests.chart.values import as_json, parsed, with_missing
from kopfstand.manifests.files import COPIED, MARK, TEMPLATE_HEADER, Files, generated, read
from kopfstand.manifests.yaml import for_helm, to_stream, to_yaml
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.shape import value_at

_STANDARD_LABELS = """app.kubernetes.io/name: {{ .Chart.Name | quote }}
    app.kubernetes.io/instance: {{ .Release.Name | quote }}"""

_SEPARATOR = "---\n"
_VALUE = """# Whether this chart installs and upgrades the CRDs. Uninstalling keeps them either way.
crds:
  install: true"""


# Fails a release whose CRD lacks a version in which objects may be stored. The server would refuse that CRD
# too, but only after Helm had replaced the operator that can convert them.
_GUARD = """\
{{- $live := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "NAME" }}
{{- range dig "status" "storedVersions" list $live }}
{{- if not (has . (list VERSIONS)) }}
{{- $fix := "first run `kopfstand migrate-storage NAME` on a release that has both versions" }}
{{- fail (printf "NAME may still be stored as %s: %s" . $fix) }}
{{- end }}
{{- end }}
"""


def crd_templates(
    crds: Sequence[Json], chart: Path, labels_template: str | None, slug: str = ""
) -> dict[Path, str]:
    """The text of each CRD as a template, by its path.

    `labels_template` names the helper for labels, and `slug` the operator whose chart has the webhook.
    """
    labels = f'{{{{- include "{labels_template}" . | nindent 4 }}}}' if labels_template else _STANDARD_LABELS
    return {
        chart / "templates" / "crds" / f"{crd['metadata']['name']}.yaml": _template(crd, labels, slug)
        for crd in crds
    }


def _template(crd: Json, labels: str, slug: str) -> str:
    name, spec = crd["metadata"]["name"], dict(crd["spec"])
    versions = " ".join(f'"{version["name"]}"' for version in spec["versions"])
    injection = conversion = ""
    # The CRD of a plain kopf operator may have a conversion of its own, which stays as it is.
    if value_at(spec, ("conversion", "webhook", "clientConfig", "service", "path")) == f"/convert/{name}":
        del spec["conversion"]
        injection = f'    {{{{- include "{slug}.injection" . | nindent 4 }}}}\n'
        conversion = f"""\
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        {{{{- include "{slug}.clientConfig" (dict "root" . "path" "/convert/{name}") | nindent 8 }}}}
"""
    return f"""{TEMPLATE_HEADER}\
{{{{- if dig "install" true (.Values.crds | default dict) }}}}
{_GUARD.replace("VERSIONS", versions).replace("NAME", name)}\
apiVersion: {crd["apiVersion"]}
kind: {crd["kind"]}
metadata:
  name: {name}
  labels:
    {labels}
  annotations:
    # Deleting a CRD deletes all of its objects.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false
    # Argo CD cannot run the check above. With the CRD first, the server's own refusal comes in time.
    argocd.argoproj.io/sync-wave: "-1"
{marks_of(crd)}{injection}{for_helm(to_yaml({"spec": spec}))}{conversion}\
{{{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}}}
---
{for_helm(to_stream(guard_for(name))).removeprefix(_SEPARATOR)}{{{{- end }}}}
{{{{- end }}}}
"""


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
    if schema:
        allow_install(schema)
    if schema != parsed(schema_path):
        files[schema_path] = as_json(schema, like=read(schema_path) or "")
    return files


def _labels_template(chart: Path, name: str) -> str | None:
    """The chart's own labels, by the convention of `helm create`."""
    sources = "".join(read(path) or "" for path in sorted(chart.glob("templates/**/_*")))
    defined: list[str] = re.findall(r'define\s+"((?:[-\w.]+\.)?labels)"', sources)
    return min(
        defined, key=lambda template: (template != f"{name}.labels", template.count(".")), default=None
    )
