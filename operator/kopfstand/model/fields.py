"""Field sets: the `fieldsV1` trees in which the server records who owns what.

A node maps `f:name` (a field), `k:{...}` (a list item by key) or `v:...` (a set's member) to the node below.
`.` stands for the node itself. An empty node is a value owned as a whole.
"""

from collections.abc import Hashable, Iterator
from typing import Any

import orjson

from kopfstand.model.json import Json, canonical, same


def _identity(step: str) -> Any:
    return orjson.loads(step[2:])


class ItemIndex:
    """Finds the step of a list's node that names an item, in constant time however long the list is."""

    def __init__(self, node: Json) -> None:
        self._members = {canonical(_identity(step)): step for step in node if step[0] == "v"}
        self._keys = {step: _identity(step) for step in node if step[0] == "k"}
        self._key_names = sorted({name for key in self._keys.values() for name in key})
        self._tables: dict[tuple[str, ...], dict[Hashable, str]] = {}

    def step_for(self, item: Any) -> str | None:
        """The step that names `item`, or None if the node does not have it."""
        if self._members:
            return self._members.get(canonical(item))
        if not isinstance(item, dict):
            return None
        # An item may leave out key fields that the server fills in with a default, like a port's protocol.
        names = tuple(name for name in self._key_names if name in item)
        if names not in self._tables:
            self._tables[names] = {
                canonical([key.get(name) for name in names]): step for step, key in self._keys.items()
            }
        return self._tables[names].get(canonical([item[name] for name in names]))


def _owned_items(items: list[Any], node: Json) -> list[tuple[Any, Json]]:
    index = ItemIndex(node)
    return [(item, node[step]) for item in items if (step := index.step_for(item))]


def extract(value: Any, node: Json) -> Any:
    """The part of `value` that `node` owns."""
    if node and isinstance(value, dict):
        return {key: extract(item, node[f"f:{key}"]) for key, item in value.items() if f"f:{key}" in node}
    if node and isinstance(value, list):
        return [extract(item, below) for item, below in _owned_items(value, node)]
    return value


def holds(intent: Any, live: Any, node: Json) -> bool:
    """Whether applying `intent` would change neither a value nor what its manager owns."""
    if not node:
        # Built-in kinds do not store zero values.
        return same(intent, live) or (live is None and not intent)
    if isinstance(intent, dict) and isinstance(live, dict):
        owned = 0
        for key, value in intent.items():
            below = node.get(f"f:{key}")
            if below is None:
                # Nobody owns an empty keyed list.
                if value != [] or not isinstance(live.get(key), list):
                    return False
            elif holds(value, live.get(key), below):
                owned += 1
            else:
                return False
        return owned == len(node) - ("." in node)
    if isinstance(intent, list) and isinstance(live, list):
        items = _owned_items(live, node)
        return len(items) == len(intent) and all(
            holds(value, item, below) for value, (item, below) in zip(intent, items, strict=True)
        )
    return False


def covers(intent: Any, live: Any, node: Json, custom: bool) -> bool:
    """Whether `node` still owns every field of `intent`.

    Values are not compared, as the server normalises them. Whoever changes a field takes it from its owner.
    """
    if node and isinstance(intent, dict):
        live = live if isinstance(live, dict) else {}
        return all(
            covers(value, live.get(key), node[f"f:{key}"], custom)
            if f"f:{key}" in node
            else value in (None, [], {}) and not live.get(key)
            for key, value in intent.items()
        )
    if node and isinstance(intent, list):
        index = ItemIndex(node)
        stored = {index.step_for(item): item for item in live or ()}
        steps = [index.step_for(item) for item in intent]
        return all(
            step is not None and covers(item, stored.get(step), node[step], custom)
            for item, step in zip(intent, steps, strict=True)
        )
    # An empty node is also what remains of a map or keyed list whose last entry was taken away.
    if custom and isinstance(intent, dict):
        return _within(intent, live)  # A custom resource's values are defaulted, but never normalised.
    return not isinstance(intent, dict | list) or not intent or bool(live)


def _within(intent: Any, live: Any) -> bool:
    if isinstance(intent, dict) and isinstance(live, dict):
        return all(value is None or _within(value, live.get(key)) for key, value in intent.items())
    if isinstance(intent, list) and isinstance(live, list):
        return len(intent) == len(live) and all(map(_within, intent, live))
    return same(intent, live)


def without_remnants(node: Json, others: Json) -> Json:
    """Leave out each map that looks owned as a whole, but whose entries have all passed to `others`."""
    pruned = {step: without_remnants(below, others.get(step, {})) for step, below in node.items()}
    return {step: below for step, below in pruned.items() if below or not others.get(step)}


def without_emptied(intent: Json, node: Json) -> Json:
    """Leave out each `{}` in which `node` owns fields: a custom resource would refuse it as null."""
    return {
        key: without_emptied(value, node.get(f"f:{key}", {})) if isinstance(value, dict) else value
        for key, value in intent.items()
        if value != {} or not node.get(f"f:{key}")
    }


def union(a: Json, b: Json) -> Json:
    """The field set that has all that either has."""
    return {step: union(a.get(step, {}), b.get(step, {})) for step in {**a, **b}}


def paths(node: Json, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The path of each value that `node` owns, in readable steps."""
    for step, below in node.items():
        if step == ".":
            continue
        if step[0] == "f":
            name = step[2:]
        elif step[0] == "k":
            name = f"[{','.join(f'{field}={value}' for field, value in _identity(step).items())}]"
        else:
            name = f"[{_identity(step)}]"
        if below.keys() - {"."}:
            yield from paths(below, (*prefix, name))
        else:
            yield (*prefix, name)


def contested(intent: Any, node: Json, ours: Json | None, path: str = "") -> Iterator[str]:
    """The path of each field of `intent` that `node` owns and `ours` does not."""
    if not node.keys() - {"."}:
        if path and ours is None:
            yield path
    elif isinstance(intent, dict):
        for name, value in intent.items():
            if (step := f"f:{name}") in node:
                yield from contested(value, node[step], (ours or {}).get(step), f"{path}.{name}".lstrip("."))
    elif isinstance(intent, list):
        index = ItemIndex(node)
        for at, item in enumerate(intent):
            if found := index.step_for(item):
                yield from contested(item, node[found], (ours or {}).get(found), f"{path}[{at}]")
