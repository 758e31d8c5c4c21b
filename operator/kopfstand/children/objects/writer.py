"""Making the server have one child as it was stated, by the writes that `decide/objects/write.py` names.

Each write carries the version that it was decided on. So it cannot land on an object that has changed
hands, and its answer cannot hide someone else's change from the owner.
"""

import contextlib

from kopfstand.children.deletions import Deletions
from kopfstand.children.objects.claimants import first_living
from kopfstand.children.objects.leftovers import Leftovers
from kopfstand.children.objects.losses import recorded_data, require_no_loss
from kopfstand.children.objects.obstacles import Obstacles
from kopfstand.children.objects.pods import pods_selected_by
from kopfstand.children.objects.site import Site
from kopfstand.children.objects.stored import StoredChild
from kopfstand.client.conflicts import retry_on_conflict
from kopfstand.client.errors import AlreadyExists, ApiError, Conflict, Forbidden, Invalid, is_outage
from kopfstand.client.redaction import redacted
from kopfstand.decide.gate import Action, Motive
from kopfstand.decide.holdings import what_is_missing
from kopfstand.decide.marks import Marks
from kopfstand.decide.objects import refusals
from kopfstand.decide.objects.admitted import outline_of
from kopfstand.decide.objects.intent import Child, ownable
from kopfstand.decide.objects.merge import Departure, Merge, Part, departures
from kopfstand.decide.objects.ownership import (
    claimants_of,
    earlier_owner,
    is_of_a_namesake,
    marks_patch,
    why_not_free,
)
from kopfstand.decide.objects.replicas import with_replicas_kept, with_room_for
from kopfstand.decide.objects.takeover import claimed, taken_over
from kopfstand.decide.objects.workloads import fitted_to
from kopfstand.decide.objects.write import Seen, Write, as_written, is_unchanged_on, next_write
from kopfstand.effects.protocol import fetch
from kopfstand.model.data import data_in
from kopfstand.model.fields import contested, without_emptied
from kopfstand.model.json import Json
from kopfstand.model.kinds import STATEFUL_SET
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.past import require_known_past
from kopfstand.pass_state.result import ChildChange, Rival
from kopfstand.status.outcome import ChildNotOwned, NotReady

# No object has this version. An apply that states it can create an object, but never change one.
_ONLY_IF_ABSENT = {"resourceVersion": "1"}


