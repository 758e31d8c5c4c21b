"""The work queue: the one door by which every wake-up enters.

A key is in at most one of three places. It is waiting, once however often it was added. It is active,
from `get` to `done`, and if it is added meanwhile it waits again afterwards. Or it is nowhere. So one
object never has two passes at once. Apart from that, a key can have one timer, which adds it later.
"""

import asyncio
import time
from collections import OrderedDict
from typing import NamedTuple

from kopfstand.controller.cause import Cause, Trigger
from kopfstand.model.kinds import Key

# The lanes, most urgent first. One change can wake thousands of readers, so they have a lane of their own.
_OWN, _READERS, _BACKLOG = range(3)
# The lane that goes first at each turn, so that a stream of changes cannot starve the slower two.
_TURNS = (_BACKLOG, _OWN, _OWN, _OWN, _READERS, _OWN, _OWN, _OWN)
# Waking the process costs more than an idle pass. So a timer of some seconds is put off to the next eighth of
# a second, where others are due too.
_SHORTEST_GATHERED, _GATHERING = 2.0, 0.125


def _lane_of(cause: Cause) -> int:
    if not cause.prompted:
        return _BACKLOG
    return _READERS if cause.trigger in (Trigger.READ, Trigger.MANUAL) else _OWN


class Work(NamedTuple):
    """A key, why it was queued, and when on the monotonic clock."""

    key: Key
    cause: Cause
    since: float


class Queue:
    """Hands out keys in order of arrival: changed objects first, then readers, then the backlog."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lanes: list[OrderedDict[Key, Work]] = [OrderedDict() for _ in (_OWN, _READERS, _BACKLOG)]
        # The keys that are being worked on, each with the cause for which it was added again meanwhile.
        self._active: dict[Key, Cause | None] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._has_work = asyncio.Event()
        self._turn = 0
        self._closed = False

    def __len__(self) -> int:
        return sum(map(len, self._lanes))

    def add(self, key: Key, cause: Cause, after: float = 0) -> None:
        """Queue a key now, or `after` some seconds. The most urgent cause and the shortest delay count."""
        if self._closed:
            return
        if after > 0:
            self._set_timer(key, cause, after)
        elif key in self._active:
            earlier = self._active[key]
            if not earlier or not earlier.prompted or _lane_of(cause) < _lane_of(earlier):
                self._active[key] = cause
        else:
            lane, since = _lane_of(cause), time.monotonic()
            for number, waiting in enumerate(self._lanes):
                if key in waiting:
                    if number <= lane:
                        return
                    since = waiting.pop(key).since
            self._lanes[lane][key] = Work(key, cause, since)
            self._has_work.set()

    def cancel_timer(self, key: Key) -> None:
        """Drop a key's delayed wake-up, if it has one."""
        if timer := self._timers.pop(key, None):
            timer.cancel()

    async def get(self) -> Work | None:
        """The next key, which must be given back with `done`. None once the queue is closed."""
        while not self._closed and not any(self._lanes):
            self._has_work.clear()
            await self._has_work.wait()
        if self._closed:
            return None
        self._turn += 1
        lane = self._lanes[_TURNS[self._turn % len(_TURNS)]] or next(filter(None, self._lanes))
        key, work = lane.popitem(last=False)
        self._active[key] = None
        # The pass that follows decides anew when the object runs next.
        self.cancel_timer(key)
        return work

    def done(self, key: Key) -> None:
        """End the work on a key."""
        if cause := self._active.pop(key):
            self.add(key, cause)

    def close(self) -> None:
        """Hand out nothing more."""
        self._closed = True
        for key in list(self._timers):
            self.cancel_timer(key)
        self._has_work.set()

    def _set_timer(self, key: Key, cause: Cause, delay: float) -> None:
        timer = self._timers.get(key)
        if cause.trigger is Trigger.TIMER and delay >= _SHORTEST_GATHERED:
            delay += -(self._loop.time() + delay) % _GATHERING
        if not timer or self._loop.time() + delay < timer.when():
            self.cancel_timer(key)
            # uvloop gives no TimerHandle for a delay that rounds to zero.
            self._timers[key] = self._loop.call_later(max(delay, 0.002), self._fire, key, cause)

    def _fire(self, key: Key, cause: Cause) -> None:
        del self._timers[key]
        self.add(key, cause)
