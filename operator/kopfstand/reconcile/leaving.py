"""The two phases in which an object leaves our care: its deletion, and letting it go."""

from kopfstand.children.deletions import Deletions
from kopfstand.client.errors import Forbidden
from kopfstand.decide.gate import Action, Candidate, Motive, why_deferred
from kopfstand.decide.holds import condition_for
from kopfstand.decide.phase import CLEANED_UP
from kopfstand.declarations.operator import Function
from kopfstand.model.names import RECORD_MANAGER, part_manager
from kopfstand.pass_state.scene import Scene
from kopfstand.pass_state.status import RECHECK
from kopfstand.reconcile import finalizer
from kopfstand.reconcile.invocation import Invocation
from kopfstand.reconcile.lifetime import Lifetime
from kopfstand.reconcile.warnings import warn_of_skipped_cleanup
from kopfstand.status.outcome import Outcome, State
from kopfstand.status.record import Record

_DONE = Outcome(State.READY, "Reconciled")


class Leaving:
    """Each phase returns the outcome to report, or None if there is none."""

    def __init__(self, scene: Scene, invocation: Invocation, lifetime: Lifetime) -> None:
        self._lifetime = lifetime
        self._scene, self._invocation, self._children = scene, invocation, invocation.children

    async def finalize(self) -> Outcome | None:
        """Call the cleanup, delete the children that would outlive the object, and remove the finalizer."""
        scene, recorder, seen = self._scene, self._scene.recorder, self._scene.owner.seen
        await self._lifetime.shelter_data()
        await self._lifetime.recall()
        if self._has_outliving_children and (
            scene.memory.is_orphaning or self._children.cluster.inventory.shows_orphaning()
        ):
            scene.memory = scene.memory._replace(is_orphaning=True)
            await recorder.change_if_possible(lambda record: record.but(orphaned=True))
        if scene.handler.needs_finalizer or self._has_outliving_children or recorder.exists:
            shows_progress = not scene.status.is_settled and (
                scene.handler.needs_finalizer or recorder.current.has_children
            )
            if shows_progress:
                if not recorder.exists and not (seen.ready and seen.ready.status == "True"):
                    self._warn_of_missing_record()
                await scene.status.report(Outcome(State.WAITING, "Deleting", "Cleanup is running."))
            if (outcome := await self._clean_up(scene.handler.cleanup)).state is not State.READY:
                return outcome
            if stopped := await self._invocation.guarded(self._children.delete_outliving()):
                return stopped
            await self._lifetime.leave()
            ours = {scene.operator.finalizer, *scene.operator.earlier_finalizers}
            if others := sorted(set(scene.owner.newest().finalizers) - ours):
                message = (
                    f"Cleanup has finished. Other finalizers still hold the object: {', '.join(others)}."
                )
                finished = outcome._replace(state=State.FINISHED, reason=CLEANED_UP, message=message)
                await scene.status.report(finished)
        warn_of_skipped_cleanup(scene)
        try:
            await finalizer.set_finalizer(scene, False)
        except Forbidden:
            return Outcome(State.STALLED, "FinalizerStuck", finalizer.why_stuck(scene), after=RECHECK)
        return None

    async def let_go(self) -> Outcome | None:
        """Undo all that we did for an object that is no longer selected, if the gate allows all of it."""
        scene, uid = self._scene, self._scene.owner.seen.uid
        await self._lifetime.recall()
        await self._children.require_known()
        cleanup = scene.handler.cleanup if scene.holds_finalizer else None
        itself = Candidate(uid, "its status")
        if cleanup:
            itself = Candidate(uid, "its cleanup", data="it may delete data")
        # A run is cut short only by the operator that has been taking its steps.
        runs = self._invocation.workflows.unfinished.candidates() if scene.status.is_written else []
        children = [each.candidate for each in await self._children.prunable()]
        decisions = await Deletions(scene, Motive.LET_GO).ask([itself, *runs, *children])
        if held := [each for each in decisions if each.is_held]:
            for decision in held:
                scene.journal.note_decision(decision)
            # Without `protect_data` only a pause holds an object, and that has its own condition already.
            if scene.handler.gives_verdict and scene.settings.protect_data:
                await scene.status.show_only(condition_for(held, scene.operator.name))
            return None
        if deferred := why_deferred(decisions):
            return Outcome(State.WAITING, "PruneDeferred", deferred)
        return await self._undo(cleanup) if decisions[0].action is Action.DELETE else None

    async def _undo(self, cleanup: Function | None) -> Outcome | None:
        """Run the cleanup, and remove the children, our status and our finalizer. The finalizer goes last."""
        scene, invocation = self._scene, self._invocation
        scene.journal.is_letting_go = True
        if scene.holds_finalizer and not scene.recorder.exists and not scene.owner.seen.ready:
            self._warn_of_missing_record()
        if (outcome := await self._clean_up(cleanup)).state is not State.READY:
            return outcome
        if await self._children.prunable():
            stopped = await invocation.guarded(invocation.prune(Motive.LET_GO))
            if stopped:
                return stopped
        if scene.owner.newest().inputs != scene.owner.seen.inputs:
            return None  # It has changed again, and the next pass judges it anew.
        await self._lifetime.leave()
        await withdraw_former_parts(scene)
        record = scene.recorder.current
        if scene.recorder.exists and not (record.lists_anything or record.workflows):
            await scene.status.withdraw(RECORD_MANAGER)
        await scene.status.release()
        if scene.holds_finalizer:
            await finalizer.set_finalizer(scene, False)
        scene.journal.log.info("Let go, as it is no longer selected.")
        return None

    async def _clean_up(self, cleanup: Function | None) -> Outcome:
        """Call the cleanup, unless it has finished and the children that it may use are going."""
        recorder, mark = self._scene.recorder, _cleanup_mark(self._scene)
        if not cleanup or recorder.current.cleaned_up == mark:
            return _DONE
        # An object that has come to fail its model must still be deletable.
        outcome = await self._invocation.call(cleanup, self._invocation.load(lenient=True), is_cleanup=True)
        if outcome.state is State.READY and self._has_outliving_children:
            await recorder.change_if_possible(lambda record: record.but(cleaned_up=mark))
        return outcome

    @property
    def _has_outliving_children(self) -> bool:
        """Whether the object may have children that Kubernetes would not delete with it."""
        return (
            bool(self._scene.handler.placed_kinds)
            or self._scene.recorder.current.lists_anything
            or self._lifetime.has_placed_children
        )

    def _warn_of_missing_record(self) -> None:
        handler = self._scene.handler
        if kinds := [*handler.externals, *(kind.name for kind in handler.remote.owns)]:
            message = (
                "Nothing is recorded of this object. If it was restored without its status, or comes from an "
                "earlier operator, what it had outside the cluster is unknown, and stays unless the cleanup "
                f"handler deletes it: {', '.join(kinds)}."
            )
            self._scene.journal.announce("RecordMissing", message, warning=True)


async def withdraw_former_parts(scene: Scene) -> None:
    """Remove the status of named reconcilers that are gone, once the others have stated theirs."""
    seen, siblings = scene.owner.seen, scene.siblings
    if b"/reconciler/" not in seen.managers:
        return
    prefix = part_manager(scene.operator.name)
    for entry in seen.entries():
        if entry.manager.startswith(prefix) and siblings.is_ours(entry.manager.removeprefix(prefix)):
            await scene.status.withdraw(entry.manager)


async def forget_cleanup(scene: Scene) -> None:
    """An object that was let go and has come back needs its cleanup again."""
    record = scene.recorder.current
    if record.cleaned_up == _cleanup_mark(scene) or any(each.of_cleanup for each in record.workflows):
        await scene.recorder.change(Record.before_cleanup)


def _cleanup_mark(scene: Scene) -> str:
    return f"{scene.owner.seen.uid}/{scene.operator.slug}"
