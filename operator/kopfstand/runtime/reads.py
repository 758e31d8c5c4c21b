"""One pass's tracked reads."""

import builtins
import logging
from collections.abc import Mapping
from typing import Any, TypeVar

import orjson

from kopfstand.model.convert import kind_of, load
from kopfstand.model.errors import InvalidObject, UsageError
from kopfstand.model.names import OWNER_ANNOTATION
from kopfstand.model.selector import selector_of
from kopfstand.model.snapshot import Snapshot
from kopfstand.runtime.bodies import Bodies
from kopfstand.runtime.cache import Cache
from kopfstand.runtime.caches import Caches
from kopfstand.runtime.declarations import Handler, Index
from kopfstand.runtime.tracker import Query, Reader, Tracker
from kopfstand.status.outcome import NotReady, Stalled

log = logging.getLogger("kopfstand.cache")

T = TypeVar("T")


def require_served(cache: Cache, namespace: str) -> None:
    if not cache.serves(namespace):
        served = ", ".join(cache.positions)
        raise Stalled(
            "NamespaceNotServed", f"the operator serves only {served}: add {namespace!r} to its namespaces"
        )


class Reads:
    """A query is registered before it is answered, so no change can fall between the two."""

    def __init__(self, handler: Handler, caches: Caches, bodies: Bodies | None, reader: Reader) -> None:
        self._handler, self._caches, self._bodies, self._reader = handler, caches, bodies, reader
        self._queries: set[tuple[Tracker, Query]] = set()
        self._closed = False

    def __bool__(self) -> bool:
        return bool(self._queries)

    def close(self) -> None:
        """Stop being woken."""
        self._closed = True
        for tracker, query in self._queries:
            tracker.remove(query, self._reader)
        self._queries.clear()

    async def get(self, cls: type[T], name: str, namespace: str | None, status: bool) -> T | None:
        tracker = self._tracker_for(cls)
        kind = tracker.cache.kind
        where = self._namespace(tracker.cache, namespace)
        if where is None:
            raise UsageError(
                f"a cluster-scoped object must say where to find {kind.name} {name}: pass namespace="
            )
        found = await self._ask(tracker, Query(where, name, status=status))
        if not found and kind not in self._handler.reads and self._bodies and name:
            # A child that has lost our label is not in the cache, and a handler would take it for gone.
            found = self._if_child(cls, await self._bodies.fetch(kind, (where, name)))
        if not found:
            return None
        try:
            return _typed(cls, found[0], status)
        except InvalidObject as error:
            raise NotReady("InvalidReference", str(error)) from None

    async def list(
        self,
        cls: type[T],
        namespace: str | None,
        all_namespaces: bool,
        labels: Mapping[str, str] | str | None,
        index: Index[Any] | None,
        key: str | None,
        status: bool,
    ) -> builtins.list[T]:
        tracker = self._tracker_for(cls)
        if (index is None) != (key is None) or (index and index not in tracker.cache.indexes):
            raise UsageError(
                f"pass index= and key= together, with a function under @app.index({cls.__name__})"
            )
        where = None if all_namespaces else self._namespace(tracker.cache, namespace)
        query = Query(where, None, selector_of(labels), (index, str(key)) if index else None, status)
        objects = []
        for snapshot in await self._ask(tracker, query):
            try:
                objects.append(_typed(cls, snapshot, status))
            except InvalidObject as error:
                # One object's bad data must not hold up the others.
                log.warning("Left out of a list: %r", str(error))
        return objects

    async def _ask(self, tracker: Tracker, query: Query) -> builtins.list[Snapshot]:
        if not self._closed:
            self._queries.add((tracker, query))
            tracker.add(query, self._reader)
        found = tracker.answer(query)
        if not tracker.cache.metadata_only or not self._bodies:
            return found
        whole = [await self._bodies.complete(tracker.cache.kind, snapshot) for snapshot in found]
        return [snapshot for snapshot in whole if snapshot]

    def _tracker_for(self, cls: type[Any]) -> Tracker:
        kind = kind_of(cls)
        if kind in self._handler.reads:
            return self._caches.read[kind]
        if kind in self._handler.owns:
            return self._caches.owned[kind]
        raise UsageError(f"{kind.name} is not declared: {self._fix(cls)}")

    def _if_child(self, cls: type[Any], found: Snapshot | None) -> builtins.list[Snapshot]:
        """`owns=` alone caches only our children. None would be a lie about any other object."""
        if found and OWNER_ANNOTATION not in found.parse()["metadata"].get("annotations", {}):
            raise UsageError(
                f"{kind_of(cls).describe(found.key)} is not our child, so to read it {self._fix(cls)}"
            )
        return [found] if found else []

    def _fix(self, cls: type[Any]) -> str:
        decorator = (
            "report" if self._handler.is_report else "reconcile" if self._handler.function else "cleanup"
        )
        return f"add reads=[{cls.__name__}] to @app.{decorator}({self._handler.cls.__name__})"

    def _namespace(self, cache: Cache, namespace: str | None) -> str | None:
        if not cache.kind.namespaced:
            return ""
        if where := namespace or self._reader[1][0]:
            require_served(cache, where)
        return where or None


def _typed(cls: type[T], snapshot: Snapshot, status: bool) -> T:
    if status:
        return load(cls, snapshot.body)
    return load(cls, orjson.dumps({key: value for key, value in snapshot.parse().items() if key != "status"}))
