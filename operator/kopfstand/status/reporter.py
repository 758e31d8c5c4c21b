"""The reporter: the one place where status is sent, for scripts and for the runtime alike.

Each write is a server-side apply to `/status` that carries the object's `resourceVersion`. The uid does
not guard a custom resource's `/status`, so the version is what keeps a status off another object of the
same name. After a conflict the reporter reads the object, checks its uid, and composes the status anew.

A script calls `report` with an object and a status. A pass has already turned its outcome into an
`Intent`, and holds a cached snapshot, so it enters one step later, through `report_intent`.
"""

import contextlib
import logging
import math
import time
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

import orjson

from kopfstand.client.client import Client, api_of
from kopfstand.client.conflicts import retry_on_conflict
from kopfstand.client.errors import Conflict, Invalid, NotFound
from kopfstand.client.target import target_of
from kopfstand.model.codec.convert import load, source_of
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import Kind
from kopfstand.model.names import RECORD_FIELD, RECORD_MANAGER, checked_manager
from kopfstand.model.resource import is_foreign, status_model_of
from kopfstand.model.shape import shape_of
from kopfstand.model.snapshot import Snapshot
from kopfstand.model.status import stated
from kopfstand.status.applying import Attempt, Destination, KindMemory, Reported
from kopfstand.status.intent import Intent, Stored, intent_of
from kopfstand.status.migration import has_legacy_status, migrated
from kopfstand.status.outcome import Outdated
from kopfstand.status.recent import RecentWrites
from kopfstand.status.refusals import with_advice

log = logging.getLogger("kopfstand.status")

T = TypeVar("T")

# A status that has met nothing but conflicts for this many seconds gets a warning.
_PATIENCE = 5.0
# The server names one field that the schema lacks in each refusal.
_MOST_GAPS = 30


def checked_legacy(migrate_from: Collection[str]) -> tuple[str, ...]:
    """The names in `migrate_from`, or a `UsageError` if one cannot name a field manager."""
    if isinstance(migrate_from, str):
        raise UsageError(f"migrate_from takes a list of managers: write migrate_from=[{migrate_from!r}]")
    return tuple(map(checked_manager, migrate_from))


class StatusReporter:
    """Writes status from any program, by server-side apply to `/status` under one field manager.

    Args:
        client: An open client.
        manager: The field manager of its writes.
        force: Take the fields that it states from other managers. With False, that raises `FieldConflict`.
        migrate_from: Managers whose status, written by merge patch or update, becomes this one's.

    Example:
        reporter = StatusReporter(client, manager="checker")
        await reporter.report(greeting, GreetingStatus(text="Checked"))
    """

    def __init__(
        self, client: Client, manager: str, *, force: bool = True, migrate_from: Collection[str] = ()
    ) -> None:
        self._api, self._manager, self._force = api_of(client), checked_manager(manager), force
        self._legacy = frozenset(checked_legacy(migrate_from))
        self._recent = RecentWrites(self._forget)
        self._memories: dict[Kind, KindMemory] = {}
        self._migrated: set[str] = set()
        # The members of the status that are taken over, or None for all.
        self._inherits: frozenset[str] | None = None

    async def report(self, obj: T, status: Any) -> T:
        """Make `status` all that this manager owns of the object's status, and return the object.

        Nothing is sent if `obj` has that status already, or if this reporter's own last write is newer and
        has it.

        Raises:
            NotFound: The object is gone, even if another one now has its name.
            Conflict: `status` has an atomic list that is no `SharedList`, and someone has changed that list
                since `obj` was read.
        """
        api, fields = self._api, stated(status)
        target = await target_of(api, obj)
        shape = shape_of(status_model_of(target.cls)).overlaid(shape_of(type(status)))
        # The source is what was read, whereas `obj.status` may have been edited into the status to report.
        read = orjson.loads(source) if (source := source_of(obj)) else target.body
        seen = Snapshot(read) if read["metadata"].get("resourceVersion") else None
        intent = intent_of(fields, shape, seen, is_foreign(target.cls))
        newest = self._recent.newest(target) or Snapshot(
            await api.get_same(target.kind, target.key, target.uid)
        )
        snapshot, sent = await self._write(Destination(api, target.kind), newest, intent)
        if not api.dry_run and (sent or "managedFields" not in target.body["metadata"]):
            self._recent.remember(snapshot)
        return load(target.cls, snapshot.body, lenient=True)

    async def release(self, obj: Any) -> None:
        """Give up every field and condition. Those that no other manager shares are removed."""
        with contextlib.suppress(NotFound):
            target = await target_of(self._api, obj)
            if target.uid not in self._recent:
                # `obj` may predate what this manager wrote in an earlier process.
                self._recent.remember(Snapshot(await self._api.get_same(target.kind, target.key, target.uid)))
            await self.report(obj, None)

    def _memory_of(self, kind: Kind) -> KindMemory:
        if kind not in self._memories:
            self._memories[kind] = KindMemory(kind)
        return self._memories[kind]

    def _forget(self, uid: str) -> None:
        self._migrated.discard(uid)
        for memory in self._memories.values():
            memory.normalised.pop(uid, None)

    async def _write(self, to: Destination, snapshot: Snapshot, intent: Intent) -> Reported:
        memory, conflicts, warn_at = self._memory_of(to.kind), 0, time.monotonic() + _PATIENCE

        async def attempt(onto: Snapshot) -> Reported:
            if intent.expects is not None and Stored.of(onto, self._manager).owned() != intent.expects:
                raise Outdated("StatusChanged", "The status has changed since this pass read it.")
            if self._must_migrate(onto):
                onto = await self._migrate(to, onto)
            for _ in range(_MOST_GAPS):
                try:
                    return await Attempt(to, onto, self._manager, self._force, memory).run(intent)
                except Invalid as error:
                    refusal = error
                    if not memory.gaps.learn(error, intent):
                        break
            raise with_advice(refusal, onto)

        async def reread() -> Snapshot:
            nonlocal snapshot, conflicts, warn_at
            conflicts += 1
            if conflicts >= 3 and time.monotonic() > warn_at:
                warn_at = math.inf
                log.warning("Still trying: %s.", _starved(to.kind, snapshot, self._manager, conflicts))
            snapshot = Snapshot(await to.api.get_same(to.kind, snapshot.key, snapshot.uid))
            return snapshot

        try:
            return await retry_on_conflict(attempt, snapshot, reread)
        except Conflict as conflict:
            if conflict.permanent:
                raise
            raise Conflict(_starved(to.kind, snapshot, self._manager, conflicts + 1), code=409) from None

    def _must_migrate(self, snapshot: Snapshot) -> bool:
        return (
            bool(self._legacy)
            and snapshot.uid not in self._migrated
            and has_legacy_status(snapshot, self._manager, self._legacy, self._inherits)
        )

    async def _migrate(self, to: Destination, snapshot: Snapshot) -> Snapshot:
        api, kind = to.api, to.kind
        # Without the subresource the apply that follows must fail, so leave the object as it is.
        await api.require(kind, "status")
        obj = await api.get_same(kind, snapshot.key, snapshot.uid)
        if self._must_migrate(Snapshot(obj)):
            metadata = obj["metadata"]
            entries = migrated(
                metadata["managedFields"], kind.api_version, self._manager, self._legacy, self._inherits
            )
            # The server ignores managedFields that are sent to /status.
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "managedFields": entries}}
            obj = await api.write("merge", kind, snapshot.key, patch, manager=self._manager)
            self._migrated.add(snapshot.uid)
        return Snapshot(obj)


