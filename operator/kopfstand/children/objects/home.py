"""The home of the children that are objects in a cluster."""

from collections.abc import Awaitable, Callable
from typing import Any

from kopfstand.children.objects.claimants import first_living
from kopfstand.children.objects.inventory import Inventory
from kopfstand.children.objects.leftovers import Leftovers
from kopfstand.children.objects.losses import forget_data
from kopfstand.children.objects.site import Site
from kopfstand.children.objects.stateful_sets import look_after
from kopfstand.children.objects.stored import StoredChild
from kopfstand.children.objects.writer import ChildWriter
from kopfstand.decide.gate import Candidate, Knowledge, Motive, decide
from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.intent import NO_OPTIONS, Child, Options, child_for, declared_kind, key_for
from kopfstand.decide.objects.ownership import claimants_of, earlier_owner, lost_mark
from kopfstand.decide.objects.pitfalls import pitfalls_of
from kopfstand.decide.objects.stepping import marked_as_stopped, protected_as_before
from kopfstand.decide.objects.write import is_plainly_current
from kopfstand.decide.pods import POD_MAKERS
from kopfstand.decide.problems import Problem, Trouble
from kopfstand.declarations.external import External
from kopfstand.effects.protocol import fetch
from kopfstand.model.codec.convert import body_of, load_child
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import CONFIG_MAP, SECRET, SERVICE, STATEFUL_SET, Key, Kind
from kopfstand.model.names import HELD_KEYS_ANNOTATION
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.explaining import Applying, note_unstatable
from kopfstand.pass_state.journal import Applied
from kopfstand.pass_state.result import ChildChange

# Stands in the journal for a child that is not stated, and that must not be pruned either.
_SPARED = object()


