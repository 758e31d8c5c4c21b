"""Unions in a structural schema, which gives each node one type."""

from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json

PRESERVE = "x-kubernetes-preserve-unknown-fields"
SCALARS = ("string", "integer", "number", "boolean")

_NOTES = ("description", "default")


def _without(schema: Json, *keys: str) -> Json:
    return {key: value for key, value in schema.items() if key not in keys}


def _checks(schema: Json, path: str) -> Json:
    """What a scalar demands of its value. Nothing else may stand in a branch."""
    checks = _without(schema, "type", "nullable", *_NOTES)
    if any(key.startswith("x-") for key in checks):
        raise UsageError(f"{path}: a marker cannot apply to one branch of a union: put it on the union")
    return checks


def merge_union(branches: list[Json], tagged: bool, path: str) -> Json:
    """One structural schema that admits what any branch does. `tagged` says that a field tells them apart."""
    types = {branch.get("type") for branch in branches}
    if {PRESERVE: True} in branches:
        return {PRESERVE: True}
    if types == {"object"} and all("properties" in branch for branch in branches):
        return _merge_models(branches, tagged, path)
    if types == {"integer", "string"} and len(branches) == 2:
        checks = _checks(branches[0], path) | _checks(branches[1], path)
        # Each of the other keywords applies to its own type only.
        if not checks.keys() & {"enum", "format"}:
            return {"x-kubernetes-int-or-string": True, **checks}
    elif types == {"integer", "number"} or (len(types) == 1 and types <= set(SCALARS)):
        alternatives: list[Json] = [
            _checks(branch, path)
            | ({"multipleOf": 1} if len(types) > 1 and branch["type"] == "integer" else {})
            for branch in branches
        ]
        merged: Json = {"type": "number" if len(types) > 1 else types.pop()}
        if all(alternative.keys() == {"enum"} for alternative in alternatives):
            return merged | {"enum": [value for alternative in alternatives for value in alternative["enum"]]}
        return merged | ({"anyOf": alternatives} if all(alternatives) else {})
    raise UsageError(
        f"{path}: a CRD cannot express this union of {' and '.join(sorted(map(str, types)))}: "
        "use one type, `int | str`, a union of models, or Any"
    )


def _merge_models(branches: list[Json], tagged: bool, path: str) -> Json:
    """One object with every branch's fields, and the branches as checks on it."""
    properties: Json = {}
    alternatives: list[Json] = [{"required": b["required"]} if b.get("required") else {} for b in branches]
    for name in {name: None for branch in branches for name in branch["properties"]}:
        having = [
            (b["properties"][name], a)
            for b, a in zip(branches, alternatives, strict=True)
            if name in b["properties"]
        ]
        forms = [form for form, _ in having]
        # The server would fill a default into every branch, so the model keeps that job.
        first = _without(forms[0], "default")
        if all(_without(form, *_NOTES) == _without(first, *_NOTES) for form in forms):
            properties[name] = first
        elif first.get("type") in SCALARS and all(form.get("type") == first["type"] for form in forms):
            properties[name] = {key: first[key] for key in ("type", "description") if key in first}
            if any(form.get("nullable") for form in forms):
                properties[name]["nullable"] = True
            if all("enum" in form for form in forms):
                properties[name]["enum"] = list(
                    dict.fromkeys(value for form in forms for value in form["enum"])
                )
            for form, alternative in having:
                if checks := _checks(form, f"{path}.{name}"):
                    alternative.setdefault("properties", {})[name] = checks
        else:
            raise UsageError(
                f"{path}.{name}: the union's branches give this field different types: rename one"
            )
    for branch in branches:
        if any(key.startswith("x-") and key != PRESERVE for key in branch):
            raise UsageError(f"{path}: a rule cannot apply to one branch of a union: put it on the union")
    merged: Json = {"type": "object", "properties": properties}
    if any(PRESERVE in branch for branch in branches):
        merged[PRESERVE] = True
    if all(alternatives):
        merged["oneOf" if tagged else "anyOf"] = alternatives
    return merged
