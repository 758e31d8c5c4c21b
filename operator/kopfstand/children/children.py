"""The children of one pass, in all their homes: stating them, pruning them, and deleting them on request."""

import contextlib
from typing import Any

from kopfstand.children.deletions import Deletions, Resident
from kopfstand.children.objects.home import ClusterHome
from kopfstand.children.objects.jobs import retire_job
from kopfstand.children.objects.site import Site
from kopfstand.children.objects.stored import StoredChild
from kopfstand.children.outside.home import OutsideHome
from kopfstand.children.remote.homes import RemoteHomes
from kopfstand.decide.gate import Action, Decision, Motive, why_deferred
from kopfstand.decide.objects.intent import Options
from kopfstand.declarations.external import External
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import JOB
from kopfstand.pass_state.explaining import note_failure
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import ChildNotOwned, NotReady


class Children:
    """Stands behind `ctx.apply` and `ctx.delete` for one pass."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self.cluster = scene, ClusterHome(Site(scene, scene.effects, scene.reads))
        self._outside, self.remote = OutsideHome(scene), RemoteHomes(scene)

    async def apply(self, obj: Any, options: Options) -> Any:
        """State a child, and return the live object."""
        return await self._home_of(obj).apply(obj, options)

    async def delete(self, obj: Any, home: ClusterHome | None = None) -> None:
        """Delete one child on purpose. Only one in another cluster needs its `home` named."""
        try:
            if obj is not None and (resident := await (home or self._home_of(obj)).to_delete(obj)):
                [decision] = await Deletions(self._scene, Motive.ASKED).delete([resident])
                _require_deleted(decision)
        except (UsageError, ChildNotOwned):
            raise  # Another try would end the same, and the handler may mean to leave that child alone.
        except Exception as error:
            note_failure(self._scene, error, "ChildNotDeleted", "A child could not be deleted")
            raise

    async def conclude(self) -> None:
        """Tidy up after a pass that has stated everything, before it prunes."""
        await self.cluster.leftovers.announce()
        await self._outside.conclude()

    async def prune(self, motive: Motive) -> str | None:
        """Delete the children that this pass did not state. If that has to wait, return why."""
        # This comes before the listing, so that one cluster which is down stops the pruning in no other.
        deletions = Deletions(self._scene, motive)
        if not (unstated := await self.unstated()):
            self.remote.raise_problem()
            return None
        # A kubeconfig goes only after the children that are reached through it.
        kubeconfigs = [each for each in unstated if self.remote.depend_on(each)]
        decisions = await deletions.delete([each for each in unstated if each not in kubeconfigs])
        for each in unstated:
            if isinstance(each, StoredChild) and each.kind == JOB and each.candidate.is_kept:
                await retire_job(each.site, each.snapshot, suspend=False)
        if any(decision.action is Action.DELETE for decision in decisions):
            await self.remote.unstated()  # This takes those that have gone out of the record.
        self.remote.raise_problem()
        decisions += await deletions.delete([each for each in kubeconfigs if not self.remote.depend_on(each)])
        return why_deferred(decisions)

    async def delete_outliving(self) -> None:
        """Delete the children that would outlive their owner. Raises `NotReady` until it is free to go."""
        self._scene.journal.forget_stated()
        staying: list[Decision] = []
        # Objects in clusters may be using what is outside them, so they are deleted first.
        for outliving in (self.remote.outliving, self.cluster.inventory.outliving, self._outside.unstated):
            decisions = await Deletions(self._scene, Motive.OWNER_DELETED).delete(await outliving())
            going = {each.candidate.uid for each in decisions if _is_going(each)}
            # A deletion that was accepted may still be waiting for finalizers.
            for each in await outliving() if going else ():
                if each.candidate.uid in going:
                    message = f"{each.candidate.name} is being deleted, and has not gone yet."
                    raise NotReady("ChildTerminating", message)
            self.remote.raise_problem()
            staying += [
                each
                for each in decisions
                if each.action is Action.KEEP and each.candidate.is_ours and not each.candidate.is_leaving
            ]
        self._announce_staying(staying)

    async def unstated(self) -> list[Resident]:
        """The owner's children that this pass has neither stated nor deleted."""
        # Only the unnamed reconciler has children in other clusters to prune.
        remote = [] if self._scene.handler.part else await self.remote.unstated()
        return [*remote, *await self.cluster.inventory.unstated(), *await self._outside.unstated()]

    async def prunable(self) -> list[Resident]:
        """The children that letting the owner go would prune, if nothing held them."""
        self._scene.journal.forget_stated()
        return [
            each
            for each in await self.unstated()
            if each.candidate.is_ours
            and not (each.candidate.is_kept or each.candidate.is_orphan or each.candidate.is_leaving)
        ]

    async def has_made_any(self) -> bool:
        """Whether a prunable child is this operator's own work, and not only its predecessor's."""
        children = await self.prunable()
        return not all(isinstance(each, StoredChild) and each.is_inherited for each in children)

    async def require_known(self) -> None:
        """Note in the journal if the owner may have children that we cannot see."""
        await self.remote.require_known()
        for kind in self._scene.handler.owns:
            # The journal has the reason, and a kind that the cluster lacks has no children.
            with contextlib.suppress(NotReady):
                await self._scene.reads.require_children(kind)

    def _announce_staying(self, decisions: list[Decision]) -> None:
        journal, kept = self._scene.journal, []
        for each in decisions:
            if each.candidate.data or each.candidate.doubt:
                kept.append(f"{each.candidate.name} ({each.reason})")
            else:
                journal.announce("Orphaned", f"{each.candidate.name} is left as it is, since {each.reason}.")
        if kept:
            message = (
                "Data stays without its owner, until a new one of that name gets it back. `kopfstand kept` "
                f"lists it: {'; '.join(kept)}."
            )
            journal.announce("DataKept", message, is_deletion=True)

    def _home_of(self, obj: Any) -> ClusterHome | OutsideHome:
        return self._outside if isinstance(obj, External) else self.cluster


def _is_going(decision: Decision) -> bool:
    """Whether the owner has to wait for this child. Raises `NotReady` if that cannot be deleted yet."""
    candidate = decision.candidate
    if decision.action is Action.WAIT:
        raise NotReady("DeletionDeferred", f"{candidate.name} is not deleted yet, since {decision.reason}")
    is_going = decision.action is Action.DELETE or (candidate.is_leaving and not candidate.is_orphan)
    return is_going and not candidate.is_beside


def _require_deleted(decision: Decision) -> None:
    refusal = f"{decision.candidate.name} is not deleted, since {decision.reason}"
    if decision.candidate.is_stated:
        raise UsageError(f"{refusal}: delete it only in a pass that does not apply it")
    if not decision.candidate.is_ours:
        raise ChildNotOwned(refusal)
    if decision.action is Action.WAIT:
        raise NotReady("DeletionDeferred", refusal)
