"""Finding out whether another owner has recorded the same resource outside Kubernetes."""

import secrets
from typing import Any

from kopfstand.cache.facets import By, Facet
from kopfstand.children.outside.resource import ExternalResource
from kopfstand.declarations.external import External
from kopfstand.model.json import Json
from kopfstand.model.placement import owner_name
from kopfstand.pass_state.scene import Scene
from kopfstand.status.record import ExternalEntry, likenesses
from kopfstand.status.record_copy import Copy


def new_salt() -> str:
    """What makes the token of one making unique."""
    return secrets.token_hex(12)


async def rival_for(
    scene: Scene,
    resource: ExternalResource,
    external: External[Any] | None,
    is_first_sight: bool = False,
    was_made: bool = False,
) -> str | None:
    """The other owner that has this resource, if any.

    One at `is_first_sight` was not made for this owner. One that `was_made` was, after `find` had shown none.
    """
    entry, own = resource.entry, scene.owner.seen.key
    # The first likeness is the strictest: the same fields, and the same answer of `find`.
    alike = likenesses(entry) + likenesses(entry.but(found=None)) if is_first_sight else likenesses(entry)[:1]
    others = [
        (kind, key)
        for kind in dict.fromkeys(
            each.kind for each in scene.operator.handlers if entry.type in each.externals
        )
        for value in alike
        for key in scene.cache.handled[kind].facets.keys_with(Facet(By.EXTERNAL, value))
        if (kind, key) != (scene.owner.kind, own)
    ]
    if not others:
        return None
    # Two resources can look alike. They are one only if it is found without what their owners differ in.
    anyone = resource.as_if(salt=new_salt())
    stranger = dict.fromkeys(["uid", "name"], anyone.token)
    if await anyone.find(external, owner=stranger) is None:
        others = [(kind, key) for kind, key in others if key.name == own.name and key != own]
        if not (others and await _is_found_elsewhere(anyone, external, {"uid": anyone.token})):
            return None
    elif was_made and not await _is_found_elsewhere(anyone, external, stranger):
        # By itself this proves nothing, since `find` may merely lack the credentials for that namespace.
        others = [(kind, key) for kind, key in others if key.namespace == own.namespace]
    return next((kind.describe(key) for kind, key in others), None)


async def _is_found_elsewhere(
    resource: ExternalResource, external: External[Any] | None, owner: Json
) -> bool:
    """Whether `find` shows it to an owner in a namespace that does not exist, over which it may well fail."""
    try:
        return await resource.find(external, owner=owner | {"namespace": resource.token}) is not None
    except Exception:
        return False


def earlier_owner_of(scene: Scene, entry: ExternalEntry) -> str | None:
    """An owner that has gone, and whose copy of the record lists what this entry has found."""
    if not scene.cache.copies or not entry.found:
        return None
    own, found = owner_name(scene.owner.kind, scene.owner.seen.key), entry.found.encode()
    copies = scene.cache.copies.store.objects.values()
    listing = (Copy.of(each.parse()) for each in copies if found in each.body)
    return next((copy.owner for copy in listing if copy.is_left and copy.owner != own), None)
