"""Making the server have one child as it was stated.

Most calls end at the first check, with no request: the cached child is current. A new child, or a plain
change of one, takes one apply. Only when something is amiss is the whole object read and examined: whose
it is, what is in the way, and whether it has to be made anew.

Each write carries the version that it was decided on. So it cannot land on an object that has changed
hands, and its answer cannot hide someone else's change from the owner.
"""

import contextlib
import functools

from kopfstand.children.deletions import Deletions
from kopfstand.children.objects import refusals
from kopfstand.children.objects.admitted import outline_of, owns_all
from kopfstand.children.objects.intent import Child, ownable
from kopfstand.children.objects.leftovers import Leftovers
from kopfstand.children.objects.merge import Merge, Part, departures
from kopfstand.children.objects.obstacles import Obstacles, claimed
from kopfstand.children.objects.ownership import Ownership, lost_mark, marks_patch
from kopfstand.children.objects.replicas import with_replicas_kept
from kopfstand.children.objects.site import Site
from kopfstand.children.objects.stored import StoredChild
from kopfstand.children.objects.takeover import has_fields_of, taken_over
from kopfstand.client.errors import AlreadyExists, ApiError, Conflict, Invalid, NotFound, is_outage
from kopfstand.client.redaction import redacted
from kopfstand.model.data import ADOPTED, GENERATED, NO_DATA, data_in, mark_of, was_made_by_another
from kopfstand.model.fields import Path, contested, without_emptied
from kopfstand.model.json import Json
from kopfstand.model.kinds import SECRET, Key
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.gate import Action, Motive
from kopfstand.pass_state.result import ChildChange, Rival
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import NotReady

# No object has this version. An apply that states it can create an object, but never change one.
_ONLY_IF_ABSENT = {"resourceVersion": "1"}
_ATTEMPTS = 10


