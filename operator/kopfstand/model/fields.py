"""Field sets: the `fieldsV1` trees in which the server records who owns what.

A node maps `f:name` (a field), `k:{...}` (a list item by key) or `v:...` (a set's member) to the node below.
`.` stands for the node itself. An empty node is a value owned as a whole.
"""

import functools
from collections.abc import Hashable, Iterator
from typing import Any

import orjson

from kopfstand.model.json import Json, canonical, same

# The steps from the root of a field set to one of its nodes.
Path = tuple[str, ...]

_CONTAINERS = (dict, list)


@functools.lru_cache(maxsize=1024)
def _identity(step: str) -> Any:
    """The key or the member that a step names. It is shared, so callers must not change it."""
    return orjson.loads(step[2:])


class ItemIndex:
    """Finds the step of a list's node that names an item, in constant time however long the list is."""

    def __init__(self, node: Json) -> None:
        self._members = {canonical(_identity(step)): step for step in node if step[0] == "v"}
        self._keys = {step: _identity(step) for step in node if step[0] == "k"}
        self._key_names = sorted({name for key in self._keys.values() for name in key})
        self._tables: dict[tuple[str, ...], dict[Hashable, list[str]]] = {}

    def has_whole_key(self, item: Any) -> bool:
        """Whether an item states each of the fields by which the list is keyed."""
        return not isinstance(item, dict) or all(name in item for name in self._key_names)

    def step_for(self, item: Any) -> str | None:
        """The step that names `item`, or None if the node does not have it."""
        return next(iter(self._candidates(item)), None)

    def steps_for(self, items: list[Any]) -> list[str | None]:
        """The step of each stated item.

        An item that leaves out a key field never gets the step of another item that has its whole key.
        """
        spelled = {self.step_for(item) for item in items if self.has_whole_key(item)}
        return [
            self.step_for(item)
            if self.has_whole_key(item)
            else next((step for step in self._candidates(item) if step not in spelled), None)
            for item in items
        ]

    def _candidates(self, item: Any) -> list[str]:
        if self._members:
            return [step] if (step := self._members.get(canonical(item))) else []
        if not isinstance(item, dict):
            return []
        # An item may leave out key fields that the server fills in with a default, like a port's protocol.
        names = tuple(name for name in self._key_names if name in item)
        if names not in self._tables:
            table = self._tables[names] = {}
            for step, key in self._keys.items():
                table.setdefault(canonical([key.get(name) for name in names]), []).append(step)
        return self._tables[names].get(canonical([item[name] for name in names]), [])


def _owned_items(items: list[Any], node: Json) -> list[tuple[Any, Json]]:
    index = ItemIndex(node)
    return [(item, node[step]) for item in items if (step := index.step_for(item))]


def _node_of_only_item(items: list[Any], node: Json) -> Json | None:
    """The node of a keyed list's item, if the list and `node` both have just that one.

    Most lists do, and this spares them an index. As there, an item may leave out key fields.
    """
    if len(items) != 1 or len(node) != 1 or not isinstance(item := items[0], dict):
        return None
    (step,) = node
    if step[0] != "k":
        return None
    for name, value in _identity(step).items():
        if item.get(name, value) != value:
            return None
    below: Json = node[step]
    return below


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
        if len(intent) == 1 and (below := _node_of_only_item(live, node)) is not None:
            return holds(intent[0], live[0], below)
        items = _owned_items(live, node)
        return len(items) == len(intent) and all(
            holds(value, item, below) for value, (item, below) in zip(intent, items, strict=True)
        )
    return False


def covers(intent: Any, live: Any, node: Json, custom: bool) -> bool:
    """Whether `node` still owns every field of `intent`, and its list items are in the same order.

    Values are not compared, as the server normalises them. Whoever changes a field takes it from its owner.
    """
    if node and isinstance(intent, dict):
        live = live if isinstance(live, dict) else {}
        for key, value in intent.items():
            below = node.get("f:" + key)
            if below is None:
                if value not in (None, [], {}) or live.get(key):
                    return False
            elif isinstance(value, _CONTAINERS) and not covers(value, live.get(key), below, custom):
                return False
        return True
    if node and isinstance(intent, list):
        return _covers_items(intent, live or [], node, custom)
    # An empty node is also what remains of a map or keyed list whose last entry was taken away.
    if custom and isinstance(intent, dict):
        return within(intent, live)  # A custom resource's values are defaulted, but never normalised.
    return not isinstance(intent, dict | list) or not intent or bool(live)


def _covers_items(intent: list[Any], live: list[Any], node: Json, custom: bool) -> bool:
    below = _node_of_only_item(live, node)
    if below is not None and _node_of_only_item(intent, node) is not None:
        return covers(intent[0], live[0], below, custom)
    index = ItemIndex(node)
    stored = {index.step_for(item): item for item in live}
    steps = index.steps_for(intent)
    # Order matters in some keyed lists, such as init containers, and no change of it shows in `node`.
    stated = set(steps)
    return [step for step in stored if step in stated] == steps and all(
        step is not None and covers(item, stored[step], node[step], custom)
        for item, step in zip(intent, steps, strict=True)
    )


def within(intent: Any, live: Any) -> bool:
    """Whether `live` has all that `intent` does. Its maps may have more."""
    if isinstance(intent, dict) and isinstance(live, dict):
        return all(value is None or within(value, live.get(key)) for key, value in intent.items())
    if isinstance(intent, list) and isinstance(live, list):
        return len(intent) == len(live) and all(map(within, intent, live))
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


def node_at(node: Json, path: Path) -> Json:
    """The node at the end of `path`. It is empty for a whole value, and where there is none."""
    for step in path:
        node = node.get(step, {})
    return node


def with_path(node: Json, path: Path) -> Json:
    """The field set that also has the value at `path`, as a whole."""
    step, rest = path[0], path[1:]
    return {**node, step: with_path(node.get(step, {}), rest) if rest else {}}


def without_path(node: Json, path: Path) -> Json:
    """The field set that has nothing at or below `path`."""
    step, rest = path[0], path[1:]
    if rest and not node.get(step):
        return node
    below = without_path(node[step], rest) if rest else None
    # An empty node would mean the whole value, so one that has lost its last member goes too.
    if below:
        return {**node, step: below}
    return {other: child for other, child in node.items() if other != step}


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
