"""Tasks that must last. If one ends by itself, the operator has failed, and must not carry on in silence."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

log = logging.getLogger("kopfstand")

# How long a cancelled task gets to unwind.
UNWIND = 2.0


class Failure(NamedTuple):
    """Why the operator must stop.

    If `urgent`, handlers are running that another replica is about to run too.
    """

    reason: str
    urgent: bool = False


def outlived_lease(passes: list[str]) -> Failure:
    """The failure of a replica whose passes, named here, still run when another replica may start them."""
    reason = f"the Lease was lost, and {', '.join(passes)} did not end when it was cancelled"
    return Failure(reason, urgent=True)


class Supervisor:
    """Starts tasks and watches them. `on_failure` is told of each failure."""

    def __init__(self, on_failure: Callable[[Failure], None]) -> None:
        self.failure: Failure | None = None
        self._on_failure = on_failure
        self._tasks: set[asyncio.Task[None]] = set()
        # The tasks that were told to stop, and so may end.
        self._dismissed: set[asyncio.Task[None]] = set()

    def spawn(self, name: str, work: Coroutine[Any, Any, None]) -> Callable[[], None]:
        """Run `work` until the function that this returns is called, or until `stop`."""
        task = asyncio.create_task(work, name=name)
        task.add_done_callback(self._on_done)
        self._tasks.add(task)
        return lambda: self._dismiss(task)

    def fail(self, failure: Failure) -> None:
        """Report that the operator cannot go on."""
        self.failure = self.failure or failure
        self._on_failure(failure)

    async def stop(self) -> None:
        """Cancel every task, and give them a moment to end."""
        for task in self._tasks:
            self._dismiss(task)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=UNWIND)

    def _dismiss(self, task: asyncio.Task[None]) -> None:
        if task in self._tasks:
            self._dismissed.add(task)
            task.cancel()

    def _on_done(self, task: asyncio.Task[None]) -> None:
        expected = task in self._dismissed
        self._tasks.remove(task)
        self._dismissed.discard(task)
        error = None if task.cancelled() else task.exception()
        if error:
            log.error("A task failed: %s.", task.get_name(), exc_info=error)
        if error or not expected:
            self.fail(Failure(f"{task.get_name()} has died"))
