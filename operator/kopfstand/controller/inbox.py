"""Carrying calls of `app.wake`, from any thread, into the queues."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence

from kopfstand.cache.cache import Cache
from kopfstand.cache.facets import Facet
from kopfstand.cache.store import Store
from kopfstand.controller.cause import Cause, Trigger
from kopfstand.controller.controller import Controller
from kopfstand.declarations.wake_calls import Wake
from kopfstand.model.kinds import Key

# Calls are collected for this long, so that a burst of them costs a pass or two and not one each.
_WINDOW = 0.1
_CAUSE = Cause(Trigger.MANUAL)


class WakeInbox:
    """Collects wakes. A standby has no controllers and drops them, since a new term runs every object."""

    def __init__(self, cache: Cache, controllers: Callable[[], Sequence[Controller]]) -> None:
        self._cache, self._controllers = cache, controllers
        self._loop, self._lock = asyncio.get_running_loop(), threading.Lock()
        self._pending: set[Wake] = set()

    @property
    def busy(self) -> bool:
        """Whether any wake has yet to reach a queue."""
        return bool(self._pending)

    def post(self, wake: Wake) -> None:
        """Take a wake. This may be called from any thread."""
        with self._lock:
            is_first = not self._pending
            self._pending.add(wake)
        if is_first:
            with contextlib.suppress(RuntimeError):  # The loop has closed, so the operator has stopped.
                self._loop.call_soon_threadsafe(self._loop.call_later, _WINDOW, self._deliver)

    def _deliver(self) -> None:
        with self._lock:
            wakes, self._pending = self._pending, set()
        for controller in self._controllers():
            kind = controller.handler.kind
            for key in _keys_for([wake for wake in wakes if wake.kind == kind], self._cache.handled[kind]):
                controller.queue.add(key, _CAUSE)


def _keys_for(wakes: list[Wake], store: Store) -> Iterator[Key]:
    in_any_namespace = set()
    for wake in wakes:
        if wake.name is None:
            found = store.find(Facet(wake.by, wake.key)) if wake.by else []
            yield from (obj.key for obj in found if wake.namespace in (None, obj.key.namespace))
        elif wake.namespace is None:
            in_any_namespace.add(wake.name)
        elif (key := Key(wake.namespace, wake.name)) in store.objects:
            yield key
    if in_any_namespace:
        yield from (key for key in store.objects if key.name in in_any_namespace)
