"""The home of the children that live outside Kubernetes. The record is their only inventory."""

import asyncio
import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

from kopfstand.children.deletions import Deletions
from kopfstand.children.outside.company import Company
from kopfstand.children.outside.resource import ExternalResource
from kopfstand.children.outside.rivals import rival_for
from kopfstand.children.outside.stated import StatedResource, is_another
from kopfstand.decide.external import Goal, Life, candidate_of_entry, set_aside, twins_of
from kopfstand.decide.external_fields import entry_for, require_recoverable
from kopfstand.decide.gate import Action, Candidate, Decision, Motive
from kopfstand.decide.objects.intent import Options
from kopfstand.decide.problems import first_gap
from kopfstand.declarations.external import External
from kopfstand.model.errors import UsageError
from kopfstand.model.hiding import secrets_in
from kopfstand.pass_state.explaining import Applying, note_unstatable
from kopfstand.pass_state.journal import Applied
from kopfstand.pass_state.result import ExternalChange
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import Stalled
from kopfstand.status.record import ExternalEntry, Record


class RecordedChild(NamedTuple):
    """An entry of the record, as deletion sees it."""

    scene: Scene
    entry: ExternalEntry
    candidate: Candidate

    @classmethod
    def of(cls, scene: Scene, entry: ExternalEntry, is_stated: bool = False) -> "RecordedChild":
        """The child that an entry stands for."""
        declared = scene.handler.externals.get(entry.type)
        holds_data = declared.holds_data if declared else entry.data
        return cls(scene, entry, candidate_of_entry(entry, holds_data, is_stated))

    @property
    def resource(self) -> ExternalResource:
        """The calls about it. Raises `Stalled` if its class is no longer declared."""
        if not (cls := self.scene.handler.externals.get(self.entry.type)):
            way_out = ". To have it left as it is, state it once with orphan=True"
            if self.scene.owner.seen.deleting:
                way_out = f", or deal with it by hand and run `{self.scene.release_command()}`"
            raise Stalled(
                "ExternalClassMissing",
                f"{self.entry} may still exist, and cannot be deleted, as the class {self.entry.type} is no "
                f"longer in owns=. Put the class back{way_out}.",
            )
        return ExternalResource(self.scene, cls, self.entry, Company())

    async def remove(self, decision: Decision) -> bool:
        """Delete the resource, and drop its entry. While it stays, raise `NotReady` or the call's error."""
        scene, entry, resource = self.scene, self.entry, self.resource
        is_at_rest = not (entry.deletion or entry.making)
        if is_at_rest and (other := await rival_for(scene, resource, None)):
            await resource.forget()
            scene.journal.announce("Orphaned", f"{entry} is left as it is, since {other} has it too.")
            return False
        was_deleted = await resource.delete()
        if resource.life is Life.LATE and not (scene.owner.seen.deleting or scene.journal.is_letting_go):
            scene.journal.run_after(resource.look_again_in())
            return False
        await resource.forget()
        if was_deleted:
            scene.journal.externals.append(ExternalChange(entry, entry.fields, None, decision.motive))
        elif resource.life is Life.LATE:
            message = f"{entry} was created, and has never shown. `kopfstand kept` lists it, with its token."
            scene.journal.announce("ExternalLate", message, warning=True)
        return was_deleted

    async def outlast_owner(self) -> None:
        """Take `orphan=False` out of its entry, unless it may be a stated resource under other fields."""
        recorder, stated = self.scene.recorder, (self.entry.type, self.entry.name, 0)
        present = recorder.external(stated) if stated in self.scene.journal.stated else None
        entry = recorder.external(self.entry.identity)
        if entry and not (present and entry in twins_of(recorder.current, present)):
            await recorder.change(lambda record: record.with_externals(entry.but(goes=False)))

    async def reread(self) -> "RecordedChild":
        """The record cannot have changed unnoticed, so this is the same child."""
        return self


