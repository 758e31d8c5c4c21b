"""The home of one owner's children in another cluster.

Each child is in the record before it is written, and leaves it only when that cluster's server has shown it
to be gone, or to be another's. An orphan is never in it, since nothing is owed to one.
"""

import contextlib
from collections.abc import Callable, Iterable

from kopfstand.children.objects.home import ClusterHome
from kopfstand.children.objects.site import Site
from kopfstand.children.objects.stored import StoredChild
from kopfstand.client.errors import NoSuchKind
from kopfstand.decide.objects.intent import Child
from kopfstand.model.kinds import Kind
from kopfstand.pass_state.result import ChildChange
from kopfstand.status.record import ClusterEntry, RemoteChild


class RemoteHome(ClusterHome):
    """`entry` says under which identity the record has this cluster."""

    def __init__(self, site: Site, entry: ClusterEntry) -> None:
        super().__init__(site)
        self.entry = entry
        self._converged: set[RemoteChild] = set()

    @property
    def applied(self) -> set[RemoteChild]:
        """The children that this pass has stated, and brought up to date."""
        return set(filter(self._is_stated, self._converged))

    async def unstated(self) -> list[StoredChild]:
        """Those that the record has, and those that the watches show, as after a restore without status."""
        reads, owns = self.site.reads, self._scene.handler.remote.owns
        unstated = [each for each in self._recorded if not self._is_stated(each)]
        found = {}
        for each in unstated:
            cached = await reads.cached_child(each.kind, each.key) if each.kind in owns else None
            # Only the server can say that it has gone.
            found[each] = await (self.inventory.examined(each.kind, cached) if cached else self._find(each))
        placed = [
            (kind, child)
            for kind, namespace in self._places()
            if kind in owns
            for child in reads.placed_by(kind, namespace, self.site.parent.name)
            if RemoteChild(kind=kind, key=child.key) not in found
        ]
        return await self._take_stock(unstated, [*found.values(), *await self.inventory.left_out(placed)])

    async def outliving(self) -> list[StoredChild]:
        """All of them, as the server itself shows them, with the one that was stated last first."""
        recorded = self._recorded
        found = [await self._find(each) for each in reversed(recorded)]
        for kind, namespace in self._places():
            found += await self.inventory.placed_on_server(kind, namespace)
        if staying := await self._take_stock(recorded, found):
            for kind, namespace in self._places():
                if kind in self._scene.handler.remote.owns:
                    self.site.reads.placed_by(kind, namespace, self.site.parent.name)
        return staying

    async def is_same_cluster_as(self, earlier: ClusterEntry) -> bool:
        """Whether this cluster has a child that was written through the address of an earlier entry."""
        for each in earlier.children:
            child = await self._find(each)
            if child and child.snapshot.placement and child.snapshot.placement.via == earlier.server:
                return child.candidate.is_ours
        return False

    @property
    def _recorded(self) -> tuple[RemoteChild, ...]:
        return self._scene.recorder.current.children_in(self.entry)

    def _is_stated(self, child: RemoteChild) -> bool:
        return bool(self._stated.get(self.inventory.identity(child.kind, child.key)))

    def _places(self) -> Iterable[tuple[Kind, str]]:
        return dict.fromkeys((each.kind, each.key.namespace) for each in self._recorded)

    async def _find(self, child: RemoteChild) -> StoredChild | None:
        with contextlib.suppress(NoSuchKind):
            return await StoredChild.read(self.site, child.kind, child.key)
        return None

    async def _take_stock(
        self, looked_for: Iterable[RemoteChild], found: Iterable[StoredChild | None]
    ) -> list[StoredChild]:
        """Make the record agree with what was found, and return those that are ours to delete."""
        ours = {
            child.snapshot.uid: child
            for child in found
            if child and child.candidate.is_ours and not child.candidate.is_orphan
            if child.snapshot.uid not in self._scene.journal.stated_uids
        }
        present = [RemoteChild(kind=child.kind, key=child.snapshot.key) for child in ours.values()]
        gone = set(looked_for).difference(present)
        await self._record(lambda recorded: [each for each in (*recorded, *present) if each not in gone])
        return list(ours.values())

    async def _converge(self, child: Child) -> ChildChange:
        self._scene.recorder.require_usable("a child in another cluster")
        child.kind.path(*child.key)  # This raises for a name that could never be looked up again.
        listed = RemoteChild(kind=child.kind, key=child.key)
        # A cluster that we have never reached has nothing of ours, and must not hold up the owner's deletion.
        await self.site.reads.cached_child(child.kind, child.key)
        if not child.options.orphan and listed not in self._recorded:
            await self._record(lambda recorded: [*recorded, listed])
        with self.site.guard():
            change = await super()._converge(child)
        if child.options.orphan:
            await self._record(lambda recorded: [each for each in recorded if each != listed])
        self._converged.add(listed)
        return change

    async def _record(self, edit: Callable[[tuple[RemoteChild, ...]], Iterable[RemoteChild]]) -> None:
        await self._scene.recorder.change(
            lambda record: record.with_children(self.entry, edit(record.children_in(self.entry)))
        )
