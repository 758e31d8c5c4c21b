"""Letting a handler raise kopf's errors, as it did before it was a reconciler."""

import functools
from typing import Any

import kopf

from kopfstand.declarations.operator import Function
from kopfstand.reconcile.context import Context
from kopfstand.status.outcome import NotReady, Stalled


def with_kopf_errors(function: Function) -> Function:
    """The same handler, with a `TemporaryError` as `NotReady` and a `PermanentError` as `Stalled`."""

    @functools.wraps(function)
    async def translated(obj: Any, ctx: Context) -> Any:
        try:
            return await function(obj, ctx)
        except kopf.TemporaryError as error:
            raise NotReady("TemporaryError", error.args[0] or "", after=error.delay) from error
        except kopf.PermanentError as error:
            raise Stalled("PermanentError", str(error)) from error

    return translated
