"""`Context`: what a handler is given beside its object."""

import builtins
import logging
from collections.abc import Mapping
from typing import Any, Literal, Protocol, TypeVar

from kopfstand.client.api import Api
from kopfstand.client.client import Client, client_on
from kopfstand.declarations.operator import Index
from kopfstand.model.errors import UsageError
from kopfstand.model.status import stated
from kopfstand.reconcile.journal import Journal
from kopfstand.reconcile.reads import Reads
from kopfstand.status.conditions import FRAMEWORK_TYPES, checked_condition, checked_reason
from kopfstand.status.outcome import Outcome, State

T = TypeVar("T")


class StatesChildren(Protocol):
    """Where `ctx.apply` goes: to the server, or into the result of a unit test."""

    async def apply(self, obj: Any, keep: bool) -> Any: ...


class ShowsProgress(Protocol):
    """Where `ctx.progress` goes."""

    async def progress(self, outcome: Outcome, always: bool) -> None: ...


class Context:
    """One pass's way to the cluster. The framework makes it."""

    def __init__(
        self, journal: Journal, reads: Reads, children: StatesChildren, status: ShowsProgress, api: Api | None
    ) -> None:
        self._journal, self._reads, self._children = journal, reads, children
        self._status, self._api = status, api

    @property
    def client(self) -> Client:
        """The uncached, untracked client. Grant what it needs with `app.allow`."""
        if not self._api:
            raise UsageError("ctx.client needs a server: test this handler with the `sandbox` fixture")
        return client_on(self._api)

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger whose lines carry the object, the manager and the generation."""
        return self._journal.log

    @property
    def dry_run(self) -> bool:
        """True under `kopfstand plan`, where the handler should skip its effects outside the cluster."""
        return bool(self._api and self._api.dry_run)

    async def apply(self, child: T, *, keep: bool = False) -> T:
        """State a child, of a kind in `owns=`, and return the live object.

        Name and namespace default to the owner's. With `keep`, it is not pruned when no longer stated.
        """
        live: T = await self._children.apply(child, keep)
        return live

    async def get(
        self, kind: type[T], name: str, namespace: str | None = None, *, status: bool = True
    ) -> T | None:
        """An object from the cache, by default in our own namespace. We run again when the answer changes.

        With `status=False` the answer has no status, so a change of status alone does not count.
        """
        return await self._reads.get(kind, name, namespace, status)

    async def list(
        self,
        kind: type[T],
        namespace: str | None = None,
        *,
        all_namespaces: bool = False,
        labels: Mapping[str, str] | str | None = None,
        index: Index[T] | None = None,
        key: str | None = None,
        status: bool = True,
    ) -> builtins.list[T]:
        """Like `get`, for every match, in order of namespace and name."""
        return await self._reads.list(kind, namespace, all_namespaces, labels, index, key, status)

    def set_condition(
        self, type: str, status: bool | Literal["True", "False", "Unknown"], reason: str, message: str = ""
    ) -> None:
        """State a condition of your own. It goes when a successful pass no longer states it."""
        if type in FRAMEWORK_TYPES:
            raise UsageError(f"{type} follows from how the pass ends: return, or raise NotReady or Stalled")
        condition = {"type": type, "status": status, "reason": reason, "message": message}
        self._journal.conditions[type] = checked_condition(condition)

    async def progress(
        self, reason: str = "Progressing", message: str = "", status: Any = None, *, always: bool = False
    ) -> None:
        """Show now that work is under way: Ready=False, with `status` laid over the last one.

        Unless `always`, a generation that has been reported on shows it only if a change woke this pass
        and the pass goes on for another second.
        """
        outcome = Outcome(State.WAITING, checked_reason(reason), message, stated(status))
        await self._status.progress(outcome, always)

    def event(self, reason: str, message: str = "", *, warning: bool = False) -> None:
        """Post a Kubernetes Event about the object, in the background."""
        self._journal.event(checked_reason(reason), message, warning)
