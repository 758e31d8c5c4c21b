"""Making room for `crds.install` in the values schema of someone else's chart."""

import copy
from collections.abc import Iterator
from typing import Any

from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json


def allow_install(schema: Json) -> None:
    """Add the switch wherever the schema describes the top level or `crds`, through references too."""
    tops = list(_parts(schema, schema))
    for top in tops:
        if "properties" in top or "additionalProperties" in top or len(tops) == 1:
            fields = top.setdefault("properties", {})
            crds = fields["crds"] = _inlined(fields.get("crds", {"type": "object"}), schema)
            for part in _parts(crds, schema):
                part.setdefault("properties", {}).setdefault("install", {"type": "boolean"})


def _parts(node: Any, root: Json, seen: tuple[str, ...] = ()) -> Iterator[Json]:
    """Each schema that applies to the same value as `node`."""
    if isinstance(node, dict):
        yield node
        if "$ref" in node and node["$ref"] not in seen:
            yield from _parts(_target(node["$ref"], root), root, (*seen, node["$ref"]))
        for part in (*node.get("allOf", ()), *node.get("anyOf", ()), *node.get("oneOf", ())):
            yield from _parts(part, root, seen)


def _inlined(node: Any, root: Json, depth: int = 0) -> Any:
    """A copy in place of each reference, since other values may share what it refers to."""
    if not isinstance(node, dict) or any("install" in p.get("properties", {}) for p in _parts(node, root)):
        return node
    if "$ref" in node and depth < 20:
        beside = {key: value for key, value in node.items() if key != "$ref"}
        return _inlined(copy.deepcopy(_target(node["$ref"], root)) | beside, root, depth + 1)
    branches = {
        key: [_inlined(part, root, depth + 1) for part in node[key]]
        for key in ("allOf", "anyOf", "oneOf")
        if key in node
    }
    return node | branches


def _target(reference: str, root: Json) -> Any:
    node: Any = root
    try:
        address, *steps = reference.split("/")
        for step in steps:
            node = node[step.replace("~1", "/").replace("~0", "~")]
    except (KeyError, TypeError):
        address = ""
    if address != "#":
        raise UsageError(
            f"the values schema refers to {reference}, which is not in it: allow crds.install there"
        )
    return node
