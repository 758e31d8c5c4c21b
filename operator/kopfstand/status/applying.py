"""One attempt to put one intent onto one version of an object.

The reporter calls this again after each conflict. What it learns about a kind on the way, such as gaps in
its schema and defaults, is kept in a `KindMemory`, so that the next object needs no such detour.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

import orjson

from kopfstand.client.api import Api
from kopfstand.client.errors import FieldConflict
from kopfstand.model.fields import extract
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.model.markers import SharedList
from kopfstand.model.shape import FieldPath, value_at, with_value
from kopfstand.model.snapshot import Snapshot, conditions_in
from kopfstand.status import shared
from kopfstand.status.conditions import timestamp
from kopfstand.status.defaults import Defaults, filled_with_all
from kopfstand.status.gaps import Gaps
from kopfstand.status.intent import (
    Intent,
    Stored,
    compose,
    lacks_empty_list,
    needs_write,
    status_of,
    stray_verdicts,
)
from kopfstand.status.refusals import AtomicConditions, Overtaken, atomic_advice, conditions_at_risk

log = logging.getLogger("kopfstand.status")


class Destination(NamedTuple):
    """Where a status goes. `snapshot_of` lets a cache share the snapshot that it has made of an answer."""

    api: Api
    kind: Kind
    snapshot_of: Callable[[Json], Snapshot] = Snapshot

    async def apply(
        self, onto: Snapshot, status: Json, manager: str, *, force: bool = False, dry_run: bool = False
    ) -> Json:
        """Apply a status, and return the answer. Raises `Conflict` if the object has moved on from `onto`."""
        kind = self.kind
        body = kind.stub(onto.key)
        body["metadata"]["resourceVersion"] = str(onto.version)
        # Leaving out the `status` key is the only way to release: an empty one is a 422.
        if status:
            body["status"] = status
        return await self.api.write(
            "apply", kind, onto.key, body, subresource="status", manager=manager, force=force, dry_run=dry_run
        )


class Reported(NamedTuple):
    """The object after a report, and whether anything had to be sent."""

    snapshot: Snapshot
    sent: bool


class KindMemory:
    """What one field manager has learnt about one kind."""

    def __init__(self, kind: Kind) -> None:
        self.gaps, self.defaults = Gaps(kind), Defaults()
        # The shared lists in which this manager keeps entries.
        self.shared: dict[FieldPath, SharedList] = {}
        # Where the server stored something other than it was sent, a hash of the two, by uid.
        self.normalised: dict[str, int] = {}
        self.has_warned = False


class Attempt:
    """One try at writing a status. It raises `Conflict` if the object has moved on from `snapshot`."""

    def __init__(
        self, to: Destination, snapshot: Snapshot, field_manager: str, force: bool, memory: KindMemory
    ) -> None:
        self._to, self._snapshot, self._memory = to, snapshot, memory
        self._field_manager, self._force = field_manager, force
        self._stored = Stored.of(snapshot, field_manager)

    async def run(self, intent: Intent) -> Reported:
        """Send what is needed to make the status say `intent`, which may be nothing."""
        memory, stored = self._memory, self._stored
        if intent.shape.shared or memory.shared:
            intent = self._with_our_lists(intent)
        status = compose(intent, stored, timestamp(self._to.api.now()))
        await memory.gaps.look_up(self._to.api, status, intent, stored.status)
        status = memory.gaps.trim(status, intent)
        strays = stray_verdicts(status, stored) if intent.gives_verdict else []
        if not strays and await self._is_stored(status):
            return Reported(self._snapshot, sent=False)
        self._refuse_stale_lists(intent, status)
        if at_risk := conditions_at_risk(self._snapshot, stored, status):
            trial = await self._send(self._snapshot, status, dry_run=True)
            if at_risk - {condition["type"] for condition in conditions_in(trial.get("status"))}:
                raise AtomicConditions(atomic_advice(self._to.kind))
        onto = await self._without(strays) if strays else self._snapshot
        answer = await self._send(onto, status)
        if lacks_empty_list(status, answer.get("status")) and not self._to.api.dry_run:
            # Emptying a keyed list removes it, and the next apply stores `[]`: better now than on restart.
            answer = await self._send(self._to.snapshot_of(answer), status)
        written = self._to.snapshot_of(answer)
        self._learn_from(status, answer, written)
        return Reported(written, sent=True)

    def _with_our_lists(self, intent: Intent) -> Intent:
        """Two writers can share one model, and the one that never states a list must leave it alone."""
        known = self._memory.shared
        for path, marker in intent.shape.shared.items():
            is_ours = intent.is_sole_writer or shared.owns(self._stored.node, path)
            if value_at(intent.fields, path) is not None or (is_ours and path not in known):
                known[path] = marker
        return intent._replace(shape=intent.shape._replace(shared=known))

    async def _is_stored(self, status: Json) -> bool:
        stored, memory = self._stored, self._memory
        if self._matches(memory.defaults.filled(status, stored.status, stored.node)):
            return True
        normalised = memory.normalised.get(self._snapshot.uid)
        if normalised is not None and normalised == _fingerprint(status, stored):
            return True
        generation = stored.status.get("observedGeneration")
        if not (stored.node or memory.shared) or status.get("observedGeneration", generation) != generation:
            return False
        if not self._matches(filled_with_all(status, stored.status, stored.node)):
            return False
        # The stored status has all that is stated and more. Only the server can tell whether it added that.
        trial = await self._send(self._snapshot, status, dry_run=True)
        memory.defaults.learn(status, trial.get("status") or {}, self._node_of(Snapshot(trial)))
        return self._matches(memory.defaults.filled(status, stored.status, stored.node))

    def _matches(self, status: Json) -> bool:
        stored = self._stored
        return not needs_write(
            shared.without_settled(status, stored.status, stored.node, self._memory.shared), stored
        )

    def _refuse_stale_lists(self, intent: Intent, status: Json) -> None:
        if not intent.seen or intent.seen.version == self._snapshot.version:
            return
        # Shared lists were merged just now, and an atomic list of conditions has a check of its own.
        for path in (("conditions",), *self._memory.shared):
            status = with_value(status, path, None)
        seen = status_of(intent.seen)
        for theirs in filter(None, self._stored.others):
            for field in shared.overtaken(status, seen, self._stored.status, theirs):
                raise Overtaken(
                    f"another writer has changed {field} of {self._to.kind.describe(self._snapshot.key)} "
                    "since it was read, and writing ours would erase that: read it again, or mark the list "
                    "as a SharedList",
                    code=409,
                )

    async def _without(self, indexes: list[int]) -> Snapshot:
        """Remove conditions that others own. No apply can do that, as it removes only what is ours alone."""
        to, snapshot = self._to, self._snapshot
        guard = {"op": "replace", "path": "/metadata/resourceVersion", "value": str(snapshot.version)}
        patch = [guard, *({"op": "remove", "path": f"/status/conditions/{at}"} for at in reversed(indexes))]
        return Snapshot(
            await to.api.write(
                "json", to.kind, snapshot.key, patch, subresource="status", manager=self._field_manager
            )
        )

    async def _send(self, onto: Snapshot, status: Json, dry_run: bool = False) -> Json:
        to, manager = self._to, self._field_manager
        try:
            return await to.apply(onto, status, manager, force=self._force, dry_run=dry_run)
        except FieldConflict as error:
            # A shared list always belongs to its last writer, and we take nothing of theirs in it.
            lists = {f".status.{'.'.join(path)}" for path in self._memory.shared}
            if not lists or not lists >= {conflict.field for conflict in error.conflicts}:
                raise
        return await to.apply(onto, status, manager, force=True, dry_run=dry_run)

    def _learn_from(self, status: Json, answer: Json, written: Snapshot) -> None:
        memory, stored = self._memory, answer.get("status") or {}
        changed_as_sent = self._stored.status != stored == status
        if changed_as_sent and (memory.has_warned or b'"f:conditions":{}' not in written.managers):
            return
        after = Stored(stored, self._node_of(written))
        if not changed_as_sent and needs_write(status, after):
            memory.defaults.learn(status, after.status, after.node)
            if needs_write(memory.defaults.filled(status, after.status, after.node), after):
                memory.normalised[written.uid] = _fingerprint(status, after)
        if after.node.get("f:conditions") == {} and not memory.has_warned:
            memory.has_warned = True
            log.warning("%s", atomic_advice(self._to.kind))

    def _node_of(self, snapshot: Snapshot) -> Json:
        node: Json = snapshot.applied_by(self._field_manager, "status").get("f:status", {})
        return node


def _fingerprint(status: Json, stored: Stored) -> int:
    return hash(orjson.dumps([status, extract(stored.status, stored.node)], option=orjson.OPT_SORT_KEYS))