class ClusterHome:
    """One owner's children in one cluster. A child is one object, through whichever version it is named."""

    def __init__(self, site: Site) -> None:
        self._scene, self.site, self.leftovers = site.scene, site, Leftovers(site)
        self._stated, self.inventory = site.scene.journal.stated, Inventory(site)
        # Raises for as long as a workload that a step has stopped must stay so.
        self.before_restart: Callable[[], Awaitable[None]] | None = None

    async def apply(self, obj: Any, options: Options) -> Any:
        """Make the server have a child as stated, and return the live object."""
        cls = dict if isinstance(obj, dict) else type(obj)
        return load_child(cls, await self.state(obj, options, cls))

    async def restate(self, obj: Any, cls: type) -> None:
        """State a child otherwise than this pass already has, as a roll does when its turn has come."""
        child = child_for(obj, self.site.parent, NO_OPTIONS)
        del self._stated[self.inventory.identity(child.kind, child.key)]
        await self.state(obj, NO_OPTIONS, cls)

    async def state(self, obj: Any, options: Options, cls: type) -> Snapshot:
        """The same as `apply`, without loading the result."""
        scene = self._scene
        try:
            body = body_of(obj, "stated")
            # Most passes state what the last one did, and need not work out its intent again.
            mark = self._mark_of(body) if options == NO_OPTIONS else None
            is_revisited = mark is not None and scene.owner.seen.found_status is not None
            if is_revisited and (unchanged := await self._unchanged(obj, body, mark)):
                return unchanged
            child = child_for(obj, self.site.parent, options, body)
        except UsageError as error:
            note_unstatable(scene, error)
            raise
        stored = await self.state_child(child, cls)
        if stored.found_current == child.digest and not child.is_placed and child.kind != STATEFUL_SET:
            stored.found_stated = mark
        return stored

    async def state_child(self, child: Child, cls: type) -> Snapshot:
        """The same, for a child whose intent has been worked out."""
        scene = self._scene
        try:
            scene.siblings.claim((child.kind.resource, child.key), lambda: child.kind.describe(child.key))
        except UsageError as error:
            note_unstatable(scene, error)
            raise
        # This comes before the attempt, as a handler that catches the failure still wants the child.
        self._state(child)
        for reason, problem in pitfalls_of(child, scene.owner.seen.labels or {}):
            if reason not in scene.handler.warned_of:
                scene.handler.warned_of.add(reason)
                scene.journal.announce(reason, f"{child.kind.describe(child.key)} {problem}", warning=True)
        if child.kind == SERVICE and (other := await self.inventory.service_in_the_way(child)):
            message = (
                f"{SERVICE.describe(child.key)} waits until {SERVICE.describe(other)} has freed its port."
            )
            scene.journal.not_ready("ChildWaiting", message)
            scene.journal.run_after(30 if scene.status.is_settled else 0)
            # The handler goes on with the Service as it has stated it.
            unstored = child.body["metadata"] | {"uid": "", "resourceVersion": "0"}
            return Snapshot({**child.body, "metadata": unstored})
        if self.before_restart and await self._is_scaled_by_step(child):
            identity = self.inventory.identity(child.kind, child.key)
            with Applying(scene, identity, lambda: child.kind.describe(child.key)):
                await self.before_restart()
        stored = (await self._apply(child, cls)).stored
        scene.journal.stated_uids.add(stored.uid)
        return stored

    async def _is_scaled_by_step(self, child: Child) -> bool:
        live = await self.stored(child.kind, child.key) if child.kind.resource in POD_MAKERS else None
        return bool(live and Marks.of(live.parse()).scaled)

    def _mark_of(self, body: Json) -> int:
        """A hash of all that the intent of a child without options depends on."""
        owner = self._scene.owner.seen
        return hash((serialised(body), owner.uid, owner.inputs, self._scene.handler))

    async def _unchanged(self, obj: Any, body: Json, mark: int | None) -> Snapshot | None:
        """The cached child, if it was found current when just the same was stated. It counts as stated."""
        journal, parent = self._scene.journal, self.site.parent
        kind = declared_kind(obj, body, parent)
        key = key_for(kind, dict(body.get("metadata") or {}), parent)
        cached = await self.site.reads.cached_child(kind, key)
        identity = self.inventory.identity(kind, key)
        if not cached or cached.found_stated != mark or identity in self._stated:
            return None
        self._scene.siblings.claim((kind.resource, key), lambda: kind.describe(key))
        self._stated[identity] = cached.found_current
        journal.stated_uids.add(cached.uid)
        journal.note_child(ChildChange(kind, key, cached, cached, cluster=self.site.name))
        return cached

    def child_of_step(self, obj: Any, options: Options = NO_OPTIONS, uncached: Json | None = None) -> Child:
        """A child as a step of a workflow states it. Raises `UsageError` if it cannot.

        `uncached` is the object of its name, if the server has one and the cache does not.
        """
        if isinstance(obj, External):
            raise UsageError("a step cannot state an External: use ctx.apply in the handler, or run.call")
        parent = self.site.parent
        child = child_for(obj, parent, options)
        cached = self.site.reads.store_of(child.kind, child.key.namespace).objects.get(child.key)
        body = body_of(obj, "stated")
        if live := cached or (uncached and Snapshot(uncached)):
            body, options = protected_as_before(body, live, options, parent.protect_data)
            child = child_for(body, parent, options)
        identity = self.inventory.identity(child.kind, child.key)
        if identity not in self._stated and (marked := marked_as_stopped(child, body, bool(live))):
            child = child_for(marked, parent, options)
        if self._stated.get(identity, child.digest) != child.digest:
            raise UsageError(
                f"{child.kind.describe(child.key)} is stated before the workflow and differently in its "
                "step, and each would undo the other on every pass: state it after ctx.workflow"
            )
        return child

    async def apply_for_step(self, obj: Any, options: Options = NO_OPTIONS) -> ChildChange:
        """Apply a child without counting it as stated, so that the handler can state it otherwise later."""
        child = self.child_of_step(obj, options)
        # A predecessor's child lacks our label, and so may one of our own.
        may_exist = options.update != "never" and not await self.cached(child.kind, child.key)
        uncached = await fetch(self.site.effects, child.kind, child.key) if may_exist else None
        child = self.child_of_step(obj, options, uncached)
        return await self._apply(child, self._scene.handler.owns[child.kind])

    async def cached(self, kind: Kind, key: Key) -> Snapshot | None:
        """One of the operator's children, as the cache has it."""
        return await self.site.reads.cached_child(kind, key) if kind in self.site.parent.kinds.owns else None

    async def stored(self, kind: Kind, key: Key) -> Snapshot | None:
        """The same, or else the server's object of that name. A predecessor's child is not cached."""
        if cached := await self.cached(kind, key):
            return cached
        live = await fetch(self.site.effects, kind, key)
        return Snapshot(live, self._scene.handler.field_manager) if live else None

    def spare(self, kind: Kind, key: Key) -> None:
        """Keep a child that is not stated from being pruned by this pass."""
        self._stated.setdefault(self.inventory.identity(kind, key), _SPARED)

    async def to_delete(self, obj: Any) -> StoredChild | None:
        """The child that `obj` names, which this pass cannot state later. A uid in `obj` must match."""
        parent, body = self.site.parent, body_of(obj, "stated")
        kind, metadata = declared_kind(obj, body, parent), dict(body.get("metadata") or {})
        key = key_for(kind, metadata, parent)
        is_stated = self._stated.setdefault(self.inventory.identity(kind, key), None) is not None
        child = await StoredChild.read(self.site, kind, key, metadata.get("uid") or "")
        if not child:
            await forget_data(self.site, kind, key)
            return None
        is_ours = child.candidate.is_ours or await self._is_left_to_us(child)
        return child._replace(candidate=child.candidate._replace(is_stated=is_stated, is_ours=is_ours))

    async def _is_left_to_us(self, child: StoredChild) -> bool:
        """Whether an object is an earlier owner's orphan, which this one could take by stating it."""
        parent, stored = self.site.parent, child.snapshot
        if parent.hub or stored.key.namespace != parent.owner.key.namespace:
            return False
        if stored.placement or stored.claimant in (None, parent.owner.uid):
            return False
        live = stored.parse()
        if not (earlier_owner(live, parent.operator) and stored.is_written_by(parent.handler.field_manager)):
            return False
        return not await first_living(self._scene, claimants_of(child.kind, live, parent))

    def _state(self, child: Child) -> None:
        identity = self.inventory.identity(child.kind, child.key)
        if (earlier := self._stated.setdefault(identity, child.digest)) is _SPARED:
            earlier = self._stated[identity] = child.digest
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

    async def _apply(self, child: Child, cls: type) -> ChildChange:
        journal, is_owner_deleting = self._scene.journal, self._scene.owner.seen.deleting
        identity = self.inventory.identity(child.kind, child.key)

        def name() -> str:
            return self.site.parent.describe(child.kind, child.key)

        with Applying(self._scene, identity, name):
            change = await self._converge(child)
        journal.note_child(change)
        journal.applied.append(Applied(child, cls, self.site.name, change.before))
        stored = change.stored
        if child.kind == STATEFUL_SET:
            with Applying(self._scene, identity, name):
                await look_after(self.site, child, stored)
        if child.kind in (SECRET, CONFIG_MAP) and HELD_KEYS_ANNOTATION.encode() in stored.body:
            self._hold_keys(child, stored)
        if stored.deleting and not is_owner_deleting:
            message = f"{name()} is being deleted, and is made anew once it has gone."
            journal.not_ready("ChildTerminating", message)
            # One that we are only about to adopt is not watched, so nothing would tell us that it has gone.
            if not stored.owner:
                journal.problems.append(Problem(Trouble.FAILED, "ChildTerminating", message, identity))
        elif not stored.deleting and (lost := lost_mark(child, stored, is_owner_deleting)):
            message = (
                f"{child.kind.describe(child.key)} was stored without {lost}, so the operator cannot look "
                "after it. A webhook must not remove that."
            )
            journal.problems.append(Problem(Trouble.FAILED, "ChildNotWatched", message, identity))
        return change

    def _hold_keys(self, child: Child, stored: Snapshot) -> None:
        for key in filter(None, (Marks.of(stored.parse()).held_keys or "").split(",")):
            name = f"the key {key} of {self.site.parent.describe(child.kind, child.key)}"
            candidate = Candidate(
                f"{stored.uid}#{key}", name, is_kept=child.options.keep, data="it was generated"
            )
            self._scene.journal.note_decision(decide(candidate, Motive.PRUNE, Knowledge(protect_data=True)))

    async def _converge(self, child: Child) -> ChildChange:
        owner, cached = self._scene.owner.seen, await self.site.reads.cached_child(child.kind, child.key)
        # An object with no reference to this owner can wake it only as a read does.
        lacks_reference = cached and (not cached.owner or cached.owner.uid != owner.uid)
        if child.options.orphan or child.is_placed or lacks_reference:
            self.site.reads.track_child(child.kind, child.key)
        # For a child without options, the digest covers all that we compare. A snapshot is of one version,
        # so it can remember that it has matched this digest.
        memo = cached if child.is_plain and not owner.deleting else None
        if memo and (memo.found_current == child.digest or is_plainly_current(child, memo, self.site.parent)):
            memo.found_current = child.digest
            return ChildChange(child.kind, child.key, memo, memo, cluster=self.site.name)
        change = await ChildWriter(child, self.site, self.leftovers).converge(cached)
        if (
            memo
            and change.after is memo
            and not memo.deleting
            and (child.kind == SECRET or not change.written)
        ):
            memo.found_current = child.digest
        return change
