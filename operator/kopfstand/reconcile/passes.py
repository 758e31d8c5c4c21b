"""The order of things in one pass: find the object's phase, do what that needs, and write the status."""

from kopfstand.client.errors import ApiError, Forbidden, NotFound
from kopfstand.decide.gate import Candidate
from kopfstand.decide.holds import Hold, hold_after, is_held_unselected, still_held, stored_hold
from kopfstand.decide.phase import Phase, phase_of
from kopfstand.decide.problems import held_among
from kopfstand.decide.selection import Selection, judge
from kopfstand.model.errors import InvalidObject, text_of
from kopfstand.model.names import KOPF_FINALIZER
from kopfstand.model.resource import is_foreign
from kopfstand.pass_state.result import PassResult
from kopfstand.pass_state.scene import Scene
from kopfstand.reconcile import finalizer
from kopfstand.reconcile.invocation import Invocation
from kopfstand.reconcile.leaving import Leaving, forget_cleanup, withdraw_former_parts
from kopfstand.reconcile.lifetime import Lifetime
from kopfstand.reconcile.warnings import (
    warn_of_left_consent,
    warn_of_unknown_fields,
    warn_of_unnamed_finalizers,
)
from kopfstand.status.conditions import DELETION_HELD
from kopfstand.status.outcome import NotReady, Outcome, Stalled, State, outcome_of_error
from kopfstand.status.parts import types_of, with_parts

_STUCK = Outcome(
    State.UNDER_WAY,
    "HeldByFinalizer",
    f"The finalizer {KOPF_FINALIZER} holds the object. If the kopf operator that put it there is gone, give "
    "the Operator replaces=Predecessor.kopf().",
)

_LOOK_AGAIN = 0.25

# The phases after which the object is still ours.
_CARING = Phase.RECONCILE, Phase.FILTER_FAILED, Phase.LET_GO


