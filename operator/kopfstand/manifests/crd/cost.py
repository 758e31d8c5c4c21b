"""The cost of CEL rules. Only the server can judge it, so this says when to ask and explains its verdict."""

import re
from collections.abc import Iterator

from kopfstand.model.json import Json
from kopfstand.model.markers import RULES

_LOOPS = re.compile(
    r"\.(all|exists\w*|map|filter|matches|find\w*|contains|split|replace|join|transform\w*)\(|sets\.| in "
)
_BOUNDS = {"string": "maxLength", "array": "maxItems", "object": "maxProperties"}
_STEP = re.compile(r"\.properties\[(.*?)\](?=\.|$)|\.(items|additionalProperties)")


def may_cost_too_much(crd: Json) -> bool:
    """Whether a rule repeats, by a loop of its own or by standing in a list or a map."""
    return any(
        "[*]" in path
        or _LOOPS.search(rule["rule"])
        or (node.get("type") in ("array", "object") and "oldSelf" in rule["rule"])
        for version in crd["spec"]["versions"]
        for path, node in _nodes(version["schema"]["openAPIV3Schema"], "")
        for rule in node.get(RULES, ())
    )


def cost_refusal(crd: Json, details: Json) -> str | None:
    """What to bound, if these details of the server's refusal of a CRD are about cost."""
    lines = []
    for cause in details.get("causes", ()):
        where, found, _ = cause.get("field", "").partition(f".{RULES}")
        if not found or "cost" not in cause.get("message", ""):
            continue
        path = "".join(f".{name}" if name else "[*]" for name, _ in _STEP.findall(where))
        number = re.match(r"spec\.versions\[(\d+)\]", where)
        schema = crd["spec"]["versions"][int(number[1]) if number else 0]["schema"]["openAPIV3Schema"]
        # The lists and maps around the rule multiply its cost, and what lies within it adds to that.
        related = [
            (other, node)
            for other, node in _nodes(schema, "")
            if (path.startswith(f"{other}[*]") or f"{other}.".startswith((f"{path}.", f"{path}[")))
            and node.get("type") in _BOUNDS
            and not node.keys() & {"properties", "enum"}
        ]
        unbounded = [other[1:] for other, node in related if _BOUNDS[node["type"]] not in node]
        fix = "set Field(max_length=...) on " if unbounded else "lower max_length on "
        places = ", ".join((unbounded or [other[1:] for other, _ in related])[:8])
        lines.append(
            f"{crd['spec']['names']['kind']}{path}: the server finds its Rule or Immutable too costly: "
            f"{fix}{places}"
        )
    return "\n".join(dict.fromkeys(lines)) or None


def _nodes(schema: Json, path: str) -> Iterator[tuple[str, Json]]:
    yield path, schema
    for name, field in schema.get("properties", {}).items():
        yield from _nodes(field, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from _nodes(schema[key], f"{path}[*]")
