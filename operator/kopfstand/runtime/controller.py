"""When one handler runs: what wakes an object, and when it is tried again."""

import asyncio
import random
import time
from collections.abc import Sequence
from typing import NamedTuple

from kopfstand.client.errors import ApiError, Forbidden, Unavailable
from kopfstand.model.json import same
from kopfstand.model.kinds import Key
from kopfstand.model.snapshot import Snapshot
from kopfstand.runtime.announcements import Failure, announce
from kopfstand.runtime.cache import Change
from kopfstand.runtime.declarations import Handler
from kopfstand.runtime.informer import Informer
from kopfstand.runtime.logs import ObjectLog
from kopfstand.runtime.metrics import Metrics
from kopfstand.runtime.passes import Pass
from kopfstand.runtime.queue import Queue, Work, backoff
from kopfstand.runtime.reads import Reads
from kopfstand.runtime.services import Services
from kopfstand.status.conditions import cut
from kopfstand.status.intent import Stored
from kopfstand.status.outcome import Outcome, State, outcome_of_error
from kopfstand.status.writer import StatusWriter

# Status that is taken from us again within this long is a fight, which we slow down.
_TRUCE = 2.0
_FREE_LOSSES = 3


class _Trouble(NamedTuple):
    failures: int
    last: Outcome


class _Running(NamedTuple):
    """A pass, and the changes that came during it. Only its end shows which of them it made itself."""

    current: Pass
    to_others: list[Change]
    to_status: list[Change]


