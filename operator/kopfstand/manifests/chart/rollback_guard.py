"""Keeping `helm rollback` from narrowing a CRD, after which the next write would erase users' newer fields.

A rollback sends the manifests of an earlier revision as they were, so no template can look first. Each CRD
therefore carries its revision and its fields, and an admission policy refuses an earlier one that lacks some.
"""

import json
from collections.abc import Iterator

from kopfstand.manifests.crd.unions import PRESERVE
from kopfstand.manifests.policies import policy_with_binding
from kopfstand.manifests.yaml import for_helm
from kopfstand.model.json import Json
from kopfstand.model.kinds import CRD
from kopfstand.model.names import FIELDS_ANNOTATION, RELEASE_ANNOTATION

# A whole version may go. The server refuses that by itself while objects may be stored in it.
_IS_LOST = "!(path in variables.kept) && path.split('.')[0] in variables.kept"


def marks_of(crd: Json) -> str:
    """The lines of the CRD's annotations in its template."""
    paths = {
        path
        for version in crd["spec"]["versions"]
        for path in _paths(version.get("schema", {}).get("openAPIV3Schema", {}), version["name"])
    }
    fields = for_helm(json.dumps(" ".join(sorted(paths))))
    return (
        f"    {RELEASE_ANNOTATION}: {{{{ .Release.Revision | quote }}}}\n    {FIELDS_ANNOTATION}: {fields}\n"
    )


def guard_for(name: str) -> list[Json]:
    """The policy for one CRD, and its binding."""
    new_fields, old_fields = (_annotation(each, FIELDS_ANNOTATION, "") for each in ("object", "oldObject"))
    new, old = (_annotation(each, RELEASE_ANNOTATION, "0") for each in ("object", "oldObject"))
    rule = {
        "apiGroups": [CRD.group],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": [CRD.plural],
        "resourceNames": [name],
    }
    message = (
        "'this rollback would erase fields of each object, so the CRD stays as it is: ' + "
        "variables.lost.join(', ')"
    )
    spec = {
        "matchConstraints": {"resourceRules": [rule]},
        # A first install over CRDs that were kept is revision 1 too, and must not narrow them either.
        "matchConditions": [
            {"name": "earlier", "expression": f"{new_fields} != '' && int({new}) < int({old})"}
        ],
        "variables": [
            {"name": "kept", "expression": f"{new_fields}.split(' ')"},
            {"name": "lost", "expression": f"{old_fields}.split(' ').filter(path, {_IS_LOST})"},
        ],
        "validations": [{"expression": "size(variables.lost) == 0", "messageExpression": message}],
    }
    return policy_with_binding(f"rollback.{name}", spec)


def _annotation(variable: str, name: str, default: str) -> str:
    """The CEL expression for an annotation of `object` or `oldObject`."""
    return f"{variable}.metadata.?annotations[?'{name}'].orValue('{default}')"


def _paths(schema: Json, path: str) -> Iterator[str]:
    """The fields that users write, and that the server would drop if the schema lacked them."""
    yield path
    if not schema.get(PRESERVE):
        for name, below in schema.get("properties", {}).items():
            if "." in path or name not in ("apiVersion", "kind", "metadata", "status"):
                yield from _paths(below, f"{path}.{name}")
        for below in (schema.get("items"), schema.get("additionalProperties")):
            if isinstance(below, dict):
                yield from _paths(below, path)
