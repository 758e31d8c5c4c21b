"""The one place where status is sent: a guarded server-side apply to /status."""

import asyncio
import logging
import random
from collections.abc import Callable, Collection

import orjson

from kopfstand.client.api import Api
from kopfstand.client.errors import Conflict, Invalid
from kopfstand.model.fields import extract
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.model.snapshot import Snapshot, conditions_in
from kopfstand.status.conditions import timestamp
from kopfstand.status.gaps import Gaps
from kopfstand.status.intent import Intent, Stored, compose, lacks_empty_list, needs_write
from kopfstand.status.migration import has_legacy_status, migrated

log = logging.getLogger("kopfstand.status")

_ATTEMPTS = 30


class AtomicConditions(Invalid):
    """Writing our conditions would erase someone else's."""


def _atomic_advice(kind: Kind) -> str:
    return (
        f"status.conditions of {kind.resource} is an atomic list, which only one manager can write: add "
        '"x-kubernetes-list-type: map" and "x-kubernetes-list-map-keys: [type]" to it in the CRD'
    )


class StatusWriter:
    def __init__(
        self,
        api: Api,
        manager: str,
        *,
        force: bool = True,
        migrate_from: Collection[str] = (),
        snapshot_of: Callable[[Json], Snapshot] = Snapshot,
    ) -> None:
        """`snapshot_of` lets a cache share the one that it has just made of an answer."""
        self.manager, self._snapshot_of = manager, snapshot_of
        self._api, self._force, self._legacy = api, force, frozenset(migrate_from)
        self._gaps = Gaps()
        self._warned: set[Kind] = set()
        self._migrated: set[str] = set()
        # By uid, where the server stored something other than it was sent: a hash of the two.
        self._normalised: dict[str, int] = {}

    def forget(self, uid: str) -> None:
        self._migrated.discard(uid)
        self._normalised.pop(uid, None)

    async def write(self, kind: Kind, snapshot: Snapshot, intent: Intent) -> tuple[Snapshot, bool]:
        """The object afterwards, and whether anything was sent. `NotFound` if it is gone or was replaced."""
        attempt = 0
        while True:
            attempt += 1
            try:
                if self._must_migrate(snapshot):
                    snapshot = await self._migrate(kind, snapshot)
                return await self._apply(kind, snapshot, intent)
            except Conflict:
                if attempt >= _ATTEMPTS:
                    raise
                await asyncio.sleep(random.uniform(0, 0.005 * (attempt - 1)))
                snapshot = Snapshot(await self._api.get_same(kind, snapshot.key, snapshot.uid))
            except Invalid as error:
                if attempt >= _ATTEMPTS or not self._gaps.learn(kind, error, intent.from_pass):
                    raise self._with_advice(error, snapshot) from None

    async def _apply(self, kind: Kind, snapshot: Snapshot, intent: Intent) -> tuple[Snapshot, bool]:
        stored = Stored.of(snapshot, self.manager)
        status = self._gaps.trim(kind, compose(intent, stored, timestamp()), intent.from_pass)
        if not needs_write(status, stored) or (
            snapshot.uid in self._normalised
            and self._normalised[snapshot.uid] == _fingerprint(status, stored)
        ):
            return snapshot, False

        body = kind.stub(snapshot.key)
        # uid does not guard a custom resource's /status; resourceVersion does.
        body["metadata"]["resourceVersion"] = str(snapshot.version)
        # No `status` key is the only way to release: an empty one is a 422.
        if status:
            body["status"] = status
        if at_risk := _conditions_at_risk(snapshot, stored, status):
            trial = await self._send(kind, snapshot, body, dry_run=True)
            if at_risk - {condition["type"] for condition in conditions_in(trial.get("status"))}:
                raise AtomicConditions(_atomic_advice(kind))
        answer = await self._send(kind, snapshot, body)
        if lacks_empty_list(status, answer.get("status")) and not self._api.dry_run:
            # Emptying a keyed list removes it, and the next apply stores `[]`: better now than on restart.
            body["metadata"]["resourceVersion"] = answer["metadata"]["resourceVersion"]
            answer = await self._send(kind, snapshot, body)

        written, before = self._snapshot_of(answer), stored
        stored = Stored(
            answer.get("status") or {}, written.applied_by(self.manager, "status").get("f:status", {})
        )
        changed_as_sent = before.status != stored.status == status
        if not changed_as_sent and needs_write(status, stored):
            self._normalised[written.uid] = _fingerprint(status, stored)
        if stored.node.get("f:conditions") == {} and kind not in self._warned:
            self._warned.add(kind)
            log.warning("%s", _atomic_advice(kind))
        return written, True

    async def _send(self, kind: Kind, snapshot: Snapshot, body: Json, dry_run: bool = False) -> Json:
        return await self._api.write(
            "apply",
            kind,
            snapshot.key,
            body,
            subresource="status",
            manager=self.manager,
            force=self._force,
            dry_run=dry_run,
        )

    def _must_migrate(self, snapshot: Snapshot) -> bool:
        return (
            bool(self._legacy)
            and snapshot.uid not in self._migrated
            and has_legacy_status(snapshot, self.manager, self._legacy)
        )

    async def _migrate(self, kind: Kind, snapshot: Snapshot) -> Snapshot:
        # Without the subresource the apply that follows must fail, so leave the object as it is.
        await self._api.require(kind, "status")
        obj = await self._api.get_same(kind, snapshot.key, snapshot.uid)
        if self._must_migrate(Snapshot(obj)):
            metadata = obj["metadata"]
            entries = migrated(metadata["managedFields"], kind.api_version, self.manager, self._legacy)
            # The server ignores managedFields that are sent to /status.
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "managedFields": entries}}
            obj = await self._api.write("merge", kind, snapshot.key, patch, manager=self.manager)
            self._migrated.add(snapshot.uid)
        return Snapshot(obj)

    def _with_advice(self, error: Invalid, snapshot: Snapshot) -> Invalid:
        updaters = sorted({name for name, operation, _, _ in snapshot.entries() if operation == "Update"})
        if "field not declared in schema" in str(error):
            advice = "the installed CRD lacks this field, so upgrade it, or do not report the field"
        elif 'Invalid value: "null"' in str(error) and updaters:
            advice = f"an earlier writer still owns the emptied object, so set migrate_from={updaters}"
        elif error.code == 413 or "too large" in str(error) or "ResourceExhausted" in str(error):
            advice = "the status is too large, as a whole object must stay under about 1.5 MB"
        else:
            return error
        return Invalid(f"{error}: {advice}", code=error.code, details=error.details)


def _fingerprint(status: Json, stored: Stored) -> int:
    return hash(orjson.dumps([status, extract(stored.status, stored.node)], option=orjson.OPT_SORT_KEYS))


def _conditions_at_risk(snapshot: Snapshot, stored: Stored, status: Json) -> set[str]:
    """Other writers' types that this apply erases if the list is atomic, unless it is seen not to be."""
    if "conditions" not in status or not (present := conditions_in(stored.status)):
        return set()
    nodes = [
        fields["f:status"]["f:conditions"]
        for *_, fields in snapshot.entries()
        if "f:conditions" in fields.get("f:status", {})
    ]
    if any(nodes) or (len(nodes) == 1 and "f:conditions" in stored.node):
        return set()
    return {condition["type"] for condition in present} - {
        condition["type"] for condition in status["conditions"]
    }
