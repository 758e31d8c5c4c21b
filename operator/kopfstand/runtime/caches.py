"""All the caches that an operator's declarations call for."""

from collections.abc import Iterator, Sequence

from kopfstand.model.convert import kind_of
from kopfstand.model.json import Json
from kopfstand.model.kinds import CONFIG_MAP, SECRET, Key, Kind
from kopfstand.model.names import OPERATOR_LABEL
from kopfstand.model.selector import Selector, selector_of
from kopfstand.runtime.cache import Cache
from kopfstand.runtime.declarations import Declarations, Handler
from kopfstand.runtime.tracker import Tracker


class Caches:
    """One cache for each kind and selector, so a kind that is handled and read is watched once."""

    def __init__(self, declarations: Declarations, namespaces: Sequence[str], selector: str = "") -> None:
        self._declarations, self._namespaces = declarations, namespaces
        self._by_kind: dict[Kind, dict[Selector, Cache]] = {}
        self._trackers: dict[Cache, Tracker] = {}
        handlers = declarations.handlers
        ours = selector_of({OPERATOR_LABEL: declarations.slug})
        self.handled = {
            handler.kind: self._cache(handler.kind, selector_of(selector)) for handler in handlers
        }
        self.owned = {
            kind: self._tracker(self._cache(kind, ours, declarations.name))
            for h in handlers
            for kind in h.owns
        }
        self.read = {
            kind: self._tracker(self._read_cache(kind)) for handler in handlers for kind in handler.reads
        }

    def __iter__(self) -> Iterator[Cache]:
        return (cache for caches in self._by_kind.values() for cache in caches.values())

    def needed_by(self, handler: Handler) -> set[Cache]:
        trackers = [self.owned[kind] for kind in handler.owns] + [self.read[kind] for kind in handler.reads]
        return {self.handled[handler.kind], *(tracker.cache for tracker in trackers)}

    def observe(self, kind: Kind, obj: Json) -> None:
        for cache in self._by_kind.get(kind, {}).values():
            cache.observe(obj)

    def observe_gone(self, kind: Kind, key: Key, uid: str) -> None:
        for cache in self._by_kind.get(kind, {}).values():
            cache.observe_gone(key, uid)

    def _read_cache(self, kind: Kind) -> Cache:
        # These two are many, large and mostly none of our business. An index needs their content.
        light = kind in (SECRET, CONFIG_MAP) and not any(
            kind_of(i.cls) == kind for i in self._declarations.indexes
        )
        return self._cache(kind, Selector(), metadata_only=light)

    def _cache(
        self, kind: Kind, selector: Selector, manager: str | None = None, metadata_only: bool = False
    ) -> Cache:
        caches = self._by_kind.setdefault(kind, {})
        if selector not in caches:
            caches[selector] = Cache(kind, self._namespaces, selector, manager, metadata_only)
        return caches[selector]

    def _tracker(self, cache: Cache) -> Tracker:
        if cache not in self._trackers:
            cache.indexes = [
                index for index in self._declarations.indexes if kind_of(index.cls) == cache.kind
            ]
            self._trackers[cache] = Tracker(cache)
        return self._trackers[cache]
