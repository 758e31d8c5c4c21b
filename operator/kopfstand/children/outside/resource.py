"""The calls about one resource outside Kubernetes, in the order that `decide/external.py` explains."""

import datetime
import math
from collections.abc import Hashable
from typing import Any

from kopfstand.children.outside.company import Company
from kopfstand.decide.external import (
    Goal,
    Life,
    NextCall,
    as_seen,
    doubt_of,
    entered,
    life_of,
    next_call,
    token_of,
    without_entry,
)
from kopfstand.decide.external_fields import as_recorded, recorded_fields
from kopfstand.decide.external_found import found_codec, noted_of, uses_last
from kopfstand.declarations.external import External, ExternalContext, overrides
from kopfstand.effects.unknown import UNKNOWN
from kopfstand.model.calls import Call
from kopfstand.model.errors import UsageError
from kopfstand.model.hiding import secrets_in
from kopfstand.model.json import Json
from kopfstand.model.resource import ObjectMeta
from kopfstand.pass_state.explaining import explained
from kopfstand.pass_state.scene import Scene
from kopfstand.status.conditions import cut
from kopfstand.status.outcome import NotReady, Outcome, UnderWay
from kopfstand.status.record import CallFailure, ExternalEntry

_LONGEST_FAILURE = 1000
_SOONEST_LOOK, _LATEST_LOOK = 0.1, 30.0


