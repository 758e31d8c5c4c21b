"""Calls of an author's functions that reach outside the cluster: an `External`'s methods, and `run.call`.

The fence of the request chain cannot stop these, so the Leases are checked just before each call that
changes something. A call can outlive its pass: in a thread, which nothing can cancel, or in a task that
`asyncio.gather` has left behind. The next call about the same thing then waits for it. Like a request, a call
passes a chain of links, which is how metrics, traces and `verify` see it.
"""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import math
import sys
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, NamedTuple

from kopfstand.client.chain import Request, Response, Send
from kopfstand.model.calls import Call, CallLink
from kopfstand.status.outcome import NotReady

# How long a pass waits for a call that an earlier pass has left, before it gives its worker back.
_PATIENCE = 5.0
# The calls that are running, by what they are about. They outlive terms, and even runtimes.
_running: dict[Hashable, concurrent.futures.Future[None]] = {}
# The loop's default executor may be another program's. The workers limit how many threads are ever started.
_threads = concurrent.futures.ThreadPoolExecutor(sys.maxsize, "kopfstand")


class CallOptions(NamedTuple):
    """How a runtime makes calls. `verify` shortens every `settles_in` to `longest_settling`."""

    links: Sequence[CallLink] = ()
    longest_settling: float = math.inf


class Calls:
    """Makes the calls of one pass. `may_work` says whether the Leases that cover its object are held."""

    def __init__(self, options: CallOptions, may_work: Callable[[], bool]) -> None:
        self._links, self._may_work = options.links, may_work
        # Set when the pass has ended. A task that it has left behind then starts no change.
        self.is_closed = False

    async def make(self, call: Call, function: Callable[[], Any]) -> Any:
        """Call a sync or an async function, and return its result."""
        await wait_for_earlier(call.about, call.subject)
        proceed: Callable[[], Awaitable[Any]] = functools.partial(self._start, call, function)
        for link in reversed(self._links):
            proceed = functools.partial(link, call, proceed)
        return await proceed()

    async def fence(self, request: Request, send: Send) -> Response:
        """The link that checks the Leases before each write to another cluster."""
        if request.is_write:
            self._require_lease("Another cluster")
        return await send(request)

    def require_open(self, subject: str) -> None:
        """Raise `NotReady` in a task that the pass has left behind. A newer pass may have run since."""
        if self.is_closed:
            raise NotReady("PassEnded", f"{subject} is left alone, as the pass has ended.")

    def _require_lease(self, subject: str) -> None:
        if not self._may_work():
            raise NotReady("LeaseLost", f"{subject} is left alone, as this replica has lost its Lease.")

    async def _start(self, call: Call, function: Callable[[], Any]) -> Any:
        if call.changes:
            self._require_lease(call.subject)
            self.require_open(call.subject)
        is_async = inspect.iscoroutinefunction(function)
        result = function() if is_async else await _in_thread(call.about, function)
        if not inspect.isawaitable(result):
            return result
        ended = _registered(call.about)
        ended.set_running_or_notify_cancel()
        try:
            return await result
        finally:
            ended.set_result(None)


async def wait_for_earlier(about: Hashable, subject: str) -> None:
    """Wait for an earlier call about the same thing. Raises `NotReady` if that takes long."""
    if running := _running.get(about):
        _, pending = await asyncio.wait([asyncio.wrap_future(running)], timeout=_PATIENCE)
        if pending:
            raise NotReady("CallStillRunning", f"An earlier call for {subject} has not returned.", after=1)


def _registered(about: Hashable) -> concurrent.futures.Future[None]:
    """A future for which later calls about the same thing wait."""
    ended = _running[about] = concurrent.futures.Future()
    ended.add_done_callback(lambda _: _running.pop(about, None))
    return ended


async def _in_thread(about: Hashable, function: Callable[[], Any]) -> Any:
    ended = _registered(about)

    def run() -> Any:
        if not ended.set_running_or_notify_cancel():
            return None
        try:
            return function()
        except StopIteration as error:
            # A future cannot carry this one, and the pass would wait for ever.
            raise RuntimeError("the function raised StopIteration") from error
        finally:
            ended.set_result(None)

    try:
        return await asyncio.get_running_loop().run_in_executor(_threads, contextvars.copy_context().run, run)
    finally:
        ended.cancel()  # This succeeds only if the thread has not started, and then it never will.
