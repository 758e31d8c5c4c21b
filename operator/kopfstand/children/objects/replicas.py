"""Handing a child's replica count over to an autoscaler.

When a handler stops stating `replicas`, the server would reset the count to its default, and a workload of
sixty pods would drop to one until the autoscaler next looked. So the count that we set last is stated on,
for as long as it is still ours. The first write of an autoscaler or of `kubectl scale` takes it from us.

After a step of a workflow has stopped the workload, the count that it had before comes back.
"""

from kopfstand.children.objects.intent import Child, annotation_of
from kopfstand.client.api import Api
from kopfstand.model.json import Json
from kopfstand.model.names import SCALED_ANNOTATION
from kopfstand.model.resource import Resource, definition_of
from kopfstand.model.shape import value_at, with_value


async def with_replicas_kept(api: Api, child: Child, cls: type, live: Json, owned: Json) -> Json:
    """The child's body, with the present count in it if the handler has dropped one that is ours."""
    scale = definition_of(cls).scale if issubclass(cls, Resource) else False
    names = tuple(scale[0].strip(".").split(".")) if isinstance(scale, tuple) else ("spec", "replicas")
    count = value_at(live, names)
    if (
        count is None
        or value_at(child.body, names) is not None
        or value_at(owned, tuple(f"f:{name}" for name in names)) is None
    ):
        return child.body
    before = annotation_of(live, SCALED_ANNOTATION) or ""
    if count == 0 and before.isdecimal() and not annotation_of(child.body, SCALED_ANNOTATION):
        count = int(before)
    resource = await api.discovery.find(child.kind.api_version, child.kind.name)
    return with_value(child.body, names, count) if "scale" in resource.subresources else child.body
