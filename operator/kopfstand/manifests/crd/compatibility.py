"""Changes to CRDs that would break stored objects or clients."""

from collections.abc import Iterator, Mapping
from typing import Any

from kopfstand.manifests.crd.limits import admits
from kopfstand.manifests.crd.rules import spares_old_objects
from kopfstand.manifests.crd.schema import LIST_TYPE
from kopfstand.manifests.crd.unions import PRESERVE
from kopfstand.model.json import Json, canonical, same
from kopfstand.model.markers import RULES
from kopfstand.model.status import UNOBSERVED

_LOWER = ("minimum", "minLength", "minItems", "minProperties")
_UPPER = ("maximum", "maxLength", "maxItems", "maxProperties")
_WIDER_TYPES = {("integer", "number"), ("integer", "int-or-string"), ("string", "int-or-string")}
_MERGING = {LIST_TYPE: "atomic", "x-kubernetes-list-map-keys": None, "x-kubernetes-map-type": "granular"}


def breaking_changes(old: Mapping[str, Json], new: Mapping[str, Json]) -> Iterator[str]:
    """Both are CRDs by name. Each line names the CRD, the version and the path."""
    for name, crd in sorted(old.items()):
        if name not in new:
            yield f"{name}: the CRD was removed"
        else:
            yield from (f"{name}{problem}" for problem in _compare_crds(crd, new[name]))


def _compare_crds(old_crd: Json, new_crd: Json) -> Iterator[str]:
    old, new = old_crd["spec"], new_crd["spec"]
    if old["scope"] != new["scope"]:
        yield f": the scope changed from {old['scope']} to {new['scope']}"
    if old["names"]["kind"] != new["names"]["kind"]:
        yield f": the kind changed from {old['names']['kind']} to {new['names']['kind']}"
    for short in sorted(
        {*(old["names"].get("shortNames") or ())} - {*(new["names"].get("shortNames") or ())}
    ):
        yield f": the short name {short} was removed"
    stored = (old_crd.get("status") or {}).get("storedVersions")
    versions = {version["name"]: version for version in new["versions"]}
    for before in old["versions"]:
        name = before["name"]
        after = versions.get(name)
        if not after:
            if before.get("served") or before.get("storage") or name in (stored or ()):
                yield f" {name}: the version was removed"
            elif not stored:
                yield f" {name}: the version was removed, and objects may still be stored in it"
            continue
        if before.get("served") and not after.get("served"):
            yield f" {name}: the version is no longer served"
        for subresource in sorted(
            (before.get("subresources") or {}).keys() - (after.get("subresources") or {}).keys()
        ):
            yield f" {name}: the {subresource} subresource was removed"
        if "status" in (after.get("subresources") or {}).keys() - (before.get("subresources") or {}).keys():
            yield f" {name}: the status subresource was added, so a write to the object no longer sets status"
        scales = [(version.get("subresources") or {}).get("scale") or {} for version in (before, after)]
        for key in ("specReplicasPath", "statusReplicasPath", "labelSelectorPath"):
            if scales[1] and scales[0].get(key) not in (None, scales[1].get(key)):
                yield f" {name}: the scale subresource's {key} changed"
        for field in before.get("selectableFields") or ():
            if field not in (after.get("selectableFields") or ()):
                yield f" {name} {field['jsonPath']}: the field is no longer selectable"
        schemas = [(version.get("schema") or {}).get("openAPIV3Schema") or {} for version in (before, after)]
        yield from (
            f" {name} {path or '.'}: {problem}" for path, problem in _compare(schemas[0], schemas[1], "")
        )


def _type(schema: Json) -> str:
    return "int-or-string" if schema.get("x-kubernetes-int-or-string") else str(schema.get("type", "any"))


