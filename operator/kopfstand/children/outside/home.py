"""The home of the children that live outside Kubernetes. The record is their only inventory."""

import asyncio
from typing import Any, NamedTuple

from kopfstand.children.deletions import Deletions
from kopfstand.children.objects.intent import Options
from kopfstand.children.outside.earlier import Earlier, differs_for_recorded, set_aside
from kopfstand.children.outside.external import ExternalResource
from kopfstand.children.outside.fields import has_only_gained_nulls, recorded_fields, require_recoverable
from kopfstand.children.outside.unknown import UNKNOWN
from kopfstand.declarations.external import External, overrides
from kopfstand.model.errors import UsageError
from kopfstand.model.hiding import secrets_in
from kopfstand.pass_state.explaining import explained
from kopfstand.pass_state.finalizer import release_command
from kopfstand.pass_state.gate import Candidate, Decision, Motive
from kopfstand.pass_state.result import ExternalChange
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import NotReady, Stalled
from kopfstand.status.record import ExternalEntry, Record

_LONGEST_NAME = 253


class RecordedChild(NamedTuple):
    """An entry of the record, as deletion sees it."""

    scene: Scene
    entry: ExternalEntry
    candidate: Candidate

    @classmethod
    def of(cls, scene: Scene, entry: ExternalEntry, is_stated: bool = False) -> "RecordedChild":
        """Work out what the gate needs to know."""
        declared = scene.handler.externals.get(entry.type)
        # One whose deletion was accepted has nothing left to protect, and one without a class cannot be
        # deleted.
        holds_data = declared and declared.holds_data and entry.deletion != "accepted"
        candidate = Candidate(
            "/".join(map(str, entry.identity)),
            str(entry),
            is_stated=is_stated,
            is_kept=(entry.keep or entry.doubtful) and entry.deletion != "accepted",
            is_orphan=entry.orphan and entry.deletion != "accepted",
            data="it is outside the cluster" if holds_data else None,
        )
        return cls(scene, entry, candidate)

    async def remove(self, decision: Decision) -> bool:
        """Delete the resource, and drop its entry.

        Raises `NotReady` or the error of a call while it stays.
        """
        scene, entry = self.scene, self.entry
        if not (cls := scene.handler.externals.get(entry.type)):
            raise Stalled("ExternalClassMissing", self._why_stuck())
        resource = ExternalResource(scene, cls, entry)
        if scene.api and not scene.is_dry_run:
            was_deleted = await self._delete(resource)
        else:
            was_deleted = not scene.api or await resource.find() is not None
        await resource.forget()
        if was_deleted:
            scene.journal.externals.append(ExternalChange(entry, entry.fields, None, decision.motive))
        return was_deleted

    async def reread(self) -> "RecordedChild":
        """The record cannot have changed unnoticed, so this is the same child."""
        return self

    async def _delete(self, resource: ExternalResource) -> bool:
        scene = self.scene
        try:
            return await resource.delete()
        except Exception as error:
            if not (resource.entry.unreached and scene.owner.seen.deleting) or isinstance(error, NotReady):
                raise
            # Its fields may have a typo, which can no longer be corrected.
            outcome = explained(error, scene)
            command = release_command(scene.operator.name, scene.owner.kind, *scene.owner.seen.key)
            way_out = f"{self.entry} was never found or created. If nothing else is left, run `{command}`."
            raise NotReady(outcome.reason, f"{outcome.message} {way_out}") from error

    def _why_stuck(self) -> str:
        scene, entry = self.scene, self.entry
        way_out = ". To have it forgotten and not deleted, state it once with orphan=True"
        if scene.owner.seen.deleting:
            command = release_command(scene.operator.name, scene.owner.kind, *scene.owner.seen.key)
            way_out = f", or deal with it by hand and run `{command}`"
        return (
            f"{entry} may still exist, and cannot be deleted, as the class {entry.type} is no longer in "
            f"owns=. Put the class back{way_out}."
        )


