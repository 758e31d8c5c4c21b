"""Sending what a plain kopf handler returns through the status reporter."""

import asyncio
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import kopf

from kopfstand.client.errors import ApiError, NotFound
from kopfstand.host.lifecycle import Host
from kopfstand.model.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])

_RETRY_DELAY = 5.0


def reported(function: F, manager: str, host: Host) -> F:
    """The wrapper returns None, so kopf writes no status. It keeps the name, which is kopf's handler id."""

    async def report(body: kopf.Body, status: Any) -> None:
        try:
            await host.run.reporter(manager).report(dict(body), status)
        except NotFound:
            pass
        except (ApiError, UsageError) as error:
            message = f"the status of {manager} was not written: {error}"
            if isinstance(error, ApiError) and not error.permanent:
                raise kopf.TemporaryError(message, delay=error.retry_after or _RETRY_DELAY) from None
            raise kopf.PermanentError(message) from None

    @functools.wraps(function)
    async def in_loop(*args: Any, **kwargs: Any) -> None:
        if (status := await function(*args, **kwargs)) is not None:
            await report(kwargs["body"], status)

    @functools.wraps(function)
    def in_thread(*args: Any, **kwargs: Any) -> None:
        if (status := function(*args, **kwargs)) is not None:
            asyncio.run_coroutine_threadsafe(report(kwargs["body"], status), host.run.loop).result()

    return cast(F, in_loop if inspect.iscoroutinefunction(inspect.unwrap(function)) else in_thread)
