"""One cluster, as a pass that has children there sees it."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from kopfstand.client.api import Api
from kopfstand.declarations.operator import Kinds
from kopfstand.model.kinds import Key, Kind
from kopfstand.pass_state.reads import Reads


class Site(NamedTuple):
    """The owner's own cluster, or another. The defaults are those of its own."""

    # It is None in a unit test, which has no server.
    api: Api | None
    reads: Reads
    kinds: Kinds
    # The name of the Secret that has its kubeconfig.
    name: str = ""
    # What placements there say of the owner's cluster, and of the way to this one.
    hub: str = ""
    via: str = ""
    # Goes around all that waits for its server.
    guard: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    def describe(self, kind: Kind, key: Key) -> str:
        """How messages name an object there."""
        return kind.describe(key) + (f" in {cluster_called(self.name)}" if self.name else "")


def cluster_called(secret: str) -> str:
    """How messages name another cluster. Its address is a Secret's data."""
    return f"the cluster of the Secret {secret}"
