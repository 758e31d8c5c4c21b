"""The controller: it takes objects from the queue, has a pass run on each, and schedules the next.

There is one for each handler, and it lives for one term as leader. An object's pass starts only when its
own partition has been listed, and when the lists of what it owns and reads in its namespace have either
arrived or failed. Until then the object is parked, so that it holds no worker.
"""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from kopfstand.cache.cache import Cache
from kopfstand.cache.facets import By, Facet
from kopfstand.cache.partition import Partition, Sync
from kopfstand.cache.store import Store
from kopfstand.controller.announcements import Announcer
from kopfstand.controller.cause import Cause, Trigger
from kopfstand.controller.queue import Queue, Work
from kopfstand.controller.retries import Retries
from kopfstand.controller.schedule import NextRun, Timing, next_run
from kopfstand.controller.share import Share
from kopfstand.controller.spans import traced
from kopfstand.controller.wakeups import Wakeups
from kopfstand.controller.workers import Workers
from kopfstand.declarations.operator import Handler
from kopfstand.declarations.settings import Settings, uses_leases
from kopfstand.effects.live import Live
from kopfstand.model.errors import drop_tracebacks
from kopfstand.model.kinds import Key
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.result import PassResult
from kopfstand.pass_state.scene import Supervision
from kopfstand.reconcile.reconciler import Reconciler
from kopfstand.telemetry.blocking import PASS_PREFIX
from kopfstand.telemetry.metrics import Metrics, PassMetrics
from kopfstand.telemetry.traces import Tracing

log = logging.getLogger("kopfstand")

# Hears of each pass that ends: why it ran, what it did, and when the object is due again.
Observer = Callable[[Cause, PassResult, NextRun | None], None]

_START = Cause(Trigger.START)
# How many objects are queued or forgotten in one turn of the loop.
_AT_ONCE = 2000


def pass_name(handler: Handler, key: Key) -> str:
    """How the log speaks of a handler's pass over an object."""
    name = getattr(handler.function or handler.cleanup, "__name__", handler.name)
    return f"{PASS_PREFIX}{name} on {handler.kind.describe(key)}"


def _is_reported_on(obj: Snapshot) -> bool:
    return obj.ready is not None and obj.ready.generation == obj.generation


