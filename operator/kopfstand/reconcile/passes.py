"""The order of things in one pass.

For a living object: settle the finalizer, call the handler, prune the children that it no longer
states, and write the status. For an object that is being deleted: call the cleanup handler, and remove
the finalizer once that has returned. An object that the handler's filter no longer selects is let go:
it is cleaned up, and loses its children, our status and our finalizer. If the gate holds any of that, none of
it happens. Whatever the handler raises becomes the outcome of the pass.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from kopfstand.client.errors import ApiError, Forbidden, NotFound
from kopfstand.declarations.operator import Function
from kopfstand.model.codec.convert import load
from kopfstand.model.errors import InvalidObject, text_of
from kopfstand.reconcile.children.children import Children, why_deferred
from kopfstand.reconcile.context import Context
from kopfstand.reconcile.deletions import Deletions
from kopfstand.reconcile.filtering import is_selected
from kopfstand.reconcile.finalizer import Finalizer
from kopfstand.reconcile.gate import Action, Candidate, Decision, Motive
from kopfstand.reconcile.holds import condition_for, stored_hold
from kopfstand.reconcile.scene import Scene
from kopfstand.reconcile.status import RECHECK, PassStatus
from kopfstand.status.conditions import DELETION_HELD
from kopfstand.status.outcome import NotReady, Outcome, State, outcome_of_error


class Pass:
    """One run of one handler on one object. `is_ending` says whether the runtime is cancelling passes."""

    def __init__(
        self,
        scene: Scene,
        *,
        context: Context,
        children: Children,
        deletions: Deletions,
        finalizer: Finalizer,
        status: PassStatus,
        timeout: float,
        is_ending: Callable[[], bool],
    ) -> None:
        self._scene, self._deletions = scene, deletions
        self._handler, self._subject, self._journal = scene.handler, scene.owner, scene.journal
        self._context, self._children, self._finalizer, self._status = context, children, finalizer, status
        self._timeout, self._is_ending = timeout, is_ending
        # Whether `when=` has failed on an object that may be none of ours, whose status we then leave alone.
        self._is_unjudged = False

    async def run(self) -> Outcome | None:
        """Return the outcome, or None if there was nothing to do or the object went away."""
        try:
            try:
                outcome = await (self._clean_up() if self._subject.seen.deleting else self._handle_living())
            except NotFound:
                raise
            except ApiError as error:
                outcome = outcome_of_error(error)
            if not outcome or self._is_unjudged:
                return outcome
            await self._show_holds(outcome)
            return await self._status.report(outcome)
        except NotFound:
            return None
        except Exception as error:
            # Whatever it is about this object that we did not foresee, it must not hold up the others.
            return outcome_of_error(error)

    async def _show_holds(self, outcome: Outcome) -> None:
        journal = self._journal
        # The conditions of a kind that has no verdict belong to its own controllers.
        if not self._handler.gives_verdict:
            return
        if not outcome.state.is_complete and stored_hold(self._subject.seen):
            await self._children.note_still_held()
        if journal.held:
            journal.conditions[DELETION_HELD] = condition_for(
                [*journal.held.values()], self._scene.operator.name
            )

    async def _handle_living(self) -> Outcome | None:
        try:
            selected = is_selected(self._handler, self._subject.seen)
        except BaseException as error:
            # An object that cannot be judged is neither let go nor taken on.
            if not await self._has_our_marks():
                if isinstance(error, InvalidObject):
                    self._journal.log.error("Left alone, as when= failed on it: %s", text_of(error))
                    return None
                self._is_unjudged = True
                message = f"Left alone, as when= failed on it with {type(error).__name__}. It is tried again."
                return Outcome(State.FAILED, "FilterFailed", message, error=error, raised=error)
            if not isinstance(error, InvalidObject):
                return outcome_of_error(error)
            selected = True
        return await (self._reconcile() if selected else self._let_go())

    async def _has_our_marks(self) -> bool:
        return self._status.is_written or self._holds_finalizer or bool(await self._children.to_let_go())

    @property
    def _holds_finalizer(self) -> bool:
        return not self._handler.is_report and self._finalizer.is_held

    async def _let_go(self) -> Outcome | None:
        """Undo all that we did for an object that is no longer selected, if the gate allows all of it."""
        handler, seen = self._handler, self._subject.seen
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
            decisions = await self._deletions.ask([itself, *await self._children.to_let_go()], Motive.LET_GO)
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
        if cleanup:
            obj = load(self._handler.cls, self._subject.seen.body, lenient=True)
            if (outcome := await self._call(cleanup, obj, prune=False)).state is not State.READY:
                return outcome
        if await self._children.to_let_go() and (deferred := await self._children.prune(Motive.LET_GO)):
            return Outcome(State.WAITING, "PruneDeferred", deferred)
        if self._subject.newest().inputs != self._subject.seen.inputs:
            return None  # It has changed again, and the next pass judges it anew.
        await self._status.release()
        if self._holds_finalizer:
            await self._finalizer.set(False)
        self._journal.log.info("Let go, as it is no longer selected.")
        return None

    async def _reconcile(self) -> Outcome | None:
        handler, subject = self._handler, self._subject
        try:
            obj = load(handler.cls, subject.seen.body)
            if not handler.is_report and await self._settle_finalizer():
                obj = load(handler.cls, subject.seen.body)
        except InvalidObject as error:
            if error.__cause__:
                self._journal.log.error("A validator failed.", exc_info=error.__cause__)
            return Outcome(State.STALLED, "InvalidObject", error.summary) if handler.function else None
        if not handler.function or subject.seen.deleting:
            return None
        return await self._call(handler.function, obj, prune=bool(handler.owns))

    async def _settle_finalizer(self) -> bool:
        """Hold the finalizer exactly if there is a cleanup handler. Return whether that took a change."""
        wanted = self._handler.cleanup is not None
        if wanted == self._finalizer.is_held:
            return False
        try:
            await self._finalizer.set(wanted)
        except Forbidden:
            if wanted:
                raise
            self._context.set_condition(
                "FinalizerReleased", False, "FinalizerStuck", self._finalizer.advice()
            )
        self._subject.seen = self._subject.latest
        return True

    async def _clean_up(self) -> Outcome | None:
        handler, status = self._handler, self._status
        if handler.is_report or not self._finalizer.is_held:
            return None
        if handler.cleanup:
            if not status.is_settled:
                await status.report(Outcome(State.WAITING, "Deleting", "Cleanup is running."))
            # An object that has come to fail its model must still be deletable.
            obj = load(handler.cls, self._subject.seen.body, lenient=True)
            outcome = await self._call(handler.cleanup, obj, prune=False)
            if outcome.state is not State.READY:
                return outcome
            if len(self._subject.newest().finalizers) > 1:
                message = "Cleanup has finished. Other finalizers still hold the object."
                await status.report(
                    outcome._replace(state=State.FINISHED, reason="CleanedUp", message=message)
                )
        try:
            await self._finalizer.set(False)
        except Forbidden:
            return Outcome(State.STALLED, "FinalizerStuck", self._finalizer.advice(), after=RECHECK)
        return None

    async def _call(self, function: Function, obj: Any, prune: bool) -> Outcome:
        try:
            async with (timeout := asyncio.timeout(self._timeout)):
                outcome = self._journal.outcome_of_return(await function(obj, self._context))
                # A handler that swallowed its cancellation may have skipped children that it still wants.
                if timeout.expired() or self._is_ending():
                    raise asyncio.CancelledError
                if prune and outcome.state.is_complete and (deferred := await self._children.prune()):
                    outcome = outcome._replace(state=State.WAITING, reason="PruneDeferred", message=deferred)
        # SystemExit and a Rust library's panic are not Exceptions, and must fail this pass alone too.
        except BaseException as error:
            # We cancel a pass only at shutdown or when the Lease is lost. Any other CancelledError came
            # from the handler, which has awaited a task that someone else cancelled.
            if self._is_ending():
                raise asyncio.CancelledError from None
            timed_out = isinstance(error, asyncio.CancelledError) and timeout.expired()
            return outcome_of_error(TimeoutError() if timed_out else error)
        finally:
            await self._status.end_progress()
        return outcome
