"""Finding out what blocks the event loop.

A handler that calls something like `time.sleep` stops every other pass, the probes and the renewal of
the Lease. Nothing on the loop can report that while it lasts, so a thread does: it asks the loop for a
sign of life at each tick, and looks at the loop's stack when several ticks go unanswered. It counts
ticks and not seconds, so a process that was paused as a whole blames nobody.
"""

import asyncio
import logging
import sys
import threading
import time
import traceback

log = logging.getLogger("kopfstand")

# The name of each task that runs a pass, or that a pass has started, begins with this.
PASS_PREFIX = "the handler "

_TICKS = 4
_MEMORY = 600.0


class LoopWatch:
    """Watches the running loop, from `start` to `stop`."""

    def __init__(self, tick: float) -> None:
        self._tick = tick
        self._stopped = threading.Event()
        self._answered = threading.Event()
        # When each task was last seen to block. The thread replaces the dict, and never changes it.
        self._blockers: dict[str, float] = {}

    def start(self) -> None:
        """Start the thread. Call this on the loop."""
        arguments = asyncio.get_running_loop(), threading.get_ident()
        threading.Thread(target=self._watch, args=arguments, name="kopfstand-loop-watch", daemon=True).start()

    def stop(self) -> None:
        """Let the thread end."""
        self._stopped.set()

    def blockers_within(self, seconds: float) -> list[str]:
        """The names of the tasks that have blocked the loop in the last `seconds`."""
        return [name for name, when in self._blockers.items() if time.monotonic() - when < seconds]

    def _watch(self, loop: asyncio.AbstractEventLoop, thread: int) -> None:
        suspect, ticks = None, 0
        self._answered.set()
        while not self._stopped.wait(self._tick) and not loop.is_closed():
            if self._answered.is_set():
                self._answered.clear()
                loop.call_soon_threadsafe(self._answered.set)
                suspect = None
            elif task := asyncio.current_task(loop):
                name = task.get_name()
                ticks = ticks + 1 if name == suspect else 1
                suspect = name
                if ticks >= _TICKS:
                    self._blame(name, thread, first=ticks == _TICKS)

    def _blame(self, name: str, thread: int, first: bool) -> None:
        now = time.monotonic()
        recent = {other: when for other, when in self._blockers.items() if now - when < _MEMORY}
        self._blockers = recent | {name: now}
        if first and name.startswith(PASS_PREFIX) and (frame := sys._current_frames().get(thread)):
            stack = traceback.extract_stack(frame, limit=4)
            log.warning(
                "The event loop is blocked by %s, so nothing else can run: use asyncio.to_thread. It is "
                "at %s",
                name,
                ", called from ".join(f"{at.filename}:{at.lineno} in {at.name}" for at in reversed(stack)),
            )
