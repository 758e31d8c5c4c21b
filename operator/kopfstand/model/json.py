"""JSON values: comparing them, and the difference between two of them."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import orjson

from kopfstand.model.errors import UsageError

Json = dict[str, Any]
# The classes of the JSON values that hold no others.
SCALARS = frozenset({str, int, float, bool, type(None)})


def as_object(value: Any) -> Json:
    """`value` if it is a JSON object, and an empty one if it is anything else."""
    return value if isinstance(value, dict) else {}


def pack(value: Any) -> bytes:
    """JSON to keep for long. orjson's own result holds on to a buffer several times its length."""
    return bytes(memoryview(orjson.dumps(value)))


def fits_64_bits(number: int) -> bool:
    """Whether an integer can be sent at all. The server itself names a field that needs the 64th bit."""
    return -(2**63) <= number < 2**64


def oversized_integers(value: Any, path: str = "") -> Iterator[str]:
    """The path of each integer that cannot be sent."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from oversized_integers(item, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from oversized_integers(item, f"{path}[{at}]")
    elif isinstance(value, int) and not fits_64_bits(value):
        yield path


def serialised(body: Any, sort_keys: bool = False) -> bytes:
    """A request body as JSON.

    Raises `UsageError`, naming the field where it can, if there is no such JSON.
    """
    try:
        return orjson.dumps(body, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except orjson.JSONEncodeError as error:
        where = next(oversized_integers(body), None) if "64-bit" in str(error) else None
        raise UsageError(f"{where or 'the body'} cannot be sent as JSON: {error}") from None


def same(a: Any, b: Any) -> bool:
    """Equality as the server sees it: 1.0 is 1, but True is not."""
    if a != b:
        return False
    if isinstance(a, dict):
        return all(same(value, b[key]) for key, value in a.items())
    if isinstance(a, list):
        return all(map(same, a, b))
    return isinstance(a, bool) == isinstance(b, bool)


def canonical(value: Any) -> Hashable:
    """A hashable form that two values share exactly if they are the `same`."""
    if isinstance(value, dict):
        return frozenset((key, canonical(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(canonical, value))
    return (bool, value) if isinstance(value, bool) else value


def difference(before: Json, after: Json) -> Json:
    """The RFC 7386 merge patch that turns `before` into `after`."""
    patch: Json = dict.fromkeys(key for key in before if key not in after)
    for key, value in after.items():
        old = before.get(key)
        if not same(old, value):
            nested = isinstance(old, dict) and isinstance(value, dict)
            patch[key] = difference(before[key], value) if nested else value
    return patch


# For each list whose items have keys, the path of field names that leads to it, and the names of the keys.
ListKeys = Mapping[tuple[str, ...], tuple[str, ...]]


def rebase(
    source: Any, before: Any, after: Any, sure_by: ListKeys | None = None, path: tuple[str, ...] = ()
) -> Any:
    """Make to `source` the edits that turned `before` into `after`.

    `before` is `source` as a model saw it, so whatever the model does not know survives. An edited list item
    is taken for the one that had its place. With `sure_by`, only equality, a name or a key will do.
    """
    if same(before, after):
        return source
    if all(isinstance(value, dict) for value in (source, before, after)):
        result = {key: value for key, value in source.items() if key in after or key not in before}
        for key, value in after.items():
            if key in source and key in before:
                result[key] = rebase(source[key], before[key], value, sure_by, (*path, key))
            elif key not in before or not same(before[key], value):
                result[key] = value
        return result
    if all(isinstance(value, list) for value in (source, before, after)) and len(source) == len(before):
        origins = (
            _origins(before, after)
            if sure_by is None
            else _sure_origins(source, before, after, sure_by.get(path, ("name",)))
        )
        return [
            rebase(source[origins[at]], before[origins[at]], item, sure_by, (*path, "*"))
            if at in origins
            else item
            for at, item in enumerate(after)
        ]
    return after


def _sure_origins(
    source: list[Any], before: list[Any], after: list[Any], keys: tuple[str, ...]
) -> dict[int, int]:
    """Where each item of an edited list was, as far as its content or its keys leave no doubt."""

    def key_of(item: Any) -> Hashable | None:
        has_key = isinstance(item, dict) and all(key in item for key in keys)
        return canonical([item[key] for key in keys]) if has_key else None

    origins: dict[int, int] = {}
    for mark_of in (canonical, key_of):
        old, new, taken = defaultdict(list), defaultdict(list), set(origins.values())
        for at, item in enumerate(before):
            if at not in taken and (mark := mark_of(item)) is not None:
                old[mark].append(at)
        for at, item in enumerate(after):
            if at not in origins:
                new[mark_of(item)].append(at)
        for mark, places in old.items():
            # If one of several twins has gone, nobody can tell which, unless they were alike in everything.
            if len(new[mark]) >= len(places) or len({canonical(source[at]) for at in places}) == 1:
                origins.update(zip(new[mark], places, strict=False))
    return origins


def _origins(before: list[Any], after: list[Any]) -> dict[int, int]:
    """Where each item of an edited list was: found by equality, else by name, else by order."""

    def name_of(item: Any) -> Hashable | None:
        return ("name", canonical(item["name"])) if isinstance(item, dict) and "name" in item else None

    origins: dict[int, int] = {}

    def pair(of_old: Callable[[Any], Hashable | None], of_new: Callable[[Any], Hashable | None]) -> None:
        """Pair the items that are still free and have the same mark, in order. None is no mark."""
        taken, free = set(origins.values()), defaultdict[Hashable, deque[int]](deque)
        for at, item in enumerate(before):
            if at not in taken and (mark := of_old(item)) is not None:
                free[mark].append(at)
        for at, item in enumerate(after):
            if at not in origins and (candidates := free.get(of_new(item))):
                origins[at] = candidates.popleft()

    def may_be_any(item: Any) -> Hashable | None:
        # In a list whose length has changed, an item whose name is gone was removed, and not renamed.
        return None if name_of(item) and len(before) != len(after) else "any"

    pair(lambda item: (canonical(item),), lambda item: (canonical(item),))
    pair(name_of, name_of)
    pair(may_be_any, lambda _: "any")
    return origins
