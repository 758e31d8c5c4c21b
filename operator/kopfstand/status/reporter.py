"""The reporter: the one place where status is sent, for scripts and for the runtime alike.

Each write is a server-side apply to `/status` that carries the object's `resourceVersion`. The uid does
not guard a custom resource's `/status`, so the version is what keeps a status off another object of the
same name. After a conflict the reporter reads the object, checks its uid, and composes the status anew.

A script calls `report` with an object and a status. A pass has already turned its outcome into an
`Intent`, and holds a cached snapshot, so it enters one step later, through `report_intent`.
"""

import asyncio
import contextlib
import logging
import random
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

import orjson

from kopfstand.client.api import Api
from kopfstand.client.client import Client, api_of
from kopfstand.client.errors import Conflict, Invalid, NotFound
from kopfstand.client.target import target_of
from kopfstand.model.codec.convert import load
from kopfstand.model.errors import UsageError
from kopfstand.model.fields import extract
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.model.names import checked_manager
from kopfstand.model.snapshot import Snapshot, conditions_in
from kopfstand.model.status import stated
from kopfstand.status.conditions import timestamp
from kopfstand.status.gaps import Gaps
from kopfstand.status.intent import Intent, Stored, compose, intent_of, lacks_empty_list, needs_write
from kopfstand.status.migration import has_legacy_status, migrated
from kopfstand.status.recent import RecentWrites
from kopfstand.status.refusals import AtomicConditions, atomic_advice, conditions_at_risk, with_advice

log = logging.getLogger("kopfstand.status")

T = TypeVar("T")

_ATTEMPTS = 30


def checked_legacy(migrate_from: Collection[str]) -> tuple[str, ...]:
    """The names in `migrate_from`, or a `UsageError` if one cannot name a field manager."""
    if isinstance(migrate_from, str):
        raise UsageError(f"migrate_from takes a list of managers: write migrate_from=[{migrate_from!r}]")
    return tuple(map(checked_manager, migrate_from))


class Destination(NamedTuple):
    """Where a status goes. `snapshot_of` lets a cache share the snapshot that it has made of an answer."""

    api: Api
    kind: Kind
    snapshot_of: Callable[[Json], Snapshot] = Snapshot


class Reported(NamedTuple):
    """The object after a report, and whether anything had to be sent."""

    snapshot: Snapshot
    sent: bool


class StatusReporter:
    """Writes status by server-side apply on `/status`, under one field manager.

    With `force=False`, a field that another manager holds is a `FieldConflict` instead of being taken.
    `migrate_from` names managers whose status, written by merge patch or update, becomes this one's.
    """

    def __init__(
        self, client: Client, manager: str, *, force: bool = True, migrate_from: Collection[str] = ()
    ) -> None:
        self._api, self._manager, self._force = api_of(client), checked_manager(manager), force
        self._legacy = frozenset(checked_legacy(migrate_from))
        self._recent = RecentWrites(self._forget)
        self._gaps = Gaps()
        self._warned: set[Kind] = set()
        self._migrated: set[str] = set()
        # Where the server stored something other than it was sent, a hash of the two, by uid.
        self._normalised: dict[str, int] = {}

    async def report(self, obj: T, status: Any) -> T:
        """Make `status` all that this manager owns of the object's status, and return the object.

        Sends nothing if `obj`, or our own last write if that is newer, already has it.
        Raises `NotFound` if the object is gone, even if another now has its name.
        """
        api, intent = self._api, intent_of(stated(status))
        target = await target_of(api, obj)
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

    def _forget(self, uid: str) -> None:
        self._migrated.discard(uid)
        self._normalised.pop(uid, None)

    async def _write(self, to: Destination, snapshot: Snapshot, intent: Intent) -> Reported:
        attempt = 0
        while True:
            attempt += 1
            try:
                if self._must_migrate(snapshot):
                    snapshot = await self._migrate(to, snapshot)
                return await self._apply(to, snapshot, intent)
            except Conflict:
                if attempt >= _ATTEMPTS:
                    raise
                await asyncio.sleep(random.uniform(0, 0.005 * (attempt - 1)))
                snapshot = Snapshot(await to.api.get_same(to.kind, snapshot.key, snapshot.uid))
            except Invalid as error:
                if attempt >= _ATTEMPTS or not self._gaps.learn(to.kind, error, intent.from_pass):
                    raise with_advice(error, snapshot) from None

    async def _apply(self, to: Destination, snapshot: Snapshot, intent: Intent) -> Reported:
        stored = Stored.of(snapshot, self._manager)
        status = self._gaps.trim(to.kind, compose(intent, stored, timestamp()), intent.from_pass)
        if not needs_write(status, stored) or (
            snapshot.uid in self._normalised
            and self._normalised[snapshot.uid] == _fingerprint(status, stored)
        ):
            return Reported(snapshot, sent=False)

        if at_risk := conditions_at_risk(snapshot, stored, status):
            trial = await self._send(to, snapshot, status, dry_run=True)
            if at_risk - {condition["type"] for condition in conditions_in(trial.get("status"))}:
                raise AtomicConditions(atomic_advice(to.kind))
        answer = await self._send(to, snapshot, status)
        if lacks_empty_list(status, answer.get("status")) and not to.api.dry_run:
            # Emptying a keyed list removes it, and the next apply stores `[]`: better now than on restart.
            answer = await self._send(to, to.snapshot_of(answer), status)

        written, before = to.snapshot_of(answer), stored
        stored = Stored(
            answer.get("status") or {}, written.applied_by(self._manager, "status").get("f:status", {})
        )
        changed_as_sent = before.status != stored.status == status
        if not changed_as_sent and needs_write(status, stored):
            self._normalised[written.uid] = _fingerprint(status, stored)
        if stored.node.get("f:conditions") == {} and to.kind not in self._warned:
            self._warned.add(to.kind)
            log.warning("%s", atomic_advice(to.kind))
        return Reported(written, sent=True)

    async def _send(self, to: Destination, onto: Snapshot, status: Json, dry_run: bool = False) -> Json:
        body = to.kind.stub(onto.key)
        body["metadata"]["resourceVersion"] = str(onto.version)
        # Leaving out the `status` key is the only way to release: an empty one is a 422.
        if status:
            body["status"] = status
        return await to.api.write(
            "apply",
            to.kind,
            onto.key,
            body,
            subresource="status",
            manager=self._manager,
            force=self._force,
            dry_run=dry_run,
        )

    def _must_migrate(self, snapshot: Snapshot) -> bool:
        return (
            bool(self._legacy)
            and snapshot.uid not in self._migrated
            and has_legacy_status(snapshot, self._manager, self._legacy)
        )

    async def _migrate(self, to: Destination, snapshot: Snapshot) -> Snapshot:
        api, kind = to.api, to.kind
        # Without the subresource the apply that follows must fail, so leave the object as it is.
        await api.require(kind, "status")
        obj = await api.get_same(kind, snapshot.key, snapshot.uid)
        if self._must_migrate(Snapshot(obj)):
            metadata = obj["metadata"]
            entries = migrated(metadata["managedFields"], kind.api_version, self._manager, self._legacy)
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
    return await reporter._write(to, snapshot, intent)


def forget_object(reporter: StatusReporter, uid: str) -> None:
    """Drop what the reporter has learnt about an object that is gone."""
    reporter._forget(uid)


def _fingerprint(status: Json, stored: Stored) -> int:
    return hash(orjson.dumps([status, extract(stored.status, stored.node)], option=orjson.OPT_SORT_KEYS))
