"""Handing a child's replica count over to an autoscaler.

When a handler stops stating `replicas`, the server would reset the count to its default, and a workload of
sixty pods would drop to one until the autoscaler next looked. So the count that we set last is stated on,
for as long as it is still ours. The first write of an autoscaler or of `kubectl scale` takes it from us.
"""

from kopfstand.children.objects.intent import Child
from kopfstand.client.api import Api
from kopfstand.model.json import Json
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
    resource = await api.discovery.find(child.kind.api_version, child.kind.name)
    return with_value(child.body, names, count) if "scale" in resource.subresources else child.body
