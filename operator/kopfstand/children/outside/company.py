"""Letting the `External`s that a handler states together share their writes of the record."""

import asyncio
import contextlib
from collections.abc import Iterator

# For how many seconds an edit of the record waits for the calls about other resources to return.
_PATIENCE = 1.0


class Company:
    """The calls that are running in one pass."""

    def __init__(self) -> None:
        self._calls, self._is_quiet = 0, asyncio.Event()

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Goes around each call."""
        self._calls += 1
        self._is_quiet.clear()
        try:
            yield
        finally:
            self._calls -= 1
            if not self._calls:
                self._is_quiet.set()

    async def gathered(self) -> None:
        """Return when no other resource is about to have an edit."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                await asyncio.sleep(0)
                while self._calls:
                    await self._is_quiet.wait()
                    await asyncio.sleep(0)
