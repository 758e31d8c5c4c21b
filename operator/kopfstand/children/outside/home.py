"""The home of the children that live outside Kubernetes. The record is their only inventory."""

import asyncio
from collections.abc import Hashable
from typing import Any, NamedTuple

from kopfstand.children.deletions import Deletions
from kopfstand.children.outside.earlier import Earlier, differs_for_recorded, set_aside
from kopfstand.children.outside.resource import ExternalResource
from kopfstand.decide.external import Goal, Life, NextCall, as_found, candidate_of_entry, next_call
from kopfstand.decide.external_fields import entry_for, has_only_gained_nulls, require_recoverable
from kopfstand.decide.gate import Candidate, Decision, Motive
from kopfstand.decide.objects.intent import Options
from kopfstand.decide.problems import first_gap
from kopfstand.declarations.external import External, overrides
from kopfstand.model.errors import UsageError
from kopfstand.model.hiding import secrets_in
from kopfstand.pass_state.explaining import applying, explained, note_unstatable
from kopfstand.pass_state.journal import Applied
from kopfstand.pass_state.result import ExternalChange
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import NotReady, Stalled
from kopfstand.status.record import ExternalEntry, Record


class RecordedChild(NamedTuple):
    """An entry of the record, as deletion sees it."""

    scene: Scene
    entry: ExternalEntry
    candidate: Candidate

    @classmethod
    def of(cls, scene: Scene, entry: ExternalEntry, is_stated: bool = False) -> "RecordedChild":
        """The child that an entry stands for."""
        return cls(scene, entry, candidate_of_entry(entry, scene.handler, is_stated))

    async def remove(self, decision: Decision) -> bool:
        """Delete the resource, and drop its entry.

        Raises `NotReady` or the error of a call while it stays.
        """
        scene, entry = self.scene, self.entry
        if not (cls := scene.handler.externals.get(entry.type)):
            raise Stalled("ExternalClassMissing", self._why_stuck())
        resource = ExternalResource(scene, cls, entry)
        try:
            was_deleted = await resource.delete()
        except Exception as error:
            if not (resource.entry.unreached and scene.owner.seen.deleting) or isinstance(error, NotReady):
                raise
            # Its fields may have a typo, which can no longer be corrected.
            outcome = explained(error, scene)
            way_out = f"If nothing else is left, run `{scene.release_command()}`."
            message = f"{outcome.message} {entry} was never found or created. {way_out}"
            raise NotReady(outcome.reason, message) from error
        await self.forget()
        if was_deleted:
            scene.journal.externals.append(ExternalChange(entry, entry.fields, None, decision.motive))
        return was_deleted

    async def reread(self) -> "RecordedChild":
        """The record cannot have changed unnoticed, so this is the same child."""
        return self

    async def forget(self) -> None:
        """Take the entry out of the record."""
        await self.scene.recorder.change(lambda record: record.without_external(self.entry))

    def _why_stuck(self) -> str:
        way_out = ". To have it forgotten and not deleted, state it once with orphan=True"
        if self.scene.owner.seen.deleting:
            way_out = f", or deal with it by hand and run `{self.scene.release_command()}`"
        return (
            f"{self.entry} may still exist, and cannot be deleted, as the class {self.entry.type} is no "
            f"longer in owns=. Put the class back{way_out}."
        )


