"""Giving conditions below the top of a status their times and generations. Pure."""

from typing import Any

from kopfstand.model.json import Json, as_object
from kopfstand.model.shape import EACH, FieldPath, Shape
from kopfstand.model.snapshot import conditions_in
from kopfstand.status.conditions import cut, stamped
from kopfstand.status.matching import counterparts


def with_nested_stamped(fields: Json, stored: Json, shape: Shape, generation: int | None, now: str) -> Json:
    """`fields`, with each nested condition completed as the top-level ones are.

    A condition that comes with a `lastTransitionTime` was copied from somewhere, and is left as it is.
    """
    leads_to_one = {path[:length] for path in shape.conditions for length in range(len(path) + 1)}

    def complete(condition: Any, before: Any) -> Any:
        if not conditions_in({"conditions": [condition]}) or "lastTransitionTime" in condition:
            return condition
        whole = {**condition, "message": cut(str(condition.get("message", "")))}
        if generation is not None:
            whole["observedGeneration"] = generation
        return stamped([whole], conditions_in({"conditions": [before]}), now)[0]

    def visit(value: Any, before: Any, path: FieldPath) -> Any:
        if path in shape.conditions:
            return complete(value, before)
        if isinstance(value, dict):
            before = as_object(before)
            below = {name: (*path, EACH if (*path, EACH) in leads_to_one else name) for name in value}
            return {
                name: visit(item, before.get(name), below[name]) if below[name] in leads_to_one else item
                for name, item in value.items()
            }
        if not isinstance(value, list):
            return value
        before = before if isinstance(before, list) else []
        each = (*path, EACH)
        keys = ["type"] if each in shape.conditions else shape.keys.get(path, ())
        places = counterparts(value, before, keys)
        return [
            visit(item, before[places[at]] if at in places else None, each) for at, item in enumerate(value)
        ]

    result: Json = visit(fields, stored, ())
    return result
