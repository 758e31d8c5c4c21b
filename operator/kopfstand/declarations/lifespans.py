"""Things that live as long as the operator does, such as a pool of connections."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from kopfstand.model.errors import UsageError

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Lifespan(Generic[T]):
    """What `@app.lifespan` makes of a generator. Pass it to `ctx.use` to get the value that it yields.

    Attributes:
        function: The generator function that was decorated.
    """

    function: Callable[[], AsyncIterator[T]]

    @property
    def name(self) -> str:
        """The name of the generator function."""
        return self.function.__name__


# The value of each lifespan that is open, or that a test has a stand-in for.
Values = Mapping[Lifespan[Any], Any]


def value_of(lifespan: Lifespan[T], values: Values) -> T:
    """What `ctx.use` returns."""
    if not isinstance(lifespan, Lifespan):
        raise UsageError("use() takes a function that is under @app.lifespan, like ctx.use(pool)")
    if lifespan not in values:
        raise UsageError(
            f"the lifespan {lifespan.name} is not open: declare it on this operator, or in a unit test pass "
            f"using={{{lifespan.name}: ...}} to call()"
        )
    value: T = values[lifespan]
    return value
