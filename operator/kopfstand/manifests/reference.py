"""A Markdown reference page for a CRD. Pure."""

import json
import re
from collections.abc import Iterator

from kopfstand.manifests.files import MARK
from kopfstand.model.json import Json
from kopfstand.model.names import RECORD_FIELD

_BOUNDS = {
    "minimum": "At least {}.",
    "maximum": "At most {}.",
    "multipleOf": "A multiple of {}.",
    "minLength": "Its length is at least {}.",
    "maxLength": "Its length is at most {}.",
    "minItems": "The number of items is at least {}.",
    "maxItems": "The number of items is at most {}.",
    "minProperties": "The number of keys is at least {}.",
    "maxProperties": "The number of keys is at most {}.",
}
_EXCLUSIVE = {
    "minimum": ("exclusiveMinimum", "More than {}."),
    "maximum": ("exclusiveMaximum", "Less than {}."),
}


def page_for(crd: Json) -> str:
    """The page, with a table of fields for each version that is served. The stored one comes first."""
    spec, names = crd["spec"], crd["spec"]["names"]
    spellings = ", ".join(map(_code, [crd["metadata"]["name"], *names.get("shortNames", ())]))
    scope = "Its objects are in namespaces" if spec["scope"] == "Namespaced" else "It is cluster-scoped"
    parts = [f"<!-- {MARK} -->", f"# {names['kind']}", f"{scope}, and kubectl knows it as {spellings}."]
    for version in sorted(spec["versions"], key=lambda each: not each["storage"]):
        if version["served"]:
            parts += _section(spec["group"], version)
    return "\n\n".join(filter(None, parts)) + "\n"


def _section(group: str, version: Json) -> Iterator[str]:
    schema = version["schema"]["openAPIV3Schema"]
    yield f"## {group}/{version['name']}"
    if version.get("deprecated"):
        yield f"**Deprecated.** {_text(version.get('deprecationWarning', ''))}".strip()
    yield " ".join(_notes(schema))
    fields = {
        k: v for k, v in schema.get("properties", {}).items() if k not in ("apiVersion", "kind", "metadata")
    }
    head = ["| Field | Type | Default | Description |", "|---|---|---|---|"]
    yield "\n".join([*head, *_rows(schema | {"properties": fields}, "")])


def _rows(schema: Json, path: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        place = f"{path}.{name}".lstrip(".")
        if place == f"status.{RECORD_FIELD}":
            yield f"| {_code(place)} | object | | The operator's own record. Do not edit it. |"
            continue
        if "default" in field:
            default = _value(field["default"])
        else:
            default = "**required**" if name in schema.get("required", ()) else ""
        notes, inner, within = list(_notes(field)), field, place
        while member := _member(inner):
            inner, within = member, within + ("[]" if inner.get("type") == "array" else ".*")
            if more := list(_notes(inner)):
                notes.append(f"Each: {' '.join(more)}")
        yield f"| {_code(place)} | {_type(field)} | {default} | {' '.join(notes)} |"
        yield from _rows(inner, within)


def _member(schema: Json) -> Json | None:
    member = schema.get("items") or schema.get("additionalProperties")
    return member if isinstance(member, dict) else None


def _type(schema: Json) -> str:
    if member := _member(schema):
        return f"{'list' if schema.get('type') == 'array' else 'map'} of {_type(member)}"
    if schema.get("x-kubernetes-int-or-string"):
        return "integer or string"
    return str(schema.get("type", "any")) + (f" ({_text(schema['format'])})" if "format" in schema else "")


def _notes(schema: Json) -> Iterator[str]:
    if description := schema.get("description"):
        yield _text(description)
    # An enum that may be null has its choices one level down.
    for choices in filter(None, (each.get("enum") for each in (schema, *schema.get("allOf", ())))):
        yield f"One of {', '.join(map(_value, choices))}."
    for keyword, sentence in _BOUNDS.items():
        if keyword in schema:
            flag, exclusive = _EXCLUSIVE.get(keyword, ("", ""))
            yield (exclusive if schema.get(flag) else sentence).format(schema[keyword])
    if pattern := schema.get("pattern"):
        yield f"It must match {_code(pattern)}."
    if keys := schema.get("x-kubernetes-list-map-keys"):
        yield f"Items are told apart by {', '.join(map(_code, keys))}."
    for rule in schema.get("x-kubernetes-validations", ()):
        yield f"Rule: {_code(rule['rule'])}" + (f" ({_text(rule['message'])})." if "message" in rule else ".")


def _value(value: object) -> str:
    return _code(json.dumps(value, ensure_ascii=False))


def _code(text: str) -> str:
    """Text as a code span that a table's cell can hold."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return fence + padding + " ".join(text.splitlines()).replace("|", "\\|") + padding + fence


def _text(text: str) -> str:
    """A description on one line. Its code spans stay, and nothing else in it is taken for markup."""
    pieces = re.split(r"`([^`]+)`", " ".join(text.split()))
    return "".join(
        _code(piece) if at % 2 else re.sub(r"[\\`*_\[\]<>|&#~]", r"\\\g<0>", piece)
        for at, piece in enumerate(pieces)
    )