class ChildWriter:
    """One call of `ctx.apply`."""

    def __init__(self, stated: Child, site: Site, leftovers: Leftovers) -> None:
        self._stated, self._site, self._leftovers, self._parent = stated, site, leftovers, site.parent
        self._scene, self._effects, self._manager = site.scene, site.effects, site.scene.handler.field_manager
        self._store = site.reads.store_of(stated.kind, stated.key.namespace)
        # The object as it was last read or written, whose values no error may quote.
        self._live: Json = {}
        # Why the gate has refused to make the child anew, as a sentence for the end of the server's refusal.
        self._not_recreated = ""
        self._has_fetched = False

    async def converge(self, cached: Snapshot | None) -> ChildChange:
        """Raises `ChildNotOwned`, or an `ApiError` that names the refused fields and none of their values."""
        scene, subject = self._scene, self._stated.kind.describe(self._stated.key)
        seen = self._seen(cached, cached.parse(), is_whole=False) if cached else None
        try:
            return await retry_on_conflict(self._write_onto, seen, self._fetch)
        except ApiError as error:
            if is_outage(error):
                raise
            if refusals.is_namespace_terminating(error):
                message = f"{subject} cannot be created, since its namespace is terminating."
                if scene.owner.seen.deleting:
                    command = scene.release_command()
                    message += f" So cleanup cannot finish. Do its work by hand, and then run `{command}`."
                raise NotReady("NamespaceTerminating", message) from None
            safe = redacted(error, subject, self._stated.body, self._live)
            if self._not_recreated:
                safe.args = (f"{str(safe).rstrip('.')}.{self._not_recreated}",)
            raise safe from None

    def _seen(self, snapshot: Snapshot, live: Json, is_whole: bool) -> Seen:
        self._live = live
        return Seen.by(self._parent, snapshot, live, is_whole, self._store.admitted.get(snapshot.key))

    async def _fetch(self) -> Seen | None:
        """The whole object. Raises `ChildNotOwned` unless this owner may have it."""
        child, parent = self._stated, self._parent
        self._has_fetched = True
        if not (live := await fetch(self._effects, child.kind, child.key)):
            return None
        seen = self._seen(Snapshot(live, *parent.operator.child_managers), live, is_whole=True)
        if not seen.is_ours:
            living = await first_living(self._scene, claimants_of(child.kind, live, parent))
            is_beside = child.key.namespace == parent.owner.key.namespace
            if recorded_data(self._site, child.kind, child.key) and is_beside:
                # Someone has brought the owner's data back.
                child = child._replace(options=child.options._replace(adopt=True))
            if refusal := why_not_free(child, live, parent, living):
                raise ChildNotOwned(refusal)
        return seen

    async def _write_onto(self, seen: Seen | None) -> ChildChange:
        entry = recorded_data(self._site, self._stated.kind, self._stated.key)
        if entry and (part := what_is_missing(entry, self._stated, seen.live if seen else None)) is not None:
            if not self._has_fetched:
                return await self._write_onto(await self._fetch())
            await require_no_loss(self._site, self._stated, entry, part)
        child = as_written(self._stated, seen, self._parent)
        if not seen:
            return self._change(None, await self._create(self._as_remade(child)), child.digest)
        child = fitted_to(seen.live, child, self._effects.now())
        write = next_write(child, seen, self._parent)
        if write is Write.PROBE:
            probed = seen._replace(is_as_admitted=await self._probe(child, seen))
            write = next_write(child, probed, self._parent)
        if write is Write.APPLY:
            await self._scene.owner.require_living()
            with contextlib.suppress(Invalid):  # The whole object will show what is in the way.
                return self._change(seen.snapshot, await self._apply(child.body, seen.snapshot), child.digest)
        if write in (Write.FETCH, Write.APPLY):
            return await self._write_onto(await self._fetch())
        if write in (Write.MARK, Write.REPAIR):
            return await self._rewrite(child, seen, write)
        if write is Write.ACCEPT:
            self._store.admitted[child.key] = outline_of(child, seen.live, seen.owned)
        return self._change(seen.snapshot, seen.snapshot)

    def _as_remade(self, child: Child) -> Child:
        """A child whose old object has gone only after the pass that deleted it still gets its values."""
        memory, place = self._scene.memory, (self._site.name, child.kind, child.key)
        if not (old := memory.remaking.get(place)):
            return child
        return child.onto(old.parse(), Marks.of(child.body).data)

    async def _create(self, child: Child) -> Snapshot:
        owner = await self._scene.owner.require_living()
        is_in_foreground = owner.deleting and "foregroundDeletion" in owner.finalizers
        if is_in_foreground and not (child.options.orphan or child.is_placed):
            waiting = f"{child.kind.describe(child.key)} waits until the other children have been deleted."
            raise NotReady("Deleting", waiting, after=1)
        body = child.body
        if child.kind == STATEFUL_SET and child.options.update == "recreate":
            # The rights in another cluster are not generated.
            with contextlib.suppress(*[Forbidden] if self._site.name else ()):
                body = with_room_for(await pods_selected_by(self._effects, body), child)
        created = await self._write("apply", {**body, "metadata": body["metadata"] | _ONLY_IF_ABSENT})
        self._remember_old(None)
        return created

    def _remember_old(self, old: Snapshot | None) -> None:
        memory, place = self._scene.memory, (self._site.name, self._stated.kind, self._stated.key)
        if old or place in memory.remaking:
            remaking = {where: each for where, each in {**memory.remaking, place: old}.items() if each}
            self._scene.memory = memory._replace(remaking=remaking)

    async def _probe(self, child: Child, seen: Seen) -> bool:
        """Whether a dry run of our apply falls short of the intent in just the way that the object does."""
        body = self._guarded(child.body, seen.snapshot)
        try:
            preview = await self._effects.preview("apply", child.kind, child.key, body)
        except Invalid:
            return False
        would_own = Snapshot(preview, self._manager).applied_by(self._manager)
        return outline_of(child, preview, would_own) == outline_of(child, seen.live, seen.owned)

    async def _rewrite(self, child: Child, seen: Seen, write: Write) -> ChildChange:
        before, live, parent = seen.snapshot, seen.live, self._parent
        # A child without a controller may have been orphaned just now, by a deletion that we have yet to see.
        await self._scene.owner.require_living(ask_server=not before.owner)
        subject = parent.describe(child.kind, child.key)
        is_anothers_data = child.is_data and not seen.is_ours
        if is_anothers_data and earlier_owner(live, parent.operator) not in (None, parent.owner.uid):
            await require_known_past(self._scene, subject)
        if is_of_a_namesake(live, parent):
            others = [each for each in live["metadata"]["ownerReferences"] if not each.get("controller")]
            await self._patch_metadata({"ownerReferences": others}, before.version)
            live = self._live
            seen = self._seen(Snapshot(live, *parent.operator.child_managers), live, is_whole=True)
        if write is Write.MARK:
            after = await self._patch_metadata(
                marks_patch(child, live, parent.owner.uid), seen.snapshot.version
            )
        else:
            await self._leftovers.look_at(child, live)
            after = await self._repair(child, seen)
        if not seen.is_ours:
            self._scene.journal.announce("Adopted", f"Took over {subject}, which had no owner.")
        stored, owned = after.parse(), after.applied_by(self._manager)
        # If our write has left an unchanged child unlike the intent, a webhook did that. We remember it.
        if seen.is_ours and is_unchanged_on(child, seen, parent) and not child.is_current(stored, owned):
            self._store.admitted[child.key] = outline_of(child, stored, owned)
        rivals = tuple(
            Rival(entry.get("manager", ""), field)
            for entry in live["metadata"].get("managedFields", ())
            for field in contested(ownable(child.body), entry.get("fieldsV1", {}), seen.owned)
        )
        return self._change(before, after, child.digest, rivals)

    async def _repair(self, child: Child, seen: Seen) -> Snapshot:
        live, parent = seen.live, self._parent
        if seen.is_inherited:
            taken = taken_over(live, parent.operator.earlier_managers, self._manager, parent.owner.uid)
            live = await self._reassign(live, taken["metadata"]["managedFields"])
            subject = parent.describe(child.kind, child.key)
            self._scene.journal.announce("TakenOver", f"Took over {subject} from the earlier operator.")
        owned = Snapshot(live, self._manager).applied_by(self._manager)
        kept = with_replicas_kept(child, parent.kinds.owns[child.kind], live, owned)
        body = kept if kept and await self._effects.can_scale(child.kind) else child.body
        obstacles = Obstacles(self._effects, child, Merge(live, body, self._manager))
        leaving = list(departures(live, body, owned))
        try:
            return await self._apply_without(await obstacles.aliases(leaving), body, leaving, live)
        except Invalid as error:
            if refusals.is_about_size(error):
                raise
            # If the child would be refused even as a new object, then that is the refusal to report.
            is_valid_as_new = await self._try_as_new(child, error)
            if not refusals.says_immutable(error):
                if self._live is not live:
                    raise Conflict("its managedFields have changed", code=409) from None
                if parts := await obstacles.behind_refusal():
                    aliases = await obstacles.aliases(leaving, parts)
                    return await self._apply_without(parts + aliases, body, leaving, live)
            if is_valid_as_new and child.options.update == "recreate":
                return await self._recreate(child, live, error)
            raise

    async def _apply_without(
        self, parts: list[Part], body: Json, leaving: list[Departure], live: Json
    ) -> Snapshot:
        dropped = [departure.path for departure in leaving if departure.dropped]
        entries = claimed(live, self._manager, [part.path for part in parts], dropped)
        if entries != live["metadata"].get("managedFields", []):
            live = await self._reassign(live, entries)
        after = await self._apply(body, Snapshot(live, self._manager))
        if parts:
            fields, subject = ", ".join(part.field for part in parts), self._stated.kind.describe(after.key)
            message = f"Removed {fields} from {subject}, as that was in the way."
            self._scene.journal.announce("FieldsCleared", message)
        return after

    async def _try_as_new(self, child: Child, refusal: Invalid) -> bool:
        """Whether a dry run shows that the child could be created. Raises if the child itself is at fault."""
        try:
            await self._effects.preview("create", child.kind, child.key, child.body)
        except (AlreadyExists, Invalid) as error:
            if not refusals.is_name_taken(error):
                raise
        except ApiError as error:
            # A quota that the present object fills, say. It matters only if that object is about to go.
            if is_outage(error) or (child.options.update == "recreate" and refusals.says_immutable(refusal)):
                raise
            return False
        return True

    async def _recreate(self, child: Child, live: Json, refusal: Invalid) -> Snapshot:
        stored = StoredChild.of(self._site, child.kind, live)
        candidate = stored.candidate._replace(
            is_stated=True,
            is_kept=child.options.keep,
            is_orphan=stored.candidate.is_orphan or bool(child.options.orphan),
            data=stored.candidate.data or data_in(child.kind, child.body, Marks.of(child.body).data),
            intent_changed=child.has_changed_since(live),
            is_immutable=refusals.says_immutable(refusal),
        )
        deletions = Deletions(self._scene, Motive.RECREATE)
        [decision] = await deletions.delete([stored._replace(candidate=candidate)])
        if decision.candidate != candidate:
            raise Conflict("it has changed since the server refused it", code=409)
        if decision.action is not Action.DELETE:
            self._not_recreated = f" It is not made anew, since {decision.reason}."
            raise refusal
        if child.places or child.shared:
            self._remember_old(stored.snapshot)
        # If finalizers still hold the old object, this is a conflict. Its going then wakes the owner.
        created = await self._create(child)
        self._scene.journal.echoes.add((candidate.uid, None))
        return created

    async def _reassign(self, live: Json, entries: list[Json]) -> Json:
        """Change who owns which fields, and no value."""
        await self._patch_metadata({"managedFields": entries}, live["metadata"]["resourceVersion"])
        return self._live

    async def _patch_metadata(self, patch: Json, version: int | str) -> Snapshot:
        return await self._write("merge", {"metadata": patch | {"resourceVersion": str(version)}})

    async def _apply(self, body: Json, onto: Snapshot) -> Snapshot:
        return await self._write("apply", self._guarded(body, onto))

    def _guarded(self, body: Json, onto: Snapshot) -> Json:
        if self._stated.is_custom:
            body = without_emptied(body, onto.applied_by(self._manager))
        metadata = {**body["metadata"], "uid": onto.uid, "resourceVersion": str(onto.version)}
        return {**body, "metadata": metadata}

    async def _write(self, how: str, body: Json) -> Snapshot:
        self._live = await self._effects.write(how, self._stated.kind, self._stated.key, body)
        written = self._effects.snapshot_of(self._live, self._store)
        # A write that changed nothing answers with the version that it was given, which is not ours.
        if str(written.version) != body["metadata"]["resourceVersion"]:
            self._scene.journal.note_echo(written)
        return written

    def _change(
        self,
        before: Snapshot | None,
        after: Snapshot,
        written: str | None = None,
        rivals: tuple[Rival, ...] = (),
    ) -> ChildChange:
        child, cluster = self._stated, self._site.name
        return ChildChange(
            child.kind, child.key, before, after, written, rivals, child.is_created_once, cluster=cluster
        )
