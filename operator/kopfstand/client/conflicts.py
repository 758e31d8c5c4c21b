"""Writing again when an object has changed since it was read. This is the one loop that does so."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kopfstand.client.errors import Conflict

ATTEMPTS = 30

S = TypeVar("S")
R = TypeVar("R")


async def retry_on_conflict(
    attempt: Callable[[S], Awaitable[R]], seen: S, reread: Callable[[], Awaitable[S]]
) -> R:
    """Call `attempt` with what was seen, and after each `Conflict` with what `reread` then gives.

    Raises the last conflict if the object keeps changing, and at once one that is `permanent`.
    """
    for earlier in range(ATTEMPTS - 1):
        try:
            return await attempt(seen)
        except Conflict as conflict:
            if conflict.permanent:
                raise
        # Two writers that retry in step would go on meeting each other.
        await asyncio.sleep(random.uniform(0, 0.005 * earlier))
        seen = await reread()
    return await attempt(seen)
