"""Taking the reference to its owner off data, so that the garbage collector cannot delete it.

Data is stated without one. This is for data that has one all the same: an earlier release or a predecessor
has made it, or a tool has put the reference back. It is done whether or not the handler states the child.
"""

import contextlib
from collections.abc import Container
from typing import cast

from kopfstand.children.objects.site import Site
from kopfstand.children.objects.stored import StoredChild
from kopfstand.client.conflicts import retry_on_conflict
from kopfstand.client.errors import NotFound
from kopfstand.decide.objects.ownership import data_of, sheltering_patch
from kopfstand.model.kinds import STATEFUL_SET
from kopfstand.model.snapshot import Snapshot


async def shelter_all(site: Site, held: Container[str]) -> None:
    """See that none of the owner's data refers to it. `held` has the uids that the gate has held."""
    scene, uid = site.scene, site.scene.owner.seen.uid
    # Our annotation has the uid too, but not under this name.
    reference = b'"uid":"%b"' % uid.encode()
    for kind, child in site.children(*scene.handler.owns):
        if reference in child.body and (child.placement or data_of(kind, child.parse(), scene.handler)):
            await _shelter(StoredChild.cached(site, kind, child))
    for kind in scene.handler.owns:
        for child in scene.reads.inherited_by(kind, uid):
            if child.uid in scene.journal.stated_uids or child.deleting:
                continue
            # Only the metadata of a predecessor's children is cached.
            may_be_data = (
                kind == STATEFUL_SET or child.uid in held or data_of(kind, child.parse(), scene.handler)
            )
            if may_be_data and (whole := await StoredChild.read(site, kind, child.key, child.uid)):
                await _shelter(whole)


async def _shelter(child: StoredChild) -> None:
    """Give a child a placement in place of its reference, if it holds data. Nothing else of it changes."""
    site, kind, parent = child.site, child.kind, child.site.parent

    async def attempt(current: StoredChild | None) -> None:
        if not current or not current.candidate.is_ours or current.candidate.is_leaving:
            return
        stored, why = current.snapshot, current.candidate.data
        if why and (patch := sheltering_patch(parent, kind, stored.parse(), why)):
            metadata = patch | {"resourceVersion": str(stored.version)}
            with contextlib.suppress(NotFound):
                after = await site.effects.write("merge", kind, stored.key, {"metadata": metadata})
                site.scene.journal.note_echo(Snapshot(after))

    await retry_on_conflict(attempt, cast(StoredChild | None, child), child.reread)
