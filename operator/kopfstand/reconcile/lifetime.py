"""An owner's data in its record: listing it, keeping the record's copy current, and leaving that behind."""

import functools
from collections.abc import Hashable

from kopfstand.children.children import Children
from kopfstand.children.deletions import may_delete_data
from kopfstand.children.objects.claims import claims_of, unstated_claims
from kopfstand.children.objects.losses import vanished_data
from kopfstand.children.objects.sheltering import shelter_all
from kopfstand.decide.holdings import (
    Holding,
    claims_named_by,
    data_entry,
    wishes_of,
    with_claim_options,
    with_holdings,
    with_unstated_claims,
)
from kopfstand.decide.holds import stored_hold
from kopfstand.decide.marks import reconciler_of
from kopfstand.decide.objects.intent import Child
from kopfstand.decide.problems import Trouble, held_among
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import STATEFUL_SET, Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.copies import Copies
from kopfstand.pass_state.scene import Scene
from kopfstand.reconcile import finalizer
from kopfstand.reconcile.recall import Recall
from kopfstand.status.outcome import Outcome, Stalled, State
from kopfstand.status.parts import reported
from kopfstand.status.record import ExternalEntry, Record, record_of


class Lifetime:
    """What a pass does before and after its handler, for an owner that may have data or a record."""

    def __init__(self, scene: Scene, children: Children) -> None:
        self._scene, self._recorder, self._site = scene, scene.recorder, children.cluster.site
        self._remote = children.remote
        self._may_have_data = scene.settings.protect_data and (
            scene.handler.may_hold_data or stored_hold(scene.owner.seen) is not None
        )
        # Most operators have neither data nor a record.
        self.is_needed = self._may_have_data or scene.handler.keeps_record

    @functools.cached_property
    def _copies(self) -> Copies:
        return Copies(self._scene)

    @property
    def needs_finalizer(self) -> bool:
        """Whether the owner's deletion has data to delete or to name, or a copy of the record to settle."""
        scene = self._scene
        if scene.handler.keeps_record and self._recorder.current.is_worth_keeping:
            return True
        if not self._may_have_data:
            return False
        placed = [child.placement for _, child in self._children() if child.placement]
        return bool(placed) and (any(each.goes for each in placed) or may_delete_data(scene))

    @property
    def has_placed_children(self) -> bool:
        """Whether the cache has children of the owner that do not refer to it."""
        return any(child.placement for _, child in self._children())

    async def recall(self) -> None:
        """Give the owner the record of its earlier life, if it has had one."""
        if self._scene.handler.keeps_record:
            await Recall(self._site, self._copies).run()

    async def shelter_data(self) -> None:
        """See that none of the owner's data refers to it."""
        if self._may_have_data:
            await shelter_all(self._site, self._held())

    async def conclude(self, outcome: Outcome | None) -> None:
        """Record the data that the owner has now, and bring the finalizer and the copy up to date."""
        scene, recorder = self._scene, self._recorder
        if scene.journal.is_past_unknown:
            return
        is_complete = bool(outcome and outcome.state.is_complete) and not any(
            each.gap or each.trouble is Trouble.FAILED for each in scene.journal.problems
        )
        await self._record_data(is_complete, is_paused=bool(outcome and outcome.state is State.PAUSED))
        if self.needs_finalizer and not scene.holds_finalizer:
            await finalizer.set_finalizer(scene, True)
        if scene.handler.keeps_record and recorder.exists:
            # Another reconciler may have changed the record since this pass read it.
            record = record_of(scene.owner.newest()) if scene.handler.lead.parts else recorder.current
            await self._copies.keep_current(record)

    async def leave(self) -> None:
        """Leave a copy of the record if anything stays behind, and otherwise none."""
        scene, record = self._scene, self._recorder.current
        if not scene.handler.keeps_record or not self._recorder.exists:
            return
        gone = {each.identity async for each in vanished_data(scene)}
        claims = tuple(entry for entry, found in (await claims_of(scene, record.claims)).items() if found)
        if self._may_have_data:
            record = with_holdings(record, self._holdings(), scene.owner.seen.key, ())
        data = tuple(each for each in record.data if each.identity not in gone)
        record = record.but(data=data, claims=claims)
        await self._copies.leave(record.without_old_strays(scene.effects.now()))

    def _children(self) -> list[tuple[Kind, Snapshot]]:
        return self._site.children(*self._scene.handler.owns)

    def _holdings(self) -> list[Holding]:
        """The children that hold data, that have claims, or that the record takes for data."""
        listed = {(each.resource, each.name) for each in self._recorder.current.data}
        changes = self._scene.journal.children.values()
        stated = self._scene.journal.stated_uids
        holdings = [Holding(kind, child, "", child.uid in stated) for kind, child in self._children()]
        holdings += [Holding(each.kind, each.snapshot, each.site.name) for each in self._remote.last_unstated]
        holdings += [
            Holding(each.kind, each.after, each.cluster, True)
            for each in changes
            if each.cluster and each.after
        ]
        return [
            each
            for each in holdings
            if each.child.placement
            or each.kind == STATEFUL_SET
            or (each.kind.resource, each.child.key.name) in listed
        ]

    def _held(self) -> set[str]:
        """The uids of what the gate has held in this pass."""
        return {each.candidate.uid for each in held_among(self._scene.journal.problems)}

    async def _ended(self) -> set[Hashable]:
        """Data that is neither stated nor there any longer. Whoever has deleted it has ended its hold."""
        scene = self._scene
        stated = {
            data_entry(each.kind, each.key, scene.owner.seen.key, each.cluster).identity
            for each in scene.journal.children.values()
            if each.after
        }
        vanished = [each async for each in vanished_data(scene) if scene.siblings.is_ours(each.by)]
        record, owner = self._recorder.current, scene.owner.seen.key
        remote = {
            data_entry(each.kind, each.key, owner, cluster.secret.name).identity
            for cluster in record.clusters
            for each in cluster.children
        }
        vanished += [
            each for each in record.data if each.cluster and each.held and each.identity not in remote
        ]
        return {each.identity for each in vanished if each.identity not in stated}

    def _judged_wishes(self) -> str | None:
        """After a complete pass, the digest of the owner if each of its reconcilers has seen it so."""
        scene, wishes = self._scene, wishes_of(self._scene.owner.seen)
        is_agreed = scene.siblings.agree_on(wishes) or wishes == self._recorder.current.judged
        parts = (reported(each, scene.owner.newest()) for each in scene.siblings.living)
        return wishes if is_agreed and all(each and each[0] is State.READY for each in parts) else None

    async def _record_data(self, is_complete: bool, is_paused: bool) -> None:
        """Record the owner's data, what of it is held, and what the handler wishes for it at a deletion."""
        scene, journal, owner = self._scene, self._scene.journal, self._scene.owner.seen
        is_ours = scene.siblings.is_ours
        holdings = []
        if self._may_have_data:
            holdings = [each for each in self._holdings() if is_ours(reconciler_of(each.child))]
        held = self._held() if is_complete else None
        ended = await self._ended() if is_complete else set()
        unstated = await unstated_claims(self._site) if is_complete else ((), ())
        orphans = {
            identity: each.child.options.orphan
            for each in journal.applied
            if isinstance(each.child, Child) and not each.cluster
            for identity in claims_named_by(each.child.body, each.child.key, owner.key)
        }
        wishes = None
        if is_complete and (holdings or self._recorder.current.lists_anything or scene.handler.lead.parts):
            wishes = self._judged_wishes()
        if is_paused or (is_complete and wishes != scene.memory.judged):
            scene.memory = scene.memory._replace(judged=wishes)

        def is_held(entry: ExternalEntry) -> bool:
            return entry.held and entry.identity not in journal.stated if held is None else entry.uid in held

        def edit(record: Record) -> Record:
            record = with_holdings(record, holdings, owner.key, held).without_old_strays(scene.effects.now())
            record = with_claim_options(with_unstated_claims(record, *unstated), orphans)
            data = record.data if scene.settings.protect_data else ()
            record = record.but(data=tuple(each for each in data if each.identity not in ended))
            externals = (
                each.but(held=is_held(each)) if is_ours(each.by) else each for each in record.externals
            )
            record = record.but(externals=tuple(externals))
            if wishes or ((is_complete or is_paused) and not scene.handler.part):
                sections = record.data, record.claims, record.externals
                does_any_go = any(each.goes for entries in sections for each in entries)
                record = record.but(judged=wishes if does_any_go else None)
            return record

        has_room = scene.handler.keeps_record and not scene.memory.has_no_room
        if has_room and (holdings or self._recorder.exists):
            try:
                await self._recorder.change(edit)
            except (Stalled, UsageError) as error:
                scene.memory = scene.memory._replace(has_no_room=True)
                cause = getattr(error, "message", error)
                message = f"Its data is kept, but a loss of it would not be noticed. {cause}"
                journal.announce("RecordNotStored", message, warning=True)
