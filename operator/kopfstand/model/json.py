"""JSON values: comparing them, and the difference between two of them."""

from typing import Any

import orjson

Json = dict[str, Any]


def pack(value: Any) -> bytes:
    """JSON to keep for long. orjson's own result holds on to a buffer several times its length."""
    return bytes(memoryview(orjson.dumps(value)))


def same(a: Any, b: Any) -> bool:
    """Equality as the server sees it: 1.0 is 1, but True is not."""
    if a != b:
        return False
    if isinstance(a, dict):
        return all(same(value, b[key]) for key, value in a.items())
    if isinstance(a, list):
        return all(map(same, a, b))
    return isinstance(a, bool) == isinstance(b, bool)


def difference(before: Json, after: Json) -> Json:
    """The RFC 7386 merge patch that turns `before` into `after`."""
    patch: Json = dict.fromkeys(key for key in before if key not in after)
    for key, value in after.items():
        old = before.get(key)
        if not same(old, value):
            nested = isinstance(old, dict) and isinstance(value, dict)
            patch[key] = difference(before[key], value) if nested else value
    return patch


def rebase(source: Any, before: Any, after: Any) -> Any:
    """Make to `source` the edits that turned `before` into `after`.

    `before` is `source` as a model saw it, so whatever the model does not know survives.
    """
    if same(before, after):
        return source
    if all(isinstance(value, dict) for value in (source, before, after)):
        result = {key: value for key, value in source.items() if key in after or key not in before}
        for key, value in after.items():
            if key in source and key in before:
                result[key] = rebase(source[key], before[key], value)
            elif key not in before or not same(before[key], value):
                result[key] = value
        return result
    if all(isinstance(value, list) for value in (source, before, after)) and len(source) == len(before):
        origins = _origins(before, after)
        return [
            rebase(source[origins[at]], before[origins[at]], item) if at in origins else item
            for at, item in enumerate(after)
        ]
    return after


def _origins(before: list[Any], after: list[Any]) -> dict[int, int]:
    """Where each item of an edited list was: found by equality, else by name, else by order."""
    origins: dict[int, int] = {}
    free = list(range(len(before)))

    def named_alike(a: Any, b: Any) -> bool:
        return isinstance(a, dict) and isinstance(b, dict) and "name" in a and a["name"] == b.get("name")

    def in_order(a: Any, _: Any) -> bool:
        return len(before) == len(after) or not (isinstance(a, dict) and "name" in a)

    for alike in (same, named_alike, in_order):
        for at, item in enumerate(after):
            if at not in origins:
                origin = next((old for old in free if alike(before[old], item)), None)
                if origin is not None:
                    origins[at] = origin
                    free.remove(origin)
    return origins
