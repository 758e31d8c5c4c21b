"""A child that is stored in a cluster, as deletion sees it. No other part of a pass deletes an object."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from kopfstand.children.objects.losses import forget_data
from kopfstand.children.objects.site import Site
from kopfstand.client.errors import ApiError, Conflict, EvictionRefused, NotFound, is_outage
from kopfstand.client.redaction import is_redacted, redacted
from kopfstand.decide.gate import Action, Candidate, Decision, Motive
from kopfstand.decide.objects.ownership import candidate_of
from kopfstand.effects.protocol import fetch
from kopfstand.model.data import claim_prefixes
from kopfstand.model.json import Json
from kopfstand.model.kinds import STATEFUL_SET, Key, Kind
from kopfstand.model.names import PLACEMENT_ANNOTATION
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.result import ChildChange


class StoredChild(NamedTuple):
    """One version of one child."""

    site: Site
    kind: Kind
    snapshot: Snapshot
    candidate: Candidate
    # Whether it is a pod that goes only if its disruption budget allows that.
    is_evicted: bool = False
    # Gives the candidate for a later version, where the object's own marks cannot.
    judge: Callable[["StoredChild"], Candidate] | None = None

    @classmethod
    def of(cls, site: Site, kind: Kind, live: Json) -> "StoredChild":
        """The child that an object from the server is."""
        snapshot = Snapshot(live, site.scene.handler.field_manager)
        return cls(site, kind, snapshot, candidate_of(site.parent, kind, snapshot, live))

    @classmethod
    def cached(cls, site: Site, kind: Kind, snapshot: Snapshot) -> "StoredChild":
        """The same for an object from the cache, which has dropped the `managedFields` of others."""
        return cls(site, kind, snapshot, candidate_of(site.parent, kind, snapshot, snapshot.parse()))

    @classmethod
    async def read(cls, site: Site, kind: Kind, key: Key, uid: str = "") -> "StoredChild | None":
        """A child as the server has it now, or None if it has gone."""
        with site.guard():
            live = await fetch(site.effects, kind, key, uid)
        return cls.of(site, kind, live) if live else None

    @property
    def is_inherited(self) -> bool:
        """Whether only a predecessor has written this child."""
        manager = self.site.scene.handler.field_manager
        return not (self.snapshot.placement or self.snapshot.is_written_by(manager))

    async def reread(self) -> "StoredChild | None":
        """The same child as it is now, or None if it has gone."""
        now = await self.read(self.site, self.kind, self.snapshot.key, self.snapshot.uid)
        if not now:
            return None
        return self._replace(
            snapshot=now.snapshot, candidate=self.judge(now) if self.judge else now.candidate
        )

    async def remove(self, decision: Decision) -> bool:
        """Delete the version that the gate has judged. Raises `Conflict` if the server has another."""
        kind, child, journal = self.kind, self.snapshot, self.site.scene.journal
        assert decision.action is Action.DELETE and decision.candidate is self.candidate
        is_recreated = decision.motive is Motive.RECREATE
        # The new StatefulSet takes over the pods and the claims of the old one, so those must outlive it.
        propagation = "Orphan" if is_recreated and kind.resource == STATEFUL_SET.resource else "Background"
        await forget_data(self.site, kind, child.key)
        try:
            with self.site.guard():
                if self.is_evicted:
                    await self.site.effects.evict(child)
                else:
                    await self.site.effects.delete(kind, child, propagation)
        except NotFound:
            return False
        except ApiError as error:
            if isinstance(error, Conflict | EvictionRefused) or is_outage(error) or is_redacted(error):
                raise
            raise redacted(error, f"to delete {kind.describe(child.key)}", child.parse()) from None
        if not is_recreated:
            journal.note_child(
                ChildChange(kind, child.key, child, None, motive=decision.motive, cluster=self.site.name)
            )
        self._warn_if_stuck()
        self._name_claims(decision.motive)
        # After `ctx.delete` the owner runs again, since it may then state the child anew.
        if decision.motive in (Motive.PRUNE, Motive.LET_GO):
            journal.echoes.add((child.uid, None))
        return True

    async def outlast_owner(self) -> None:
        """Take `orphan=False` out of its placement. Raises `Conflict` if the server has another version."""
        child = self.snapshot
        assert child.placement
        annotations = {PLACEMENT_ANNOTATION: child.placement._replace(goes=False).text}
        patch = {"metadata": {"annotations": annotations, "resourceVersion": str(child.version)}}
        with contextlib.suppress(NotFound), self.site.guard():
            after = await self.site.effects.write("merge", self.kind, child.key, patch)
            self.site.scene.journal.note_echo(Snapshot(after))

    def _name_claims(self, motive: Motive) -> None:
        """The claims of a StatefulSet outlast it. At home, the deletion of the owner names them anyway."""
        is_unsaid = motive is not Motive.RECREATE and (self.site.name or motive is not Motive.OWNER_DELETED)
        if self.kind != STATEFUL_SET or self.candidate.data or not is_unsaid:
            return
        if names := ", ".join(f"{prefix}N" for prefix in claim_prefixes(self.snapshot.parse())):
            message = f"The claims of {self.candidate.name} are not deleted with it: {names}."
            self.site.scene.journal.announce("ClaimsKept", message, is_deletion=True)

    def _warn_if_stuck(self) -> None:
        operator = self.site.scene.operator
        stale = [name for name in self.snapshot.finalizers if name in operator.earlier_finalizers]
        # An object of a kind that we reconcile loses them in a pass of its own.
        if stale and all(handler.kind != self.kind or handler.is_report for handler in operator.handlers):
            message = (
                f"{self.candidate.name} is being deleted, and waits for the finalizer {stale[0]}. Unless "
                "another operator uses that, do its work by hand and remove it."
            )
            self.site.scene.journal.announce("LeftByPredecessor", message, warning=True)