class Pass:
    """One run of one handler on one object."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._first, self.invocation = scene, scene.owner.seen, Invocation(scene)
        self._lifetime = Lifetime(scene, self.invocation.children)

    async def run(self) -> PassResult:
        """Run the pass. Whatever goes wrong becomes its outcome."""
        scene, phase = self._scene, None
        try:
            selection, error = judge(scene.handler, self._first)
            scene.siblings.covers_all |= selection is Selection.UNSELECTED
            has_our_work = selection is not Selection.SELECTED and await self._has_our_work()
            phase = phase_of(self._first, selection, has_our_work, scene.operator, scene.handler)
            outcome = await self._in_phase(phase, error)
        except Exception as failure:
            outcome = await self._outcome_of(failure)
        if self._lifetime.is_needed and phase in _CARING and not scene.handler.is_report:
            outcome = await self._look_after_data(phase, outcome)
        return await self.finish(outcome, may_report=phase is not Phase.UNJUDGED)

    async def finish(self, outcome: Outcome | None, may_report: bool = True) -> PassResult:
        """Work out what is held, write the status, and return what the pass has done."""
        scene, journal, hold = self._scene, self._scene.journal, None
        try:
            hold = await self._hold_after(outcome if may_report else None)
            if outcome and may_report and outcome.state is not State.OVERTAKEN:
                # The conditions of a kind that has no verdict belong to its own controllers.
                if hold and scene.handler.gives_verdict:
                    journal.conditions[DELETION_HELD] = hold.condition
                elif hold and scene.handler.part and scene.handler.kind_has_verdict:
                    own = types_of(scene.handler.part)[0].removesuffix("Ready") + DELETION_HELD
                    journal.conditions[own] = hold.condition | {"type": own}
                outcome = await scene.status.report(outcome)
        except Exception as failure:
            # Whatever it is about this object that we did not foresee, it must not hold up the others.
            outcome = None if isinstance(failure, NotFound) else outcome_of_error(failure)
        journal.failed_calls.clear()
        return PassResult(
            scene.handler,
            first=self._first,
            latest=scene.owner.latest,
            outcome=outcome,
            run_again=journal.run_again_in(),
            problems=journal.problems,
            children=tuple(journal.children.values()),
            reads=frozenset(scene.reads.dependencies),
            echoes=frozenset(journal.echoes),
            statuses_sent=scene.status.sent,
            statuses_skipped=scene.status.skipped,
            hold=hold,
            let_go=journal.is_letting_go,
            externals=tuple(journal.externals),
            step=journal.step,
            awaits_outside=journal.awaits_outside,
            writes=scene.effects.writes,
        )

    async def _look_after_data(self, phase: Phase, outcome: Outcome | None) -> Outcome | None:
        """Shelter and record the data, however the pass has ended. If this fails, the object is not Ready."""
        scene = self._scene
        is_overtaken = outcome and outcome.state is State.OVERTAKEN
        if is_overtaken or scene.journal.is_letting_go or scene.owner.latest.deleting:
            return outcome
        try:
            await self._lifetime.shelter_data()
            # An object that is held keeps what it has, but another operator may be taking it over.
            if phase is Phase.RECONCILE or (scene.recorder.exists and scene.status.is_written):
                await self._lifetime.conclude(outcome if phase is Phase.RECONCILE else None)
        except Exception as failure:
            is_retried = outcome and outcome.state in (State.FAILED, State.WAITING)
            if is_retried or isinstance(failure, Stalled):
                return outcome
            stopped = await self._outcome_of(failure)
            if stopped and outcome:
                return stopped._replace(fields=outcome.fields, shape=outcome.shape)
            return stopped
        return outcome

    async def _outcome_of(self, failure: Exception) -> Outcome | None:
        """An object that has gone has no outcome. Something else that is not found fails the pass."""
        if isinstance(failure, NotFound):
            try:
                self._scene.owner.newest()
                await self._scene.owner.reread()
            except ApiError as error:
                return None if isinstance(error, NotFound) else outcome_of_error(error)
        return outcome_of_error(failure)

    async def _has_our_work(self) -> bool:
        scene = self._scene
        is_marked = scene.status.is_written or scene.holds_finalizer
        return is_marked or (not self._first.deleting and await self.invocation.children.has_made_any())

    async def _in_phase(self, phase: Phase, error: BaseException | None) -> Outcome | None:
        """`error` is what has kept the handler's filter from judging the object."""
        if phase is not Phase.UNJUDGED and self._scene.operator.replaces:
            await warn_of_unnamed_finalizers(self._scene)
        match phase:
            case Phase.RECONCILE if self._scene.handler.part:
                with self._scene.siblings.at_work():
                    return await self._reconcile()
            case Phase.RECONCILE:
                return await self._reconcile()
            case Phase.FINALIZE | Phase.LET_GO if running := self._scene.siblings.running:
                # A cleanup must not come before the last thing that it has to undo.
                message = f"The pass of the reconciler {running[0]} has not ended yet."
                return Outcome(State.UNDER_WAY, "Leaving", message, after=_LOOK_AGAIN)
            case Phase.FINALIZE:
                return await Leaving(self._scene, self.invocation, self._lifetime).finalize()
            case Phase.LET_GO:
                return await Leaving(self._scene, self.invocation, self._lifetime).let_go()
            case Phase.RELEASE:
                await self._scene.status.release()
            case Phase.STUCK:
                return _STUCK
            case Phase.FILTER_FAILED if error:
                return outcome_of_error(error)
            case Phase.UNJUDGED if isinstance(error, InvalidObject):
                self._scene.journal.log.error("Left alone, as when= failed on it: %s", text_of(error))
            case Phase.UNJUDGED:
                message = f"Left alone, as when= failed on it with {type(error).__name__}. It is tried again."
                self._scene.journal.log.warning("%s", message)
                return Outcome(State.FAILED, "FilterFailed", message, error=error, raised=error)
        return None

    async def _reconcile(self) -> Outcome | None:
        scene, handler = self._scene, self._scene.handler
        has_reconciler = handler.function or handler.parts
        await self._lifetime.recall()
        if scene.recorder.exists:
            await forget_cleanup(scene)
        try:
            obj = self.invocation.load()
            if not handler.is_report and await self._settle_finalizer():
                obj = self.invocation.load()
        except InvalidObject as error:
            if error.__cause__:
                scene.journal.log.error("A validator failed.", exc_info=error.__cause__)
            return Outcome(State.STALLED, "InvalidObject", error.summary) if has_reconciler else None
        if not has_reconciler or scene.owner.seen.deleting:
            return None
        if handler.gives_verdict and not is_foreign(handler.cls):
            warn_of_unknown_fields(scene, obj)
        warn_of_left_consent(scene)
        outcome = await self.invocation.call(handler.function or _state_nothing, obj)
        if not handler.gives_verdict:
            return outcome
        if outcome.state.is_complete:
            await withdraw_former_parts(scene)
        if handler.parts:
            outcome = with_parts(outcome, scene.siblings.living, scene.owner.newest())
        # What an earlier release or a predecessor has stated stays until the named ones have run.
        is_early = outcome.state is State.UNREADY and (
            not handler.function or (scene.operator.legacy_of(handler) and not scene.siblings.have_all_stated)
        )
        return outcome._replace(state=State.UNDER_WAY) if is_early else outcome

    async def _settle_finalizer(self) -> bool:
        """Hold the finalizer exactly if a deletion has work to do. Return whether that took a change."""
        scene = self._scene
        ours = scene.operator.finalizer, *scene.operator.earlier_finalizers
        # What a new release has stopped declaring is still there.
        has_leftovers = scene.recorder.current.has_children and any(
            name in scene.owner.seen.finalizers for name in ours
        )
        wanted = scene.handler.lead.needs_finalizer or has_leftovers or self._lifetime.needs_finalizer
        # Only the unnamed reconciler sees all that may need it.
        if (scene.handler.part and not wanted) or finalizer.is_settled(scene, wanted):
            return False
        try:
            await finalizer.set_finalizer(scene, wanted)
        except Forbidden:
            if wanted:
                raise
            why = finalizer.why_stuck(scene)
            self.invocation.context.set_condition("FinalizerReleased", False, "FinalizerStuck", why)
        scene.owner.seen = scene.owner.latest
        return True

    async def _hold_after(self, outcome: Outcome | None) -> Hold | None:
        """What is held now. A pass that has ended early goes by what the last complete one has held."""
        scene, known, seen = self._scene, self._scene.memory.held, self._scene.owner.seen
        if not outcome or outcome.state.is_complete:
            held = held_among(scene.journal.problems)
            if held or known or stored_hold(seen):
                scene.memory = scene.memory._replace(held=held if outcome else ())
            return hold_after(seen, held, 0, scene.operator.name)
        unstated: list[Candidate] | None = []
        # Before the first complete pass of this term, only the object itself shows that something is held.
        is_shown = known is None and not scene.handler.part and stored_hold(seen)
        if known or (is_shown and not is_held_unselected(seen)):
            try:
                unstated = [each.candidate for each in await self.invocation.children.unstated()]
            except (ApiError, NotReady, Stalled):
                unstated = None  # The outcome must be reported anyway.
        still, unsure = still_held(known, unstated, scene.settings.protect_data)
        for decision in still:
            scene.journal.note_decision(decision)
        return hold_after(seen, held_among(scene.journal.problems), unsure, scene.operator.name)


async def _state_nothing(obj: object, context: object) -> None:
    """Stands in for the unnamed reconciler of a kind that has only named ones."""