class ChildWriter:
    """One call of `ctx.apply`."""

    def __init__(
        self, child: Child, scene: Scene, site: Site, ownership: Ownership, leftovers: Leftovers
    ) -> None:
        assert site.api
        self._child, self._scene, self._site, self._api = child, scene, site, site.api
        self._ownership, self._leftovers = ownership, leftovers
        self._owner, self._journal = scene.owner, scene.journal
        self._field_manager = scene.handler.field_manager
        self._live: Json | None = None
        # Why the gate has refused to make the child anew, as a sentence for the end of the server's refusal.
        self._not_recreated = ""

    async def converge(self, cached: Snapshot | None) -> ChildChange:
        """Raises `ChildNotOwned`, or an `ApiError` that names the refused fields and none of their values."""
        try:
            if change := await self._from_cache(cached):
                return change
            for _ in range(_ATTEMPTS - 1):
                with contextlib.suppress(Conflict):
                    return await self._from_server()
            return await self._from_server()
        except ApiError as error:
            if is_outage(error):
                raise
            child = self._child
            safe = redacted(error, child.kind.describe(child.key), child.body, self._live or {})
            safe.args = (
                (f"{str(safe).rstrip('.')}.{self._not_recreated}",) if self._not_recreated else safe.args
            )
            raise safe from None

    async def _from_cache(self, cached: Snapshot | None) -> ChildChange | None:
        """The change, if the cache shows all that is needed to make it."""
        if not cached:
            with contextlib.suppress(Conflict):
                return await self._create()
            return None
        # For a child without options, the digest covers all that we compare. A snapshot is of one version,
        # so it can remember that it has matched this digest.
        is_memorable = self._child.is_plain and not self._owner.seen.deleting
        if is_memorable and cached.found_current == self._child.digest:
            return self._change(cached, cached)
        live = self._live = cached.parse()
        if not self._ownership.is_ours(live):
            return None
        child, owned = self._as_stated_of(cached, live), cached.applied_by(self._field_manager)
        if self._needs_nothing(child, cached, live, owned):
            cached.found_current = child.digest if is_memorable else None
            return self._change(cached, cached)
        has_new_intent = (
            cached.owner and child.options.update != "never" and not child.was_last_stated_of(live)
        )
        if (
            has_new_intent
            and not self._is_inherited(cached)
            and mark_of(live) == mark_of(child.body)
            and not any(departures(live, child.body, owned))
        ):
            await self._owner.require_living()
            with contextlib.suppress(Conflict, Invalid):
                return self._change(cached, await self._apply(child.body, cached), child.digest)
        return None

    async def _from_server(self) -> ChildChange:
        try:
            live = self._live = await self._api.get(self._child.kind, self._child.key)
        except NotFound:
            return await self._create()
        before, is_ours = Snapshot(live, *self._scene.operator.child_managers), self._ownership.is_ours(live)
        child, owned = self._as_stated_of(before, live), before.applied_by(self._field_manager)
        if not is_ours:
            await self._ownership.require_free(child, live)
        if (is_ours or before.deleting) and self._needs_nothing(child, before, live, owned):
            return self._change(before, before)
        is_unchanged = is_ours and self._is_marked(child, before, live) and child.was_last_stated_of(live)
        if (
            is_unchanged
            and child.options.update != "never"
            and await self._is_as_admitted(child, before, live)
        ):
            self._admitted[child.key] = outline_of(child, live, owned)
            return self._change(before, before)
        # A child without a controller may have been orphaned just now, by a deletion that we have yet to see.
        await self._owner.require_living(None if before.owner else self._scene.api)
        if child.options.update == "never" or (
            is_ours and child.is_current(live, owned) and not self._is_inherited(before)
        ):
            metadata = {
                **marks_patch(child, live, self._owner.seen.uid),
                "resourceVersion": str(before.version),
            }
            after = await self._write("merge", {"metadata": metadata})
        else:
            await self._leftovers.look_at(child, live)
            after = await self._update(child, before, live)
        if is_unchanged and not self._api.dry_run:
            self._note_if_short(child, after)
        if not is_ours:
            self._journal.announce(
                "Adopted", f"Took over {self._site.describe(child.kind, child.key)}, which had no owner."
            )
        rivals = tuple(
            Rival(entry.get("manager", ""), field)
            for entry in live["metadata"].get("managedFields", ())
            for field in contested(ownable(child.body), entry.get("fieldsV1", {}), owned)
        )
        return self._change(before, after, child.digest, rivals)

    def _as_stated_of(self, existing: Snapshot, live: Json) -> Child:
        child = self._child
        # Cleanup may change a child that the user has chosen to orphan, but must not claim it again.
        if self._owner.seen.deleting and not existing.owner:
            child = child.disowned(self._owner.seen.uid)
        return child.onto(live, self._mark_for(live))

    def _mark_for(self, live: Json | None) -> str | None:
        """What the child's mark should say about its data. A child that has a mark keeps it up to date."""
        child, present = self._child, mark_of(live) if live else None
        if present == ADOPTED or not (present or self._scene.protect_data):
            return present
        if live and not (self._ownership.is_ours(live) or self._ownership.earlier_owner(live)):
            return ADOPTED
        if live and not present:
            # It was written without `protect_data`, and nothing has noted whether it was adopted then.
            if child.options.adopt or (child.kind == SECRET and was_made_by_another(live)):
                return ADOPTED
            if child.kind != SECRET:
                return None
        is_generated = child.kind == SECRET and (child.places or child.options.update == "never")
        return GENERATED if is_generated else NO_DATA

    def _needs_nothing(self, child: Child, existing: Snapshot, live: Json, owned: Json) -> bool:
        if existing.deleting and not self._owner.seen.deleting:
            return True  # It is made anew once it has gone.
        if child.options.update == "never":
            return not marks_patch(child, live, self._owner.seen.uid)
        return self._is_marked(child, existing, live) and (
            child.is_current(live, owned)
            or (
                child.key in self._admitted
                and child.was_last_stated_of(live)
                and self._admitted[child.key] == outline_of(child, live, owned)
            )
        )

    def _is_marked(self, child: Child, existing: Snapshot, live: Json) -> bool:
        # What a webhook rewrites counts as stated, except for our marks.
        return (
            not lost_mark(child, existing, self._owner.seen.deleting, live)
            and mark_of(live) == mark_of(child.body)
            and not self._is_inherited(existing)
        )

    def _is_inherited(self, existing: Snapshot) -> bool:
        managers = self._scene.operator.earlier_managers
        return has_fields_of(existing, managers, self._field_manager, self._owner.seen.uid)

    @property
    def _admitted(self) -> dict[Key, int]:
        """For each child that admission keeps from being as it is stated, the outline that it has instead."""
        return self._site.reads.notes_on_children(self._child.kind, self._child.key.namespace)

    def _note_if_short(self, child: Child, after: Snapshot) -> None:
        """If our write has left the child unlike the intent, a webhook did that, so it is not repeated."""
        live, owned = after.parse(), after.applied_by(self._field_manager)
        if not child.is_current(live, owned):
            self._admitted[child.key] = outline_of(child, live, owned)

    async def _is_as_admitted(self, child: Child, before: Snapshot, live: Json) -> bool:
        """Whether a child differs from an unchanged intent only by what admission has made of our write."""
        intent, owned = ownable(child.required or child.body), before.applied_by(self._field_manager)
        # Admission comes after the server has noted who owns what, so it never takes a field from us.
        if not owns_all(intent, owned):
            return False
        if before.generation == 1:
            return True  # Nobody has changed it since it was created.
        try:
            preview = await self._api.write(
                "apply",
                child.kind,
                child.key,
                self._guarded(child.body, before),
                manager=self._field_manager,
                force=True,
                dry_run=True,
            )
        except Invalid:
            return False
        would_own = Snapshot(preview, self._field_manager).applied_by(self._field_manager)
        return outline_of(child, preview, would_own) == outline_of(child, live, owned)

    async def _create(self, child: Child | None = None) -> ChildChange:
        owner, child = (
            await self._owner.require_living(),
            child or self._child.onto(None, self._mark_for(None)),
        )
        if (
            "foregroundDeletion" in owner.finalizers
            and owner.deleting
            and not (child.options.orphan or child.is_placed)
        ):
            waiting = f"{child.kind.describe(child.key)} waits until the other children have been deleted."
            raise NotReady("Deleting", waiting, after=1)
        body = {**child.body, "metadata": {**child.body["metadata"], **_ONLY_IF_ABSENT}}
        return self._change(None, await self._write("apply", body), child.digest)

    async def _update(self, child: Child, before: Snapshot, live: Json) -> Snapshot:
        is_inherited = self._is_inherited(before)
        if is_inherited:
            live = await self._take_over(live)
            before = Snapshot(live, self._field_manager)
        owned = before.applied_by(self._field_manager)
        body = await with_replicas_kept(self._api, child, self._site.kinds.owns[child.kind], live, owned)
        obstacles = Obstacles(self._api, child, Merge(live, body, self._field_manager), self._field_manager)
        leaving = list(departures(live, body, owned))
        dropped = [departure.path for departure in leaving if departure.dropped]
        apply_without = functools.partial(self._apply_without, obstacles, body, dropped)
        try:
            if is_inherited and self._api.dry_run:
                return Snapshot(await obstacles.preview(()))
            return await apply_without(await obstacles.aliases(leaving), live)
        except Invalid as error:
            if refusals.is_about_size(error):
                raise
            # If the child would be refused even as a new object, then that is the refusal to report.
            is_valid_as_new = await self._try_as_new(child, error)
            if not refusals.says_immutable(error):
                if self._live is not live:
                    raise Conflict("its managedFields have changed", code=409) from None
                if parts := await obstacles.behind_refusal():
                    return await apply_without(parts + await obstacles.aliases(leaving, parts), live)
            if is_valid_as_new and child.options.update == "recreate":
                return await self._recreate(child, before, live, error)
            raise

    async def _take_over(self, live: Json) -> Json:
        """Make the predecessor's fields ours. A plan only pretends to."""
        managers = self._scene.operator.earlier_managers
        live = taken_over(live, managers, self._field_manager, self._owner.seen.uid)
        if not self._api.dry_run:
            metadata = {name: live["metadata"][name] for name in ("resourceVersion", "managedFields")}
            live = await self._send("merge", {"metadata": metadata})
            subject = self._site.describe(self._child.kind, self._child.key)
            self._journal.announce("TakenOver", f"Took over {subject} from the earlier operator.")
        self._live = live
        return live

    async def _apply_without(
        self, obstacles: Obstacles, body: Json, dropped: list[Path], parts: list[Part], live: Json
    ) -> Snapshot:
        entries = claimed(live, self._field_manager, [part.path for part in parts], dropped)
        if entries != live["metadata"].get("managedFields", []):
            if self._api.dry_run:
                return Snapshot(await obstacles.preview(parts))
            metadata = {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": entries}
            live = self._live = await self._send("merge", {"metadata": metadata})
        after = await self._apply(body, Snapshot(live, self._field_manager))
        if parts:
            fields, child = ", ".join(part.field for part in parts), self._child
            message = f"Removed {fields} from {child.kind.describe(child.key)}, as that was in the way."
            self._journal.announce("FieldsCleared", message)
        return after

    async def _try_as_new(self, child: Child, refusal: Invalid) -> bool:
        """Whether a dry run shows that the child could be created.

        Raises if it shows a fault of the child.
        """
        try:
            await self._api.write(
                "create", child.kind, child.key, child.body, manager=self._field_manager, dry_run=True
            )
        except (AlreadyExists, Invalid) as error:
            if not refusals.is_name_taken(error):
                raise
        except ApiError as error:
            # A quota that the present object fills, say. It matters only if that object is about to go.
            if is_outage(error) or (child.options.update == "recreate" and refusals.says_immutable(refusal)):
                raise
            return False
        return True

    async def _recreate(self, child: Child, before: Snapshot, live: Json, refusal: Invalid) -> Snapshot:
        stored = StoredChild.of(self._scene, self._site, child.kind, before, live)
        candidate = stored.candidate._replace(
            is_stated=True,
            is_kept=child.options.keep,
            is_orphan=stored.candidate.is_orphan or child.options.orphan,
            data=stored.candidate.data or data_in(child.kind, child.body, mark_of(child.body)),
            intent_changed=child.has_changed_since(live),
            is_immutable=refusals.says_immutable(refusal),
        )
        [decision] = await Deletions(self._scene).delete(
            [stored._replace(candidate=candidate)], Motive.RECREATE
        )
        if decision.candidate != candidate:
            raise Conflict("it has changed since the server refused it", code=409)
        if decision.action is not Action.DELETE:
            self._not_recreated = f" It is not made anew, since {decision.reason}."
            raise refusal
        if self._api.dry_run:
            return Snapshot(child.body)
        # If finalizers still hold the old object, this is a conflict. Its going then wakes the owner.
        created = await self._create(child)
        self._journal.echoes.add((before.uid, None))
        assert created.after
        return created.after

    async def _apply(self, body: Json, onto: Snapshot) -> Snapshot:
        return await self._write("apply", self._guarded(body, onto))

    def _guarded(self, body: Json, onto: Snapshot) -> Json:
        if self._child.is_custom:
            body = without_emptied(body, onto.applied_by(self._field_manager))
        guard = {"uid": onto.uid, "resourceVersion": str(onto.version)}
        return {**body, "metadata": {**body["metadata"], **guard}}

    async def _write(self, how: str, body: Json) -> Snapshot:
        child, answer = self._child, await self._send(how, body)
        # The echo has made a snapshot of this answer already. A dry run answers with the old version.
        cached = None if self._api.dry_run else self._site.reads.peek_at_child(child.kind, child.key)
        metadata = answer["metadata"]
        if cached and (cached.uid, str(cached.version)) == (metadata["uid"], metadata.get("resourceVersion")):
            return cached
        return Snapshot(answer, self._field_manager)

    async def _send(self, how: str, body: Json) -> Json:
        child = self._child
        answer = await self._api.write(
            how, child.kind, child.key, body, manager=self._field_manager, force=how == "apply"
        )
        # A write that changed nothing answers with the version that it was given, which is not ours.
        if (version := answer["metadata"].get("resourceVersion")) not in (
            None,
            body["metadata"]["resourceVersion"],
        ):
            self._journal.echoes.add((answer["metadata"]["uid"], int(version)))
        return answer

    def _change(
        self,
        before: Snapshot | None,
        after: Snapshot,
        written: str | None = None,
        rivals: tuple[Rival, ...] = (),
    ) -> ChildChange:
        child = self._child
        return ChildChange(
            child.kind,
            child.key,
            before,
            after,
            written,
            rivals,
            child.options.update == "never" or bool(child.places),
            cluster=self._site.name,
        )
