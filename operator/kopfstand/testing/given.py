"""The effects of a pass under `call`, played by the objects that a test has given.

This imitates no server. An object comes back as it was given or as it was sent, with no defaults.
"""

import copy
import datetime
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jsonpatch

from kopfstand.cache.bodies import Bodies
from kopfstand.cache.partition import Sync
from kopfstand.cache.queries import Tracker
from kopfstand.cache.remote import RemoteWatch, Wanted, store_for
from kopfstand.cache.store import Store
from kopfstand.client.chain import Link
from kopfstand.client.client import Client
from kopfstand.client.errors import NotFound
from kopfstand.client.scope import Scope
from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.initial import item_name
from kopfstand.decide.objects.parent import Parent
from kopfstand.declarations.external import External
from kopfstand.effects.calls import CallOptions, Calls
from kopfstand.effects.protocol import Connected, Effects
from kopfstand.effects.unknown import UNKNOWN
from kopfstand.model.calls import Call
from kopfstand.model.codec.dump import dump
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import POD, Key, Kind, key_of
from kopfstand.model.names import RECORD_FIELD
from kopfstand.model.selector import selector_of
from kopfstand.model.shape import with_value
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.applying import Reported
from kopfstand.status.intent import Intent
from kopfstand.status.record import StepEntry
from kopfstand.telemetry.events import Event
from kopfstand.telemetry.logs import ObjectLog
from kopfstand.testing.given_objects import as_child, uid_of
from kopfstand.workflows.steps import StepFailed

# No method of an `External` is called, so there is nothing to tell of one.
_UNTOLD = "Created", "Updated"


class Assumptions(NamedTuple):
    """What a test says of the world beyond the cluster. `call` explains each of these."""

    externals: Sequence[External[Any]]
    found: Mapping[Any, Any]
    results: Mapping[str, Any]
    # The objects in each other cluster, by the name of its Secret.
    clusters: Mapping[str, Sequence[Json]]


