"""Where children live.

A pass states, prunes and deletes its children without knowing which home they are in.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from kopfstand.children.deletions import Resident
from kopfstand.children.objects.intent import Options


class Inventory(Protocol):
    """The children that one owner has in some place, for the length of one pass."""

    async def unstated(self) -> Sequence[Resident]:
        """The owner's children that this pass has not stated."""

    async def outliving(self) -> Sequence[Resident]:
        """Those of `unstated` that Kubernetes would not delete with their owner, in the order to go."""

    async def conclude(self) -> None:
        """Tidy up after a pass that has stated everything, before it prunes."""

    async def require_known(self) -> None:
        """Note in the journal if the owner may have children here that `unstated` does not show."""

    def forget_stated(self) -> None:
        """Count no child as stated any more. Whatever a cleanup handler has stated goes with the rest."""


class Home(Inventory, Protocol):
    """One place, in which a handler can state children."""

    async def apply(self, obj: Any, options: Options) -> Any:
        """Make the home have a child as stated, and return what it then has."""

    async def to_delete(self, obj: Any) -> Resident | None:
        """The child that `ctx.delete` was given, or None if it is absent. This pass cannot state it later."""
