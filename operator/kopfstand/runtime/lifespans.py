"""Opening an operator's lifespans, holding them, and closing them.

All of that happens in one task, because a generator that holds a timeout or a task group must be left in
the task that entered it.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Sequence
from typing import Any

from kopfstand.client.backoff import backoff
from kopfstand.declarations.lifespans import Lifespan, Values
from kopfstand.model.errors import UsageError, text_of

log = logging.getLogger("kopfstand")

_FIRST_RETRY, _SLOWEST_RETRY = 0.5, 15.0
_TIME_TO_CLOSE = 3.0


class Lifespans:
    """One replica's lifespans. Those for which `stand_ins` has a value are not opened."""

    def __init__(self, declared: Sequence[Lifespan[Any]], stand_ins: Values, timeout: float) -> None:
        if not all(lifespan in declared for lifespan in stand_ins):
            raise UsageError("the keys of using= are this operator's lifespans, like using={pool: stand_in}")
        self.values = dict(stand_ins)
        self._wanted = [lifespan for lifespan in declared if lifespan not in stand_ins]
        self._timeout = timeout
        # Why the replica is not ready. It has no exception's text, which might hold a password.
        self.problem = f"the lifespan {self._wanted[0].name} is not open yet" if self._wanted else None
        self.opened, self._closing, self._closed = asyncio.Event(), asyncio.Event(), asyncio.Event()
        if not self._wanted:
            self.opened.set()

    async def run(self) -> None:
        """Open each, trying for as long as it takes, and hold them until `close`. Runs until cancelled."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                for lifespan in self._wanted:
                    await self._keep_trying(lifespan, stack)
                self.problem = None
                self.opened.set()
                await self._closing.wait()
        except Exception:
            if not self._closing.is_set():
                raise
            log.exception("A lifespan failed while it was closed.")
        finally:
            self._closed.set()
        await asyncio.Event().wait()

    async def close(self) -> None:
        """Close them in reverse order. If some are not open yet, cancelling `run` closes the rest."""
        self._closing.set()
        if self._wanted and self.opened.is_set():
            try:
                async with asyncio.timeout(_TIME_TO_CLOSE):
                    await self._closed.wait()
            except TimeoutError:
                log.warning("The lifespans did not close within %g s.", _TIME_TO_CLOSE)

    @contextlib.asynccontextmanager
    async def opened_once(self) -> AsyncIterator[Values]:
        """For a command that runs one pass, and for which a failure to open is final."""
        async with contextlib.AsyncExitStack() as stack:
            for lifespan in self._wanted:
                try:
                    await self._open(lifespan, stack)
                except Exception as error:
                    raise UsageError(f"the lifespan {lifespan.name} failed to open: {error!r}") from error
            yield self.values

    async def _keep_trying(self, lifespan: Lifespan[Any], stack: contextlib.AsyncExitStack) -> None:
        for failures in itertools.count(1):
            try:
                await self._open(lifespan, stack)
                return
            except (Exception, SystemExit) as error:
                self.problem = f"the lifespan {lifespan.name} failed to open with {type(error).__name__}"
                log.error(
                    "Not ready, and will keep trying: %s: %s",
                    self.problem,
                    text_of(error),
                    exc_info=failures == 1,
                )
            await asyncio.sleep(backoff(failures, _FIRST_RETRY, _SLOWEST_RETRY))

    async def _open(self, lifespan: Lifespan[Any], stack: contextlib.AsyncExitStack) -> None:
        async with asyncio.timeout(self._timeout):
            manager = contextlib.asynccontextmanager(lifespan.function)()
            self.values[lifespan] = await manager.__aenter__()
        # The generator is resumed as if all had gone well, so the code after a bare `yield` always runs.
        stack.push_async_callback(manager.__aexit__, None, None, None)
