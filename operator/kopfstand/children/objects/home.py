"""The home of the children that are objects in a cluster."""

import contextlib
from collections.abc import Iterable
from typing import Any

from kopfstand.cache.bodies import fetch
from kopfstand.cache.cache import Cache
from kopfstand.children.deletions import Deletions
from kopfstand.children.objects.intent import NO_OPTIONS, Child, Options, child_for, declared_kind, key_for
from kopfstand.children.objects.leftovers import Leftovers
from kopfstand.children.objects.ownership import Ownership, lost_mark
from kopfstand.children.objects.pitfalls import warn_of_pitfalls
from kopfstand.children.objects.refusals import is_namespace_terminating
from kopfstand.children.objects.site import Site
from kopfstand.children.objects.stepping import protected_as_before
from kopfstand.children.objects.stored import StoredChild
from kopfstand.children.objects.writer import ChildWriter
from kopfstand.client.api import Scope
from kopfstand.client.errors import ApiError, NoSuchKind, NotFound
from kopfstand.declarations.external import External
from kopfstand.model.codec.convert import body_of, load_child
from kopfstand.model.data import mark_of
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.names import PLACED_LABEL
from kopfstand.model.placement import label_for, owner_name
from kopfstand.model.selector import selector_of
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.finalizer import release_command
from kopfstand.pass_state.gate import Action, Motive
from kopfstand.pass_state.result import ChildChange
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import NotReady, outcome_of_error