class Controller:
    """Decides when one handler runs, and on what."""

    def __init__(
        self,
        reconciler: Reconciler,
        cache: Cache,
        settings: Settings,
        announcer: Announcer,
        metrics: Metrics,
        *,
        share: Share,
        held_back: Mapping[str, float],
        observers: Sequence[Observer] = (),
        tracing: Tracing | None = None,
    ) -> None:
        """`share` has this replica's objects. `held_back` delays first passes, by their names."""
        self.handler = handler = reconciler.handler
        self.queue = Queue()
        self.workers = Workers(handler.workers or settings.workers, self._on_pass_done)
        self._reconciler, self._announcer, self._observers = reconciler, announcer, observers
        self._share, self._held_back = share, held_back
        # When each pass that is held back may start. Taking a shard queues all objects again.
        self._held_until: dict[str, float] = {}
        self._tracing, self._namespaces = tracing, cache.namespaces
        self._shuffle = uses_leases(settings)
        self._store, self._needed = cache.handled[handler.kind], cache.needed_by(handler)
        self._metrics = PassMetrics(metrics, handler.name, self.workers.limit)
        self._timing = Timing(handler.every, settings.backoff_min, settings.backoff_max)
        self._retries = Retries(self.queue)
        self._wakeups = Wakeups(reconciler, cache, self.queue, self._retries, announcer, self._timing, share)
        # By namespace, the objects that wait for a list.
        self._parked: dict[str, dict[Key, Cause]] = {}
        # The objects that are about to be queued for their first pass.
        self._backlog: deque[Key] = deque()
        self._wakeups.listen(self._on_sync)
        for partition in self._store.partitions.values():
            if partition.sync.has_list:
                self._queue_all(partition)

    @property
    def busy(self) -> bool:
        """Whether any pass is running or about to."""
        return bool(self.workers.running or self.queue or self._backlog or self._wakeups.is_delaying_repairs)

    @property
    def held_deletions(self) -> int:
        """How many deletions the gate keeps back until a person decides."""
        return len(self._wakeups.holds)

    async def run(self) -> None:
        """Start passes until `drain` is called."""
        while True:
            await self.workers.wait_for_room()
            if not (work := await self.queue.get()):
                return
            key, obj = work.key, self._store.objects.get(work.key)
            if not self._can_start(key.namespace):
                self._parked.setdefault(key.namespace, {}).setdefault(key, work.cause)
                self.queue.done(key)
            elif obj and self._share.includes(obj.uid):
                self.workers.start(key, obj.uid, pass_name(self.handler, key), self._run_pass(work, obj.uid))
            else:
                self.queue.done(key)

    def drain(self) -> list[asyncio.Task[None]]:
        """Start no more passes, and return the tasks of those that are running."""
        self.queue.close()
        return [running.task for running in self.workers.running.values()]

    def cancel(self) -> list[asyncio.Task[None]]:
        """End this controller for good. Return the tasks of the passes that it has cancelled."""
        self._wakeups.close()
        self._retries.close()
        self._backlog.clear()
        self.queue.close()
        return self.workers.cancel(lambda _: True)

    def queue_shard(self, shard: int) -> None:
        """Give each object of a shard that has joined our share its first pass."""
        self._queue_first(self._keys_of_shard(shard))

    async def forget_shard(self, shard: int) -> None:
        """Drop all that is kept about the objects of a shard that leaves our share."""
        for count, key in enumerate(self._keys_of_shard(shard), 1):
            if obj := self._store.objects.get(key):
                self._wakeups.forget(key, obj.uid)
            if count % _AT_ONCE == 0:
                await asyncio.sleep(0)

    def _keys_of_shard(self, shard: int) -> list[Key]:
        return [*self._store.facets.keys_with(Facet(By.SHARD, shard))]

    def _can_start(self, namespace: str) -> bool:
        own = self._store.partition_of(namespace)
        if own and not own.sync.has_list:
            return False
        if self._namespaces and not self._namespaces.partitions[""].sync.has_list:
            return False
        # What a pass reads in other namespaces cannot be known in advance, so that read itself waits.
        for store in self._needed:
            for partition in [store.partition_of(namespace)] if namespace else store.partitions.values():
                if partition and partition.sync is Sync.LISTING:
                    return False
        return True

    def _on_sync(self, store: Store, partition: Partition, before: Sync) -> None:
        if partition.sync is Sync.CURRENT:
            self._retries.retry_failed_requests(partition.namespace)
            if store is self._store and not before.has_list:
                self._queue_all(partition)
        for namespace in ("", partition.namespace) if partition.namespace else [*self._parked]:
            if namespace in self._parked and self._can_start(namespace):
                for key, cause in self._parked.pop(namespace).items():
                    self.queue.add(key, cause)

    def _queue_all(self, partition: Partition) -> None:
        if self._share.served is None or partition.namespace:
            self._queue_first(self._store.keys_in(partition.namespace))
        else:
            self._queue_first([key for shard in self._share.served for key in self._keys_of_shard(shard)])

    def _queue_first(self, keys: list[Key]) -> None:
        """Give objects their first pass here. Those with no status for their generation go first."""
        objects, is_feeding = self._store.objects, bool(self._backlog)
        if self._shuffle:
            # If one object costs each leader its Lease or its life, it must not always come first.
            random.shuffle(keys)
        else:
            keys.sort()
        keys.sort(key=lambda key: _is_reported_on(objects[key]))
        self._backlog += keys
        if not is_feeding:
            self._feed()

    def _feed(self) -> None:
        for _ in range(min(len(self._backlog), _AT_ONCE)):
            key = self._backlog.popleft()
            obj = self._store.objects.get(key)
            if not obj or not self._share.includes(obj.uid):
                continue
            delay = self._time_held_back(key) if self._held_back else 0
            self.queue.add(key, _START, delay)
            if delay:
                message = (
                    "The handler blocked the event loop until the Lease was lost, so this object waits "
                    f"{delay:.0f} s while the others go first: use asyncio.to_thread for blocking calls."
                )
                self._announcer.warn(obj, "LoopBlocked", message)
        if self._backlog:
            asyncio.get_running_loop().call_soon(self._feed)

    def _time_held_back(self, key: Key) -> float:
        if (name := pass_name(self.handler, key)) not in self._held_back:
            return 0
        now = asyncio.get_running_loop().time()
        return max(0, self._held_until.setdefault(name, now + self._held_back[name]) - now)

    async def _run_pass(self, work: Work, uid: str) -> None:
        key, waited = work.key, time.monotonic() - work.since
        # After a pause, this task can run before the election has noticed that the Lease has run out.
        while not self._share.may_work(uid):
            await asyncio.sleep(0.05)
        # Another object that has taken the name meanwhile is queued by itself, if it is ours.
        if not (obj := self._store.objects.get(key)) or obj.uid != uid:
            return
        effects = Live(
            self._reconciler.wiring, uid, self._share.fences(uid), lambda: self._share.may_work(uid)
        )
        supervision = Supervision(
            prompted=work.cause.prompted,
            track=self._wakeups.begin_pass(key),
            is_ending=lambda: self.workers.was_cancelled(key),
            step_aside=lambda: self.workers.step_aside(key),
            pin=lambda is_pinned: self.workers.pin(key, is_pinned),
        )
        running = self._reconciler.run(obj, effects=effects, supervision=supervision)
        if self._tracing:
            running = traced(self._tracing, self.handler, key, work.cause, running)
        started = time.perf_counter()
        result = await running
        took, upcoming = time.perf_counter() - started, self._schedule(result)
        self._announcer.summary(work.cause, result, took, upcoming)
        self._wakeups.end_pass(key, work.cause, result)
        outcome = result.outcome
        self._metrics.observe(outcome, waited, took, result.statuses_sent, result.statuses_skipped)
        for observer in self._observers:
            observer(work.cause, result, upcoming)
        if outcome and outcome.raised is not None:
            drop_tracebacks(outcome.raised)

    def _schedule(self, result: PassResult) -> NextRun | None:
        key, outcome = result.first.key, result.outcome
        cached = self._store.objects.get(key)
        if not outcome or not cached or cached.uid != result.first.uid:
            self._retries.forget(key)
            return None
        self._announcer.outcome(result, outcome, self._retries.state_of(key), len(self.queue))
        child_failed = result.child_failed
        failures = self._retries.note(key, outcome, child_failed)
        upcoming = next_run(
            outcome,
            failures,
            self._timing,
            random.random(),
            asked=result.run_again,
            child_failed=child_failed,
        )
        if upcoming:
            self.queue.add(key, Cause(upcoming.trigger), upcoming.delay)
        return upcoming

    def _on_pass_done(self, key: Key, task: asyncio.Task[None]) -> None:
        self.queue.done(key)
        if self.workers.was_cancelled(key):
            self._wakeups.abandon_pass(key)
        elif task.cancelled() or task.exception():
            # A pass contains its handler's faults, so this one struck outside the handler.
            self._wakeups.abandon_pass(key)
            log.error(
                "%s ended abruptly.", task.get_name(), exc_info=not task.cancelled() and task.exception()
            )
            self.queue.add(key, Cause(Trigger.RETRY), self._timing.backoff_min * 10)