class Given(Effects):
    """The effects of one pass under `call`. Every step before the `awaited` one counts as done.

    Afterwards, `intent` is the last status that was reported, and `events` has each Event that was posted.
    """

    dry_run, longest_settling = False, 0

    def __init__(
        self, parent: Parent, objects: Sequence[Json], assumed: Assumptions, awaited: str | None
    ) -> None:
        self._parent, self._assumed, self.awaited = parent, assumed, awaited
        self._objects = {(obj["kind"], key_of(obj)): as_child(obj, parent) for obj in objects}
        self._given = objects
        self._externals = {(type(each), each.name) for each in assumed.externals}
        self.events: list[Event] = []
        self.intent = Intent({}, [])

    def fill(self, store: Store, is_owned: bool) -> None:
        """Make a store one that has listed exactly the given objects."""
        wanted = store.kind.api_version, store.kind.name
        objects = [
            obj
            for obj in (self._objects.values() if is_owned else self._given)
            if (obj["apiVersion"], obj["kind"]) == wanted
        ]
        if store.fetches_bodies:
            store.fetches_bodies = store.metadata_only = False
        partition = store.add_partition("")
        # A given object that names another controller is in the way of a child, though it lacks our label.
        store.on_list(
            partition,
            [
                self.snapshot_of(store.visible_part(obj), store)
                for obj in objects
                if is_owned or store.selects(obj)
            ],
            0,
        )
        store.set_sync(partition, Sync.CURRENT)

    def now(self) -> datetime.datetime:
        return datetime.datetime.now(datetime.UTC)

    def post(self, event: Event) -> None:
        self.events.append(event)

    def announce(self, event: Event, message: str, log: ObjectLog) -> None:
        if event.reason not in _UNTOLD:
            log.info("%s", message)
            self.post(event)

    async def get(self, kind: Kind, key: Key, uid: str = "") -> Json:
        if (kind.name, key) not in self._objects:
            raise NotFound(f"{kind.describe(key)} is not given", code=404)
        return self._objects[kind.name, key]

    async def list(self, scope: Scope) -> AsyncIterator[Json]:
        for (kind, key), obj in self._objects.items():
            is_in_scope = kind == scope.kind.name and scope.namespace in ("", key.namespace)
            if is_in_scope and selector_of(scope.labels).matches(obj["metadata"].get("labels")):
                yield obj

    async def can_scale(self, kind: Kind) -> bool:
        return False

    async def write(self, how: str, kind: Kind, key: Key, body: Any) -> Json:
        self._objects[kind.name, key] = await self.preview(how, kind, key, body)
        return self._objects[kind.name, key]

    async def preview(self, how: str, kind: Kind, key: Key, body: Any) -> Json:
        if not (given := self._objects.get((kind.name, key))):
            return {**body, "metadata": {**body["metadata"], "uid": uid_of(kind.name, key)}}
        if how == "json":
            return dict(jsonpatch.apply_patch(given, body))
        # Our marks are those of the write, or the pass would take their absence for a webhook's work.
        return Marks.of(body).onto(_changed(given, body) if how == "apply" else given)

    def snapshot_of(self, answer: Json, store: Store) -> Snapshot:
        return Snapshot(answer, self._parent.handler.field_manager)

    async def delete(self, kind: Kind, obj: Snapshot, propagation: str) -> None:
        self._objects.pop((kind.name, obj.key), None)

    async def report(self, onto: Snapshot, intent: Intent) -> Reported:
        self.intent = intent
        return Reported(onto, sent=True)

    async def withdraw(self, onto: Snapshot, manager: str) -> Snapshot:
        return onto

    async def evict(self, pod: Snapshot) -> None:
        await self.delete(POD, pod, "")

    async def record(self, onto: Snapshot, record: Json) -> Snapshot:
        owner = with_value(onto.parse(), ("status", RECORD_FIELD), record)
        self._objects[owner["kind"], onto.key] = owner
        return Snapshot(owner)

    async def call_external(self, call: Call, external: External[Any], *arguments: Any) -> Any:
        identity, found = (type(external), external.name), self._assumed.found
        if call.method == "differs":
            return False
        if call.changes and call.method == "delete":
            self._externals.discard(identity)
        elif call.changes:
            self._externals.add(identity)
        if identity not in self._externals:
            return None
        return found.get(identity, found.get(type(external), UNKNOWN))

    async def call_step(self, call: Call, function: Callable[[], Any]) -> Any:
        return await Calls(CallOptions(), lambda: True).make(call, function)

    async def wait_for_call(self, about: Hashable, subject: str) -> None:
        return None

    def presume(self, step: StepEntry) -> StepEntry | None:
        results, is_before = self._assumed.results, self.awaited not in (None, step.name)
        if not is_before:
            self.awaited = None
        if not is_before and step.name not in results:
            return None
        if isinstance(result := results.get(step.name), StepFailed):
            return step.but(ended=step.started, failure=result.message)
        return step.but(ended=step.started, result=as_text(result) if step.name in results else None)

    def rely_on_write(self, what_would_happen: str) -> None:
        return None

    async def connect(
        self, secret: Key, kubeconfig: Callable[[], Awaitable[bytes]], has_children: bool
    ) -> Connected:
        parent = self._parent._replace(cluster=secret.name, hub="hub", via=secret.name)
        there = Given(parent, self._assumed.clusters.get(secret.name, ()), self._assumed, None)

        @functools.cache
        def watch(wanted: Wanted) -> RemoteWatch:
            store = store_for(parent.operator, wanted)
            there.fill(store, wanted.is_owned)
            return _Listed(store)

        return Connected(there, watch, Bodies(), parent.hub, parent.via)

    def client(self, *links: Link) -> Client:
        raise UsageError("a client needs a server: test this handler with the `sandbox` fixture")


class _Listed(RemoteWatch):
    """A watch whose store has all that it will ever have."""

    def __init__(self, store: Store) -> None:
        self.partition, self.tracker = store.partitions[""], Tracker(store)


def as_text(value: Any) -> str:
    """A value as the record would hold it."""
    return serialised(dump(value), sort_keys=True).decode()


def _changed(given: Json, sent: Json) -> Json:
    """A given child after an apply. If that has changed its spec, its status is about an older generation."""
    live = copy.deepcopy(given)
    if Marks.of(sent).paths and "data" in sent:
        live["data"] = {**live.get("data", {}), **sent["data"]}
    if "spec" not in live or not _contradicts(sent.get("spec"), live["spec"]):
        return live
    generation = live["metadata"].get("generation") or 1
    if status := live.get("status"):
        live["status"] = {"observedGeneration": generation, **status}
    live["metadata"]["generation"] = generation + 1
    return {**live, "spec": {**live["spec"], **sent["spec"]}}


def _contradicts(sent: Any, given: Any) -> bool:
    """A test gives only the fields that it cares about, so one that it leaves out is no change."""
    if isinstance(sent, dict) and isinstance(given, dict):
        return any(_contradicts(sent[name], given[name]) for name in sent.keys() & given.keys())
    if isinstance(sent, list) and isinstance(given, list):
        named = {item_name(item): item for item in given}
        if named and None not in named:
            # The others may be a webhook's, like a sidecar.
            return any(
                item_name(item) not in named or _contradicts(item, named[item_name(item)]) for item in sent
            )
        return bool(given) and (len(sent) != len(given) or any(map(_contradicts, sent, given)))
    return sent is not None and bool(sent != given)
