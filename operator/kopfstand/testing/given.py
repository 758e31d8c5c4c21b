"""The parts of a pass that need a server, played by the objects that a test has given to `call`."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from kopfstand.cache.cache import Cache
from kopfstand.cache.partition import Sync
from kopfstand.children.objects.home import ClusterHome
from kopfstand.children.objects.initial import item_name
from kopfstand.children.objects.intent import NO_OPTIONS, Child, Options
from kopfstand.children.objects.site import Site
from kopfstand.children.objects.stored import StoredChild
from kopfstand.children.outside.home import OutsideHome
from kopfstand.children.outside.unknown import UNKNOWN
from kopfstand.children.remote.homes import Opened, RemoteHomes, secret_for
from kopfstand.declarations.external import External
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.declarations.places import Reach
from kopfstand.model.codec.convert import load, to_dict
from kopfstand.model.codec.dump import dump
from kopfstand.model.data import NO_DATA
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.names import DATA_ANNOTATION
from kopfstand.model.secrets import fold_string_data
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.reads import Reads
from kopfstand.pass_state.result import ChildChange
from kopfstand.pass_state.scene import Scene
from kopfstand.pass_state.status import PassStatus
from kopfstand.status.intent import Intent
from kopfstand.status.outcome import (
    Outcome,
)
from kopfstand.status.record import ExternalEntry, StepEntry
from kopfstand.workflows.steps import StepFailed


class GivenHome(ClusterHome):
    """The cluster's part in a pass, played by the objects that the test has given."""

    def __init__(self, scene: Scene, site: Site, cache: Cache, stated: list[tuple[str, Any]]) -> None:
        """Each child that is applied is added to `stated`, with the name of its cluster."""
        super().__init__(scene, site, cache)
        self._cache, self._children = cache, stated

    async def apply(self, obj: Any, options: Options) -> Any:
        """Note a child as it would have been sent."""
        live = await super().apply(obj, options)
        self._children.append((self.site.name, load(type(live), orjson.dumps(self._sent), lenient=True)))
        return live

    async def apply_for_step(self, obj: Any, options: Options = NO_OPTIONS) -> ChildChange:
        """The same, for a step of a workflow."""
        change = await super().apply_for_step(obj, options)
        cls = self._scene.handler.owns[change.kind]
        self._children.append(("", load(cls, orjson.dumps(self._sent), lenient=True)))
        return change

    async def unstated(self) -> list[StoredChild]:
        """The given objects of owned kinds that were not stated."""
        handler = self.site.kinds
        return [
            child
            for kind in handler.owns
            for key, given in self._cache.owned[kind].store.objects.items()
            # An object of a kind that is also read stands for a child only if it says so.
            if self._is_left_out(kind, key) and (given.owner or kind not in handler.reads)
            if (child := await self._read(kind, key, ""))
        ]

    async def _converge(self, child: Child) -> ChildChange:
        given = await self.site.reads.cached_child(child.kind, child.key)
        if given and not self._stands_for_child(given):
            await self._ownership.require_free(child, given.parse())
        self._sent = child.onto(given.parse() if given else None, None).body
        made = {**self._sent, "metadata": {**self._sent["metadata"], "uid": _uid_of(child.kind, child.key)}}
        after = given or Snapshot(made)
        if given and child.options.update != "never":
            after = _changed(given, self._sent)
        if given and child.places and "data" in self._sent:
            live = after.parse()
            after = Snapshot({**live, "data": {**live.get("data", {}), **self._sent["data"]}})
        return ChildChange(child.kind, child.key, given, after, cluster=self.site.name)

    async def _read(self, kind: Kind, key: Key, uid: str) -> StoredChild | None:
        if not (given := self._cache.owned[kind].store.objects.get(key)):
            return None
        child = StoredChild.of(self._scene, self.site, kind, given, given.parse())
        # Given objects need not have uids of their own.
        candidate = child.candidate._replace(
            uid=_uid_of(kind, key), is_ours=self._stands_for_child(given), is_orphan=False
        )
        return child._replace(candidate=candidate)

    def _as_marked(self, live: Snapshot) -> Snapshot:
        """A given child has none, and counts as one that the handler has stated without options."""
        given = live.parse()
        annotations = {DATA_ANNOTATION: NO_DATA, **given["metadata"].get("annotations", {})}
        return Snapshot({**given, "metadata": {**given["metadata"], "annotations": annotations}})

    def _stands_for_child(self, given: Snapshot) -> bool:
        """A given object stands for the child itself, unless it names a controller that is not this owner."""
        owner = self._scene.owner
        return not given.owner or (given.owner.kind, given.owner.name) == (
            owner.kind.name,
            owner.seen.key.name,
        )


def _changed(given: Snapshot, sent: Json) -> Snapshot:
    """A given child after an apply. If that has changed its spec, its status is about an older generation."""
    live = given.parse()
    if "spec" not in live or not _contradicts(sent.get("spec"), live["spec"]):
        return given
    generation = live["metadata"].get("generation") or 1
    if status := live.get("status"):
        live["status"] = {"observedGeneration": generation, **status}
    live["metadata"]["generation"] = generation + 1
    return Snapshot({**live, "spec": {**live["spec"], **sent["spec"]}})


