"""Handing a child's replica count over to an autoscaler.

When a handler stops stating `replicas`, the server would reset the count to its default, and a workload of
sixty pods would drop to one until the autoscaler next looked. So the count that we set last is stated on,
for as long as it is still ours. The first write of an autoscaler or of `kubectl scale` takes it from us.

After a step of a workflow has stopped the workload, the count that it had before comes back.
"""

from collections.abc import Iterable

from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.intent import Child
from kopfstand.model.json import Json
from kopfstand.model.resource import Resource, definition_of
from kopfstand.model.shape import value_at, with_value


def with_replicas_kept(child: Child, cls: type, live: Json, owned: Json) -> Json | None:
    """The child's body with the present count in it, if the handler has dropped one that is ours."""
    scale = definition_of(cls).scale if issubclass(cls, Resource) else False
    names = tuple(scale[0].strip(".").split(".")) if isinstance(scale, tuple) else ("spec", "replicas")
    count, is_ours = value_at(live, names), value_at(owned, tuple(f"f:{name}" for name in names)) is not None
    if count is None or not is_ours or value_at(child.body, names) is not None:
        return None
    before = Marks.of(live).scaled or ""
    if count == 0 and before.isdecimal() and not Marks.of(child.body).scaled:
        count = int(before)
    return with_value(child.body, names, count)


def with_room_for(pods: Iterable[Json], stateful_set: Child) -> Json:
    """The body of a new StatefulSet whose count is left to others, with room for the old one's pods.

    With fewer replicas it would remove those, and perhaps their claims.
    """
    body, path = stateful_set.body, ("spec", "replicas")
    stated = value_at(body, path)
    if stated is not None and "replicas" not in (stateful_set.places or {}).get("spec", ()):
        return body
    names = (
        pod["metadata"]["name"].rpartition("-") for pod in pods if "deletionTimestamp" not in pod["metadata"]
    )
    numbers = [
        int(number) for name, _, number in names if name == stateful_set.key.name and number.isdecimal()
    ]
    count = max(numbers, default=-1) + 1 - (value_at(body, ("spec", "ordinals", "start")) or 0)
    return with_value(body, path, count) if count > (1 if stated is None else stated) else body
