"""One cluster, as a pass that has children there sees it."""

import contextlib
import dataclasses
from collections.abc import Callable

from kopfstand.decide.objects.parent import Parent
from kopfstand.effects.protocol import Effects
from kopfstand.model.kinds import Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.reads import Reads
from kopfstand.pass_state.scene import Scene


@dataclasses.dataclass(eq=False, slots=True)
class Site:
    """The owner's own cluster, or another. The defaults are those of its own, and `Parent` explains them."""

    scene: Scene
    effects: Effects
    reads: Reads
    name: str = ""
    hub: str = ""
    via: str = ""
    # Goes around all that waits for its server.
    guard: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    _parent: Parent | None = None

    @property
    def parent(self) -> Parent:
        """The owner, as the decisions about children there need it."""
        scene, seen = self.scene, self.scene.owner.seen
        if not self._parent or self._parent.owner is not seen:
            protect_data = scene.settings.protect_data
            self._parent = Parent(
                scene.operator, scene.handler, seen, protect_data, self.name, self.hub, self.via
            )
        return self._parent

    def children(self, *kinds: Kind) -> list[tuple[Kind, Snapshot]]:
        """The cached children of these kinds that refer to the owner, or that it has placed."""
        return self.reads.children_of(kinds, self.scene.owner.seen.uid, self.parent.name)