class OutsideHome:
    """One owner's `External`s."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._stated = scene, scene.journal.stated
        self._turns: dict[Hashable, asyncio.Lock] = {}

    async def apply(self, obj: External[Any], options: Options) -> Any:
        """Make the resource exist as stated, and return what was found."""
        try:
            require_recoverable(obj, wanted := self._entry_for(obj, options))
        except UsageError as error:
            note_unstatable(self._scene, error)
            raise
        if self._stated.setdefault(wanted.identity, (obj, options)) != (obj, options):
            raise UsageError(
                f"{wanted} is deleted and applied, or applied in two ways, in one pass, and each would undo "
                "the other: state it once, or give each its own name="
            )
        self._scene.journal.applied.append(Applied(obj, type(obj)))
        with applying(self._scene, wanted.identity, wanted.__str__):
            async with self._turns.setdefault(wanted.identity, asyncio.Lock()):
                return await self._converge(
                    obj, wanted, Goal.EXISTING if options.update == "never" else Goal.AS_STATED
                )

    async def unstated(self) -> list[RecordedChild]:
        """The recorded resources that this pass has not stated, with the one that was stated last first."""
        scene = self._scene
        entries = reversed(scene.recorder.current.externals) if scene.holds_finalizer else ()
        return [RecordedChild.of(scene, each) for each in entries if each.identity not in self._stated]

    async def to_delete(self, obj: External[Any]) -> RecordedChild | None:
        """The recorded resource of this class and name. If there were several, the fields say which."""
        scene, named = self._scene, self._entry_for(obj, Options())
        for earlier in set_aside(scene, named):
            if earlier.fields == named.fields and not earlier.doubtful:
                return RecordedChild.of(scene, earlier)
        entry = scene.recorder.current.external(named.identity)
        if entry and entry.fields != named.fields and not entry.deletion:
            resource = ExternalResource(scene, type(obj), entry)
            if (found := await resource.find(obj)) is None:
                return None
            if await differs_for_recorded(resource, obj, found):
                raise UsageError(
                    f"{entry} is not deleted, as these fields may name another resource than the recorded "
                    "ones: give ctx.delete the fields that were last applied"
                )
        is_stated = self._stated.setdefault(named.identity, None) is not None
        return RecordedChild.of(scene, entry, is_stated) if entry else None

    async def conclude(self) -> None:
        """After a pass that has stated everything, drop the entries that stand for nothing of ours."""
        scene, journal = self._scene, self._scene.journal
        for child in await self.unstated() if not first_gap(journal.problems) else ():
            if child.candidate.is_orphan:
                await child.forget()
                journal.announce("Orphaned", f"{child.entry} is no longer stated, and is left as it is.")
            elif cls := scene.handler.externals.get(child.entry.type):
                await self._forget_if_absent(child, ExternalResource(scene, cls, child.entry))
        # A handler that states them in no fixed order must not cause a write on each pass.
        if scene.recorder.has_changed:
            await scene.recorder.change(self._in_stated_order)

    async def _forget_if_absent(self, child: RecordedChild, resource: ExternalResource) -> None:
        scene, entry = self._scene, child.entry
        if entry.unreached and not entry.attempted and await _is_unreachable(resource):
            await child.forget()
            message = f"{entry} was never found or created, and `find` fails for it. It is forgotten."
            scene.journal.announce("ExternalForgotten", message, warning=True)
        elif Deletions(scene, Motive.PRUNE).would(child.candidate).is_held:
            await resource.notice_cut_short()
            if doubt := resource.doubt:
                scene.journal.run_after(doubt)
            elif await resource.find() is None:
                await child.forget()  # Someone has deleted it, which ends the hold.

    def _in_stated_order(self, record: Record) -> Record:
        entries: dict[Hashable, ExternalEntry] = {each.identity: each for each in record.externals}
        stated = (entries[identity] for identity in self._stated if identity in entries)
        return record.but(
            externals=tuple(
                next(stated) if each.identity in self._stated else each for each in record.externals
            )
        )

    def _entry_for(self, obj: External[Any], options: Options) -> ExternalEntry:
        self._scene.journal.secrets.update(secrets_in(obj))
        entry = entry_for(obj, self._scene.handler, options)
        self._scene.recorder.require_usable("an External")
        return entry

    async def _converge(self, obj: External[Any], wanted: ExternalEntry, goal: Goal) -> Any:
        scene, has_update = self._scene, overrides(obj, "update")
        resource = ExternalResource(scene, type(obj), await self._recorded(obj, wanted))
        await resource.notice_cut_short()
        # With other fields, the entry may turn out to be that of another resource, which keeps its options.
        if resource.entry.fields == wanted.fields:
            await resource.store(resource.entry.but(keep=wanted.keep, orphan=wanted.orphan))
        if resource.life is Life.GOING:
            await resource.delete()  # It is made anew once it has gone.
        life, found, earlier = resource.life, await resource.find(obj), Earlier(scene, resource, wanted)
        if resource.entry.fields != wanted.fields:
            can_change = goal is Goal.AS_STATED and (has_update or overrides(obj, "differs"))
            found = await earlier.tell_apart(obj, found, can_change)
            await resource.store(resource.entry.but(keep=wanted.keep, orphan=wanted.orphan))
            life = life if resource.entry.attempted else resource.life
        await earlier.follow_orphan()
        differs = False
        if found is not None:
            if resource.entry.deletion:
                # Nobody knows whether that call of `delete` arrived, so the resource may yet go.
                scene.journal.run_after(max(obj.settles_in, 1))
            await resource.store(as_found(resource.entry, has_update and goal is Goal.AS_STATED))
            differs = goal is Goal.AS_STATED and await resource.differs(obj, found)
        match next_call(life, goal, found is not None, differs, has_update):
            case NextCall.WAIT:
                raise resource.wait_to_settle()
            case NextCall.CREATE:
                scene.journal.externals.append(ExternalChange(wanted, None, wanted.fields))
                return await resource.create(obj)
            case NextCall.UPDATE:
                scene.journal.externals.append(ExternalChange(wanted, resource.entry.fields, wanted.fields))
                return await resource.update(obj, found)
            case NextCall.STALL:
                message = (
                    f"{wanted} is not as it is stated, and cannot be changed: its class has no `update`."
                )
                scene.journal.not_ready("ExternalImmutable", message, stalled=True)
            case NextCall.NOTHING if goal is Goal.AS_STATED:
                await resource.store(resource.entry.but(fields=wanted.fields, calling=None))
        return found

    async def _recorded(self, obj: External[Any], wanted: ExternalEntry) -> ExternalEntry:
        """The entry of a stated resource, which is added to the record if it has none."""
        recorder = self._scene.recorder
        if not recorder.current.external(wanted.identity):
            await recorder.change(
                lambda record: record.with_externals(wanted.but(attempted=record.restored, unreached=True))
            )
        entry = recorder.current.external(wanted.identity) or wanted
        is_same = entry.fields != wanted.fields and has_only_gained_nulls(type(obj), entry, wanted.fields)
        return entry.but(fields=wanted.fields) if is_same else entry


async def _is_unreachable(resource: ExternalResource) -> bool:
    """Whether `find` fails for a resource, as after a typo in its name."""
    try:
        await resource.find()
    except Exception as error:
        return not isinstance(error, NotReady)
    return False
