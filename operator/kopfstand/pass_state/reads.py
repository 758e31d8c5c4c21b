"""The reads of one pass.

Each is answered from the cache and tracked, so the object runs again when the answer would change. A read
never passes off ignorance as absence. If the objects could not be listed, it ends the pass. If the answer
may be behind or in part, that is noted in the journal, and the pass will not prune.
"""

import builtins
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import orjson

from kopfstand.cache.cache import Cache
from kopfstand.cache.facets import By, Facet
from kopfstand.cache.partition import Sync
from kopfstand.cache.queries import Dependency, Interest, Query, StateQuery, Tracker
from kopfstand.cache.store import Store
from kopfstand.client.target import class_for
from kopfstand.decide.marks import Marks
from kopfstand.declarations.checks import spelling_of
from kopfstand.declarations.operator import Handler, Index
from kopfstand.effects.protocol import Effects, fetch
from kopfstand.model.codec.builtin import is_custom
from kopfstand.model.codec.convert import kind_and_class, kind_of, load, load_metadata
from kopfstand.model.errors import InvalidObject, UsageError
from kopfstand.model.kinds import SECRET, Key, Kind
from kopfstand.model.selector import Labels, selector_of
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.journal import Journal
from kopfstand.status.outcome import NotReady, Stalled

T = TypeVar("T")


