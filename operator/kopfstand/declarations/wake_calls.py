"""The line from `app.wake` to whichever runtime is running the operator."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from kopfstand.model.kinds import Kind

if TYPE_CHECKING:
    from kopfstand.declarations.operator import Index


class Wake(NamedTuple):
    """A request to run some objects: those with a name, or those with a key in an index."""

    kind: Kind
    # None is any namespace.
    namespace: str | None
    name: str | None = None
    by: "Index[Any] | None" = None
    key: str = ""


# Is called from any thread.
WakeListener = Callable[[Wake], None]
