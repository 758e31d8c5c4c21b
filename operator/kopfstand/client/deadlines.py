"""Many timeouts of the same length on one timer.

Each pass and each request has a timeout, and nearly none expires. An `asyncio.timeout` for each would take a
fortieth of an operator's CPU.
"""

import asyncio
import time
from types import TracebackType
from typing import Any, Self


class Deadlines:
    """The deadlines that are running. Each is `seconds` long, so the oldest is due first."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due: dict[Deadline, float] = {}
        self._timer: asyncio.Handle | None = None

    def add(self, deadline: "Deadline") -> None:
        """Start the time of a deadline that is not running."""
        self._due[deadline] = time.monotonic() + self._seconds
        self._timer = self._timer or asyncio.get_running_loop().call_later(self._seconds, self._on_timer)

    def remove(self, deadline: "Deadline") -> None:
        """Stop its time, if that is running."""
        self._due.pop(deadline, None)

    def _on_timer(self) -> None:
        # An answer that has come while the loop was blocked gets its turn first.
        self._timer = asyncio.get_running_loop().call_soon(self._expire)

    def _expire(self) -> None:
        self._timer = None
        for deadline, due in list(self._due.items()):
            if (left := due - time.monotonic()) > 0:
                self._timer = asyncio.get_running_loop().call_later(left, self._on_timer)
                return
            del self._due[deadline]
            deadline.expire()


class Deadline:
    """A `with` block that takes longer than this is cancelled, and raises `TimeoutError`."""

    def __init__(self, among: Deadlines) -> None:
        self._among, self.has_expired = among, False
        self._task: asyncio.Task[Any] | None = None

    def __enter__(self) -> Self:
        task = self._task = asyncio.current_task()
        assert task
        self._cancelling = task.cancelling()
        self._among.add(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._among.remove(self)
        task, self._task = self._task, None
        assert task
        # If someone else has cancelled the task too, that goes on as a cancellation.
        if self.has_expired and task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
            raise TimeoutError from error

    def suspend(self) -> None:
        """Stop the time until `restart`."""
        self._among.remove(self)

    def restart(self) -> None:
        """After `suspend`, give the block its whole time again, unless it has ended or expired."""
        if self._task and not self.has_expired:
            self._among.add(self)

    def expire(self) -> None:
        """Cancel the block."""
        assert self._task
        self.has_expired = True
        self._task.cancel()
