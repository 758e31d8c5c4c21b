"""What a status model says about how to write it: where its conditions are, and which lists are shared."""

import functools
from collections.abc import Hashable, Mapping
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, cast, get_args, get_origin

from pydantic import BaseModel

from kopfstand.model.codec.dump import fields_of
from kopfstand.model.errors import UsageError
from kopfstand.model.markers import ListMap, SharedList
from kopfstand.model.status import Condition

# The names of the fields that lead to a value, from the root of the status. "*" is each item or map value.
FieldPath = tuple[str, ...]
EACH = "*"


class Shape(NamedTuple):
    """The notable places in one status model. The top-level `conditions` are not among them."""

    conditions: frozenset[FieldPath] = frozenset()
    shared: Mapping[FieldPath, SharedList] = {}
    # The key fields of each list that is marked as a ListMap.
    keys: Mapping[FieldPath, tuple[str, ...]] = {}

    def overlaid(self, other: "Shape") -> "Shape":
        """Both shapes together. Where they disagree, `other` counts."""
        if other is self or not (other.conditions or other.shared):
            return self
        return Shape(
            self.conditions | other.conditions, {**self.shared, **other.shared}, {**self.keys, **other.keys}
        )


def shape_of(model: type | None) -> Shape:
    """The shape of a status model. Any other class has an empty one."""
    return _shape_of(cast(Hashable, model))


@functools.cache
def _shape_of(model: Hashable) -> Shape:
    conditions: set[FieldPath] = set()
    shared: dict[FieldPath, SharedList] = {}
    keys: dict[FieldPath, tuple[str, ...]] = {}

    def note(markers: Any, annotation: Any, path: FieldPath) -> None:
        for marker in markers:
            if isinstance(marker, ListMap):
                keys[path] = marker.keys
            elif isinstance(marker, SharedList):
                if EACH in path:
                    raise UsageError(
                        f"status.{'.'.join(path)}: a SharedList cannot be inside a list or a map"
                    )
                shared[path] = SharedList(_wire_name(marker.key, annotation, path), marker.value)

    def visit(annotation: Any, path: FieldPath, above: tuple[type, ...]) -> None:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            note(arguments[1:], arguments[0], path)
            visit(arguments[0], path, above)
        elif origin in (Union, UnionType):
            for branch in arguments:
                visit(branch, path, above)
        elif isinstance(origin, type) and arguments:
            visit(arguments[-1] if issubclass(origin, Mapping) else arguments[0], (*path, EACH), above)
        elif isinstance(annotation, type) and issubclass(annotation, Condition):
            conditions.add(path)
        elif isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in above:
            # A model that names a later one has no types for its fields until it is built.
            annotation.model_rebuild(raise_errors=False)
            for field in fields_of(annotation):
                note(field.info.metadata, field.info.annotation, (*path, field.wire))
                visit(field.info.annotation, (*path, field.wire), (*above, annotation))

    visit(model, (), ())
    return Shape(frozenset(conditions - {("conditions", EACH)}), shared, keys)


def _wire_name(key: str, annotation: Any, path: FieldPath) -> str:
    """The key of a shared list's entries as it is sent, whichever way it was spelled."""
    while get_args(annotation):
        annotation = get_args(annotation)[0]
    if not isinstance(annotation, type) or not issubclass(annotation, BaseModel):
        return key
    for field in fields_of(annotation):
        if key in (field.name, field.wire):
            return field.wire
    raise UsageError(
        f"status.{'.'.join(path)}: SharedList({key!r}, ...) must name a field of {annotation.__name__}"
    )


def value_at(value: Any, path: FieldPath) -> Any:
    """What is at a path of field names, or None."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def with_value(obj: dict[str, Any], path: FieldPath, value: Any) -> dict[str, Any]:
    """A copy of `obj` with `value` at a path. None removes the field, and any map that this empties."""
    name, rest = path[0], path[1:]
    if rest:
        value = with_value(obj.get(name) or {}, rest, value) or None
    if value is None:
        return {key: item for key, item in obj.items() if key != name}
    return {**obj, name: value}