def _contradicts(sent: Any, given: Any) -> bool:
    """A test gives only the fields that it cares about, so one that it leaves out is no change."""
    if isinstance(sent, dict) and isinstance(given, dict):
        return any(_contradicts(sent[name], given[name]) for name in sent.keys() & given.keys())
    if isinstance(sent, list) and isinstance(given, list):
        if (named := {item_name(item): item for item in given}) and None not in named:
            # The others may be a webhook's, like a sidecar.
            return any(
                item_name(item) not in named or _contradicts(item, named[item_name(item)]) for item in sent
            )
        return bool(given) and (len(sent) != len(given) or any(map(_contradicts, sent, given)))
    return sent is not None and bool(sent != given)


def _uid_of(kind: Kind, key: Key) -> str:
    return f"uid of {kind.describe(key)}"


class GivenOutside(OutsideHome):
    """Lists the `External`s that are stated, and calls none of their methods."""

    def __init__(self, scene: Scene, found: Mapping[Any, Any], stated: list[tuple[str, Any]]) -> None:
        super().__init__(scene)
        self._found, self._children = found, stated

    async def record(self, given: Iterable[External[Any]]) -> None:
        """Count these as having been made by an earlier pass."""
        if entries := [self._entry_for(each, Options()) for each in given]:
            await self._scene.recorder.change(lambda record: record.with_externals(*entries))

    async def _converge(self, obj: External[Any], wanted: ExternalEntry, options: Options) -> Any:
        self._children.append(("", obj))
        return self._found.get((type(obj), obj.name), self._found.get(type(obj), UNKNOWN))


class GivenClusters(RemoteHomes):
    """Other clusters. One that the test has not given is empty."""

    def __init__(
        self, scene: Scene, given: Mapping[str, Iterable[Any]], stated: list[tuple[str, Any]]
    ) -> None:
        self._scene, self._given, self._children, self.problem = scene, given, stated, None
        self._opened: dict[str, GivenHome] = {}

    async def open(self, name: str, key: str | None, namespace: str | None) -> Opened:
        """No Secret is needed."""
        secret_for(self._scene, name, namespace)
        home = self._given_home(name)
        return Opened(home.site, home, None)

    async def unstated(self) -> list[StoredChild]:
        """The given objects that were not stated, in each cluster."""
        return [child for name in self._given for child in await self._given_home(name).unstated()]

    def _given_home(self, name: str) -> GivenHome:
        if name not in self._opened:
            scene, remote, key = self._scene, self._scene.handler.remote, self._scene.owner.seen.key
            # To the cache, this is a handler that has the remote kinds as its own.
            there = Handler(scene.handler.cls, scene.handler.field_manager, here=remote)
            there.reach = dict.fromkeys(remote.owns, Reach())
            operator = dataclasses.replace(scene.operator, handlers=[there])
            cache = cache_of(operator, [*map(to_dict, self._given.get(name, ()))], key.namespace or "default")
            site = Site(
                None, Reads(there, key, scene.journal, cache, None, lambda _: None), remote, name, "hub"
            )
            self._opened[name] = GivenHome(scene, site, cache, self._children)
        return self._opened[name]


class Presumptions:
    """Which steps count as done: those before `step`, and those that have one of the `results`."""

    def __init__(self, step: str | None, results: Mapping[str, Any]) -> None:
        self.awaited, self._results = step, results

    def __call__(self, step: StepEntry) -> StepEntry | None:
        is_before = self.awaited not in (None, step.name)
        if not is_before:
            self.awaited = None
        if not is_before and step.name not in self._results:
            return None
        if isinstance(result := self._results.get(step.name), StepFailed):
            return step.but(ended=step.started, failure=result.message)
        return step.but(ended=step.started, result=as_text(result) if step.name in self._results else None)


def as_text(value: Any) -> str:
    """A value as the record would hold it."""
    return serialised(dump(value), sort_keys=True).decode()


class NotedStatus(PassStatus):
    """Keeps the last status as `intent`, in place of writing it."""

    def __init__(self, scene: Scene) -> None:
        self._writer, self._deferred = scene.operator.writer_of(scene.handler), None
        self._owner, self._journal = scene.owner, scene.journal

    async def progress(self, outcome: Outcome, always: bool) -> None:
        """Log it."""
        self._journal.log.info("%s: %s", outcome.reason, outcome.message)

    async def report(self, outcome: Outcome) -> Outcome:
        """A status that cannot be written is an error of the test's own."""
        await self._write(outcome, is_last=True)
        return outcome

    async def _send(self, intent: Intent) -> None:
        self.intent = intent


def cache_of(operator: Declarations, objects: list[Json], namespace: str) -> Cache:
    """A cache that has listed exactly these objects. One without a namespace is in the given one."""
    cache = Cache(operator)
    for store in cache:
        kind, partition = store.kind, store.add_partition("")
        fitting = [
            obj for obj in objects if (obj["apiVersion"], obj["kind"]) == (kind.api_version, kind.name)
        ]
        placed = [completed(obj, kind.namespaced, namespace) for obj in fitting]
        # A given object stands for a child without having our label, and there is no server to fetch from.
        if store not in [tracker.store for tracker in cache.owned.values()]:
            placed = [
                obj if store.fetches_bodies else store.visible_part(obj)
                for obj in filter(store.selects, placed)
            ]
        store.on_list(partition, map(Snapshot, placed), 0)
        store.set_sync(partition, Sync.CURRENT)
    return cache


def completed(obj: Json, namespaced: bool, namespace: str) -> Json:
    """An object with the metadata that a server would have given it."""
    defaults = {"name": "example", "uid": "uid", "generation": 1} | (
        {"namespace": namespace} if namespaced else {}
    )
    placed = {**obj, "metadata": defaults | obj.get("metadata", {})}
    if placed["kind"] == "Secret":
        fold_string_data(placed)  # No handler ever reads a Secret that has stringData.
    return placed
