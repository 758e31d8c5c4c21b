"""Taking stock of an owner's children in one cluster, to find those that a pass has left out."""

from collections.abc import Hashable, Iterable

from kopfstand.children.deletions import Deletions
from kopfstand.children.objects.claims import outliving_claims
from kopfstand.children.objects.site import Site
from kopfstand.children.objects.stored import StoredChild
from kopfstand.client.errors import NoSuchKind
from kopfstand.client.scope import Scope
from kopfstand.decide.gate import Action, Motive
from kopfstand.decide.marks import Marks, reconciler_of
from kopfstand.decide.objects.intent import Child
from kopfstand.decide.objects.workloads import needs_of, takes_port_of, used_by
from kopfstand.decide.pods import POD_MAKERS
from kopfstand.model.kinds import SERVICE, Key, Kind
from kopfstand.model.names import PLACED_LABEL
from kopfstand.model.placement import label_for
from kopfstand.model.selector import selector_of
from kopfstand.model.snapshot import Snapshot


class Inventory:
    """Compares what the cache or the server has with what the pass has stated so far."""

    def __init__(self, site: Site) -> None:
        self._scene, self._site, self._stated = site.scene, site, site.scene.journal.stated
        # Tells this cluster from others. With `self`, the journal would be part of a reference cycle.
        self._cluster = object()

    async def unstated(self) -> list[StoredChild]:
        """The owner's children that this pass has neither stated nor deleted."""
        handler, reads, uid = self._scene.handler, self._site.reads, self._scene.owner.seen.uid
        cached = self._site.children(*handler.owns)
        inherited = [
            await StoredChild.read(self._site, kind, child.key, child.uid)
            for kind in handler.owns
            for child in reads.inherited_by(kind, uid)
            if self._is_left_out(kind, child)
        ]
        found = await self.left_out(cached)
        found += [each for each in inherited if each and each.candidate.is_ours]
        needed = self._needed() if found else {}
        for at, each in enumerate(found):
            key = each.snapshot.key
            if workload := needed.get((key.namespace, f"{each.kind.name}/{key.name}")):
                found[at] = each._replace(candidate=each.candidate._replace(needed_by=workload))
        return found

    async def outliving(self) -> list[StoredChild]:
        """The children without a reference to their owner, as the server itself lists them."""
        handler, parent, found = self._scene.handler, self._site.parent, []
        for kind in handler.owns:
            if kind in handler.placed_kinds or self._site.reads.children_of([kind], parent.name):
                for namespace in handler.reach[kind].among([parent.owner.key.namespace]):
                    found += await self.placed_on_server(kind, namespace)
        return [*{child.snapshot.uid: child for child in found}.values(), *await outliving_claims(self._site)]

    def shows_orphaning(self) -> bool:
        """Whether the garbage collector has taken the reference off a child, for `--cascade=orphan`."""
        owner, reads = self._scene.owner.seen, self._site.reads
        stores = (reads.store_of(kind, owner.key.namespace) for kind in self._scene.handler.owns)
        return any(
            child.claimant == owner.uid and not child.placement and not Marks.of(child.parse()).is_kept
            for store in stores
            for child in map(store.objects.__getitem__, store.keys_in(owner.key.namespace))
        )

    def identity(self, kind: Kind, key: Key) -> Hashable:
        """What the journal knows a child in this cluster by, through whichever version it is named."""
        return self._cluster, kind.resource, key

    def _is_left_out(self, kind: Kind, child: Snapshot) -> bool:
        return (
            child.uid not in self._scene.journal.stated_uids
            and self.identity(kind, child.key) not in self._stated
            and self._scene.siblings.is_ours(reconciler_of(child))
        )

    async def left_out(self, cached: Iterable[tuple[Kind, Snapshot]]) -> list[StoredChild]:
        """Those of these children that the pass has not stated, and that are its to prune."""
        found = {child.uid: (kind, child) for kind, child in cached if self._is_left_out(kind, child)}
        return [child for each in found.values() if (child := await self.examined(*each))]

    async def examined(self, kind: Kind, cached: Snapshot) -> StoredChild | None:
        """A cached child as the gate must see it, or None if it turns out to have gone."""
        scene, child = self._scene, StoredChild.cached(self._site, kind, cached)
        # Without a mark, only the `managedFields` that the cache has dropped can show that it was adopted.
        is_in_doubt = scene.settings.protect_data and not Marks.of(cached.parse()).data
        if is_in_doubt and Deletions(scene, Motive.PRUNE).would(child.candidate).action is not Action.KEEP:
            return await child.reread()
        return child

    async def placed_on_server(self, kind: Kind, namespace: str) -> list[StoredChild]:
        """The children with the owner's placement, by a list that does not go through the cache."""
        site = self._site
        scope = Scope(kind, namespace, selector_of({PLACED_LABEL: label_for(site.parent.name)}).text)
        try:
            with site.guard():
                listed = [StoredChild.of(site, kind, item) async for item in site.effects.list(scope)]
        except NoSuchKind:
            return []
        return [child for child in listed if child.candidate.is_ours]

    def _needed(self) -> dict[tuple[str, str], str]:
        """The workloads and rolls in mid-rollout, by the namespace and name of what old pods need."""
        of_rolls = {
            (member.key.namespace, name): roll
            for roll, members in (self._scene.journal.rolling.items() if not self._site.name else ())
            for member in members
            for name in used_by(member.parse())
        }
        return of_rolls | {
            (change.key.namespace, name): change.kind.describe(change.key)
            for change in self._scene.journal.children.values()
            if change.after and change.cluster == self._site.name and change.kind.resource in POD_MAKERS
            for name in needs_of(change.after.parse(), self._scene.effects.now())
        }

    async def service_in_the_way(self, child: Child) -> Key | None:
        """A Service of this owner's that is not stated so far, and that has a port which a new one needs."""
        if await self._site.reads.cached_child(SERVICE, child.key):
            return None
        for _, other in self._site.children(SERVICE):
            if self._is_left_out(SERVICE, other) and takes_port_of(child.body, other.parse()):
                return other.key
        return None
