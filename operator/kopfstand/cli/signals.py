"""Ending a command on a signal, so that it stops what it has started."""

import asyncio
import signal
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_ENDING = signal.SIGTERM, signal.SIGHUP
# A terminal that closes and its shell each send a SIGHUP. Within so many seconds, that is one request.
_ECHO = 1.0


class Signalled(SystemExit):
    """A signal is ending the command."""


def _unwind(number: int, _: object) -> None:
    raise Signalled(128 + number)


def end_in_order_on_signals() -> None:
    """Make the signals that end a command unwind it. Its coroutines must be run with `run_until_signal`."""
    for number in _ENDING:
        signal.signal(number, _unwind)
    # A shell starts background jobs with it ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def run_until_signal(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Like `asyncio.run`, but SIGTERM and SIGHUP cancel the work as Ctrl-C does, and then raise `Signalled`.

    An exception from a signal's handler would land in whichever task is running. A pass would take it for a
    fault of its own, and any other task would end the loop before its threads have been told to stop. Only
    a repeated signal is raised in that way, since code that blocks the loop cannot be cancelled.
    """
    first: tuple[int, float] | None = None
    with asyncio.Runner() as runner:
        loop = runner.get_loop()

        async def cancellable() -> _Result:
            task = asyncio.current_task()
            assert task

            def cancel(number: int, _: object) -> None:
                nonlocal first
                if not first:
                    first = number, time.monotonic()
                    loop.call_soon_threadsafe(task.cancel)
                elif time.monotonic() > first[1] + _ECHO:
                    raise Signalled(128 + number)

            for number in _ENDING:
                signal.signal(number, cancel)
            return await work

        earlier = {number: signal.getsignal(number) for number in _ENDING}
        try:
            return runner.run(cancellable())
        finally:
            # Once a signal has come, `cancel` stays, so that its echo does not cut the cleaning up short.
            if not first:
                for number, handler in earlier.items():
                    signal.signal(number, handler)
            # This is no `else`, since a signal may come while the handlers are put back.
            if first:
                raise Signalled(128 + first[0]) from None
