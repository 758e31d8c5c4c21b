"""The types that hold a handler to its kind: the object that it takes, and the status that it returns."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, TypeVar, overload

from kopfstand.model.resource import Resource
from kopfstand.reconcile.context import Context

T = TypeVar("T")
StatusT = TypeVar("StatusT")
KindT = TypeVar("KindT", covariant=True)

HandlerFn = Callable[[T, Context], Awaitable[Any]]


class _Builtin(Protocol):
    """What kubernetes_asyncio's models have and a `Resource` lacks. They share no base class."""

    def to_str(self) -> str: ...


class StatusDecorator(Protocol[KindT]):
    """What `app.reconcile` and `app.report` return.

    Python cannot name "the status type of this kind" directly, so the type of `self` picks it out.
    """

    @overload
    def __call__(
        self: "StatusDecorator[Resource[Any, StatusT]]",
        function: Callable[[KindT, Context], Awaitable[StatusT | Mapping[str, Any] | None]],
        /,
    ) -> Callable[[Any, Context], Awaitable[Any]]: ...
    @overload
    def __call__(
        self: "StatusDecorator[_Builtin]", function: HandlerFn[KindT], /
    ) -> Callable[[Any, Context], Awaitable[Any]]: ...
