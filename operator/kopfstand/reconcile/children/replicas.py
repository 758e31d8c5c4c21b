"""Handing a child's replica count over to an autoscaler.

When a handler stops stating `replicas`, the server would reset the count to its default, and a workload of
sixty pods would drop to one until the autoscaler next looked. So the count that we set last is stated on,
for as long as it is still ours. The first write of an autoscaler or of `kubectl scale` takes it from us.
"""

from typing import Any

from kopfstand.client.api import Api
from kopfstand.model.json import Json
from kopfstand.model.resource import Resource, definition_of
from kopfstand.reconcile.children.intent import Child


async def with_replicas_kept(api: Api, child: Child, cls: type, live: Json, owned: Json) -> Json:
    """The child's body, with the present count in it if the handler has dropped one that is ours."""
    scale = definition_of(cls).scale if issubclass(cls, Resource) else False
    names = scale[0].strip(".").split(".") if isinstance(scale, tuple) else ["spec", "replicas"]
    count = _at(live, names)
    if count is None or _at(child.body, names) is not None or _at(owned, [f"f:{n}" for n in names]) is None:
        return child.body
    resource = await api.discovery.find(child.kind.api_version, child.kind.name)
    return _with(child.body, names, count) if "scale" in resource.subresources else child.body


def _at(value: Any, names: list[str]) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _with(obj: Json, names: list[str], value: Any) -> Json:
    name, *rest = names
    return {**obj, name: _with(obj.get(name) or {}, rest, value) if rest else value}
