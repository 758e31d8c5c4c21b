"""The children of one pass, in all their homes: stating them, pruning them, and deleting them on request."""

from typing import Any

from kopfstand.declarations.external import External
from kopfstand.model.errors import UsageError
from kopfstand.reconcile.children.home import Home
from kopfstand.reconcile.children.intent import Options
from kopfstand.reconcile.deletions import Deletions, Resident
from kopfstand.reconcile.gate import Action, Candidate, Decision, Motive
from kopfstand.reconcile.holds import is_named_as_held
from kopfstand.reconcile.scene import Scene
from kopfstand.status.outcome import ChildNotOwned, NotReady


class Children:
    """Stands behind `ctx.apply` and `ctx.delete` for one pass."""

    def __init__(self, scene: Scene, deletions: Deletions, cluster: Home, outside: Home) -> None:
        self._scene, self._deletions, self._cluster, self._outside = scene, deletions, cluster, outside
        # Objects in the cluster may be using what is outside it, so they are deleted first.
        self._homes = [cluster, outside]

    async def apply(self, obj: Any, options: Options) -> Any:
        """State a child, and return the live object."""
        return await self._home_of(obj).apply(obj, options)

    async def delete(self, obj: Any) -> None:
        """Delete one child on purpose."""
        if obj is None or not (resident := await self._home_of(obj).to_delete(obj)):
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
        if motive is Motive.PRUNE:
            for home in self._homes:
                await home.conclude()
        if not (unstated := await self._unstated()):
            return None
        return why_deferred(await self._deletions.delete(unstated, motive))

    async def delete_outliving(self) -> None:
        """Delete the children that would outlive their owner. Raises `NotReady` until it is free to go."""
        for home in self._homes:
            home.forget_stated()
            if not (residents := await home.outliving()):
                continue
            for decision in await self._deletions.delete(residents, Motive.OWNER_DELETED):
                name = decision.candidate.name
                if decision.action is Action.WAIT:
                    raise NotReady("DeletionDeferred", f"{name} is not deleted yet, since {decision.reason}")
                if decision.action is Action.KEEP and decision.candidate.is_ours:
                    self._scene.journal.announce(
                        "Orphaned", f"{name} is left as it is, since {decision.reason}."
                    )

    async def note_still_held(self) -> None:
        """After a pass that did not state everything, note which of the children that were held still are."""
        for resident in await self._unstated():
            candidate = resident.candidate
            if candidate.data and is_named_as_held(self._scene.owner.seen, candidate):
                self._scene.journal.note_decision(self._deletions.as_held(candidate))

    async def to_let_go(self) -> list[Candidate]:
        """The children that letting the owner go would prune, if nothing held them."""
        for home in self._homes:
            home.forget_stated()
        candidates = (resident.candidate for resident in await self._unstated())
        return [each for each in candidates if each.is_ours and not (each.is_kept or each.is_leaving)]

    async def require_known(self) -> None:
        """Note in the journal if the owner may have children that we cannot see."""
        for home in self._homes:
            await home.require_known()

    def _home_of(self, obj: Any) -> Home:
        return self._outside if isinstance(obj, External) else self._cluster

    async def _unstated(self) -> list[Resident]:
        return [resident for home in self._homes for resident in await home.unstated()]


def why_deferred(decisions: list[Decision]) -> str | None:
    """What to say of the first decision that is to wait, if there is one.

    If the owner has merely changed, there is nothing to say: another pass is on its way, and will know
    better.
    """
    waiting = next((decision for decision in decisions if decision.is_deferred), None)
    return waiting and f"{waiting.candidate.name} is not pruned, since {waiting.reason}"
