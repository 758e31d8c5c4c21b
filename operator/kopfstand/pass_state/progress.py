"""Progress that is shown only if the pass turns out to be slow.

Most passes over an object that is already Ready change nothing. Writing their progress would make Ready
flap, so it waits a moment, and is dropped if the pass ends first.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from kopfstand.client.errors import ApiError
from kopfstand.model.errors import UsageError
from kopfstand.status.outcome import Outcome

_PATIENCE = 1.0


class DeferredProgress:
    """Writes the latest progress after a second, and each later one at once."""

    def __init__(self, write: Callable[[Outcome], Awaitable[None]], first: Outcome) -> None:
        self._write, self._latest = write, first
        self._shown = False
        self._task = asyncio.create_task(self._show_later())

    async def update(self, outcome: Outcome) -> None:
        """Replace the progress to show."""
        self._latest = outcome
        if self._shown:
            await asyncio.wait([self._task])
            await self._write(outcome)

    async def end(self) -> None:
        """Drop progress that has not been shown, or wait for the write that shows it."""
        # A write under way is awaited, or it could land after the pass's last.
        if not self._shown:
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _show_later(self) -> None:
        await asyncio.sleep(_PATIENCE)
        self._shown = True
        # The pass's last write meets the same error, and reports it.
        with contextlib.suppress(ApiError, UsageError):
            await self._write(self._latest)
