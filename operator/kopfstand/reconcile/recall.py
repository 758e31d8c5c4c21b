"""Finding the record of an owner's earlier life, after a restore or when it has been made again.

A missing record never means "new" while there is a sign of an earlier life, such as data that another uid has
left. `decide/inheritance.py` says how far an inherited record is trusted.
"""

import datetime
from collections.abc import Iterator

from kopfstand.cache.facets import By, Facet
from kopfstand.cache.remains import is_spent
from kopfstand.children.objects.site import Site
from kopfstand.decide.inheritance import (
    came_with_finalizer,
    inherited,
    restored_condition,
    says_restored,
    vouched_for,
    with_what_was_left,
)
from kopfstand.decide.objects.ownership import data_of
from kopfstand.declarations.operator import Handler
from kopfstand.model.kinds import Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.copies import Copies
from kopfstand.pass_state.past import require_known_past
from kopfstand.status.outcome import Stalled, UnderWay
from kopfstand.status.record import Record, UnreadableRecord, blank_record

# How long an object that has come from elsewhere waits for the rest of its export or backup.
_ARRIVAL = 5.0


class Recall:
    """Runs before the handler, on each pass over an owner that keeps a record."""

    def __init__(self, site: Site, copies: Copies) -> None:
        self._scene, self._recorder, self._site, self._copies = site.scene, site.scene.recorder, site, copies

    async def run(self) -> None:
        """Give the owner the record of its earlier life, if it has had one.

        Raises `NotReady` or `Stalled` if there are signs of one, and no record of it.
        """
        scene, recorder, seen = self._scene, self._recorder, self._scene.owner.seen
        scene.journal.is_past_unknown = True
        try:
            if not recorder.exists:
                await self._recall_from_copy()
            elif (earlier := recorder.current).uid != seen.uid and (earlier.uid or says_restored(seen)):
                # A restore writes the status after the object, and by then we may have gone on from the copy.
                copy = await self._copies.read(ask_server=True)
                if copy and f'"uid":"{seen.uid}"' in copy.text:
                    await self._inherit(copy.record(), is_copy=True, is_left=False)
                else:
                    await self._inherit(earlier, is_copy=False, is_left=False)
        except UnreadableRecord as error:
            raise Stalled("RecordUnreadable", f"{error}. Nothing is done until then.") from None
        scene.journal.is_past_unknown = False
        if says_restored(seen):
            self._expect_status()
        if recorder.exists:
            await recorder.change(lambda record: vouched_for(record, seen))
            if (condition := restored_condition(recorder.current)) and scene.handler.gives_verdict:
                scene.journal.conditions[condition["type"]] = condition

    def _expect_status(self) -> None:
        """A restore may yet write its older status over ours. So the copy must list all that we begin."""
        if not self._scene.owner.seen.deleting:
            self._recorder.before_acting = self._copies.keep_current

    async def _recall_from_copy(self) -> None:
        scene, seen = self._scene, self._scene.owner.seen
        is_settled = scene.memory.is_new or bool(seen.ready and seen.ready.status == "True")
        if copy := await self._copies.read(ask_server=not is_settled):
            if not (copy.is_left and await self._is_spent(copy.record())):
                await self._inherit(copy.record(), is_copy=True, is_left=copy.is_left)
                return
            await self._copies.leave(blank_record(seen))
        if not is_settled and not seen.deleting:
            await self._require_new()

    async def _is_spent(self, record: Record) -> bool:
        """Whether someone has deleted all that an earlier owner had left."""
        scene = self._scene
        return await is_spent(record, scene.owner.seen.key, scene.handler.owns, scene.effects.list)

    async def _inherit(self, earlier: Record, is_copy: bool, is_left: bool) -> None:
        scene, seen = self._scene, self._scene.owner.seen
        is_left = is_left or (is_copy and earlier.uid == seen.uid)
        record = inherited(earlier, seen, scene.handler, is_copy, is_left)
        for copy in await self._copies.left():
            left = inherited(copy.record(), seen, scene.handler, is_copy=True, is_left=True)
            record = with_what_was_left(record, left)
        await self._recorder.change(lambda _: record)
        if is_copy and not is_left:
            self._expect_status()
        source = "the copy of its record" if is_copy else "its record"
        scene.journal.announce("RecordInherited", f"This object goes on from an earlier one, by {source}.")
        known = {each.identity for each in record.externals}
        if others := [str(each) for each in earlier.externals if each.identity not in known]:
            message = (
                f"These remain {earlier.owner:.320}'s, and this object gets its own: "
                f"{', '.join(others):.2000}."
            )
            scene.journal.announce("NotInherited", message, warning=True)

    async def _require_new(self) -> None:
        """With no record and no copy, raise if the owner's data shows that it is not new."""
        scene = self._scene
        is_from_elsewhere = await self._is_from_elsewhere()
        if is_from_elsewhere:
            scene.memory = scene.memory._replace(is_from_elsewhere=True)
            created = datetime.datetime.fromisoformat(scene.owner.metadata["creationTimestamp"])
            age = (scene.effects.now() - created).total_seconds()
            if (wait := min(_ARRIVAL, scene.effects.longest_settling) - age) > 0:
                scene.journal.awaits_outside = True
                message = "This object comes from elsewhere, and its record may follow."
                raise UnderWay("AwaitingRecord", message, wait)
        earlier = next(self._placed_data(), None)
        if is_from_elsewhere and not earlier:
            earlier = next(self._ownerless_data(), None)
        if earlier:
            await require_known_past(scene, earlier)
        scene.memory = scene.memory._replace(is_new=True)

    async def _is_from_elsewhere(self) -> bool:
        """Whether the owner comes from an export or a backup."""
        scene, seen = self._scene, self._scene.owner.seen
        if says_restored(seen):
            return True
        if not scene.holds_finalizer:
            return False
        live = await scene.effects.get(scene.owner.kind, seen.key)
        return came_with_finalizer(live, scene.operator.finalizer, scene.handler.field_manager)

    def _placed_data(self) -> Iterator[str]:
        """The names of the data that an earlier owner of this name has placed."""
        handler, uid = self._scene.handler, self._scene.owner.seen.uid
        for kind, child in self._site.children(*handler.owns):
            if child.placement and child.claimant != uid and _may_be_data(kind, child, handler):
                yield kind.describe(child.key)

    def _ownerless_data(self) -> Iterator[str]:
        """The same for data whose owner has gone, and that an earlier release has given no placement."""
        scene, namespace = self._scene, self._scene.owner.seen.key.namespace
        owners = scene.cache.handled[scene.owner.kind]
        for kind in scene.handler.owns:
            for child in scene.reads.store_of(kind, namespace).find(Facet(By.NAMESPACE, namespace)):
                if not child.claimant or child.placement or not _may_be_data(kind, child, scene.handler):
                    continue
                if not owners.find(Facet(By.UID, child.claimant)):
                    yield kind.describe(child.key)


def _may_be_data(kind: Kind, child: Snapshot, handler: Handler) -> bool:
    return data_of(kind, child.parse(), handler) is not None
