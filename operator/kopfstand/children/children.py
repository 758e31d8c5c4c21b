"""The children of one pass, in all their homes: stating them, pruning them, and deleting them on request."""

from typing import Any

from kopfstand.children.deletions import Deletions, Resident
from kopfstand.children.home import Home, Inventory
from kopfstand.children.objects.intent import Options
from kopfstand.children.objects.stored import StoredChild
from kopfstand.children.remote.homes import RemoteHomes
from kopfstand.declarations.external import External
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import SECRET
from kopfstand.pass_state.explaining import explained
from kopfstand.pass_state.gate import Action, Candidate, Decision, Motive
from kopfstand.pass_state.holds import is_named_as_held
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import ChildNotOwned, NotReady


class Children:
    """Stands behind `ctx.apply` and `ctx.delete` for one pass."""

    def __init__(
        self, scene: Scene, deletions: Deletions, cluster: Home, outside: Home, remote: RemoteHomes
    ) -> None:
        self._scene, self._deletions, self._cluster, self._outside = scene, deletions, cluster, outside
        self.remote = remote
        # Objects in clusters may be using what is outside them, so they are deleted first.
        self._homes: list[Inventory] = [remote, cluster, outside]

    async def apply(self, obj: Any, options: Options) -> Any:
        """State a child, and return the live object."""
        return await self._home_of(obj).apply(obj, options)

    async def delete(self, obj: Any, home: Home | None = None) -> None:
        """Delete one child on purpose. Only one in another cluster needs its `home` named."""
        if obj is None:
            return
        try:
            await self._delete(obj, home or self._home_of(obj))
        except (UsageError, ChildNotOwned):
            raise  # Another try would end the same, and the handler may mean to leave that child alone.
        except Exception as error:
            why = explained(error, self._scene)
            message = f"A child could not be deleted. {why.message or why.reason}"
            self._scene.journal.unsettled[message] = "ChildNotDeleted", message
            raise

    async def _delete(self, obj: Any, home: Home) -> None:
        if not (resident := await home.to_delete(obj)):
            return
        [decision] = await self._deletions.delete([resident], Motive.ASKED)
        candidate = decision.candidate
        refusal = f"{candidate.name} is not deleted, since {decision.reason}"
        if candidate.is_stated:
            raise UsageError(f"{refusal}: delete it only in a pass that does not apply it")
        if not candidate.is_ours:
            raise ChildNotOwned(refusal)
        if decision.action is Action.WAIT:
            raise NotReady("DeletionDeferred", refusal)

    async def prune(self, motive: Motive = Motive.PRUNE) -> str | None:
        """Delete the children that this pass did not state. If that has to wait, return why."""
        if not (homes := self._inhabited()):
            return None
        if motive is Motive.PRUNE:
            for home in homes:
                await home.conclude()
        # Listing another cluster may add to `unknowns`. We drop those entries, so that one cluster that is
        # down does not stop the pruning in the others.
        unknowns = self._scene.journal.unknowns
        known = len(unknowns)
        unstated = await self._unstated()
        del unknowns[known:]
        keys = [each for each in unstated if self._leads_to_children(each)]
        others = [each for each in unstated if each not in keys]
        decisions = await self._deletions.delete(others, motive) if others else []
        if any(decision.action is Action.DELETE for decision in decisions) and not self._scene.is_dry_run:
            await self.remote.unstated()  # This takes those that have gone out of the record.
        if self.remote.problem:
            raise self.remote.problem
        if spent := [each for each in keys if not self._leads_to_children(each)]:
            decisions += await self._deletions.delete(spent, motive)
        return why_deferred(decisions)

    def _leads_to_children(self, resident: Resident) -> bool:
        """Whether this is a Secret with the kubeconfig of a cluster in which the owner still has children."""
        if not isinstance(resident, StoredChild) or resident.kind != SECRET or resident.site.name:
            return False
        return any(each.secret == resident.snapshot.key for each in self._scene.recorder.current.clusters)

    async def delete_outliving(self) -> None:
        """Delete the children that would outlive their owner. Raises `NotReady` until it is free to go."""
        for home in self._homes:
            home.forget_stated()
        for home in self._homes:
            residents = await home.outliving()
            # We have just listed these and all must go, so an earlier incomplete read is no reason to wait.
            self._scene.journal.unknowns.clear()
            decisions = await self._deletions.delete(residents, Motive.OWNER_DELETED) if residents else []
            going = {each.candidate.uid for each in decisions if self._is_going(each)}
            # A deletion that was accepted may still be waiting for finalizers.
            remaining = await home.outliving() if going and not self._scene.is_dry_run else []
            if left := [each.candidate for each in remaining if each.candidate.uid in going]:
                raise NotReady("ChildTerminating", f"{left[0].name} is being deleted, and has not gone yet.")
            if self.remote.problem:
                raise self.remote.problem

    def _is_going(self, decision: Decision) -> bool:
        """Whether the owner has to wait for this child. Raises `NotReady` if that cannot be deleted yet."""
        candidate = decision.candidate
        if decision.action is Action.WAIT:
            raise NotReady(
                "DeletionDeferred", f"{candidate.name} is not deleted yet, since {decision.reason}"
            )
        if decision.action is Action.KEEP and candidate.is_ours and not candidate.is_leaving:
            self._scene.journal.announce(
                "Orphaned", f"{candidate.name} is left as it is, since {decision.reason}."
            )
        return decision.action is Action.DELETE or (candidate.is_leaving and not candidate.is_orphan)

    async def note_still_held(self) -> None:
        """After a pass that did not state everything, note which of the children that were held still are."""
        for resident in await self._unstated():
            candidate = resident.candidate
            if candidate.data and is_named_as_held(self._scene.owner.seen, candidate):
                self._scene.journal.note_decision(self._deletions.as_held(candidate))

    async def to_let_go(self) -> list[Candidate]:
        """The children that letting the owner go would prune, if nothing held them."""
        return [resident.candidate for resident in await self._prunable()]

    async def has_made_any(self) -> bool:
        """Whether one of those is this operator's own work, and not only its predecessor's."""
        return any(
            not (isinstance(each, StoredChild) and each.is_inherited) for each in await self._prunable()
        )

    async def _prunable(self) -> list[Resident]:
        for home in self._homes:
            home.forget_stated()
        return [
            each
            for each in await self._unstated()
            if each.candidate.is_ours and not (each.candidate.is_kept or each.candidate.is_leaving)
        ]

    async def require_known(self) -> None:
        """Note in the journal if the owner may have children that we cannot see."""
        for home in self._homes:
            await home.require_known()

    def _inhabited(self) -> list[Inventory]:
        """The homes in which the owner can have children. The record is the inventory of all but one."""
        if self._scene.handler.remote.owns or self._scene.recorder.current.has_children:
            return self._homes
        return [self._cluster] if self._scene.handler.owns else []

    def _home_of(self, obj: Any) -> Home:
        return self._outside if isinstance(obj, External) else self._cluster

    async def _unstated(self) -> list[Resident]:
        return [resident for home in self._inhabited() for resident in await home.unstated()]


def why_deferred(decisions: list[Decision]) -> str | None:
    """What to say of the first decision that is to wait, if there is one.

    If the owner has merely changed, there is nothing to say: another pass is on its way, and will know
    better.
    """
    waiting = next((decision for decision in decisions if decision.is_deferred), None)
    return waiting and f"{waiting.candidate.name} is not pruned, since {waiting.reason}"