class ClusterHome:
    """One owner's children in one cluster. A child is one object, through whichever version it is named."""

    def __init__(self, scene: Scene, site: Site, cache: Cache) -> None:
        self._scene, self.site, self._deletions = scene, site, Deletions(scene)
        self._ownership, self._leftovers = Ownership(scene, site, cache), Leftovers(scene, site)
        # The digest of each child that is stated, by its resource and key. None is one that is deleted.
        self._stated: dict[tuple[str, Key], str | None] = {}
        self._spared: set[tuple[str, Key]] = set()

    async def apply(self, obj: Any, options: Options) -> Any:
        """Make the server have a child as stated, and return the live object."""
        scene, journal = self._scene, self._scene.journal
        try:
            child = child_for(obj, scene, self.site, options)
        except UsageError as error:
            journal.note_unstatable(error)
            raise
        # This comes before the attempt, as a handler that catches the failure still wants the child.
        self._state(child)
        warn_of_pitfalls(child, scene)
        change = await self._apply(child)
        assert change.after
        self._scene.journal.stated_uids.add(change.after.uid)
        return load_child(dict if isinstance(obj, dict) else type(obj), change.after.body)

    def child_of_step(
        self, obj: Any, options: Options = NO_OPTIONS, uncached: Snapshot | None = None
    ) -> Child:
        """A child as a step of a workflow states it. Raises `UsageError` if it cannot.

        `uncached` is the object of its name, if the server has one and the cache does not.
        """
        scene = self._scene
        if isinstance(obj, External):
            raise UsageError("a step cannot state an External: use ctx.apply in the handler, or run.call")
        child = child_for(obj, scene, self.site, options)
        if live := self.site.reads.peek_at_child(child.kind, child.key) or uncached:
            body = body_of(obj, "stated")
            options = protected_as_before(body, self._as_marked(live), options, scene.protect_data)
            child = child_for(body, scene, self.site, options)
        if self._stated.get((child.kind.resource, child.key), child.digest) != child.digest:
            raise UsageError(
                f"{child.kind.describe(child.key)} is stated before the workflow and differently in its "
                "step, and each would undo the other on every pass: state it after ctx.workflow"
            )
        return child

    async def apply_for_step(self, obj: Any, options: Options = NO_OPTIONS) -> ChildChange:
        """Apply a child without counting it as stated, so that the handler can state it otherwise later."""
        child, api = self.child_of_step(obj, options), self.site.api
        # A predecessor's child lacks our label, and so may one of our own.
        may_exist = options.update != "never" and not await self.cached(child.kind, child.key)
        uncached = await fetch(api, child.kind, child.key) if api and may_exist else None
        return await self._apply(self.child_of_step(obj, options, uncached))

    async def cached(self, kind: Kind, key: Key) -> Snapshot | None:
        """One of the operator's children, as the cache has it."""
        return await self.site.reads.cached_child(kind, key) if kind in self._scene.handler.owns else None

    def spare(self, kind: Kind, key: Key) -> None:
        """Keep a child that is not stated from being pruned by this pass."""
        self._spared.add((kind.resource, key))

    def _as_marked(self, live: Snapshot) -> Snapshot:
        """A child with the marks by which a step knows the handler's options. A stored one has them."""
        return live

    async def _apply(self, child: Child) -> ChildChange:
        scene, journal = self._scene, self._scene.journal
        identity, name = (self.site.name, child.kind, child.key), self.site.describe(child.kind, child.key)
        journal.unsettled.pop(identity, None)
        try:
            change = await self._converge(child)
        except BaseException as error:
            why = outcome_of_error(error)
            journal.unsettled[identity] = (
                "ChildNotApplied",
                f"{name} could not be applied. {why.message or why.reason}",
            )
            raise
        journal.note_child(change)
        assert change.after
        if change.after.deleting and not scene.owner.seen.deleting:
            terminating = "ChildTerminating", f"{name} is being deleted, and is made anew once it has gone."
            journal.not_ready(*terminating)
            # One that we are only about to adopt is not watched, so nothing would tell us that it has gone.
            if not change.after.owner:
                journal.unsettled[identity] = terminating
        return change

    async def unstated(self) -> list[StoredChild]:
        """The owner's children that this pass has neither stated nor deleted."""
        scene, reads = self._scene, self.site.reads
        cached = [
            (kind, child)
            for kind in scene.handler.owns
            for child in reads.children_of(kind, scene.owner.seen.uid)
        ]
        for kind in scene.handler.placed_kinds:
            cached += [(kind, child) for child in reads.placed_by(kind, "", self._owner_name)]
        inherited = [
            await self._read(kind, child.key, child.uid)
            for kind in scene.handler.owns
            for child in reads.inherited_by(kind, scene.owner.seen.uid)
            if child.uid not in scene.journal.stated_uids and self._is_left_out(kind, child.key)
        ]
        return [
            *await self._left_out(cached),
            *(each for each in inherited if each and each.candidate.is_ours),
        ]

    async def outliving(self) -> list[StoredChild]:
        """The children without a reference to their owner, as the server itself lists them."""
        handler = self._scene.handler
        found = []
        for kind in handler.placed_kinds:
            self.site.reads.placed_by(kind, "", self._owner_name)
            for namespace in handler.reach[kind].among([]):
                found += await self._placed_on_server(kind, namespace)
        return list({child.snapshot.uid: child for child in found}.values())

    async def conclude(self) -> None:
        """Tell of what an earlier operator has left."""
        await self._leftovers.announce()

    async def to_delete(self, obj: Any) -> StoredChild | None:
        """The child that `obj` names. If `obj` was read, a newer object of its name does not count."""
        scene, body = self._scene, body_of(obj, "stated")
        kind, metadata = declared_kind(obj, body, scene.handler, self.site), dict(body.get("metadata") or {})
        key = key_for(kind, metadata, scene, self.site)
        is_stated = self._stated.setdefault((kind.resource, key), None) is not None
        if not (child := await self._read(kind, key, metadata.get("uid") or "")):
            return None
        return child._replace(candidate=child.candidate._replace(is_stated=is_stated))

    async def require_known(self) -> None:
        """Note in the journal if some kind of child cannot be watched where the owner has its children."""
        for kind in self._scene.handler.owns:
            # The journal has the reason, and a kind that the cluster lacks has no children.
            with contextlib.suppress(NotReady):
                await self.site.reads.require_children(kind)

    def forget_stated(self) -> None:
        """Count no child as stated any more."""
        self._stated.clear()
        self._scene.journal.stated_uids.clear()
        self._spared.clear()

    @property
    def _owner_name(self) -> str:
        return owner_name(self._scene.owner.kind, self._scene.owner.seen.key)

    async def _left_out(self, cached: Iterable[tuple[Kind, Snapshot]]) -> list[StoredChild]:
        found = {
            child.uid: (kind, child)
            for kind, child in cached
            if child.uid not in self._scene.journal.stated_uids and self._is_left_out(kind, child.key)
        }
        examined = [await self._examined(kind, child) for kind, child in found.values()]
        return [child for child in examined if child]

    async def _placed_on_server(self, kind: Kind, namespace: str) -> list[StoredChild]:
        if not (api := self.site.api):
            return []
        scope = Scope(kind, namespace, selector_of({PLACED_LABEL: label_for(self._owner_name)}).text)
        try:
            with self.site.guard():
                listed = [item async for items, _ in api.pages(scope) for item in items]
        except NoSuchKind:
            return []
        return [child for item in listed if (child := self._stored(kind, item)).candidate.is_ours]

    def _stored(self, kind: Kind, live: Json) -> StoredChild:
        scene = self._scene
        return StoredChild.of(scene, self.site, kind, Snapshot(live, scene.handler.field_manager), live)

    def _is_left_out(self, kind: Kind, key: Key) -> bool:
        return (kind.resource, key) not in self._stated and (kind.resource, key) not in self._spared

    def _state(self, child: Child) -> None:
        earlier = self._stated.setdefault((child.kind.resource, child.key), child.digest)
        if earlier is None:
            raise UsageError(
                f"{child.kind.describe(child.key)} was deleted and applied in one pass, which would happen "
                "again on every pass: apply it only in a pass that does not delete it"
            )
        if earlier != child.digest:
            raise UsageError(
                f"{child.kind.describe(child.key)} was applied twice in one pass, differently, and each "
                f"would undo the other: apply it once, or give each child its own metadata.name"
            )

    async def _converge(self, child: Child) -> ChildChange:
        scene, owner = self._scene, self._scene.owner
        cached = await self.site.reads.cached_child(child.kind, child.key)
        # An object with no reference to this owner can wake it only as a read does.
        if (
            child.options.orphan
            or child.is_placed
            or (cached and (not cached.owner or cached.owner.uid != owner.seen.uid))
        ):
            self.site.reads.track_child(child.kind, child.key)
        try:
            change = await ChildWriter(child, scene, self.site, self._ownership, self._leftovers).converge(
                cached
            )
        except ApiError as error:
            if not is_namespace_terminating(error):
                raise
        else:
            self._note_if_unmarked(child, change)
            return change
        message = f"{child.kind.describe(child.key)} cannot be created, since its namespace is terminating."
        if owner.seen.deleting:
            command = release_command(scene.operator.name, owner.kind, *owner.seen.key)
            message += f" So cleanup cannot finish. Do its work by hand, and then run `{command}`."
        raise NotReady("NamespaceTerminating", message)

    def _note_if_unmarked(self, child: Child, change: ChildChange) -> None:
        scene, after = self._scene, change.after
        if after and not after.deleting and (lost := lost_mark(child, after, scene.owner.seen.deleting)):
            scene.journal.unsettled[change.cluster, change.kind, change.key] = (
                "ChildNotWatched",
                f"{change.kind.describe(change.key)} was stored without {lost}, so the operator cannot look "
                "after it. A webhook must not remove that.",
            )

    async def _read(self, kind: Kind, key: Key, uid: str) -> StoredChild | None:
        assert self.site.api
        try:
            with self.site.guard():
                return self._stored(kind, await self.site.api.get_same(kind, key, uid))
        except NotFound:
            return None

    async def _examined(self, kind: Kind, cached: Snapshot) -> StoredChild | None:
        scene, live = self._scene, cached.parse()
        child = StoredChild.of(scene, self.site, kind, cached, live)
        # Without a mark, only the `managedFields` that the cache has dropped can show that it was adopted.
        is_in_doubt = scene.protect_data and not mark_of(live)
        if is_in_doubt and self._deletions.would(child.candidate, Motive.PRUNE).action is Action.DELETE:
            return await child.reread()
        return child
