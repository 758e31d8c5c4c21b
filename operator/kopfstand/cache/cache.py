"""The cache: all the stores that an operator's declarations call for."""

import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from kopfstand.cache.bodies import Bodies
from kopfstand.cache.departures import Departures
from kopfstand.cache.facets import By
from kopfstand.cache.queries import Tracker
from kopfstand.cache.store import Store
from kopfstand.cache.unlabelled import Unlabelled
from kopfstand.client.chain import Request, Response, Send
from kopfstand.declarations.only import Narrowing
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.declarations.places import Reach
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.json import Json
from kopfstand.model.kinds import CONFIG_MAP, NAMESPACE, SECRET, Kind
from kopfstand.model.names import OPERATOR_LABEL, RECORD_LABEL
from kopfstand.model.selector import selector_of


class Statements(NamedTuple):
    """Which reconciler of an object states each thing, and which ones have had a complete pass."""

    holders: dict[Hashable, str]
    complete: set[str]
    # For each whose last pass was complete, a digest of the object as that saw it.
    judged: dict[str, str]
    # The named ones that are at work on the object now.
    running: set[str]


class Cache:
    """One store for each kind and selector, so a kind that is both handled and read is watched once.

    `handled` has the objects that get passes, `owned` has the operator's children, and `read` has what each
    handler names in `reads=`. `namespaces` has all of those, if they are served by pattern or label.
    """

    def __init__(
        self,
        operator: Declarations,
        label_selector: str = "",
        follows_namespaces: bool = False,
        shards: int = 1,
        home: str = "default",
    ) -> None:
        """`home` is the operator's own namespace."""
        self._operator, self.home = operator, home
        self._stores: dict[Kind, dict[Narrowing, Store]] = {}
        self._trackers: dict[Store, Tracker] = {}
        handlers = operator.handlers
        served = Narrowing(selector_of(label_selector))
        ours = Narrowing(selector_of({OPERATOR_LABEL: operator.slug}))
        self.handled = {h.kind: self._store(h.kind, served, shards=shards) for h in handlers}
        self.owned = {
            kind: self._tracker(self._store(kind, ours, operator.child_managers))
            for h in handlers
            for kind in h.owns
        }
        self.read = {
            h: {kind: self._tracker(self._read_store(kind, h.here.narrowings[kind])) for kind in h.reads}
            for h in handlers
        }
        # The objects among which a predecessor's children are, as they do not have our label.
        unlabelled = Narrowing(selector_of(f"{OPERATOR_LABEL}!={operator.slug}"), metadata=True)
        self.inherited = {
            kind: self._tracker(self._store(kind, unlabelled))
            for h in handlers
            for kind, reach in h.reach.items()
            if operator.earlier_managers and reach.beside
        }
        # The Secrets that may hold the kubeconfigs of other clusters.
        self.kubeconfigs = (
            self._tracker(self._read_store(SECRET, Narrowing())) if any(h.remote for h in handlers) else None
        )
        self.namespaces = (
            self._store(NAMESPACE, Narrowing(), fetches_bodies=True) if follows_namespaces else None
        )
        # The ConfigMaps with the copies of records.
        self.copies: Tracker | None = None
        if keepers := [handler for handler in handlers if handler.keeps_record]:
            self.copies = self._tracker(
                self._store(CONFIG_MAP, Narrowing(selector_of({RECORD_LABEL: operator.slug})))
            )
            at_home = frozenset(home for handler in keepers if handler.copies_at_home)
            self.copies.store.reach = Reach(any(handler.kind.namespaced for handler in keepers), at_home)
        # By uid, for the objects that have several reconcilers.
        self.statements: dict[str, Statements] = {}
        self.bodies, self.departures, self.unlabelled = Bodies(), Departures(), Unlabelled()
        for kind, tracker in self.owned.items():
            tracker.store.facets.prepare(By.OWNER)
            reaches = [handler.reach[kind] for handler in handlers if kind in handler.reach]
            # With a selector like ours, a kind that is read shares its store with the children.
            if any(tracker in read.values() for read in self.read.values()):
                reaches.append(Reach())
            tracker.store.reach = functools.reduce(Reach.joined, reaches)
        for store in self:
            # An index is written for whole objects, so it is tried on their metadata only if someone asks.
            if not store.metadata_only:
                for index in store.indexes:
                    store.facets.prepare(index)

    def __iter__(self) -> Iterator[Store]:
        return (store for stores in self._stores.values() for store in stores.values())

    def needed_by(self, handler: Handler) -> set[Store]:
        """The stores that a handler's passes can look at."""
        trackers = [self.owned[kind] for kind in handler.owns] + [*self.read[handler].values()]
        trackers += [self.inherited[kind] for kind in handler.owns if kind in self.inherited]
        if self.kubeconfigs and handler.remote:
            trackers.append(self.kubeconfigs)
        if self.copies and handler.keeps_record:
            trackers.append(self.copies)
        stores = {self.handled[handler.kind], *(tracker.store for tracker in trackers)}
        return stores | {self.namespaces} if self.namespaces else stores

    async def echo(self, request: Request, send: Send) -> Response:
        """The link that puts each answer into the stores, so that they need not wait for their watches."""
        response = await send(request)
        if request.kind in self._stores:
            take_echo(self._stores[request.kind].values(), request, response.body)
        return response

    def _read_store(self, kind: Kind, narrowing: Narrowing) -> Store:
        return self._store(kind, narrowing, fetches_bodies=is_bulky(self._operator, kind, narrowing))

    def _store(
        self,
        kind: Kind,
        narrowing: Narrowing,
        field_managers: Sequence[str] = (),
        fetches_bodies: bool = False,
        shards: int = 1,
    ) -> Store:
        stores = self._stores.setdefault(kind, {})
        if narrowing not in stores:
            indexes = [index for index in self._operator.indexes if kind_of(index.cls) == kind]
            handlers = self._operator.handlers
            stores[narrowing] = Store(
                kind,
                narrowing,
                field_managers=field_managers,
                fetches_bodies=fetches_bodies,
                shards=shards,
                indexes=indexes,
                is_optional=all(handler.kind != kind for handler in handlers),
                is_guessed=any((handler.owns | handler.reads).get(kind) is dict for handler in handlers),
            )
        return stores[narrowing]

    def _tracker(self, store: Store) -> Tracker:
        if store not in self._trackers:
            self._trackers[store] = Tracker(store)
        return self._trackers[store]