class Controller:
    def __init__(
        self, handler: Handler, services: Services, informers: Sequence[Informer], metrics: Metrics
    ) -> None:
        self.handler = handler
        self.queue = Queue()
        self._serving = False
        self._services, self._settings = services, services.settings
        self._cache = services.caches.handled[handler.kind]
        needed = services.caches.needed_by(handler)
        self._informers = [informer for informer in informers if informer.cache in needed]
        self._metrics = metrics.for_controller(handler.name, lambda: len(self.queue), self._settings.workers)
        self._writer = StatusWriter(
            services.api,
            handler.manager,
            migrate_from=services.declarations.legacy_of(handler),
            snapshot_of=self._cache.snapshot_of,
        )
        self._running: dict[Key, _Running] = {}
        self._reads: dict[Key, Reads] = {}
        self._troubles: dict[Key, _Trouble] = {}
        self._losses: dict[Key, tuple[int, float]] = {}
        self._cache.listeners.append(self._on_change)
        for kind in handler.owns:
            services.caches.owned[kind].cache.listeners.append(self._on_child_change)
        for informer in self._informers:
            informer.on_recovery.append(self._retry_failed_requests)

    async def run(self) -> None:
        """Handle objects until `drain` is called."""
        queue = self.queue = Queue()
        try:
            for informer in self._informers:
                await informer.synced.wait()
            for key in self._cache.objects:
                queue.add(key, prompted=False)
            self._serving = True
            async with asyncio.TaskGroup() as workers:
                try:
                    await asyncio.wait(
                        [workers.create_task(self._work(queue)) for _ in range(self._settings.workers)]
                    )
                finally:
                    queue.close()  # Before the workers are cancelled, so that they know it is us.
        finally:
            self._serving = False
            queue.close()

    @property
    def busy(self) -> bool:
        return not self._serving or bool(self._running or len(self.queue))

    def drain(self) -> bool:
        """Start no more passes. Whether any is still running."""
        self.queue.close()
        return bool(self._running)

    def outcome_of(self, key: Key) -> Outcome | None:
        """How the last pass ended, unless it succeeded."""
        return self._troubles[key].last if key in self._troubles else None

    def _add(self, key: Key) -> None:
        if self._serving:
            self.queue.add(key)

    def _on_change(self, change: Change) -> None:
        key, old, new, _ = change
        if old and (not new or new.uid != old.uid):
            self._forget(key, old.uid)
        if not new or not self._serving:
            return
        if not old or old.inputs != new.inputs or self._lacks_finalizer(old, new):
            if old and old.generation != new.generation and key in self._troubles:
                self._troubles[key] = self._troubles[key]._replace(failures=0)
            self._add(key)
        elif key in self._running:
            self._running[key].to_status.append(change)
        else:
            self._restore_if_lost(change)

    def _lacks_finalizer(self, old: Snapshot, new: Snapshot) -> bool:
        name = self._services.declarations.finalizer
        return (
            bool(self.handler.cleanup)
            and name in old.finalizers
            and name not in new.finalizers
            and not new.deleting
        )

    def _on_child_change(self, change: Change) -> None:
        for child in (change.old, change.new):
            if child and child.owner and child.owner.kind == self.handler.kind.name:
                self._wake((child.key[0] if self.handler.kind.namespaced else "", child.owner.name), change)

    def _wake(self, key: Key, change: Change) -> None:
        if key in self._running:
            self._running[key].to_others.append(change)
        elif key in self._cache.objects:
            self._add(key)

    def _restore_if_lost(self, change: Change) -> None:
        key, old, new, _ = change
        manager = self.handler.manager
        if not old or not new or same(Stored.of(old, manager).owned(), Stored.of(new, manager).owned()):
            return
        now = time.monotonic()
        losses, until = self._losses.get(key, (0, 0.0))
        losses = losses + 1 if now < until else 1
        delay = self._backoff(losses - _FREE_LOSSES) if losses > _FREE_LOSSES else 0.0
        self._losses[key] = losses, now + delay + _TRUCE
        if not delay:
            self._add(key)
        else:
            self.queue.add_after(key, delay)
            ObjectLog(self.handler.kind, new, manager).warning(
                "Another writer keeps changing our status fields: `kopfstand owners` shows which."
            )

    def _retry_failed_requests(self) -> None:
        """After an outage, what failed because of it need not sit out its backoff."""
        for key, trouble in self._troubles.items():
            if isinstance(trouble.last.error, ApiError) and key not in self._running:
                self.queue.add(key, prompted=False)

    def _forget(self, key: Key, uid: str) -> None:
        if key in self._reads:
            self._reads.pop(key).close()
        self._troubles.pop(key, None)
        self._losses.pop(key, None)
        self._writer.forget(uid)
        self.queue.cancel_delay(key)

    async def _work(self, queue: Queue) -> None:
        while work := await queue.get():
            try:
                obj = self._cache.objects.get(work.key)
                wrote = obj and await self._handle(obj, work, queue)
            finally:
                queue.done(work.key)
            # A pass with nothing to do never waits, and a run of them would starve watches and the Lease.
            if not wrote:
                await asyncio.sleep(0)

    async def _handle(self, obj: Snapshot, work: Work, queue: Queue) -> bool:
        """Whether the pass sent a status."""
        key, started = obj.key, time.perf_counter()
        if key in self._reads:
            self._reads.pop(key).close()
        current = Pass(
            self.handler, self._services, self._writer, obj, self._wake, work.prompted, queue.is_closed
        )
        running = self._running[key] = _Running(current, [], [])
        # Kept from the start, so that `_forget` finds it if the object goes meanwhile.
        self._reads[key] = current.reads
        try:
            outcome = await current.run()
        except Exception as error:
            # Whatever it is about this object that we did not foresee, it must not hold up the others.
            outcome = outcome_of_error(error)
        finally:
            del self._running[key]
            if not current.reads:
                self._reads.pop(key, None)

        latest = self._cache.objects.get(key)
        if outcome and latest and latest.uid == obj.uid:
            announce(current, outcome, self._failure_before(obj), len(queue))
            if (delay := self._note(key, outcome)) is not None:
                queue.add_after(key, delay)
            self._catch_up(running)
        self._metrics.observe(
            outcome, work.waited, time.perf_counter() - started, current.sent, current.skipped
        )
        return bool(current.sent)

    def _failure_before(self, obj: Snapshot) -> Failure | None:
        if trouble := self._troubles.get(obj.key):
            return trouble.last.reason, cut(trouble.last.message)
        # From before a restart.
        if self.handler.gives_verdict and obj.ready and obj.ready.status != "True":
            return obj.ready.reason, obj.ready.message
        return None

    def _note(self, key: Key, outcome: Outcome) -> float | None:
        """Record how a pass ended, and return the delay until the next one."""
        every = self.handler.every and self.handler.every * random.uniform(0.9, 1.1)
        trouble = self._troubles.pop(key, None)
        if outcome.state is State.READY:
            return every
        failures = (trouble.failures if trouble else 0) + 1
        self._troubles[key] = _Trouble(failures, outcome._replace(fields=None))
        delay = outcome.after
        if delay is None and outcome.state is not State.STALLED:
            delay = self._backoff(failures)
        delay = min((value for value in (delay, every) if value is not None), default=None)
        if isinstance(outcome.error, Forbidden | Unavailable):
            for informer in self._informers:
                informer.doubt()
            return max(delay or 0, outcome.error.retry_after or 0)
        return delay

    def _catch_up(self, running: _Running) -> None:
        current, key = running.current, running.current.seen.key
        if running.to_others:
            ours = current.children.written | {(current.seen.uid, version) for version in current.written}
            if any(change.identity not in ours for change in running.to_others):
                self._add(key)
        for change in running.to_status:
            # The pass compared its status with every version up to the last that it saw.
            if change.new and change.new.version > current.latest.version:
                self._restore_if_lost(change)

    def _backoff(self, failures: int) -> float:
        return backoff(failures, self._settings.backoff_min, self._settings.backoff_max)
