"""What links are told of a call that reaches outside the cluster."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, NamedTuple


class Call(NamedTuple):
    """One call of an `External`'s method, or of the function of a `run.call` step."""

    # The class of the `External`, or the name of the workflow.
    type: str
    # "find", "differs", "create", "update" or "delete", or "call" for a step.
    method: str
    # How messages name the resource or the step.
    subject: str
    # What tells the resource or the step from every other in this process.
    about: Hashable
    # Of an `External`: its fields as they are recorded, and whether it is stated with `orphan=True`.
    fields: str | None = None
    is_orphan: bool = False

    @property
    def changes(self) -> bool:
        """Whether the call may change something."""
        return self.method not in ("find", "differs")


# Takes a call and the function that goes on with it, and returns its result.
CallLink = Callable[[Call, Callable[[], Awaitable[Any]]], Awaitable[Any]]
