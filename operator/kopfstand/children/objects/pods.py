"""The pods of a stated workload. They are not cached, as a pass seldom needs them."""

from kopfstand.client.scope import Scope
from kopfstand.decide.pods import is_pod_of
from kopfstand.effects.protocol import Effects
from kopfstand.model.json import Json
from kopfstand.model.kinds import POD
from kopfstand.model.selector import selector_of
from kopfstand.model.shape import value_at


async def pods_of(effects: Effects, workload: Json) -> list[Json]:
    """The pods that the server has for a workload now."""
    return [pod for pod in await pods_selected_by(effects, workload) if is_pod_of(workload, pod)]


async def pods_selected_by(effects: Effects, workload: Json) -> list[Json]:
    """The pods that its selector matches, whoever controls them."""
    labels = selector_of(value_at(workload, ("spec", "selector"))).text
    return [pod async for pod in effects.list(Scope(POD, workload["metadata"].get("namespace", ""), labels))]
