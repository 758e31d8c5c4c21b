"""`Operator`, and the decorators that declare what it does."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any, Literal, TypeVar

import kopf

from kopfstand.declarations.operator import Declarations, Function, Grant, Handler, Index, Webhook
from kopfstand.declarations.settings import Settings
from kopfstand.host.lifecycle import Host
from kopfstand.host.reporting import reported
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import Kind
from kopfstand.model.names import checked_manager
from kopfstand.reconcile.context import Context
from kopfstand.status.outcome import NotReady, Seconds, Stalled, seconds
from kopfstand.status.reporter import checked_legacy
from kopfstand.webhooks.admission import Admission

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
HandlerFn = Callable[[T, Context], Awaitable[Any]]
AdmissionFn = Callable[[T, Admission[T]], Awaitable[T | None]]

_VERBS = re.compile("get|list|watch|create|update|patch|delete(collection)?|use|bind|escalate|approve|sign")


class Operator:
    """An operator. Making one is enough for `kopf run` to run it.

    `name` is its field manager, and part of its finalizer and its children's label, so keep it for good.
    `migrate_from` names earlier status writers to take over from, like `["kopf"]`.
    """

    def __init__(
        self, name: str, *, migrate_from: Collection[str] = (), settings: Settings | None = None
    ) -> None:
        self._declared = Declarations(
            checked_manager(name), checked_legacy(migrate_from), settings or Settings()
        )
        self._host = Host(self._declared)

    @property
    def name(self) -> str:
        return self._declared.name

    def reconcile(
        self,
        kind: type[T],
        *,
        owns: Sequence[type] = (),
        reads: Sequence[type] = (),
        every: Seconds | None = None,
        on_status: bool = False,
    ) -> Callable[[HandlerFn[T]], HandlerFn[T]]:
        """Declare `async (obj, ctx) -> Status | None`, which states the object's status and children."""
        where, owned, read, period = (
            kind_of(kind),
            _kinds("owns", owns),
            _kinds("reads", reads),
            _period(every),
        )
        for child in owned:
            if where.namespaced and not child.namespaced:
                raise UsageError(
                    f"a namespaced {where.name} cannot own a cluster-scoped {child.name}: create it with "
                    "ctx.client and remove it in @app.cleanup, or give the owner scope='Cluster'"
                )

        def declare(function: HandlerFn[T]) -> HandlerFn[T]:
            checked = _with_kopf_errors(_checked(function))
            handler = self._handler(kind, self.name, is_report=False)
            _refuse_second(
                handler.function, f"{where.name} has a reconciler", "merge the two, or use @app.report"
            )
            handler.function, handler.owns, handler.every = checked, owned, period
            handler.on_status = on_status
            handler.reads |= read
            return function

        return declare

    def report(
        self,
        kind: type[T],
        *,
        manager: str,
        reads: Sequence[type] = (),
        every: Seconds | None = None,
        on_status: bool = False,
    ) -> Callable[[HandlerFn[T]], HandlerFn[T]]:
        """Declare a further status writer, with its own manager, fields and condition types."""
        where, read, period = kind_of(kind), _kinds("reads", reads), _period(every)
        if checked_manager(manager) == self.name:
            raise UsageError(
                f"{manager!r} is the reconciler's manager: give the report another, like '{manager}-x'"
            )

        def declare(function: HandlerFn[T]) -> HandlerFn[T]:
            checked = _with_kopf_errors(_checked(function))
            handler = self._handler(kind, manager, is_report=True)
            _refuse_second(
                handler.function, f"{manager!r} reports on {where.name}", "give each its own manager="
            )
            handler.function, handler.reads, handler.every = checked, read, period
            handler.on_status = on_status
            return function

        return declare

    def cleanup(self, kind: type[T], *, reads: Sequence[type] = ()) -> Callable[[HandlerFn[T]], HandlerFn[T]]:
        """Declare `async (obj, ctx)`, which must return before the object can go. It may run twice."""
        where, read = kind_of(kind), _kinds("reads", reads)

        def declare(function: HandlerFn[T]) -> HandlerFn[T]:
            checked = _with_kopf_errors(_checked(function))
            handler = self._handler(kind, self.name, is_report=False)
            _refuse_second(handler.cleanup, f"{where.name} has a cleanup handler", "merge the two")
            handler.cleanup = checked
            handler.reads |= read
            return function

        return declare

    def index(self, kind: type[T]) -> Callable[[Callable[[T], Iterable[str] | str | None]], Index[T]]:
        """Declare a plain function from an object to its keys, for `ctx.list(index=, key=)`."""
        kind_of(kind)

        def declare(function: Callable[[T], Iterable[str] | str | None]) -> Index[T]:
            if inspect.iscoroutinefunction(function):
                raise UsageError(f"the index {function.__name__} must be a plain function: remove `async`")
            self._declared.indexes.append(index := Index(kind, function))
            return index

        return declare

    def validate(self, kind: type[T]) -> Callable[[AdmissionFn[T]], AdmissionFn[T]]:
        """Declare `async (obj, admission)` for creates and updates. The model's own validators run first."""
        return self._webhook("validate", kind)

    def mutate(self, kind: type[T]) -> Callable[[AdmissionFn[T]], AdmissionFn[T]]:
        """Declare `async (obj, admission)`, which changes `obj` before it is stored."""
        return self._webhook("mutate", kind)

    def reporting(self, *, manager: str | None = None) -> Callable[[F], F]:
        """Under a plain kopf decorator: what the function returns is this manager's whole status."""
        name = checked_manager(self.name if manager is None else manager)

        def declare(function: F) -> F:
            taken = self._declared.reporting.get(name)
            # A subhandler is declared anew on each call of the handler that it is in.
            if taken == function.__qualname__ and self._host.has_started:
                return reported(function, name, self._host)
            if taken or any(handler.field_manager == name for handler in self._declared.handlers):
                raise UsageError(
                    f"{function.__name__} would erase what {taken or 'another handler'} reports as {name!r}: "
                    "give each function its own manager="
                )
            self._declared.reporting[name] = function.__qualname__
            return reported(function, name, self._host)

        return declare

    def allow(
        self, kind: type | str, *verbs: str, subresource: str | None = None, names: Sequence[str] = ()
    ) -> None:
        """Add rights to the generated RBAC, for `ctx.client` or plain kopf handlers.

        A namespaced kind that has no class is given as `plural.group`.
        """
        if not verbs or not all(map(_VERBS.fullmatch, verbs)) or isinstance(names, str):
            raise UsageError("name each verb, and give names= as a list: app.allow(V1Pod, 'get', 'delete')")
        if isinstance(kind, str):
            if not re.fullmatch("[a-z][-a-z0-9.]*", kind):
                raise UsageError(f"{kind!r} is not a resource: write its plural and group, like 'jobs.batch'")
            plural, _, group = kind.partition(".")
            namespaced = True
        else:
            group, _, _, plural, namespaced = kind_of(kind)
        resource = f"{plural}/{subresource}" if subresource else plural
        self._declared.grants.append(Grant(group, resource, verbs, namespaced, tuple(names)))

    def _handler(self, cls: type, manager: str, is_report: bool) -> Handler:
        if manager in self._declared.reporting:
            raise UsageError(
                f"{self._declared.reporting[manager]} reports as {manager!r}: give it its own manager="
            )
        handler = self._declared.handler_for(kind_of(cls), manager)
        if not handler:
            self._declared.handlers.append(handler := Handler(cls, manager, is_report))
        return handler

    def _webhook(self, type: Literal["validate", "mutate"], cls: Any) -> Callable[[F], F]:
        kind_of(cls)

        def declare(function: F) -> F:
            self._declared.webhooks.append(Webhook(type, cls, _checked(function, "obj, admission")))
            return function

        return declare


