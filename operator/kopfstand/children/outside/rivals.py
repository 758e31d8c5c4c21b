"""Finding out whether another owner has recorded the same resource outside Kubernetes."""

import secrets
from typing import Any

from kopfstand.cache.facets import By, Facet
from kopfstand.children.outside.resource import ExternalResource
from kopfstand.declarations.external import External
from kopfstand.model.kinds import Key
from kopfstand.model.placement import owner_name
from kopfstand.pass_state.scene import Scene
from kopfstand.status.record import ExternalEntry, likenesses
from kopfstand.status.record_copy import Copy


def new_salt() -> str:
    """What makes the token of one making unique."""
    return secrets.token_hex(12)


async def rival_for(
    scene: Scene, resource: ExternalResource, external: External[Any] | None, is_first_sight: bool
) -> str | None:
    """The other owner that has this resource, if any. One at `is_first_sight` was not made for this owner."""
    entry, own = resource.entry, scene.owner.seen.key
    # The first likeness is the strictest: the same fields, and the same answer of `find`.
    alike = likenesses(entry) + likenesses(entry.but(found=None)) if is_first_sight else likenesses(entry)[:1]
    for kind in dict.fromkeys(each.kind for each in scene.operator.handlers if entry.type in each.externals):
        store = scene.cache.handled[kind]
        keys = (key for value in alike for key in store.facets.keys_with(Facet(By.EXTERNAL, value)))
        others = {_differences(own, key): key for key in keys if (kind, key) != (scene.owner.kind, own)}
        for differences, other in others.items():
            if await _is_found_by_others(resource, external, differences):
                return kind.describe(other)
    return None


def _differences(own: Key, other: Key) -> tuple[str, ...]:
    """The members of the metadata in which two owners differ."""
    return "uid", *(name for name in ("name", "namespace") if getattr(own, name) != getattr(other, name))


async def _is_found_by_others(
    resource: ExternalResource, external: External[Any] | None, differences: tuple[str, ...]
) -> bool:
    """Whether `find` does without all that two owners differ in. If not, their resources only look alike."""
    anyone = resource.as_if(salt=new_salt())
    # A `find` may need a namespace that it knows, so that is replaced only if nothing else has settled it.
    for names in dict.fromkeys([tuple(name for name in differences if name != "namespace"), differences]):
        if await anyone.find(external, owner=dict.fromkeys(names, anyone.token)) is None:
            return False
    return True


def earlier_owner_of(scene: Scene, entry: ExternalEntry) -> str | None:
    """An owner that has gone, and whose copy of the record lists what this entry has found."""
    if not scene.cache.copies or not entry.found:
        return None
    own, found = owner_name(scene.owner.kind, scene.owner.seen.key), entry.found.encode()
    copies = scene.cache.copies.store.objects.values()
    listing = (Copy.of(each.parse()) for each in copies if found in each.body)
    return next((copy.owner for copy in listing if copy.is_left and copy.owner != own), None)
