"""One cluster, as a pass that has children there sees it."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from kopfstand.decide.objects.parent import Parent
from kopfstand.effects.protocol import Effects
from kopfstand.model.kinds import Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.reads import Reads
from kopfstand.pass_state.scene import Scene


class Site(NamedTuple):
    """The owner's own cluster, or another. The defaults are those of its own, and `Parent` explains them."""

    scene: Scene
    effects: Effects
    reads: Reads
    name: str = ""
    hub: str = ""
    via: str = ""
    # Goes around all that waits for its server.
    guard: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    @property
    def parent(self) -> Parent:
        """The owner, as the decisions about children there need it."""
        scene = self.scene
        return Parent(
            scene.operator,
            scene.handler,
            scene.owner.seen,
            scene.settings.protect_data,
            self.name,
            self.hub,
            self.via,
        )

    def children(self, kind: Kind) -> list[Snapshot]:
        """The owner's cached children of one kind: those that refer to it, and those that it has placed."""
        return [
            *self.reads.children_of(kind, self.scene.owner.seen.uid),
            *self.reads.children_of(kind, self.parent.name),
        ]