class Reads:
    """Reads on behalf of the object `reader`."""

    def __init__(
        self,
        handler: Handler,
        reader: Key,
        journal: Journal,
        cache: Cache,
        effects: Effects,
        track: Callable[[Dependency], None],
    ) -> None:
        self._handler, self._reader, self._journal = handler, reader, journal
        self._cache, self._effects, self._track = cache, effects, track
        self._kinds, self._bodies = handler.here, cache.bodies
        self.dependencies: set[Dependency] = set()
        self._closed = False

    def close(self) -> None:
        """Stop tracking. A task that the handler left behind can still read, but subscribes nobody."""
        self._closed = True

    async def cached_child(self, kind: Kind, key: Key) -> Snapshot | None:
        """One of the operator's children. This is not tracked, as any change of a child wakes its owner."""
        tracker = self._owned(kind, key.namespace)
        await self._require_list(tracker, key.namespace)
        self._note_status(tracker.store)
        found = tracker.store.objects.get(key)
        if not found and tracker.store.is_optional and is_custom(kind):
            # While a CRD is being deleted its kind is still listed, and creating an object is refused.
            self._depend(tracker, StateQuery(key.namespace or None, Interest.PRESENCE))
        return found

    def store_of(self, kind: Kind, namespace: str) -> Store:
        """What the cache has of the operator's children just now, whether or not they have been listed."""
        return self._owned(kind, namespace).store

    async def require_children(self, kind: Kind) -> None:
        """Raise `NotReady` unless a kind of child has been listed wherever the reader can have any."""
        for namespace in self._handler.reach[kind].among([self._reader.namespace]):
            await self._require_list(self._owned(kind, namespace), namespace or None)

    def track_child(self, kind: Kind, key: Key) -> None:
        """Run again when the child of this name changes, whether or not it refers to its owner."""
        self._depend(self._owned(kind, key.namespace), Query(key.namespace, key.name))

    def children_of(self, kinds: Iterable[Kind], *owners: str) -> builtins.list[tuple[Kind, Snapshot]]:
        """The cached children whose controller has one of these uids, or whose placement has it as a name."""
        facets, owned = [Facet(By.OWNER, owner) for owner in owners], self._cache.owned
        return [
            (kind, child) for kind in kinds for facet in facets for child in owned[kind].store.find(facet)
        ]

    def inherited_by(self, kind: Kind, uid: str) -> builtins.list[Snapshot]:
        """The metadata of what may be a predecessor's children, for the owner with this uid."""
        if not (tracker := self._cache.inherited.get(kind)):
            return []
        query = Query(None, indexed=Facet(By.OWNER, uid), status=False)
        self._depend(tracker, query)
        return tracker.answer(query)

    def placed_by(self, kind: Kind, namespace: str, owner: str) -> builtins.list[Snapshot]:
        """The cached children that this owner has placed. This is tracked, as they cannot refer to it."""
        tracker, query = self._owned(kind, namespace), Query(None, indexed=Facet(By.OWNER, owner))
        self._depend(tracker, query)
        return tracker.answer(query)

    def record_copy(self, key: Key) -> Snapshot | None:
        """The cached ConfigMap with a copy of the reader's record."""
        assert self._cache.copies
        self._depend(self._cache.copies, Query(*key))
        return self._cache.copies.store.objects.get(key)

    async def kubeconfig_secret(self, key: Key) -> Snapshot | None:
        """The Secret that should hold the kubeconfig of another cluster."""
        assert self._cache.kubeconfigs
        return next(iter(await self._ask(self._cache.kubeconfigs, Query(*key))), None)

    def serves(self, declared: type | str) -> bool:
        """What `ctx.serves` returns."""
        tracker = self._tracker_for(self._kind_of(declared), None)
        store = tracker.store
        own = store.partition_of(self._reader.namespace)
        partitions = [own] if own else list(store.partitions.values())
        where = own.namespace if own and own.namespace else None
        self._depend(tracker, StateQuery(where, Interest.PRESENCE))
        if any(partition.last_known.has_list for partition in partitions):
            return True
        if any(partition.last_known is Sync.ABSENT for partition in partitions):
            return False
        self._depend(tracker, StateQuery(where, Interest.RECOVERY))
        resource = store.kind.resource
        problem = f"the operator cannot tell whether the cluster has {resource}, as it cannot list them"
        self._journal.note_gap(problem)
        raise NotReady("CacheNotSynced", problem)

    async def get(self, declared: type | str, name: str, namespace: str | None, status: bool) -> Any:
        """What `ctx.get` returns."""
        kind, cls = self._kind_of(declared), class_for(declared)
        where = self._namespace(kind, namespace)
        if where is None:
            raise UsageError(
                f"a cluster-scoped object must say where to find {kind.name} {name}: pass namespace="
            )
        tracker = self._tracker_for(kind, where)
        found = await self._ask(tracker, Query(where, name, status=status))
        if not found and kind not in self._kinds.reads and name:
            # A child that has lost our label is not in the cache, and a handler would take it for gone.
            found = self._if_child(declared, kind, await self._fetch(kind, Key(where, name)))
        if not found:
            return None
        try:
            return _typed(cls, found[0], status, tracker.store)
        except InvalidObject as error:
            self._journal.note_gap(problem := self._why_invalid(kind, error))
            raise NotReady("InvalidReference", problem) from None

    async def list(
        self,
        declared: type | str,
        namespace: str | None,
        all_namespaces: bool,
        labels: Labels,
        index: Index[Any] | None,
        key: str | None,
        status: bool,
    ) -> builtins.list[Any]:
        """What `ctx.list` returns."""
        kind, cls = self._kind_of(declared), class_for(declared)
        where = None if all_namespaces else self._namespace(kind, namespace)
        tracker = self._tracker_for(kind, where)
        if (index is None) != (key is None) or (index and index not in tracker.store.indexes):
            raise UsageError(
                f"pass index= and key= together, with a function under @app.index({tracker.store.kind.name})"
            )
        query = Query(where, None, selector_of(labels), Facet(index, str(key)) if index else None, status)
        objects = []
        for snapshot in await self._ask(tracker, query):
            try:
                objects.append(_typed(cls, snapshot, status, tracker.store))
            except InvalidObject as error:
                self._leave_out(self._why_invalid(kind, error))
        if index:
            # An object that could not be indexed might have had this key.
            unindexed = query._replace(indexed=Facet(index, None))
            if found := tracker.answer(unindexed):
                self._depend(tracker, unindexed)
                self._leave_out(self._why_invalid(kind, _why_unindexed(index.cls, found[0])))
        return objects

    def _note_status(self, store: Store) -> None:
        if store.has_status:
            self._journal.kinds_with_status.add((store.kind.api_version, store.kind.name))

    def _why_invalid(self, kind: Kind, problem: object) -> str:
        """What the status may say of an object that fails its model. Reads of another cluster say less."""
        return str(problem)

    def _leave_out(self, problem: str) -> None:
        """One object's bad data must not hold up the others, nor be taken for its absence."""
        self._journal.log.warning("Left out of a list: %s", problem)
        self._journal.note_gap(problem)

    async def _fetch(self, kind: Kind, key: Key) -> Snapshot | None:
        try:
            found = await fetch(self._effects, kind, key)
        except BaseException:
            # A handler may catch this, and then leave out the children that depend on the object.
            self._journal.note_gap(f"a {kind.name} could not be read from the server")
            raise
        return Snapshot(found) if found else None

    async def _ask(self, tracker: Tracker, query: Query) -> builtins.list[Snapshot]:
        await self._require_list(tracker, query.namespace)
        self._depend(tracker, query)
        found, store = tracker.answer(query), tracker.store
        self._note_status(store)
        if store.fetches_bodies:
            whole = await self._bodies.complete(functools.partial(self._fetch, store.kind), store.kind, found)
            # A fetched version can be newer than the cached one, and may no longer match.
            found = [obj for obj in whole if query.matches(obj) and store.selector.matches(obj.labels)]
        if store.kind == SECRET:
            self._journal.secrets_read += found
        return found

    async def _require_list(self, tracker: Tracker, namespace: str | None) -> None:
        """Wait for the list of a namespace, or of all if it is None. Raise if there is none to be had."""
        store = tracker.store
        if namespace is None:
            partitions = [*store.partitions.values()]
        elif only := store.partition_of(namespace):
            partitions = [only]
        else:
            self._depend(tracker, StateQuery(namespace, Interest.RECOVERY))
            served = ", ".join(store.partitions)
            raise Stalled(
                "NamespaceNotServed",
                f"the operator serves only {served}: add {namespace!r} to its namespaces",
            )
        for partition in partitions:
            if partition.sync is Sync.LISTING:
                await partition.settled()
            if partition.sync is Sync.CURRENT or (partition.sync is Sync.REMOVED and namespace is None):
                continue
            self._depend(tracker, StateQuery(partition.namespace or None, Interest.RECOVERY))
            if partition.sync is Sync.ABSENT:
                raise NotReady("KindNotInstalled", f"{store.kind.name} is not available: {partition.problem}")
            where = f" in {partition.namespace}" if partition.namespace else ""
            problem = f"the operator cannot watch {store.kind.resource}{where}: {partition.problem}"
            self._journal.note_gap(problem)
            # A namespace that is denied, or was deleted with our Role in it, must not stop all the others.
            if partition.sync is Sync.FAILED or not any(p.last_known.has_list for p in partitions):
                raise NotReady("CacheNotSynced", problem)

    def _depend(self, tracker: Tracker, query: Query | StateQuery) -> None:
        if not self._closed and (dependency := Dependency(tracker, query)) not in self.dependencies:
            self.dependencies.add(dependency)
            self._track(dependency)

    def _kind_of(self, declared: type | str) -> Kind:
        wanted, _ = kind_and_class(declared)
        for kind in (*self._kinds.reads, *self._kinds.owns):
            if (kind.api_version, kind.name) == (wanted.api_version, wanted.name):
                return kind
        raise UsageError(f"{wanted.name} is not declared: {self._fix(declared)}")

    def _tracker_for(self, kind: Kind, namespace: str | None) -> Tracker:
        return self._cache.read[self._handler].get(kind) or self._owned(kind, namespace or "")

    def _owned(self, kind: Kind, namespace: str) -> Tracker:
        """Where the children of a kind are cached. Only in another cluster does the namespace matter."""
        return self._cache.owned[kind]

    def _if_child(self, declared: type | str, kind: Kind, found: Snapshot | None) -> builtins.list[Snapshot]:
        """With `owns=` alone only our children are cached, so None would be a lie about any other object."""
        if found and not Marks.of(found.parse()).owner:
            raise UsageError(
                f"{kind.describe(found.key)} is not our child, so to read it {self._fix(declared)}"
            )
        return [found] if found else []

    def _fix(self, declared: type | str) -> str:
        handler = self._handler
        decorator = "reconcile" if handler.function else "cleanup"
        if handler.is_report:
            decorator = "report"
        spelled = spelling_of(declared) if self._kinds is handler.here else f"Remote({spelling_of(declared)})"
        return f"add reads=[{spelled}] to @app.{decorator}({handler.cls.__name__})"

    def _namespace(self, kind: Kind, namespace: str | None) -> str | None:
        """Where to look. None is everywhere, which is the default for a cluster-scoped reader."""
        return (namespace or self._reader.namespace or None) if kind.namespaced else ""


def _why_unindexed(cls: type, snapshot: Snapshot) -> str:
    try:
        load(cls, snapshot.body)
    except InvalidObject as error:
        return str(error)
    return f"an index function failed on {kind_of(cls).describe(snapshot.key)}"


def _typed(cls: type[T], snapshot: Snapshot, status: bool, store: Store) -> T:
    body = snapshot.body
    if not status and b'"status":' in body:
        parsed = snapshot.parse()
        parsed.pop("status", None)
        body = orjson.dumps(parsed)
    return load_metadata(cls, body) if store.metadata_only and not store.fetches_bodies else load(cls, body)
