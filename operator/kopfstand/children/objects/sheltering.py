"""Taking the reference to its owner off data, so that the garbage collector cannot delete it.

Data is stated without one. This is for data that has one all the same: an earlier release or a predecessor
has made it, or a tool has put the reference back. It is done whether or not the handler states the child.
"""

import contextlib
from typing import cast

from kopfstand.children.objects.stored import StoredChild
from kopfstand.client.conflicts import retry_on_conflict
from kopfstand.client.errors import NotFound
from kopfstand.decide.objects.ownership import sheltering_patch
from kopfstand.model.snapshot import Snapshot


async def shelter(child: StoredChild) -> None:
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
