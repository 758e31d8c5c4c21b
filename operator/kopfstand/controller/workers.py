"""The passes that one handler has running, and what to say when they take too long."""

import asyncio
import contextvars
import time
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from kopfstand.model.kinds import Key
from kopfstand.reconcile.containment import current_pass

# A turn of the loop that takes longer than this has run something that blocks.
_SLOW_TURN = 0.1
# After a pass that took less than the first, the next ones wait for each other for at most the second.
_QUICK_PASS, _LONGEST_GATHERING = 0.15, 0.05
# After a turn that took less than the first, this many passes may start in the next one.
_QUICK_TURN, _MOST_IN_A_TURN = 0.01, 4


class RunningPass(NamedTuple):
    """One pass's object, its task, and when it began on the monotonic clock."""

    key: Key
    uid: str
    task: asyncio.Task[None]
    started: float

    @property
    def age(self) -> float:
        """For how many seconds the pass has been running."""
        return time.monotonic() - self.started

    def waiting_at(self) -> str:
        """The chain of calls in which the pass is waiting, innermost first."""
        places: list[str] = []
        waiting: Any = self.task.get_coro()
        while frame := getattr(waiting, "cr_frame", None):
            if not frame.f_globals.get("__name__", "").startswith("kopfstand."):
                places.append(f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}")
            waiting = waiting.cr_await
        return ", called from ".join(reversed(places[-4:])) or "a request to the API server"


class Workers:
    """Runs each pass as a task of its own, with at most `limit` at once."""

    def __init__(self, limit: int, on_done: Callable[[Key, asyncio.Task[None]], None]) -> None:
        self.limit, self._on_done = limit, on_done
        # In order of starting.
        self.running: dict[Key, RunningPass] = {}
        self._has_room, self._starts_left = asyncio.Event(), 0
        self._has_burst, self._last_took = asyncio.Event(), 0.0
        self._cancelled: set[Key] = set()
        # The passes that no longer count towards the limit, as they have had to wait for another cluster.
        self._aside: set[Key] = set()
        self._pinned: set[Key] = set()

    @property
    def oldest(self) -> RunningPass | None:
        """The pass that has been running the longest."""
        return next(iter(self.running.values()), None)

    def all_older_than(self, seconds: float) -> bool:
        """Whether every worker has been held by its present pass for this long."""
        return self._is_full and all(run.age > seconds for run in self.running.values())

    @property
    def _is_full(self) -> bool:
        return len(self.running) - len(self._aside) >= self.limit

    def step_aside(self, key: Key) -> None:
        """Let the pass on this object go on without holding a worker."""
        if key in self.running:
            self._aside.add(key)
            self._has_room.set()

    def pin(self, key: Key, is_pinned: bool) -> None:
        """Note whether the pass on this object is in a call that its shard's handover must wait for."""
        if is_pinned and key in self.running:
            self._pinned.add(key)
        else:
            self._pinned.discard(key)

    def pinned_on(self, chosen: Callable[[str], bool]) -> list[asyncio.Task[None]]:
        """The tasks of the pinned passes whose object has one of the `chosen` uids."""
        return [each.task for each in self.running.values() if each.key in self._pinned and chosen(each.uid)]

    async def wait_for_room(self) -> None:
        """Return when another pass may start."""
        # Passes start one to a turn of the loop, or a few while turns are quick. A run of them that never
        # wait would otherwise starve the watches and the Lease, whose requests each take several turns.
        if self._starts_left:
            self._starts_left -= 1
        else:
            before = time.monotonic()
            await asyncio.sleep(0)
            took = time.monotonic() - before
            self._starts_left = _MOST_IN_A_TURN - 1 if took < _QUICK_TURN else 0
            if took > _SLOW_TURN:
                await asyncio.sleep(_SLOW_TURN / 2)
        if not self._is_full:
            return
        while self._is_full:
            self._has_room.clear()
            await self._has_room.wait()
        # Under a backlog of quick passes, those that start together share their turns of the loop.
        if self._last_took < _QUICK_PASS and not self._is_mostly_free:
            self._has_burst.clear()
            timer = asyncio.get_running_loop().call_later(_LONGEST_GATHERING, self._has_burst.set)
            await self._has_burst.wait()
            timer.cancel()
            self._starts_left = self.limit - len(self.running) + len(self._aside) - 1

    @property
    def _is_mostly_free(self) -> bool:
        return len(self.running) - len(self._aside) <= self.limit // 4

    def start(self, key: Key, uid: str, name: str, work: Coroutine[Any, Any, None]) -> None:
        """Run one pass, as a task with this name."""
        context = contextvars.copy_context()
        context.run(current_pass.set, name)
        task = asyncio.create_task(work, name=name, context=context)
        self.running[key] = RunningPass(key, uid, task, time.monotonic())
        task.add_done_callback(lambda _: self._finish(key, task))

    def tasks_on(self, chosen: Callable[[str], bool]) -> list[asyncio.Task[None]]:
        """The tasks of the passes whose object has one of the `chosen` uids."""
        return [running.task for running in self.running.values() if chosen(running.uid)]

    def cancel(self, chosen: Callable[[str], bool]) -> list[asyncio.Task[None]]:
        """Cancel those passes, and return their tasks. A pass that is already unwinding is left to it."""
        cancelled = [
            each
            for each in self.running.values()
            if chosen(each.uid) and (each.key in self._cancelled or each.task.cancel())
        ]
        self._cancelled.update(each.key for each in cancelled)
        return [each.task for each in cancelled]

    def was_cancelled(self, key: Key) -> bool:
        """Whether `cancel` has asked for the end of the pass that runs on this object."""
        return key in self._cancelled

    def _finish(self, key: Key, task: asyncio.Task[None]) -> None:
        self._last_took = self.running.pop(key).age
        self._aside.discard(key)
        self._pinned.discard(key)
        self._has_room.set()
        if self._is_mostly_free:
            self._has_burst.set()
        self._on_done(key, task)
        self._cancelled.discard(key)
