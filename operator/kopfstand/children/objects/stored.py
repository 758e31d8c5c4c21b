"""A child that is stored in a cluster, as deletion sees it. No other module of the runtime sends a delete."""

from typing import NamedTuple

from kopfstand.children.objects.intent import is_kept
from kopfstand.children.objects.site import Site
from kopfstand.children.objects.takeover import makers_of
from kopfstand.client.deleting import delete
from kopfstand.client.errors import ApiError, Conflict, NotFound, is_outage
from kopfstand.client.redaction import is_redacted, redacted
from kopfstand.model.data import STATEFUL_SETS, WAS_ADOPTED, data_in, mark_of, was_made_by_another
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.model.names import OPERATOR_LABEL
from kopfstand.model.placement import is_copy, owner_name
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.gate import Action, Candidate, Decision, Motive
from kopfstand.pass_state.result import ChildChange
from kopfstand.pass_state.scene import Scene


class StoredChild(NamedTuple):
    """One version of one child."""

    scene: Scene
    site: Site
    kind: Kind
    snapshot: Snapshot
    candidate: Candidate
    # Whether only a predecessor has written it.
    is_inherited: bool = False

    @classmethod
    def of(cls, scene: Scene, site: Site, kind: Kind, snapshot: Snapshot, live: Json) -> "StoredChild":
        """Work out what the gate needs to know.

        `live` is the snapshot's object, with or without managedFields.
        """
        owner = snapshot.owner.uid if snapshot.owner else snapshot.claimant
        # A user's copy of a child has all our marks, but no entry of ours in its `managedFields`.
        is_written_by_us = any(entry.manager == scene.handler.field_manager for entry in snapshot.entries())
        is_inherited = not makers_of(live, scene.owner.seen.uid).isdisjoint(scene.operator.earlier_managers)
        is_ours = owner == scene.owner.seen.uid and (is_written_by_us or is_inherited) and not site.hub
        if placement := snapshot.placement:
            # A placement shows a copy, unless that has the same name in another cluster.
            is_ours = (
                (placement.owner, placement.hub)
                == (owner_name(scene.owner.kind, scene.owner.seen.key), site.hub)
                and (snapshot.labels or {}).get(OPERATOR_LABEL) == scene.operator.slug
                and (is_written_by_us or not site.hub)
            )
        mark = mark_of(live)
        candidate = Candidate(
            snapshot.uid,
            site.describe(kind, snapshot.key),
            is_ours=is_ours and not (snapshot.claimant and is_copy(live["metadata"])),
            is_leaving=snapshot.deleting,
            is_kept=is_kept(live),
            is_orphan=placement.orphan if placement else not snapshot.owner,
            data=data_in(kind, live, mark)
            or (WAS_ADOPTED if not mark and not is_inherited and was_made_by_another(live) else None),
        )
        return cls(scene, site, kind, snapshot, candidate, is_inherited and not is_written_by_us)

    async def reread(self) -> "StoredChild | None":
        """The child as the server has it now, or None if it has gone."""
        if not (api := self.site.api):
            return self
        try:
            with self.site.guard():
                live = await api.get_same(self.kind, self.snapshot.key, self.snapshot.uid)
        except NotFound:
            return None
        return self.of(
            self.scene, self.site, self.kind, Snapshot(live, self.scene.handler.field_manager), live
        )

    async def remove(self, decision: Decision) -> bool:
        """Delete the version that the gate has judged. Raises `Conflict` if the server has another."""
        kind, child, journal = self.kind, self.snapshot, self.scene.journal
        assert decision.action is Action.DELETE and decision.candidate is self.candidate
        is_recreated = decision.motive is Motive.RECREATE
        # The new StatefulSet takes over the pods and the claims of the old one, so those must outlive it.
        propagation = "Orphan" if is_recreated and kind.resource == STATEFUL_SETS else "Background"
        try:
            if api := self.site.api:
                with self.site.guard():
                    await delete(
                        api, kind, child.key, uid=child.uid, version=child.version, propagation=propagation
                    )
        except NotFound:
            return False
        except ApiError as error:
            if isinstance(error, Conflict) or is_outage(error) or is_redacted(error):
                raise
            raise redacted(error, f"to delete {kind.describe(child.key)}", child.parse()) from None
        if not is_recreated:
            journal.note_child(
                ChildChange(kind, child.key, child, None, motive=decision.motive, cluster=self.site.name)
            )
        self._warn_if_stuck()
        # After `ctx.delete` the owner runs again, since it may then state the child anew.
        if decision.motive in (Motive.PRUNE, Motive.LET_GO):
            journal.echoes.add((child.uid, None))
        return True

    def _warn_if_stuck(self) -> None:
        operator = self.scene.operator
        stale = [name for name in self.snapshot.finalizers if name in operator.earlier_finalizers]
        # An object of a kind that we reconcile loses them in a pass of its own.
        if stale and all(handler.kind != self.kind or handler.is_report for handler in operator.handlers):
            message = (
                f"{self.candidate.name} is being deleted, and waits for the finalizer {stale[0]}. Unless "
                "another operator uses that, do its work by hand and remove it."
            )
            self.scene.journal.announce("LeftByPredecessor", message, warning=True)
