"""Finding out whether another owner, which has a claim on an object, still exists."""

from collections.abc import Iterable, Iterator

from kopfstand.cache.facets import By, Facet
from kopfstand.client.errors import Forbidden
from kopfstand.decide.objects.ownership import Claimant
from kopfstand.effects.protocol import fetch
from kopfstand.model.kinds import Key
from kopfstand.pass_state.scene import Scene


async def first_living(scene: Scene, claimants: Iterable[Claimant]) -> Claimant | None:
    """The first claimant that exists, or of which we cannot tell, with its whole key."""
    for claimant in claimants:
        find = _find_by_uid if claimant.uid else _find_by_name
        if key := await find(scene, claimant):
            return claimant._replace(key=key)
    return None


async def _find_by_name(scene: Scene, claimant: Claimant) -> Key | None:
    try:
        return claimant.key if await fetch(scene.effects, claimant.kind, claimant.key) else None
    except Forbidden:
        return claimant.key  # An install that may not look at the owner is not the one that serves it.


async def _find_by_uid(scene: Scene, claimant: Claimant) -> Key | None:
    cache, kind, namespace, uid = scene.cache, claimant.kind, claimant.key.namespace, claimant.uid
    for obj in cache.handled[kind].find(Facet(By.UID, uid)):
        if obj.key.namespace == namespace:
            return obj.key

    def all_claimants() -> Iterator[str]:
        for tracker in cache.owned.values():
            yield from (child.claimant for child in tracker.store.objects.values() if child.claimant)

    return await cache.departures.find(scene.effects.list, kind, namespace, uid, all_claimants)