class OutsideHome:
    """One owner's `External`s."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._stated = scene, scene.journal.stated
        self._turns: dict[Hashable, asyncio.Lock] = {}

    @functools.cached_property
    def _company(self) -> Company:
        return Company()

    async def apply(self, obj: External[Any], options: Options) -> Any:
        """Make the resource exist as stated, and return what was found."""
        try:
            wanted = self._entry_for(obj, options)
            require_recoverable(obj, wanted)
            self._scene.siblings.claim(wanted.identity, wanted.__str__)
        except UsageError as error:
            note_unstatable(self._scene, error)
            raise
        if self._stated.setdefault(wanted.identity, (obj, options)) != (obj, options):
            raise UsageError(
                f"{wanted} is deleted and applied, or applied in two ways, in one pass, and each would undo "
                "the other: state it once, or give each its own name="
            )
        self._scene.journal.applied.append(Applied(obj, type(obj)))
        goal = Goal.EXISTING if options.update == "never" else Goal.AS_STATED
        with Applying(self._scene, wanted.identity, wanted.__str__):
            async with self._turns.setdefault(wanted.identity, asyncio.Lock()):
                return await StatedResource(self._scene, obj, wanted, goal, self._company).converge()

    async def unstated(self) -> list[RecordedChild]:
        """The recorded resources that this pass has not stated, with the one that was stated last first."""
        scene = self._scene
        entries = reversed(scene.recorder.current.externals) if scene.holds_finalizer else ()
        return [
            RecordedChild.of(scene, each)
            for each in entries
            if each.identity not in self._stated and scene.siblings.is_ours(each.by)
        ]

    async def to_delete(self, obj: External[Any]) -> RecordedChild | None:
        """The recorded resource of this class and name. If there were several, the fields say which."""
        scene, named = self._scene, self._entry_for(obj, Options())
        record = scene.recorder.current
        entry = scene.recorder.external(named.identity)
        for earlier in set_aside(record, named):
            if earlier.fields == named.fields and not (entry and earlier in twins_of(record, entry)):
                return RecordedChild.of(scene, earlier)
        if entry and entry.fields != named.fields and not entry.deletion:
            resource = RecordedChild.of(scene, entry).resource
            if (found := await resource.find(obj)) is None:
                return None
            if await is_another(resource, obj, found):
                raise UsageError(
                    f"{entry} is not deleted, as these fields may name another resource than the recorded "
                    "ones: give ctx.delete the fields that were last applied"
                )
        is_stated = self._stated.setdefault(named.identity, None) is not None
        return RecordedChild.of(scene, entry, is_stated) if entry else None

    async def conclude(self) -> None:
        """After a complete pass, drop the entries of what stays, if someone has deleted it."""
        scene = self._scene
        if not scene.recorder.exists or first_gap(scene.journal.problems):
            return
        for child in await self.unstated():
            stays = Deletions(scene, Motive.PRUNE).would(child.candidate).action is Action.KEEP
            if stays and child.entry.type in scene.handler.externals:
                await self._forget_if_absent(child.resource)
        # A handler that states them in no fixed order must not cause a write on each pass.
        if scene.recorder.has_changed:
            await scene.recorder.change(self._in_stated_order)

    async def _forget_if_absent(self, resource: ExternalResource) -> None:
        await resource.notice_cut_short()
        if doubt := resource.doubt:
            self._scene.journal.run_after(doubt)
        elif resource.life is not Life.LATE:
            try:
                if await resource.find() is None:
                    await resource.forget()
            except Exception:
                # The author has asked for it to be left alone, so a failure to look at it fails no pass.
                if not (resource.entry.keep or resource.entry.orphan):
                    raise

    def _in_stated_order(self, record: Record) -> Record:
        entries: dict[Hashable, ExternalEntry] = {each.identity: each for each in record.externals}
        stated = (entries[identity] for identity in self._stated if identity in entries)
        externals = (next(stated) if each.identity in self._stated else each for each in record.externals)
        return record.but(externals=tuple(externals))

    def _entry_for(self, obj: External[Any], options: Options) -> ExternalEntry:
        self._scene.journal.secrets.update(secrets_in(obj))
        entry = entry_for(obj, self._scene.handler, options).but(by=self._scene.handler.part)
        self._scene.recorder.require_usable("an External")
        return entry
