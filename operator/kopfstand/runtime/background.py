"""The author's background tasks, which live for one term as leader."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kopfstand.client.api import Api
from kopfstand.client.backoff import backoff
from kopfstand.client.client import Client, client_on
from kopfstand.declarations.lifespans import Lifespan, Values, value_of
from kopfstand.model.errors import text_of
from kopfstand.reconcile.containment import current_pass
from kopfstand.telemetry.blocking import PASS_PREFIX

T = TypeVar("T")

_FIRST_RETRY, _SLOWEST_RETRY = 0.5, 60.0


class BackgroundContext:
    """What a function under `@app.background` is given. The framework makes it."""

    def __init__(self, name: str, api: Api, values: Values) -> None:
        self._name, self._api, self._values = name, api, values

    @property
    def client(self) -> Client:
        """The uncached client. Its writes are refused once the Lease is lost."""
        return client_on(self._api)

    @property
    def log(self) -> logging.Logger:
        """A logger that is named after the task."""
        return logging.getLogger(f"kopfstand.background.{self._name}")

    def use(self, lifespan: Lifespan[T]) -> T:
        """Return the value that a function under `@app.lifespan` has yielded."""
        return value_of(lifespan, self._values)


class BackgroundTask:
    """Runs one function from the moment it is made, and starts it again whenever it raises."""

    def __init__(
        self, function: Callable[[BackgroundContext], Awaitable[None]], api: Api, values: Values
    ) -> None:
        name = getattr(function, "__name__", "task")
        self._function, self._ctx = function, BackgroundContext(name, api, values)
        self._cancelled = False
        context, title = contextvars.copy_context(), f"{PASS_PREFIX}{name} in the background"
        context.run(current_pass.set, title)
        self._task = asyncio.create_task(self._run(), name=title, context=context)

    def cancel(self) -> asyncio.Task[None]:
        """Ask the task to end, and return it."""
        self._cancelled = True
        self._task.cancel()
        return self._task

    async def _run(self) -> None:
        failures = 0
        while True:
            started = time.monotonic()
            try:
                return await self._function(self._ctx)
            except BaseException as error:
                if self._cancelled:
                    raise asyncio.CancelledError from None
                # One that ran well for a long time starts its backoff over.
                failures = 1 if time.monotonic() - started > _SLOWEST_RETRY else failures + 1
                delay = backoff(failures, _FIRST_RETRY, _SLOWEST_RETRY)
                self._ctx.log.exception("Failed, and starts again in %.1f s: %s", delay, text_of(error))
            await asyncio.sleep(delay)