def _compare(old: Json, new: Json, path: str) -> Iterator[tuple[str, str]]:
    if _type(new) == "any" and new.get(PRESERVE) and "properties" not in new:
        return
    if _type(old) != _type(new) and (_type(old), _type(new)) not in _WIDER_TYPES:
        yield path, f"the type changed from {_type(old)} to {_type(new)}"
        return
    yield from ((path, problem) for problem in _narrowings(old, new))

    before, after = old.get("properties") or {}, new.get("properties") or {}
    values: Any = new.get("additionalProperties")
    for name in sorted(_demanded(new) - _demanded(old)):
        yield f"{path}.{name}", "the field is newly required"
    # A map that gains named fields may hold anything under those names already.
    if not before and path and (free := old.get("additionalProperties") or old.get(PRESERVE)):
        for name, field in after.items():
            yield from _compare(free if isinstance(free, dict) else {}, field, f"{path}.{name}")
    for name, field in before.items():
        if name in after or isinstance(values, dict):
            yield from _compare(field, after.get(name, values), f"{path}.{name}")
        elif not new.get(PRESERVE) and (path or name not in ("apiVersion", "kind", "metadata")):
            yield f"{path}.{name}", "the field was removed"
    for key in ("items", "additionalProperties"):
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            yield from _compare(old[key], new[key], f"{path}[*]")
        elif old.get(key) and not new.get(key) and not new.get(PRESERVE):
            yield f"{path}[*]", "the entries were removed"


def _demanded(schema: Json) -> set[str]:
    """What a client must send."""
    fields = schema.get("properties") or {}
    return {name for name in schema.get("required") or () if "default" not in fields.get(name, {})}


def _with_plain_enum(schema: Json) -> Json:
    """A nullable enum is written inside `allOf`."""
    match schema.get("allOf"):
        case [{"enum": values, **rest}] if not rest:
            return {key: value for key, value in schema.items() if key != "allOf"} | {"enum": values}
    return schema


def _narrowings(old: Json, new: Json) -> Iterator[str]:
    old, new = _with_plain_enum(old), _with_plain_enum(new)
    # The default of a whole status only marks it as not yet observed.
    if "default" in old and old["default"] not in ({}, {"observedGeneration": UNOBSERVED}):
        if "default" not in new:
            yield f"the default {old['default']!r} was removed"
        elif not same(old["default"], new["default"]):
            yield f"the default changed from {old['default']!r} to {new['default']!r}"
    kept, limits = set(map(canonical, new.get("enum", ()))), {key: new[key] for key in new.keys() - {"enum"}}
    lost = [value for value in old.get("enum", ()) if "enum" in new and canonical(value) not in kept]
    if "enum" in old and not lost and all(admits(limits, value) for value in old["enum"]):
        # Every value that an object can hold is known, and still fits.
        new = {key: value for key, value in new.items() if key not in (*_LOWER, *_UPPER, "pattern")}
    if "enum" in new and "enum" not in old:
        yield "the values are newly limited to an enum"
    elif lost:
        yield f"the enum lost {', '.join(map(repr, lost))}"
    for key in (*_LOWER, *_UPPER):
        if key in new and _tightness(new, key) > _tightness(old, key):
            exclusive = " (exclusive)" if new.get(f"exclusive{key.capitalize()}") else ""
            yield f"{key} narrowed from {old.get(key, 'none')} to {new[key]}{exclusive}"
    for key in ("pattern", "format", "multipleOf"):
        if key in new and new[key] != old.get(key) and new[key] not in ("int64", "double", "password"):
            yield f"{key} changed from {old.get(key, 'none')} to {new[key]}"
    for key, default in _MERGING.items():
        if old.get(key, default) != new.get(key, default):
            yield f"{key} changed from {old.get(key, default)} to {new.get(key, default)}"
    if old.get("nullable") and not new.get("nullable"):
        yield "null is no longer allowed"
    if old.get(PRESERVE) and not new.get(PRESERVE):
        yield "unknown fields are no longer kept"
    known = {rule["rule"] for rule in old.get(RULES) or ()}
    fields = new.get("properties") or {}
    added = {
        name for name in fields.keys() - (old.get("properties") or {}).keys() if "default" not in fields[name]
    }
    for rule in (rule["rule"] for rule in new.get(RULES) or ()):
        if rule not in known and not spares_old_objects(rule, () if old.get(PRESERVE) else added):
            yield f"there is a new rule: {rule}"
    for key in ("oneOf", "anyOf"):
        if (
            key in new
            and _type(new) != "int-or-string"
            and any(b not in new[key] for b in old.get(key, [None]))
        ):
            yield f"{key} lost or changed a branch"
    for key in ("allOf", "not"):
        if key in new and new[key] != old.get(key):
            yield f"{key} changed"


def _tightness(schema: Json, key: str) -> tuple[Any, bool]:
    """Greater is narrower."""
    if key not in schema:
        return (0 if key in _LOWER[1:] else -float("inf")), False
    return (schema[key] if key in _LOWER else -schema[key]), bool(schema.get(f"exclusive{key.capitalize()}"))
