"""One resource outside Kubernetes, and the order of calls and writes that neither leaks nor doubles it.

Three invariants hold at every instant, so the operator can be killed at any:

- Whatever may exist has an entry in the record. The entry is written before `create`, and is removed only
  after `find` has said that the resource is gone.
- After an attempt to create, "not found" is not believed for `settles_in`. An attempt whose end was never
  recorded may have lasted until now, so its time starts when a later pass notices it.
- An update is marked in the record before it is made. So one that was cut short is made again, even if the
  fields have since gone back to the recorded ones.
"""

import datetime
import functools
from typing import Any

from kopfstand.children.outside.fields import as_recorded, recorded_fields
from kopfstand.declarations.external import External, ExternalContext, overrides
from kopfstand.model.calls import Call
from kopfstand.model.errors import UsageError
from kopfstand.model.hiding import secrets_in
from kopfstand.model.json import serialised
from kopfstand.model.names import digest
from kopfstand.model.resource import ObjectMeta
from kopfstand.pass_state.explaining import explained
from kopfstand.pass_state.scene import Scene
from kopfstand.status.conditions import cut
from kopfstand.status.outcome import NotReady, UnderWay
from kopfstand.status.record import CallFailure, ExternalEntry, now

_LONGEST_FAILURE = 1000


def token_of(scene: Scene, entry: ExternalEntry) -> str:
    """What `ctx.token` is. Users' resources are tagged with it, so it is a stored format."""
    owner = scene.owner
    return "k" + digest(serialised([owner.kind.resource, *owner.seen.key, entry.type, entry.name]), 19)


class ExternalResource:
    """The calls about one entry of the record, and that entry's changes."""

    def __init__(self, scene: Scene, cls: type[External[Any]], entry: ExternalEntry) -> None:
        self._scene, self.cls, self.entry = scene, cls, entry
        self._token = token_of(scene, entry)
        self._settles_in = min(cls.settles_in, scene.calls.options.longest_settling)

    async def store(self, *, before_acting: bool = False, **changes: Any) -> None:
        """Put the entry into the record, with some changes."""
        entry = self.entry.but(**changes)
        await self._scene.recorder.change(
            lambda record: record.with_externals(entry), before_acting=before_acting
        )
        self.entry = entry

    async def forget(self) -> None:
        """Take the entry out of the record."""
        await self._scene.recorder.change(lambda record: record.without_external(self.entry))

    async def notice_cut_short(self) -> None:
        """Start the time of an attempt to create whose end was never recorded."""
        if self.entry.calling == "create":
            await self._scene.calls.wait_for_earlier(self._token, str(self.entry))
            await self.store(calling=None, attempted=now())

    async def find(self, external: External[Any] | None = None) -> Any:
        """What `find` says, for the given fields or the recorded ones."""
        return await self._call("find", external or as_recorded(self.cls, self.entry))

    def doubt(self) -> float:
        """For how many more seconds "not found" is not believed. Ask before `find`, which takes time."""
        if not (attempted := self.entry.attempted):
            return 0
        return max(0, (attempted - now()) / datetime.timedelta(seconds=1) + self._settles_in)

    def wait_to_settle(self, doubt: float) -> NotReady:
        """The verdict of a pass that cannot yet tell whether the resource exists."""
        self._scene.journal.awaits_outside = True
        after = min(doubt, max(self._settles_in / 10, 0.1))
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
        fields = recorded_fields(external)
        await self.store(
            before_acting=True,
            fields=fields,
            calling="create",
            attempted=now(),
            deletion=None,
            unreached=False,
        )
        try:
            found = await self._call("create", external)
        except Exception as error:
            await self.store(calling=None, attempted=now(), failure=self._failure_of(error))
            raise
        await self.store(calling=None, attempted=now(), failure=None)
        self._scene.journal.announce("Created", f"Created {self.entry}.")
        return found

    async def update(self, external: External[Any], found: Any) -> Any:
        """Make the resource as `external` says."""
        fields = recorded_fields(external)
        # A repair leaves the record alone: the `differs` that has asked for it will ask again.
        calling = self.entry.calling if fields == self.entry.fields else "update"
        await self.store(before_acting=True, calling=calling)
        updated = await self._call("update", external, found)
        await self.store(fields=fields, calling=None)
        self._scene.journal.announce("Updated", f"Updated {self.entry}.")
        return updated

    async def delete(self) -> bool:
        """See the resource gone, and return whether it had to be deleted.

        Raises `NotReady` until it is gone.
        """
        await self.notice_cut_short()
        external, doubt = as_recorded(self.cls, self.entry), self.doubt()
        if (found := await self.find(external)) is not None:
            await self.store(before_acting=True, deletion=self.entry.deletion or "asked", unreached=False)
            try:
                await self._call("delete", external, found)
            except Exception as error:
                await self.store(failure=self._failure_of(error))
                raise
            # The one resource that the attempt could have made has shown, so there is no doubt left.
            await self.store(deletion="accepted", attempted=None, failure=None)
            if await self.find(external) is not None:
                self._scene.journal.awaits_outside = True
                raise NotReady("ExternalDeleting", f"{self.entry} is being deleted, and has not gone yet.")
        elif doubt:
            raise self.wait_to_settle(doubt)
        return self.entry.deletion is not None

    async def _call(self, method: str, external: External[Any], *found: Any) -> Any:
        scene, entry, journal = self._scene, self.entry, self._scene.journal
        arguments = found if method == "differs" else (self._context, *found)
        fields = recorded_fields(external) if method in ("create", "update") else entry.fields
        call = Call(entry.type, method, str(entry), self._token, fields, entry.orphan)
        try:
            result = await scene.calls.make(call, functools.partial(getattr(external, method), *arguments))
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