# The runtime's way in. These are functions so that they stay off the public class.


async def report_intent(
    reporter: StatusReporter, to: Destination, snapshot: Snapshot, intent: Intent
) -> Reported:
    """Make `intent` the reporter's status. Raises `NotFound` if the object is gone or was replaced."""
    if snapshot.found_status is not None and snapshot.found_status == _mark_of(intent, reporter, snapshot):
        return Reported(snapshot, sent=False)
    reported = await reporter._write(to, snapshot, intent)
    # A gap in the schema can close with no change of the object.
    if not reported.sent and reported.snapshot is snapshot and not reporter._memory_of(to.kind).gaps:
        snapshot.found_status = _mark_of(intent, reporter, snapshot)
    return reported


def _mark_of(intent: Intent, reporter: StatusReporter, snapshot: Snapshot) -> int | None:
    """A hash of all that decides whether this version needs a write, or None if more than the intent does."""
    if intent.keep or intent.shape.shared or intent.shape.conditions or intent.seen is not snapshot:
        return None
    return hash(serialised([reporter._manager, intent.fields, intent.conditions, intent.gives_verdict]))


async def report_record(to: Destination, onto: Snapshot, record: Json) -> Snapshot:
    """Replace an object's record. Raises `Conflict` if the object has moved on from `onto`.

    The record has a field manager of its own, so no status that a handler states or leaves out can touch it.
    """
    return to.snapshot_of(await to.apply(onto, {RECORD_FIELD: record}, RECORD_MANAGER, force=True))


async def withdraw(to: Destination, onto: Snapshot, manager: str) -> Snapshot:
    """Remove the status of another field manager of ours. Raises `Conflict` as `report_record` does."""
    return to.snapshot_of(await to.apply(onto, {}, manager))


def inherit_only(reporter: StatusReporter, members: Iterable[str]) -> None:
    """Leave the rest of an earlier manager's status as it is."""
    reporter._inherits = frozenset(members)


def forget_object(reporter: StatusReporter, uid: str) -> None:
    """Drop what the reporter has learnt about an object that is gone."""
    reporter._forget(uid)


def our_part(reporter: StatusReporter, kind: Kind, snapshot: Snapshot) -> Json:
    """The part of an object's status that is the reporter's. If it changes, it has to be restored."""
    return Stored.of(snapshot, reporter._manager).owned(reporter._memory_of(kind).shared)


def _starved(kind: Kind, snapshot: Snapshot, field_manager: str, attempts: int) -> str:
    others = sorted({repr(entry.manager) for entry in snapshot.entries() if entry.manager != field_manager})
    return (
        f"the status of {kind.describe(snapshot.key)} has not landed in {attempts} attempts, because the "
        "object changes more often than the server answers"
        + (f": its status is also written by {', '.join(others)}" if others else "")
    )
