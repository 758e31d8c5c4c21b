"""The calls about one resource outside Kubernetes, in the order that `decide/external.py` explains."""

import functools
from typing import Any

from kopfstand.decide.external import Goal, Life, NextCall, doubt_of, entered, life_of, next_call, token_of
from kopfstand.decide.external_fields import as_recorded, recorded_fields
from kopfstand.declarations.external import External, ExternalContext, overrides
from kopfstand.model.calls import Call
from kopfstand.model.errors import UsageError
from kopfstand.model.hiding import secrets_in
from kopfstand.model.resource import ObjectMeta
from kopfstand.pass_state.explaining import explained
from kopfstand.pass_state.scene import Scene
from kopfstand.status.conditions import cut
from kopfstand.status.outcome import NotReady, UnderWay
from kopfstand.status.record import CallFailure, ExternalEntry

_LONGEST_FAILURE = 1000


class ExternalResource:
    """The calls about one entry of the record, and that entry's changes."""

    def __init__(self, scene: Scene, cls: type[External[Any]], entry: ExternalEntry) -> None:
        self._scene, self.cls, self.entry = scene, cls, entry
        self._token = token_of(scene.owner.kind, scene.owner.seen.key, entry)
        self._settles_in = min(cls.settles_in, scene.effects.longest_settling)

    @property
    def life(self) -> Life:
        """Where the resource stands now."""
        return life_of(self.entry, self._settles_in, self._scene.effects.now())

    @property
    def doubt(self) -> float:
        """For how many more seconds "not found" is not believed."""
        return doubt_of(self.entry, self._settles_in, self._scene.effects.now())

    async def store(self, entry: ExternalEntry, before_acting: bool = False) -> None:
        """Put a new state of the entry into the record."""
        await self._scene.recorder.change(
            lambda record: record.with_externals(entry), before_acting=before_acting
        )
        self.entry = entry

    async def notice_cut_short(self) -> None:
        """Start the time of an attempt to create whose end was never recorded."""
        if self.life is Life.CREATING:
            await self._scene.effects.wait_for_call(self._token, str(self.entry))
            await self._enter(Life.SETTLING)

    async def find(self, external: External[Any] | None = None) -> Any:
        """What `find` says, for the given fields or the recorded ones."""
        return await self._call("find", external or as_recorded(self.cls, self.entry))

    def wait_to_settle(self) -> NotReady:
        """The verdict of a pass that cannot yet tell whether the resource exists."""
        self._scene.journal.awaits_outside = True
        after = min(self.doubt, max(self._settles_in / 10, 0.1))
        if failure := self.entry.failure:
            return NotReady(failure.reason, failure.message, after=after)
        message = f"{self.entry} may have been created a moment ago, and has not shown yet."
        return UnderWay("ExternalSettling", message, after=after)

    async def differs(self, external: External[Any], found: Any) -> bool:
        """Whether the resource needs an update."""
        recorded = self.entry.fields
        if not overrides(external, "update"):
            # A field with a default that a new release has added is nothing to stall over.
            recorded = recorded_fields(as_recorded(self.cls, self.entry))
        external = external.model_copy()
        external._has_changed = recorded != recorded_fields(external) or self.entry.calling == "update"
        if not overrides(external, "differs"):
            return external._has_changed
        return bool(await self._call("differs", external, found))

    async def create(self, external: External[Any]) -> Any:
        """Create the resource, which is known not to exist."""
        await self._enter(Life.CREATING, fields=recorded_fields(external))
        try:
            found = await self._call("create", external)
        except Exception as error:
            await self._enter(Life.SETTLING, failure=self._failure_of(error))
            raise
        await self._enter(Life.SETTLING, failure=None)
        self._scene.journal.announce("Created", f"Created {self.entry}.")
        return found

    async def update(self, external: External[Any], found: Any) -> Any:
        """Make the resource as `external` says."""
        if (fields := recorded_fields(external)) == self.entry.fields:
            # A repair leaves the record alone: the `differs` that has asked for it will ask again.
            await self.store(self.entry, before_acting=True)
        else:
            await self._enter(Life.UPDATING)
        updated = await self._call("update", external, found)
        await self._enter(Life.AT_REST, fields=fields)
        self._scene.journal.announce("Updated", f"Updated {self.entry}.")
        return updated

    async def delete(self) -> bool:
        """See the resource gone, and return whether it had to be deleted.

        Raises `NotReady` until it is gone.
        """
        await self.notice_cut_short()
        life, found = self.life, await self.find()
        call = next_call(life, Goal.GONE, found is not None)
        if call is NextCall.WAIT:
            raise self.wait_to_settle()
        if call is NextCall.DELETE:
            await self._enter(Life.DELETING)
            try:
                await self._call("delete", as_recorded(self.cls, self.entry), found)
            except Exception as error:
                await self.store(self.entry.but(failure=self._failure_of(error)))
                raise
            await self._enter(Life.GOING)
            if await self.find() is not None:
                self._scene.journal.awaits_outside = True
                raise NotReady("ExternalDeleting", f"{self.entry} is being deleted, and has not gone yet.")
        return self.entry.deletion is not None

    async def _enter(self, life: Life, **changes: Any) -> None:
        is_call_due = life in (Life.CREATING, Life.UPDATING, Life.DELETING)
        await self.store(entered(self.entry, life, self._scene.effects.now()).but(**changes), is_call_due)

    async def _call(self, method: str, external: External[Any], *found: Any) -> Any:
        scene, entry, journal = self._scene, self.entry, self._scene.journal
        arguments = found if method == "differs" else (self._context, *found)
        fields = recorded_fields(external) if method in ("create", "update") else entry.fields
        call = Call(entry.type, method, str(entry), self._token, fields, entry.orphan)
        try:
            result = await scene.effects.call_external(call, external, *arguments)
        except Exception as error:
            journal.failed_calls.append((error, call))
            raise
        journal.secrets.update(secrets_in(result))
        if result is None and method in ("create", "update"):
            raise UsageError(f"{entry.type}.{method} has returned None: return what `find` would")
        return result

    @functools.cached_property
    def _context(self) -> ExternalContext:
        scene = self._scene
        metadata = ObjectMeta.model_validate(scene.owner.seen.parse()["metadata"])
        return ExternalContext(self._token, metadata, scene.journal.log, scene.values)

    def _failure_of(self, error: Exception) -> CallFailure:
        outcome = explained(error, self._scene)
        return CallFailure(reason=outcome.reason, message=cut(outcome.message, _LONGEST_FAILURE))
