"""An owner, as its children in one cluster need to know it."""

from typing import NamedTuple

from kopfstand.declarations.operator import Declarations, Handler, Kinds
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.placement import owner_name
from kopfstand.model.snapshot import Snapshot


class Parent(NamedTuple):
    """The owner of a pass, and the cluster that its children are in. The defaults are those of its own."""

    operator: Declarations
    handler: Handler
    owner: Snapshot
    protect_data: bool
    # The name of the Secret that has the cluster's kubeconfig.
    cluster: str = ""
    # What placements there say of the owner's cluster, and of the way to this one.
    hub: str = ""
    via: str = ""

    @property
    def kinds(self) -> Kinds:
        """What the handler has declared for this cluster."""
        return self.handler.remote if self.cluster else self.handler.here

    @property
    def name(self) -> str:
        """What stands for the owner in a placement."""
        return owner_name(self.handler.kind, self.owner.key)

    def is_away(self, child: Key) -> bool:
        """Whether a child is where it cannot refer to its owner: in another cluster or namespace."""
        return bool(self.hub) or self.owner.key.namespace not in ("", child.namespace)

    def describe(self, kind: Kind, key: Key) -> str:
        """How messages name an object there."""
        return kind.describe(key) + (f" in {cluster_called(self.cluster)}" if self.cluster else "")


def cluster_called(secret: str) -> str:
    """How messages name another cluster. Its address is a Secret's data."""
    return f"the cluster of the Secret {secret}"
