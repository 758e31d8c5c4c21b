"""Event loops on virtual time. Each stands for a process, whose clock can drift and which can be paused."""

import asyncio
import contextlib
import heapq
import itertools
import math
from collections import deque

# A timer never fires early, whatever the rounding between two clocks.
_TICK = 1e-6


class Timeline:
    """The true time, and all that is due on any loop. Nothing happens except in `run`."""

    def __init__(self):
        self.now, self.loops, self.errors = 0.0, [], []
        self.ready, self._timers, self._order = deque(), [], itertools.count()

    def at(self, moment, loop, handle):
        heapq.heappush(self._timers, (moment, next(self._order), loop, handle))

    def run(self, seconds):
        """Let time pass. This raises what any callback has raised."""
        end, ready, timers = self.now + seconds, self.ready, self._timers
        try:
            while not self.errors:
                if ready:
                    loop, handle = ready.popleft()
                elif timers and timers[0][0] <= end:
                    moment, _, loop, handle = heapq.heappop(timers)
                    self.now = max(self.now, moment)
                else:
                    self.now = end
                    return
                if handle.cancelled():
                    continue
                if loop.is_paused:
                    loop.overdue.append(handle)
                else:
                    asyncio._set_running_loop(loop)
                    handle._run()
            raise self.errors.pop(0)
        finally:
            asyncio._set_running_loop(None)

    def close(self):
        """Cancel every task, so that none is left to complain when it is collected."""
        for loop in self.loops:
            loop.resume()
        while tasks := [task for loop in self.loops for task in loop.tasks]:
            for task in tasks:
                task.cancel()
            self.errors.clear()
            with contextlib.suppress(Exception):
                self.run(0)


class VirtualLoop(asyncio.AbstractEventLoop):
    """As much of a loop as tasks, timers and locks need. Its clock runs at `rate` times the true speed."""

    def __init__(self, timeline, rate=1.0, offset=0.0):
        self.timeline, self._rate, self._offset = timeline, rate, offset
        self.is_paused, self.overdue, self.tasks = False, [], {}
        timeline.loops.append(self)

    def resume(self):
        self.is_paused = False
        self.timeline.ready.extend((self, handle) for handle in self.overdue)
        self.overdue.clear()

    def time(self):
        return self._offset + self._rate * self.timeline.now

    def call_soon(self, callback, *args, context=None):
        handle = asyncio.Handle(callback, args, self, context)
        self.timeline.ready.append((self, handle))
        return handle

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        if when < math.inf:
            self.timeline.at((when - self._offset) / self._rate + _TICK, self, handle)
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        task = asyncio.Task(coro, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def call_exception_handler(self, context):
        self.timeline.errors.append(context.get("exception") or RuntimeError(context["message"]))

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def _timer_handle_cancelled(self, handle):
        pass


def on_virtual_time(test):
    """Turn an async test without fixtures into a plain one, in which `asyncio.sleep` takes no real time."""

    def run():
        timeline = Timeline()
        task = VirtualLoop(timeline).create_task(test())
        try:
            while not task.done() and timeline.now < 100_000:
                timeline.run(100)
            task.result()
        finally:
            timeline.close()

    return run
