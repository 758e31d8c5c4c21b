"""Finding the record of an owner's earlier life, after a restore or when it has been made again.

A missing record never means "new" while there is a sign of an earlier life, such as data that another uid has
left. `decide/inheritance.py` says how far an inherited record is trusted.
"""

import datetime

from kopfstand.cache.facets import By, Facet
from kopfstand.cache.remains import is_spent
from kopfstand.children.objects.site import Site
from kopfstand.decide.inheritance import (
    came_with_finalizer,
    inherited,
    restored_condition,
    says_restored,
    vouched_for,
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
                is_newer = copy and f'"uid":"{seen.uid}"' in copy.text
                await self._inherit(copy.record() if copy and is_newer else earlier, bool(is_newer), False)
        except UnreadableRecord as error:
            raise Stalled("RecordUnreadable", f"{error}. Nothing is done until then.") from None
        scene.journal.is_past_unknown = False
        if recorder.current.externals:
            await recorder.change(lambda record: vouched_for(record, seen))
            if (condition := restored_condition(recorder.current)) and scene.handler.gives_verdict:
                scene.journal.conditions[condition["type"]] = condition

    async def _recall_from_copy(self) -> None:
        scene, seen = self._scene, self._scene.owner.seen
        is_settled = scene.memory.is_new or bool(seen.ready and seen.ready.status == "True")
        if copy := await self._copies.read(ask_server=not is_settled):
            if not (copy.is_left and await self._is_spent(copy.record())):
                await self._inherit(copy.record(), True, copy.is_left)
                return
            await self._copies.leave(blank_record(seen))
        if not is_settled and not seen.deleting:
            await self._require_new()

    async def _is_spent(self, record: Record) -> bool:
        """Whether someone has deleted all that an earlier owner had left."""
        return await is_spent(
            record, self._scene.owner.seen.key, self._scene.handler.owns, self._scene.effects.list
        )

    async def _inherit(self, earlier: Record, is_copy: bool, is_left: bool) -> None:
        scene, seen = self._scene, self._scene.owner.seen
        record = inherited(
            earlier, seen, scene.handler, is_copy, is_left or (is_copy and earlier.uid == seen.uid)
        )
        await self._recorder.change(lambda _: record)
        source = "the copy of its record" if is_copy else "its record"
        scene.journal.announce("RecordInherited", f"This object goes on from an earlier one, by {source}.")
        if others := [str(each) for each in earlier.externals if not record.external(each.identity)]:
            message = (
                f"These remain {earlier.owner:.320}'s, and this object gets its own: "
                f"{', '.join(others):.2000}."
            )
            scene.journal.announce("NotInherited", message, warning=True)

    async def _require_new(self) -> None:
        """With no record and no copy, raise if the owner's data shows that it is not new."""
        scene, seen = self._scene, self._scene.owner.seen
        is_from_elsewhere = says_restored(seen) or (
            scene.holds_finalizer
            and came_with_finalizer(
                await scene.effects.get(scene.owner.kind, seen.key),
                scene.operator.finalizer,
                scene.handler.field_manager,
            )
        )
        if is_from_elsewhere:
            scene.memory = scene.memory._replace(is_from_elsewhere=True)
            created = datetime.datetime.fromisoformat(seen.parse()["metadata"]["creationTimestamp"])
            if (
                wait := min(_ARRIVAL, scene.effects.longest_settling)
                - (scene.effects.now() - created).total_seconds()
            ) > 0:
                scene.journal.awaits_outside = True
                raise UnderWay(
                    "AwaitingRecord", "This object comes from elsewhere, and its record may follow.", wait
                )
        earlier = [
            (kind, child)
            for kind in scene.handler.owns
            for child in self._site.children(kind)
            if child.placement and child.claimant != seen.uid and _may_be_data(kind, child, scene.handler)
        ]
        for kind in scene.handler.owns if is_from_elsewhere and not earlier else ():
            # An earlier release gave data no placement, so we cannot tell whose this is.
            beside = scene.reads.store_of(kind, seen.key.namespace).find(
                Facet(By.NAMESPACE, seen.key.namespace)
            )
            unowned = (each for each in beside if each.claimant and not each.placement)
            earlier += [
                (kind, each)
                for each in unowned
                if _may_be_data(kind, each, scene.handler)
                and not scene.cache.handled[scene.owner.kind].find(Facet(By.UID, each.claimant))
            ]
        if earlier:
            await require_known_past(scene, earlier[0][0].describe(earlier[0][1].key))
        scene.memory = scene.memory._replace(is_new=True)


def _may_be_data(kind: Kind, child: Snapshot, handler: Handler) -> bool:
    return data_of(kind, child.parse(), handler) is not None
