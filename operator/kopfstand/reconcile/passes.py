"""The order of things in one pass.

For a living object: settle the finalizer, call the handler, prune the children that it no longer
states, and write the status. For an object that is being deleted: call the cleanup handler, delete
the children that would outlive it, and remove the finalizer once they have gone. An object that the handler's
filter no longer selects is let go: it is cleaned up, and loses its children, our status and our finalizer. If
the gate holds any of that, none of it happens. Whatever the handler raises becomes the outcome of the pass.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from kopfstand.children.children import Children, why_deferred
from kopfstand.children.deletions import Deletions
from kopfstand.children.objects.home import ClusterHome
from kopfstand.children.outside.home import OutsideHome
from kopfstand.children.remote.homes import RemoteHomes
from kopfstand.client.errors import ApiError, Forbidden, NotFound
from kopfstand.declarations.operator import Function
from kopfstand.model.codec.convert import load
from kopfstand.model.errors import InvalidObject, text_of
from kopfstand.model.names import KOPF_FINALIZER, LET_GO_ANNOTATION
from kopfstand.pass_state.explaining import explained
from kopfstand.pass_state.filtering import is_selected
from kopfstand.pass_state.finalizer import Finalizer
from kopfstand.pass_state.gate import Action, Candidate, Decision, Motive
from kopfstand.pass_state.holds import condition_for, stored_hold
from kopfstand.pass_state.scene import Scene
from kopfstand.pass_state.status import RECHECK, PassStatus
from kopfstand.reconcile.context import Context
from kopfstand.status.conditions import DELETION_HELD
from kopfstand.status.outcome import NotReady, Outcome, Stalled, State, UnderWay, outcome_of_error
from kopfstand.status.record import Record, body_without_record
from kopfstand.workflows.steps import Presume
from kopfstand.workflows.workflows import Workflows


class Pass:
    """One run of one handler on one object. `is_ending` says whether the runtime is cancelling passes."""

    def __init__(
        self,
        scene: Scene,
        *,
        home: ClusterHome,
        outside: OutsideHome,
        remote: RemoteHomes,
        status: PassStatus,
        timeout: float | None,
        is_ending: Callable[[], bool] = lambda: False,
        presume: Presume = lambda _: None,
    ) -> None:
        deletions, workflows = Deletions(scene), Workflows(scene, home, status, presume)
        children, finalizer = Children(scene, deletions, home, outside, remote), Finalizer(scene)
        context = Context(
            scene.journal, home.site.reads, children, status, scene.api, scene.values, workflows
        )
        self._scene, self._deletions, self._workflows = scene, deletions, workflows
        self._handler, self._owner, self._journal = scene.handler, scene.owner, scene.journal
        self._context, self._children, self._finalizer, self._status = context, children, finalizer, status
        self._timeout, self._is_ending = timeout, is_ending
        # Whether `when=` has failed on an object that may be none of ours, whose status we then leave alone.
        self._is_unjudged = False
        self._deadline: asyncio.Timeout

    async def run(self) -> Outcome | None:
        """Return the outcome, or None if there was nothing to do or the object went away."""
        try:
            try:
                outcome = await (self._clean_up() if self._owner.seen.deleting else self._handle_living())
            except NotFound:
                raise
            except Exception as error:
                outcome = outcome_of_error(error)
            if not outcome or self._is_unjudged or outcome.state is State.OVERTAKEN:
                return outcome
            await self._show_holds(outcome)
            return await self._status.report(outcome)
        except NotFound:
            return None
        except Exception as error:
            # Whatever it is about this object that we did not foresee, it must not hold up the others.
            return outcome_of_error(error)

    async def run_one(self, function: Function, is_cleanup: bool) -> Outcome:
        """The part of a pass that `call` runs: one of the handler's functions, its pruning and status."""
        outcome = await self._call(function, self._load(), is_cleanup)
        await self._show_holds(outcome)
        return await self._status.report(outcome)

    async def _show_holds(self, outcome: Outcome) -> None:
        journal = self._journal
        # The conditions of a kind that has no verdict belong to its own controllers.
        if not self._handler.gives_verdict:
            return
        if not outcome.state.is_complete and (hold := stored_hold(self._owner.seen)):
            try:
                await self._children.note_still_held()
            except Stalled:
                pass  # The record cannot be read, which the outcome says already.
            except (ApiError, NotReady):
                # We cannot tell what is still held, so the condition stays. The outcome must be reported
                # anyway.
                journal.conditions[DELETION_HELD] = hold
                return
        if journal.held:
            journal.conditions[DELETION_HELD] = condition_for(
                [*journal.held.values()], self._scene.operator.name
            )

    async def _handle_living(self) -> Outcome | None:
        try:
            selected = is_selected(self._handler, self._owner.seen)
        except BaseException as error:
            # An object that cannot be judged is neither let go nor taken on.
            if not await self._has_our_marks():
                if isinstance(error, InvalidObject):
                    self._journal.log.error("Left alone, as when= failed on it: %s", text_of(error))
                    return None
                self._is_unjudged = True
                message = f"Left alone, as when= failed on it with {type(error).__name__}. It is tried again."
                self._journal.log.warning("%s", message)
                return Outcome(State.FAILED, "FilterFailed", message, error=error, raised=error)
            if not isinstance(error, InvalidObject):
                return outcome_of_error(error)
            selected = True
        return await (self._reconcile() if selected else self._let_go())

    async def _has_our_marks(self) -> bool:
        return self._status.is_written or self._holds_finalizer or await self._children.has_made_any()

    @property
    def _holds_finalizer(self) -> bool:
        return not self._handler.is_report and self._scene.operator.finalizer in self._owner.seen.finalizers

    async def _let_go(self) -> Outcome | None:
        """Undo all that we did for an object that is no longer selected, if the gate allows all of it."""
        handler, seen = self._handler, self._owner.seen
        if not await self._has_our_marks():
            # Our entries in a shared list leave no mark, once someone else has written the list.
            await self._status.release()
            return None
        await self._children.require_known()
        cleanup = handler.cleanup if self._holds_finalizer else None
        itself = Candidate(seen.uid, "its status")
        if cleanup:
            itself = Candidate(seen.uid, "its cleanup", data="it may delete data")
        try:
            # A run is cut short only by the operator that has been taking its steps.
            runs = self._workflows.unfinished() if self._status.is_written else []
            candidates = [itself, *runs, *await self._children.to_let_go()]
            decisions = await self._deletions.ask(candidates, Motive.LET_GO)
            if any(decision.is_held for decision in decisions):
                return await self._hold(decisions)
            if deferred := why_deferred(decisions):
                return Outcome(State.WAITING, "PruneDeferred", deferred)
            return await self._undo(cleanup) if decisions[0].action is Action.DELETE else None
        except NotReady as verdict:
            return outcome_of_error(verdict)

    async def _hold(self, decisions: list[Decision]) -> Outcome | None:
        for decision in decisions:
            self._journal.note_decision(decision)
        # Without `protect_data` only a pause holds an object, and that has its own condition already.
        if self._handler.gives_verdict and self._scene.protect_data:
            await self._status.show_only(
                condition_for([*self._journal.held.values()], self._scene.operator.name)
            )
        return None

    async def _undo(self, cleanup: Function | None) -> Outcome | None:
        """Run the cleanup, and remove the children, our status and our finalizer. The finalizer goes last."""
        self._journal.is_letting_go = True
        if self._scene.recorder.seems_restored:
            self._warn_of_missing_record()
        outcome = await self._clean_up_once(cleanup) if cleanup else None
        if outcome and outcome.state is not State.READY:
            return outcome
        if await self._children.to_let_go() and (stopped := await self._guarded(self._prune(Motive.LET_GO))):
            return stopped
        if self._owner.newest().inputs != self._owner.seen.inputs:
            return None  # It has changed again, and the next pass judges it anew.
        await self._status.release()
        if self._holds_finalizer:
            await self._finalizer.set(False)
        self._journal.log.info("Let go, as it is no longer selected.")
        return None

    async def _reconcile(self) -> Outcome | None:
        handler, owner = self._handler, self._owner
        if self._scene.recorder.exists:
            await self._forget_cleanup()
        try:
            obj = self._load()
            if not handler.is_report and await self._settle_finalizer():
                obj = self._load()
        except InvalidObject as error:
            if error.__cause__:
                self._journal.log.error("A validator failed.", exc_info=error.__cause__)
            return Outcome(State.STALLED, "InvalidObject", error.summary) if handler.function else None
        if not handler.function or owner.seen.deleting:
            return None
        if not handler.is_report:
            self._warn_if_consent_is_left()
        return await self._call(handler.function, obj)

    def _load(self, lenient: bool = False) -> Any:
        return load(self._handler.cls, body_without_record(self._owner.seen), lenient=lenient)

    async def _settle_finalizer(self) -> bool:
        """Hold the finalizer exactly if there is work to do at a deletion.

        Return whether that took a change.
        """
        record = self._scene.recorder.current
        # What a new release has stopped declaring is still there.
        wanted = self._handler.needs_finalizer or (record.has_children and self._finalizer.is_present)
        if self._finalizer.is_settled(wanted):
            return False
        try:
            await self._finalizer.set(wanted)
        except Forbidden:
            if wanted:
                raise
            self._context.set_condition(
                "FinalizerReleased", False, "FinalizerStuck", self._finalizer.advice()
            )
        self._owner.seen = self._owner.latest
        return True

    async def _clean_up(self) -> Outcome | None:
        handler, status = self._handler, self._status
        if handler.is_report:
            return None
        # The predecessor's finalizer on an object that we do not select may be another successor's to remove.
        if not self._holds_finalizer and not (self._finalizer.is_inherited and not self._is_unselected()):
            return self._why_stuck()
        recorder = self._scene.recorder
        if self._has_outliving_children and self._owner.is_orphaning:
            await recorder.change_if_possible(lambda record: record.but(orphaned=True))
        if handler.needs_finalizer or recorder.current.has_children:
            if not status.is_settled:
                ready = self._owner.seen.ready
                if not recorder.exists and not (ready and ready.status == "True"):
                    self._warn_of_missing_record()
                await status.report(Outcome(State.WAITING, "Deleting", "Cleanup is running."))
            outcome = Outcome(State.READY, "Reconciled")
            if handler.cleanup:
                outcome = await self._clean_up_once(handler.cleanup)
            if outcome.state is not State.READY:
                return outcome
            if stopped := await self._guarded(self._children.delete_outliving()):
                return stopped
            operator = self._scene.operator
            if others := set(self._owner.newest().finalizers) - {
                operator.finalizer,
                *operator.earlier_finalizers,
            }:
                names = ", ".join(sorted(others))
                message = f"Cleanup has finished. Other finalizers still hold the object: {names}."
                await status.report(
                    outcome._replace(state=State.FINISHED, reason="CleanedUp", message=message)
                )
        try:
            await self._finalizer.set(False)
        except Forbidden:
            return Outcome(State.STALLED, "FinalizerStuck", self._finalizer.advice(), after=RECHECK)
        return None

    async def _clean_up_once(self, cleanup: Function) -> Outcome:
        """Call the cleanup, unless it has finished and the children that it may use are going."""
        recorder, mark = self._scene.recorder, self._cleanup_mark
        if recorder.current.cleaned_up == mark:
            return Outcome(State.READY, "Reconciled")
        # An object that has come to fail its model must still be deletable.
        outcome = await self._call(cleanup, self._load(lenient=True), is_cleanup=True)
        if outcome.state is State.READY and self._has_outliving_children:
            await recorder.change_if_possible(lambda record: record.but(cleaned_up=mark))
        return outcome

    async def _forget_cleanup(self) -> None:
        """An object that was let go and has come back needs its cleanup again."""
        record = self._scene.recorder.current
        if record.cleaned_up == self._cleanup_mark or any(each.of_cleanup for each in record.workflows):
            await self._scene.recorder.change(Record.before_cleanup)

    @property
    def _cleanup_mark(self) -> str:
        return f"{self._owner.seen.uid}/{self._scene.operator.slug}"

    @property
    def _has_outliving_children(self) -> bool:
        """Whether the object may have children that Kubernetes would not delete with it."""
        return self._scene.recorder.current.has_children or bool(self._handler.placed_kinds)

    def _is_unselected(self) -> bool:
        try:
            return not is_selected(self._handler, self._owner.seen)
        except InvalidObject:
            return False

    def _why_stuck(self) -> Outcome | None:
        """Say so if kopf's finalizer holds an object, since the operator that put it there may be gone."""
        seen = self._owner.seen
        is_told = seen.ready and seen.ready.reason == "CleanedUp"
        if (
            KOPF_FINALIZER not in seen.finalizers
            or not self._handler.gives_verdict
            or is_told
            or self._is_unselected()
        ):
            return None
        message = (
            f"The finalizer {KOPF_FINALIZER} holds the object. If the kopf operator that put it there is "
            "gone, give the Operator replaces=Predecessor.kopf()."
        )
        return Outcome(State.UNDER_WAY, "HeldByFinalizer", message)

    def _warn_of_missing_record(self) -> None:
        if kinds := [*self._handler.externals, *(kind.name for kind in self._handler.remote.owns)]:
            message = (
                "Nothing is recorded of this object. If it was restored without its status, or comes from an "
                "earlier operator, what it had outside the cluster is unknown, and stays unless the cleanup "
                f"handler deletes it: {', '.join(kinds)}."
            )
            self._journal.announce("RecordMissing", message, warning=True)

    def _warn_if_consent_is_left(self) -> None:
        """The annotation outlasts the letting go that it was meant for."""
        if self._scene.protect_data and not self._status.is_settled and self._deletions.has_consent():
            message = (
                f"This object is selected, and has the annotation {LET_GO_ANNOTATION}. A slip in a filter "
                "would therefore delete its data: remove the annotation, unless you are about to let it go."
            )
            self._journal.announce("LetGoAllowed", message, warning=True)

    async def _call(self, function: Function, obj: Any, is_cleanup: bool = False) -> Outcome:
        """Call a handler. After the reconciler, prune what it has left out."""
        returned: Outcome | None = None
        is_reconciler = not (is_cleanup or self._handler.is_report)

        async def work() -> Outcome | None:
            nonlocal returned
            try:
                outcome = self._journal.outcome_of_return(await function(obj, self._context))
            except UnderWay:
                await self._workflows.see_others_out()
                raise
            # A handler that swallowed its cancellation may have skipped children that it still wants.
            if self._deadline.expired() or self._is_ending():
                raise asyncio.CancelledError
            returned = outcome
            await self._workflows.conclude(is_cleanup=not is_reconciler)
            return await self._prune(Motive.PRUNE) if is_reconciler and outcome.state.is_complete else None

        try:
            stopped = await self._guarded(work())
        finally:
            await self._status.end_progress()
        if returned and stopped:
            return stopped._replace(fields=returned.fields, shape=returned.shape)
        outcome = self._workflows.with_way_out(stopped) if stopped else returned
        assert outcome
        return outcome

    async def _prune(self, motive: Motive) -> Outcome | None:
        deferred = await self._children.prune(motive)
        return Outcome(State.WAITING, "PruneDeferred", deferred) if deferred else None

    async def _guarded(self, work: Awaitable[Outcome | None]) -> Outcome | None:
        """Await work that runs the author's code, under the timeout. What it raises becomes an outcome."""
        self._deadline = asyncio.timeout(self._timeout)
        try:
            async with self._deadline:
                return await work
        # SystemExit and a Rust library's panic are not Exceptions, and must fail this pass alone too.
        except BaseException as error:
            # We cancel a pass only at shutdown or when the Lease is lost. Any other CancelledError came
            # from the handler, which has awaited a task that someone else cancelled.
            if self._is_ending():
                raise asyncio.CancelledError from None
            timed_out = isinstance(error, asyncio.CancelledError) and self._deadline.expired()
            return explained(TimeoutError() if timed_out else error, self._scene)
