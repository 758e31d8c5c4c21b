"""What a controller needs to know of the Leases: which objects are this replica's to work on."""

from collections.abc import Callable, Sequence
from typing import Protocol

from kopfstand.client.chain import Link


class Share(Protocol):
    """This replica's part of the objects, each of which is named by its uid."""

    @property
    def served(self) -> Sequence[int] | None:
        """The shards in which passes may start. None if the objects are not divided."""

    def includes(self, uid: str) -> bool:
        """Whether a new pass may start on the object."""

    def may_work(self, uid: str) -> bool:
        """Whether the Leases that cover the object are held at this instant."""

    def fences(self, uid: str) -> Sequence[Link]:
        """The links that the requests of a pass on the object must go through, beside the replica's own."""


class Everything:
    """The share of an operator without shards. `is_leading` says whether its one Lease is held."""

    served = None

    def __init__(self, is_leading: Callable[[], bool]) -> None:
        self._is_leading = is_leading

    def includes(self, uid: str) -> bool:
        """Every object is included."""
        return True

    def may_work(self, uid: str) -> bool:
        """Whether the replica leads."""
        return self._is_leading()

    def fences(self, uid: str) -> Sequence[Link]:
        """The replica's own fence is enough."""
        return ()
