"""One timer for many timeouts of the same length, since nearly all of them are cancelled."""

import asyncio


class Deadlines:
    """Makes each `asyncio.timeout(None)` that is added expire `seconds` later, unless it is removed."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # All have the same length, so the oldest is due first.
        self._due: dict[asyncio.Timeout, float] = {}
        self._timer: asyncio.Handle | None = None

    def add(self, timeout: asyncio.Timeout) -> None:
        """Start its time."""
        loop = asyncio.get_running_loop()
        self._due[timeout] = loop.time() + self._seconds
        self._timer = self._timer or loop.call_later(self._seconds, self._expire)

    def remove(self, timeout: asyncio.Timeout) -> None:
        """Call this before its block ends."""
        self._due.pop(timeout, None)

    def _expire(self) -> None:
        loop, self._timer = asyncio.get_running_loop(), None
        for timeout, due in list(self._due.items()):
            if due > loop.time():
                self._timer = loop.call_at(due, self._expire)
                return
            del self._due[timeout]
            timeout.reschedule(loop.time())
