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
    """A line for each breaking change between two sets of CRDs, with the CRD, the version and the path."""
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
    old_shorts, new_shorts = (set(spec["names"].get("shortNames") or ()) for spec in (old, new))
    for short in sorted(old_shorts - new_shorts):
        yield f": the short name {short} was removed"
    stored = (old_crd.get("status") or {}).get("storedVersions")
    versions = {version["name"]: version for version in new["versions"]}
    for before in old["versions"]:
        name = before["name"]
        if after := versions.get(name):
            yield from (f" {name}{problem}" for problem in _compare_versions(before, after))
        elif before.get("served") or before.get("storage") or name in (stored or ()):
            yield f" {name}: the version was removed"
        elif not stored:
            yield f" {name}: the version was removed, and objects may still be stored in it"


def _compare_versions(old: Json, new: Json) -> Iterator[str]:
    if old.get("served") and not new.get("served"):
        yield ": the version is no longer served"
    before, after = old.get("subresources") or {}, new.get("subresources") or {}
    for subresource in sorted(before.keys() - after.keys()):
        yield f": the {subresource} subresource was removed"
    if "status" in after and "status" not in before:
        yield ": the status subresource was added, so a write to the object no longer sets status"
    old_scale, new_scale = before.get("scale") or {}, after.get("scale") or {}
    for key in ("specReplicasPath", "statusReplicasPath", "labelSelectorPath"):
        if new_scale and old_scale.get(key) not in (None, new_scale.get(key)):
            yield f": the scale subresource's {key} changed"
    for field in old.get("selectableFields") or ():
        if field not in (new.get("selectableFields") or ()):
            yield f" {field['jsonPath']}: the field is no longer selectable"
    old_schema, new_schema = ((each.get("schema") or {}).get("openAPIV3Schema") or {} for each in (old, new))
    for path, problem in _compare(old_schema, new_schema, ""):
        yield f" {path or '.'}: {problem}"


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
    kept = set(map(canonical, new.get("enum", ())))
    limits = {key: value for key, value in new.items() if key != "enum"}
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
    """A bound as a value that is the greater, the less the bound admits."""
    if key not in schema:
        # No length or count is below 0 anyway.
        is_least_size = key in _LOWER and key != "minimum"
        return (0 if is_least_size else -float("inf")), False
    limit = schema[key] if key in _LOWER else -schema[key]
    return limit, bool(schema.get(f"exclusive{key.capitalize()}"))
