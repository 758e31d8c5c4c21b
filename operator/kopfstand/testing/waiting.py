"""Waiting with a deadline."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any

TIMEOUT = 30.0


async def until(
    check: Callable[[], Any],
    explain: Callable[[], str] = lambda: "the check is still false",
    timeout: float = TIMEOUT,
) -> Any:
    """Call `check` until it gives something true, and return that. Use it to wait for the world outside.

    Args:
        check: A function without arguments, which may be async.
        explain: A function that says what was missing, for the error on a timeout.

    Example:
        await until(lambda: client.list(Greeting), lambda: "there is no greeting")
    """
    __tracebackhide__ = True
    deadline, pause = time.monotonic() + timeout, 0.01
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up after {timeout:g} s: {explain()}")
        pause = min(pause * 1.3, 0.2)
        await asyncio.sleep(pause)