class OutsideHome:
    """One owner's `External`s."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._deletions = scene, Deletions(scene)
        # What this pass has stated, in order, with the options. None is one that it has deleted.
        self._stated: dict[tuple[str, str, int], tuple[External[Any], Options] | None] = {}
        self._turns: dict[tuple[str, str, int], asyncio.Lock] = {}

    async def apply(self, obj: External[Any], options: Options) -> Any:
        """Make the resource exist as stated, and return what was found."""
        scene, journal = self._scene, self._scene.journal
        try:
            require_recoverable(obj, wanted := self._entry_for(obj, options))
        except UsageError as error:
            journal.note_unstatable(error)
            raise
        if self._stated.setdefault(wanted.identity, (obj, options)) != (obj, options):
            raise UsageError(
                f"{wanted} is deleted and applied, or applied in two ways, in one pass, and each would undo "
                "the other: state it once, or give each its own name="
            )
        journal.unsettled.pop(wanted.identity, None)
        try:
            async with self._turns.setdefault(wanted.identity, asyncio.Lock()):
                return await self._converge(obj, wanted, options)
        except BaseException as error:
            why = explained(error, scene)
            journal.unsettled[wanted.identity] = (
                "ChildNotApplied",
                f"{wanted} could not be applied. {why.message}",
            )
            raise

    async def unstated(self) -> list[RecordedChild]:
        """The recorded resources that this pass has not stated, with the one that was stated last first."""
        scene = self._scene
        # Without our finalizer they are another operator's, or were given up with `kopfstand release`.
        if scene.api and scene.operator.finalizer not in scene.owner.latest.finalizers:
            return []
        entries = reversed(scene.recorder.current.externals)
        return [RecordedChild.of(scene, each) for each in entries if each.identity not in self._stated]

    async def outliving(self) -> list[RecordedChild]:
        """All of them, since Kubernetes deletes none with its owner."""
        return await self.unstated()

    async def to_delete(self, obj: External[Any]) -> RecordedChild | None:
        """The recorded resource of this class and name. If there were several, the fields say which."""
        scene, named = self._scene, self._entry_for(obj, Options())
        for earlier in set_aside(scene, named):
            if earlier.fields == named.fields and not earlier.doubtful:
                return RecordedChild.of(scene, earlier)
        entry = scene.recorder.current.external(named.identity)
        if entry and entry.fields != named.fields and scene.api and not entry.deletion:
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

    async def require_known(self) -> None:
        """The record is always known."""

    def forget_stated(self) -> None:
        """Count no child as stated any more."""
        self._stated.clear()

    async def conclude(self) -> None:
        """After a pass that has stated everything, drop the entries that stand for nothing of ours."""
        scene = self._scene
        for _, entry, candidate in await self.unstated():
            if candidate.is_orphan and not scene.journal.unknowns:
                await scene.recorder.change(lambda record: record.without_external(entry))  # noqa: B023
                scene.journal.announce("Orphaned", f"{entry} is no longer stated, and is left as it is.")
            elif await self._is_unreachable(entry):
                await scene.recorder.change(lambda record: record.without_external(entry))  # noqa: B023
                message = f"{entry} was never found or created, and `find` fails for it. It is forgotten."
                scene.journal.announce("ExternalForgotten", message, warning=True)
            elif scene.api and self._deletions.would(candidate, Motive.PRUNE).is_held:
                resource = ExternalResource(scene, scene.handler.externals[entry.type], entry)
                await resource.notice_cut_short()
                if doubt := resource.doubt():
                    scene.journal.run_after(doubt)
                elif await resource.find() is None:
                    await resource.forget()  # Someone has deleted it, which ends the hold.
        # A handler that states them in no fixed order must not cause a write on each pass.
        if scene.recorder.has_changed and len(self._stated) > 1:
            await scene.recorder.change(self._in_stated_order)

    async def _is_unreachable(self, entry: ExternalEntry) -> bool:
        """Whether `find` has never answered for an entry, and still does not, as after a typo in its name."""
        scene, cls = self._scene, self._scene.handler.externals.get(entry.type)
        if not (cls and entry.unreached) or entry.attempted or scene.journal.unknowns:
            return False
        try:
            await ExternalResource(scene, cls, entry).find()
        except Exception as error:
            return not isinstance(error, NotReady)
        return False

    def _in_stated_order(self, record: Record) -> Record:
        stated = (entry for identity in self._stated if (entry := record.external(identity)))
        return record.but(
            externals=tuple(
                next(stated) if each.identity in self._stated else each for each in record.externals
            )
        )

    def _entry_for(self, obj: External[Any], options: Options) -> ExternalEntry:
        scene, name = self._scene, type(obj).__name__
        scene.journal.secrets.update(secrets_in(obj))
        if scene.handler.externals.get(name) is not type(obj):
            raise UsageError(
                f"{name} is not declared: add owns=[{name}] to @app.reconcile({scene.handler.cls.__name__})"
            )
        if options.initial or options.shared or options.update not in ("apply", "never"):
            raise UsageError(f"{name} is an External, so it takes only keep=, orphan= and update='never'")
        if not isinstance(obj.name, str) or len(obj.name) > _LONGEST_NAME:
            raise UsageError(f"the name of a {name} is text of at most {_LONGEST_NAME} characters")
        scene.recorder.require_usable("an External")
        return ExternalEntry(
            type=name, name=obj.name, fields=recorded_fields(obj), keep=options.keep, orphan=options.orphan
        )

    async def _converge(self, obj: External[Any], wanted: ExternalEntry, options: Options) -> Any:
        scene = self._scene
        if not (entry := scene.recorder.current.external(wanted.identity)):
            await scene.recorder.change(
                lambda record: record.with_externals(wanted.but(attempted=record.restored, unreached=True))
            )
            entry = scene.recorder.current.external(wanted.identity) or wanted
        if scene.is_dry_run and UNKNOWN in wanted.fields:
            # It depends on a resource that is yet to be created, so `find` could only fail.
            scene.journal.externals.append(
                ExternalChange(wanted, None if entry.unreached else entry.fields, wanted.fields)
            )
            return UNKNOWN
        if entry.fields != wanted.fields and has_only_gained_nulls(type(obj), entry, wanted.fields):
            entry = entry.but(fields=wanted.fields)
        resource = ExternalResource(scene, type(obj), entry)
        await resource.notice_cut_short()
        # With other fields, the entry may turn out to be that of another resource, which keeps its own
        # options.
        if entry.fields == wanted.fields:
            await resource.store(keep=wanted.keep, orphan=wanted.orphan)
        if entry.deletion == "accepted" and not scene.is_dry_run:
            # Like an object that is terminating, it cannot be called back. It is made anew once it has gone.
            await resource.delete()
        doubt, found = resource.doubt(), await resource.find(obj)
        earlier = Earlier(scene, resource, wanted)
        if resource.entry.fields != wanted.fields:
            can_change = overrides(obj, "update") or overrides(obj, "differs")
            found = await earlier.tell_apart(obj, found, can_change and options.update != "never")
            await resource.store(keep=wanted.keep, orphan=wanted.orphan)
            doubt = doubt if resource.entry.attempted else 0
        await earlier.follow_orphan()
        if found is not None:
            return await self._update(resource, obj, found, options)
        if doubt:
            raise resource.wait_to_settle(doubt)
        scene.journal.externals.append(ExternalChange(wanted, None, wanted.fields))
        return UNKNOWN if scene.is_dry_run else await resource.create(obj)

    async def _update(
        self, resource: ExternalResource, obj: External[Any], found: Any, options: Options
    ) -> Any:
        journal, entry, fields = self._scene.journal, resource.entry, recorded_fields(obj)
        if entry.deletion:
            # Nobody knows whether that call of `delete` arrived, so the resource may yet go.
            journal.run_after(max(obj.settles_in, 1))
        # One that is found without a record was made for fields that nobody knows.
        is_unknown = entry.unreached and overrides(obj, "update") and options.update != "never"
        calling = "update" if is_unknown else entry.calling
        await resource.store(deletion=None, failure=None, unreached=False, calling=calling)
        if options.update == "never":
            return found
        if not await resource.differs(obj, found):
            await resource.store(fields=fields, calling=None)
            return found
        if not overrides(obj, "update"):
            message = f"{entry} is not as it is stated, and cannot be changed: its class has no `update`."
            journal.not_ready("ExternalImmutable", message, stalled=True)
            return found
        journal.externals.append(ExternalChange(entry, entry.fields, fields))
        return found if self._scene.is_dry_run else await resource.update(obj, found)