def declarations_of(operator: Operator) -> Declarations:
    """All that was declared on an operator."""
    return operator._declared


def _kinds(keyword: str, classes: Sequence[type]) -> dict[Kind, type[Any]]:
    if isinstance(classes, type):
        raise UsageError(f"{keyword}= takes a list: write {keyword}=[{classes.__name__}]")
    return {kind_of(cls): cls for cls in classes}


def _period(every: Seconds | None) -> float | None:
    if every is not None and (isinstance(every, str) or not seconds(every) > 0):
        raise UsageError(f"every={every!r} must be a positive number of seconds, or a timedelta")
    return None if every is None else seconds(every)


def _checked(function: Function, parameters: str = "obj, ctx") -> Function:
    name = getattr(function, "__name__", "the handler")
    if not inspect.iscoroutinefunction(function):
        raise UsageError(f"{name} would block every other pass: write `async def {name}({parameters})`")
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        raise UsageError(f"{name} must take two arguments: write `async def {name}({parameters})`") from None
    return function


def _refuse_second(first: Function | None, what: str, fix: str) -> None:
    if first:
        raise UsageError(f"{what} already, {first.__name__}: {fix}")


def _with_kopf_errors(function: Function) -> Function:
    @functools.wraps(function)
    async def translated(obj: Any, ctx: Context) -> Any:
        try:
            return await function(obj, ctx)
        except kopf.TemporaryError as error:
            raise NotReady("TemporaryError", error.args[0] or "", after=error.delay) from error
        except kopf.PermanentError as error:
            raise Stalled("PermanentError", str(error)) from error

    return translated