def is_bulky(operator: Declarations, kind: Kind, narrowing: Narrowing) -> bool:
    """Whether only the metadata of a kind that is read is watched, and the rest is fetched on use."""
    # These two are many, large and mostly none of our business. Only an index needs their content.
    indexed = any(kind_of(index.cls) == kind for index in operator.indexes)
    return kind in (SECRET, CONFIG_MAP) and not indexed and not narrowing.metadata


def take_echo(stores: Iterable[Store], request: Request, answer: Json) -> None:
    """Put the answer to a request into the stores of its kind."""
    if request.dry_run:
        return
    uid = _deleted_uid(request, answer)
    for store in stores:
        if uid:
            store.observe_gone(request.key, uid)
        elif answer.get("kind") == store.kind.name:
            store.observe(answer)


def _deleted_uid(request: Request, answer: Json) -> str | None:
    """The uid of the object that a request has removed for good, if it has."""
    metadata = answer.get("metadata") or {}
    if "deletionTimestamp" not in metadata:
        # A deletion answers with the object or with a Status, depending on the kind.
        uid: str | None = metadata.get("uid") or (answer.get("details") or {}).get("uid")
        return uid if request.method == "DELETE" else None
    # Removing the last finalizer deletes the object, but answers with the version that was sent.
    sent = request.body.get("metadata") if isinstance(request.body, dict) else None
    if sent and sent.get("finalizers") == [] and sent.get("resourceVersion") == metadata["resourceVersion"]:
        return None if metadata.get("deletionGracePeriodSeconds") else str(metadata["uid"])
    return None