class ExternalResource:
    """The calls about one entry, and its changes. The first change puts the entry into the record."""

    def __init__(
        self, scene: Scene, cls: type[External[Any]], entry: ExternalEntry, company: Company
    ) -> None:
        self._scene, self.cls, self.entry, self._company = scene, cls, entry, company
        self._settles_in = min(cls.settles_in, scene.effects.longest_settling)

    @property
    def token(self) -> str:
        """What `ctx.token` is."""
        return token_of(self._scene.owner.kind, self._scene.owner.seen.key, self.entry)

    @property
    def life(self) -> Life:
        """Where the resource stands now."""
        return life_of(self.entry, self._settles_in, self._scene.effects.now())

    @property
    def doubt(self) -> float:
        """For how many more seconds "not found" is to be expected."""
        return doubt_of(self.entry, self._settles_in, self._scene.effects.now())

    @property
    def is_recorded(self) -> bool:
        """Whether the record has this making of the resource."""
        recorded = self._scene.recorder.external(self.entry.identity)
        return recorded is not None and recorded.salt == self.entry.salt

    @property
    def last(self) -> Any:
        """What was last found, if that is recorded."""
        return found_codec(self.cls).decode(self.entry.last) if self.entry.last else None

    def as_if(self, **changes: Any) -> "ExternalResource":
        """The resource of an entry that differs from this one."""
        return ExternalResource(self._scene, self.cls, self.entry.but(**changes), self._company)

    async def store(self, entry: ExternalEntry, before_acting: bool = False) -> None:
        """Put a new state of the entry into the record."""
        if before_acting or entry != self._scene.recorder.external(entry.identity):
            await self._scene.recorder.change(
                lambda record: record.with_externals(entry),
                before_acting=before_acting,
                company=self._company.gathered,
            )
        self.entry = entry

    async def forget(self) -> None:
        """Take the entry out of the record."""
        if self.is_recorded:
            await self._scene.recorder.change(lambda record: without_entry(record, self.entry, self.token))

    async def notice_cut_short(self) -> None:
        """Start the time of an attempt to create whose end was never recorded."""
        if self.life is Life.CREATING:
            await self._scene.effects.wait_for_call(self._about, str(self.entry))
            await self._enter(Life.SETTLING)

    async def find(self, external: External[Any] | None = None, owner: Json | None = None) -> Any:
        """What `find` says, for these fields or the recorded ones. `owner` overrides the owner's metadata."""
        return await self._call("find", external or as_recorded(self.cls, self.entry), owner=owner)

    def noting(self, found: Any) -> ExternalEntry:
        """The entry with what the record keeps of an answer."""
        if found is UNKNOWN:
            return self.entry
        return self.entry.but(**noted_of(self.cls, found, self._scene.journal.secrets))

    def look_again_in(self) -> float:
        """After how many seconds to ask `find` again. The longer a change takes, the less often we ask."""
        self._scene.journal.awaits_outside = True
        attempted = self.entry.attempted
        since = (self._scene.effects.now() - attempted).total_seconds() if attempted else 0
        return min(max(since / 4, _SOONEST_LOOK), _LATEST_LOOK, self.doubt or math.inf)

    def wait_to_settle(self) -> NotReady:
        """The verdict of a pass that cannot yet tell whether the resource exists."""
        if failure := self.entry.failure:
            return NotReady(failure.reason, failure.message, after=self.look_again_in())
        message = f"{self.entry} may have been created a moment ago, and has not shown yet."
        return UnderWay("ExternalSettling", message, after=self.look_again_in())

    async def differs(self, external: External[Any], found: Any, secrets: str | None) -> bool:
        """Whether the resource needs an update. `secrets` is the mark of the stated ones."""
        recorded = self.entry.fields
        if not overrides(external, "update"):
            # A field with a default that a new release has added is nothing to stall over.
            recorded = recorded_fields(as_recorded(self.cls, self.entry))
        elif secrets != self.entry.secrets:
            return True
        external = external.model_copy()
        external._has_changed = recorded != recorded_fields(external) or self.entry.calling == "update"
        if not overrides(external, "differs"):
            return external._has_changed
        return bool(await self._call("differs", external, found))

    async def create(self, external: External[Any]) -> Any:
        """Create the resource, which is known not to exist. The caller must then `store` the entry."""
        self._require_no_pause()
        await self._enter(Life.CREATING)
        try:
            found = await self._call("create", external)
        except Exception as error:
            await self._enter(Life.SETTLING, failure=self._failure_of(error))
            raise
        self.entry = entered(self.entry, Life.LATE, self._scene.effects.now())
        self._scene.journal.announce("Created", f"Created {self.entry}.")
        return found

    async def update(self, external: External[Any], found: Any, secrets: str | None) -> Any:
        """Make the resource as `external` says."""
        fields = recorded_fields(external)
        if fields == self.entry.fields and secrets == self.entry.secrets:
            # A repair leaves the record alone: the `differs` that has asked for it will ask again.
            await self.store(self.entry, before_acting=True)
        else:
            await self._enter(Life.UPDATING)
        updated = await self._call("update", external, found)
        if fields != self.entry.fields or self.entry.last:
            self.entry = self.noting(updated)
        await self._enter(Life.AT_REST, fields=fields, secrets=secrets)
        self._scene.journal.announce("Updated", f"Updated {self.entry}.")
        return updated

    async def delete(self) -> bool:
        """See the resource gone, and return whether it had to be deleted.

        Raises `NotReady` until it is gone. One that has never shown is waited for only while it is settling.
        """
        await self.notice_cut_short()
        life, doubt, found = self.life, self.doubt, await self.find()
        call = next_call(life, Goal.GONE, found is not None)
        if call is NextCall.WAIT and doubt:
            raise self.wait_to_settle()
        if call is NextCall.DELETE:
            await self._enter(Life.DELETING, unanswered=as_seen(self.entry).unanswered)
            try:
                await self._call("delete", as_recorded(self.cls, self.entry), found)
            except Exception as error:
                await self.store(self.entry.but(failure=self._failure_of(error)))
                raise
            await self._enter(Life.GOING)
            if await self.find() is not None:
                message = f"{self.entry} is being deleted, and has not gone yet."
                raise NotReady("ExternalDeleting", message, after=self.look_again_in())
        return self.entry.deletion is not None

    @property
    def _about(self) -> Hashable:
        """What all makings of the resource have in common."""
        return self._scene.owner.kind.resource, *self._scene.owner.seen.key, self.entry.type, self.entry.name

    async def _enter(self, life: Life, **changes: Any) -> None:
        is_call_due = life in (Life.CREATING, Life.UPDATING, Life.DELETING)
        await self.store(entered(self.entry, life, self._scene.effects.now()).but(**changes), is_call_due)

    async def _call(
        self, method: str, external: External[Any], *found: Any, owner: Json | None = None
    ) -> Any:
        scene, entry, journal = self._scene, self.entry, self._scene.journal
        self._require_no_pause()
        arguments = found if method == "differs" else (self._context(owner), *found)
        fields = recorded_fields(external) if method in ("create", "update") else entry.fields
        call = Call(entry.type, method, str(entry), self._about, fields, entry.orphan)
        try:
            with self._company.calling():
                result = await scene.effects.call_external(call, external, *arguments)
        except Exception as error:
            journal.failed_calls.append((error, call))
            self._pause_if_asked(explained(error, scene))
            raise
        journal.secrets.update(secrets_in(result))
        if result is None and method in ("create", "update"):
            raise UsageError(f"{entry.type}.{method} has returned None: return what `find` would")
        return result

    def _pause_if_asked(self, outcome: Outcome) -> None:
        scene = self._scene
        if outcome.after:
            seconds = min(outcome.after, scene.effects.longest_settling)
            until = scene.effects.now() + datetime.timedelta(seconds=seconds)
            pause = {self.entry.identity[:2]: (until, outcome.reason, outcome.message)}
            scene.memory = scene.memory._replace(pauses={**scene.memory.pauses, **pause})

    def _require_no_pause(self) -> None:
        """Raise the verdict of an earlier call again, for as long as it has asked to be left alone."""
        if pause := self._scene.memory.pauses.get(self.entry.identity[:2]):
            until, reason, message = pause
            if (left := (until - self._scene.effects.now()).total_seconds()) > 0:
                self._scene.journal.awaits_outside = True
                raise NotReady(reason, message, after=left)

    def _context(self, owner: Json | None) -> ExternalContext:
        scene = self._scene
        metadata = ObjectMeta.model_validate(scene.owner.metadata | (owner or {}))
        return ExternalContext(
            self.token, metadata, scene.journal.log, scene.values, uses_last(self.cls), self.last
        )

    def _failure_of(self, error: Exception) -> CallFailure:
        outcome = explained(error, self._scene)
        return CallFailure(reason=outcome.reason, message=cut(outcome.message, _LONGEST_FAILURE))
