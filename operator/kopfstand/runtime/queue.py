"""The work queue."""

import asyncio
import random
from collections import OrderedDict, deque
from typing import NamedTuple

from kopfstand.model.kinds import Key

# One turn in this many goes to the backlog, so that a stream of changes cannot starve it.
_BACKLOG_TURN = 8


def backoff(failures: int, least: float, most: float) -> float:
    """Doubles with each failure. The jitter only shortens it, so `most` is a true limit."""
    return min(most, least * 2.0 ** min(failures - 1, 64)) * random.uniform(0.8, 1.0)


class Work(NamedTuple):
    key: Key
    # Something changed, as opposed to start-up or a timer.
    prompted: bool
    waited: float


class Queue:
    """Holds each key once, and hands it to one worker at a time. Changes go ahead of the backlog."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._prompted: OrderedDict[Key, float] = OrderedDict()
        self._backlog: OrderedDict[Key, float] = OrderedDict()
        # The keys being worked on, and whether each was added again meanwhile.
        self._active: dict[Key, bool] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._idle: deque[asyncio.Future[None]] = deque()
        self._turn = 0
        self._closed = False

    def __len__(self) -> int:
        return len(self._prompted) + len(self._backlog)

    def add(self, key: Key, prompted: bool = True) -> None:
        if key in self._active:
            self._active[key] = True
        elif key not in self._prompted:
            since = self._backlog.pop(key, None) if prompted else self._backlog.get(key)
            (self._prompted if prompted else self._backlog)[key] = (
                self._loop.time() if since is None else since
            )
            self._rouse()

    def add_after(self, key: Key, delay: float) -> None:
        """Of several delays the shortest counts. Being handed out cancels it."""
        timer = self._timers.get(key)
        if not self._closed and (not timer or self._loop.time() + delay < timer.when()):
            self.cancel_delay(key)
            # uvloop gives no TimerHandle for a delay that rounds to zero.
            self._timers[key] = self._loop.call_later(max(delay, 0.002), self._fire, key)

    def cancel_delay(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()

    async def get(self) -> Work | None:
        """The next key, which must be given back with `done`. None once the queue is closed."""
        while not self._closed and not self._prompted and not self._backlog:
            self._idle.append(waiter := self._loop.create_future())
            await waiter
        if self._closed:
            return None
        self._turn += 1
        prompted = bool(self._prompted) and not (self._backlog and self._turn % _BACKLOG_TURN == 0)
        key, since = (self._prompted if prompted else self._backlog).popitem(last=False)
        self._active[key] = False
        self.cancel_delay(key)
        return Work(key, prompted, self._loop.time() - since)

    def done(self, key: Key) -> None:
        if self._active.pop(key):
            self.add(key)

    def is_closed(self) -> bool:
        return self._closed

    def close(self) -> None:
        self._closed = True
        for key in list(self._timers):
            self.cancel_delay(key)
        while self._idle:
            self._rouse()

    def _fire(self, key: Key) -> None:
        del self._timers[key]
        self.add(key, prompted=False)

    def _rouse(self) -> None:
        while self._idle:
            if not (waiter := self._idle.popleft()).done():
                waiter.set_result(None)
                return
