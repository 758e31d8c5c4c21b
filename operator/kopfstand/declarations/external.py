"""`External`: a child that lives outside Kubernetes."""

import inspect
import logging
import math
from collections.abc import Awaitable
from typing import Any, ClassVar, Generic

from pydantic import PrivateAttr
from typing_extensions import TypeVar

from kopfstand.declarations.lifespans import Lifespan, Values, value_of
from kopfstand.model.base import Model
from kopfstand.model.errors import UsageError
from kopfstand.model.resource import ObjectMeta

Found = TypeVar("Found", default=Any)
T = TypeVar("T")


class ExternalContext:
    """What the methods of an `External` are given. They may use it from their threads.

    Attributes:
        token: Twenty lower-case letters and digits that stand for this one making of the resource, and that
            nobody can predict. Put it into a name or a tag, and use it as an idempotency key.
        metadata: The owner's `ObjectMeta`.
        log: A logger whose lines name the owner.
    """

    def __init__(
        self,
        token: str,
        metadata: ObjectMeta,
        log: logging.LoggerAdapter[logging.Logger],
        values: Values,
        has_last: bool = True,
        last: Any = None,
    ) -> None:
        self._has_last, self._last = has_last, last
        self.token, self.metadata, self.log, self._values = token, metadata, log, values

    @property
    def last(self) -> Any:
        """What `create` or `find` last returned, or None, so that `find` can ask by id.

        It is recorded only for a class that reads it. The `Found` of such a class must be a model or plain
        data, and must hold no secret.
        """
        if not self._has_last:
            raise UsageError("ctx.last is recorded only if the External's own methods read it: read it there")
        return self._last

    def use(self, lifespan: Lifespan[T]) -> T:
        """Return the value that a function under `@app.lifespan` has yielded."""
        return value_of(lifespan, self._values)


class External(Model, Generic[Found]):
    """The base of a child outside Kubernetes, such as a bucket. Its fields say what is wanted.

    Name the class in `owns=`, and state it with `ctx.apply`, which returns the `Found` that its methods
    return. Each method may be sync or async, and a sync one runs in a thread. The class's name is stored, so
    never change it. Fields of type `SecretStr` are not stored, so `find` and `delete` must do without them.

    Attributes:
        name: What tells it from the owner's others of this class.
        settles_in: A class variable. For this many seconds after an attempt to create it, `find` is not
            believed if it finds nothing. The default is 30.
        holds_data: A class variable that you must set. With True, the resource stays when it is left out, and
            outlives its owner.

    Example:
        class Note(External[str]):
            holds_data = True
            text: str

            def find(self, ctx: ExternalContext) -> str | None:
                return notes.get(ctx.token)

            def create(self, ctx: ExternalContext) -> str:
                return notes.setdefault(ctx.token, self.text)

            def delete(self, ctx: ExternalContext, found: str) -> None:
                del notes[ctx.token]
    """

    settles_in: ClassVar[float] = 30
    holds_data: ClassVar[bool]

    name: str = ""

    _has_changed: bool = PrivateAttr(default=False)

    def find(self, ctx: ExternalContext) -> Found | Awaitable[Found | None] | None:
        """Return the resource, or None if there is none.

        Look it up by `ctx.token` or `ctx.last`, and change nothing.
        """
        raise NotImplementedError

    def create(self, ctx: ExternalContext) -> Found | Awaitable[Found]:
        """Create the resource, and return it. The one call that makes it must also let `find` find it."""
        raise NotImplementedError

    def update(self, ctx: ExternalContext, found: Found) -> Found | Awaitable[Found]:
        """Make the resource as the fields say, and return it.

        Without this method, a change stalls the owner.
        """
        raise NotImplementedError

    def delete(self, ctx: ExternalContext, found: Found) -> Awaitable[None] | None:
        """Delete the resource, or begin to. This is called again for as long as `find` finds it."""
        raise NotImplementedError

    def differs(self, found: Found) -> Any:
        """Return whether `update` is needed.

        By default, that is whether the fields differ from the recorded ones. Override it to compare the
        fields with `found`, and so to repair what others have changed.
        """
        return self._has_changed


def overrides(external: External[Any] | type[External[Any]], method: str) -> bool:
    """Whether the author has written one of the methods."""
    cls = external if isinstance(external, type) else type(external)
    return getattr(cls, method) is not getattr(External, method)


def is_external_class(declared: object) -> bool:
    """Whether an entry of `owns=` is an `External`."""
    return inspect.isclass(declared) and issubclass(declared, External)


def require_complete(cls: type[External[Any]]) -> None:
    """Raise `UsageError` unless a class has what every `External` needs."""
    if missing := [method for method in ("find", "create", "delete") if not overrides(cls, method)]:
        raise UsageError(
            f"{cls.__name__} lacks {' and '.join(missing)}: an External needs find, create and delete"
        )
    if not isinstance(getattr(cls, "holds_data", None), bool):
        raise UsageError(
            f"only you know whether a {cls.__name__} can be made again: write `holds_data = True` into its "
            "class if it must stay, as a bucket must, or `holds_data = False` if it must go, as an access "
            "key must"
        )
    if not isinstance(cls.settles_in, int | float) or not 0 <= cls.settles_in < math.inf:
        raise UsageError(f"{cls.__name__}.settles_in must be a number of seconds, like `settles_in = 30`")
