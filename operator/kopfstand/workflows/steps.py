"""The steps of one run, during one pass.

The author's function is called afresh on each pass, and asks for its steps by name. A step that the record
shows to be done gives what it gave. Any other is recorded as started, taken as far as it goes now, and
recorded as done if it is. That last write waits for the next one, which comes before anything else is done.

The function may branch only on what is recorded, or a later pass would take another way through it. So it
can catch `StepFailed` and nothing else. Whatever else stops a step reaches the function as `Interrupted`,
which is no `Exception`, and after that no step is taken in this pass. A rollback under `except Exception` or
`finally` therefore never runs just because a request failed, or because a Job is not done yet.
"""

import abc
import asyncio
import datetime
import math
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Literal, NamedTuple

from kopfstand.client.errors import is_outage
from kopfstand.effects.protocol import NotYet
from kopfstand.model.errors import UsageError
from kopfstand.model.hiding import scrubbed
from kopfstand.model.names import LABEL_VALUE, RETRY_ANNOTATION
from kopfstand.pass_state.scene import Scene
from kopfstand.status.conditions import cut
from kopfstand.status.outcome import NotReady, Seconds, Stalled, UnderWay, seconds
from kopfstand.status.record import RunEntry, StepEntry, WorkflowEntry

RUNNING = "WorkflowRunning"
_LONGEST_FAILURE = 1000


class StepFailed(Exception):
    """A step of a workflow has failed for good.

    Catch it to roll back. If it leaves the workflow, the run fails. Raise it yourself, in the workflow or in
    the function of `run.call`, when trying again cannot help.

    Args:
        message: A sentence for people. It is recorded, and the status shows it.
        step: The name of the step. The framework fills this in.

    Example:
        async def check(run: Run[str], ctx: Context) -> None:
            if run.previous and run.input < run.previous:
                raise StepFailed("A downgrade is not possible.")
    """

    def __init__(self, message: str = "", *, step: str = "") -> None:
        self.message, self.step = str(message), step
        super().__init__(f"The step {step} has failed: {message}" if step else message)


class Interrupted(BaseException):
    """Unwinds the author's function. `Steps.interruption` has the cause."""


class Turn(NamedTuple):
    """What an action is given to take its step."""

    step: StepEntry
    # In how many seconds the step's timeout passes. It is below zero if it has passed.
    time_left: float
    # Whether this pass has just recorded the step, which shows that its view of the record is current.
    is_new: bool


# Restates what a step has stopped, and gives the reason to wait if that is still running.
Stop = Callable[[], Awaitable[str | None]]


class StepAction(abc.ABC):
    """What one kind of step does."""

    # The method of `Run` that asks for it.
    name: Literal["job", "apply", "call", "wait"]

    def prepare(self, step: StepEntry) -> StepEntry:
        """Check the arguments before anything is recorded, and add what the action needs to the entry."""
        return step

    async def begin(self, step: StepEntry) -> StepEntry:
        """Do what is harmless before the step is recorded, so that one write can hold that too."""
        return step

    @abc.abstractmethod
    async def advance(self, turn: Turn) -> str | None:
        """Take the step, and return the text of its result. Raises `NotYet` or `StepFailed`."""

    def result_of(self, step: StepEntry) -> Any:
        """What a step that is done gives to the author's function."""
        return None

    def stops(self) -> dict[Hashable, Stop | None]:
        """For each workload that the step states, how to keep it stopped, or None if it is to run."""
        return {}


class Steps:
    """One run. Its first step is what puts it into the record, so a run without steps costs one write."""

    def __init__(
        self,
        scene: Scene,
        workflow: WorkflowEntry,
        run: RunEntry,
        follow: Callable[["Steps"], StepAction],
        rehearse: Callable[["Steps"], Awaitable[set[str]]],
        retry: str | None,
        is_outdated: bool,
    ) -> None:
        """`follow` makes the action that sees a Job to its end, if the function no longer asks for it.

        `rehearse` gives the names of all steps that the function goes through. `retry` is the annotation. If
        the run's input `is_outdated`, a new value of it gives up one step.
        """
        self._retry, self._is_outdated, self._has_failed = retry, is_outdated, False
        self.scene, self.workflow, self.run = scene, workflow, run
        self._follow, self._now = follow, scene.effects.now
        self._asked: set[str] = set()
        self._rehearse, self._has_unrecorded_end = rehearse, False
        self._stops: dict[Hashable, Stop | None] = {}
        # Steps are taken one at a time, even if the function asks for several at once.
        self._turn = asyncio.Lock()
        self.interruption: BaseException | None = None

    async def take(self, name: str, action: StepAction, timeout: Seconds | None) -> Any:
        """Return a step's result, or raise its `StepFailed`. Raises `Interrupted` if it has neither yet."""
        async with self._turn:
            if self._has_failed:
                await asyncio.sleep(0)  # A TaskGroup is about to cancel this step, which should not begin.
            if self.interruption:
                raise Interrupted
            try:
                step = await self._take(self._checked(name), action, _limit_of(timeout))
                result = action.result_of(step) if step.failure is None else None
            except BaseException as error:
                self.interruption = error
                if isinstance(error, asyncio.CancelledError):
                    raise
                raise Interrupted from None
        if step.failure is not None:
            self._has_failed = True
            raise StepFailed(step.failure, step=name)
        return result

    def abort(self) -> BaseException | None:
        """Take no more steps, and return what has interrupted the run, if anything has."""
        interruption, self.interruption = self.interruption, Interrupted()
        return interruption

    async def close(self) -> None:
        """Raise whatever has interrupted the run. Otherwise, no step is in progress when this returns."""
        async with self._turn:
            if interruption := self.abort():
                raise interruption
            await self._end_abandoned(None)

    async def record(self, step: StepEntry, *, before_acting: bool = False) -> None:
        """Put a step into the record, in place of the one of its name."""
        await self._store(self._with(step), before_acting)

    async def flush(self) -> None:
        """Record the end of the last step, if no other write has."""
        if self._has_unrecorded_end:
            await self._store(self.run.steps, False)

    async def see_out(self, step: StepEntry) -> None:
        """Follow the Job of a step that the function does not ask for. Raises until it has ended."""
        await self._advance(step, self._follow(self), math.inf, is_new=False)

    def polling(self, step: StepEntry, why: str) -> NotYet:
        """The error for a wait whose end nothing announces. A long one is looked at less often."""
        waited = (self._now() - step.started).total_seconds()
        self.scene.journal.run_after(min(max(waited / 10, 0.25), 10))
        self.scene.journal.awaits_outside = True
        return NotYet(why)

    async def confirm(self, turn: Turn) -> None:
        """Make sure that no other replica has finished the step, before acting on it."""
        if not turn.is_new:
            await self.record(turn.step, before_acting=True)

    def safe_text(self, text: str) -> str:
        """The text of a failure, fit for the record."""
        return cut(scrubbed(text, self.scene.journal.secrets), _LONGEST_FAILURE)

    def _checked(self, name: str) -> str:
        if not isinstance(name, str) or not LABEL_VALUE.fullmatch(name):
            raise UsageError(
                f"{name!r:.80} cannot name a step: use up to 63 letters, digits, '-', '_' and '.'"
            )
        if name in self._asked:
            raise UsageError(
                f"the workflow {self.workflow.name} uses the step name {name!r} twice in one run: give each "
                "step its own"
            )
        self._asked.add(name)
        return name

    async def _take(self, name: str, action: StepAction, limit: float) -> StepEntry:
        if step := self._entry(name):
            if step.action != action.name:
                raise UsageError(
                    f"the step {name!r} of {self.workflow.name} was begun by run.{step.action}, and is now "
                    f"run.{action.name}: give the new step another name"
                )
            self._stops |= action.stops()
            return step if step.ended else await self._advance(step, action, limit, is_new=False)
        step = action.prepare(StepEntry(name=name, action=action.name, started=self._now()))
        if presumed := self.scene.effects.presume(step):
            return presumed
        await self._require_new(step)
        await self._end_abandoned(name)
        self._stops |= action.stops()
        step = await action.begin(step.but(started=self._now()))
        await self.record(step, before_acting=True)
        self.scene.journal.announce("StepStarted", f"{self.workflow.name} has started the step {name}.")
        return await self._advance(step, action, limit, is_new=True)

    async def _advance(self, step: StepEntry, action: StepAction, limit: float, is_new: bool) -> StepEntry:
        journal, workflow = self.scene.journal, self.workflow.name
        time_left = limit - (self._now() - step.started).total_seconds()
        journal.step = f"{workflow}/{step.name}"
        result = failure = None
        try:
            own = action.stops()
            for workload, stop in self._stops.items():
                if stop and workload not in own and (running := await stop()):
                    raise self.polling(step, running)
            result = await action.advance(Turn(step, time_left, is_new))
        except StepFailed as error:
            failure = self.safe_text(error.message)
        except BaseException as error:
            # A Job that exists may be running, and the function must not go on beside it.
            is_asked = self._is_outdated and self.run.is_asked_anew(self._retry)
            if is_asked and can_be_given_up(error) and not (self._entry(step.name) or step).job_uid:
                failure = f"it was given up on request, as it fails with {type(error).__name__}"
            else:
                if 0 < time_left < math.inf:
                    journal.run_in(limit - (self._now() - step.started).total_seconds())
                if isinstance(error, NotYet):
                    raise UnderWay(RUNNING, f"{workflow} is at the step {step.name}: {error}.") from None
                raise
        journal.step = None
        # The request is used up, so that it does not give up the rollback too.
        step = (self._entry(step.name) or step).but(ended=self._now(), result=result, failure=failure)
        self.run = self.run.but(retry=self._retry, steps=self._with(step))
        self._has_unrecorded_end = True
        if failure is None:
            journal.announce("StepDone", f"{workflow} has done the step {step.name}.")
        else:
            message = f"The step {step.name} of {workflow} has failed: {failure}"
            journal.announce("StepFailed", message, warning=True)
        return step

    async def _require_new(self, new: StepEntry) -> None:
        """Raise `Stalled` if a step that is not recorded may be a recorded one under another name."""
        if new.action not in ("job", "call"):
            return
        alike = (each for each in self.run.steps if each.action == new.action)
        skipped = [each for each in alike if each.name not in self._asked and not each.dropped]
        names = await self._rehearse(self) if skipped else set()
        for lost in (each for each in skipped if each.name not in names):
            if not self.run.is_asked_anew(self._retry):
                raise Stalled(
                    "StepRenamed",
                    f"{self.workflow.name} has begun the step {lost.name}, and now has {new.name} in its "
                    f'place. If that is the same step, call it "{lost.name}" until this run has ended. If '
                    f"it is another, give the annotation {RETRY_ANNOTATION} a new value.",
                )
            await self.record(lost.but(dropped=True))

    def _with(self, step: StepEntry) -> tuple[StepEntry, ...]:
        return tuple({each.name: each for each in (*self.run.steps, step)}.values())

    async def _end_abandoned(self, wanted: str | None) -> None:
        """Deal with a step that was begun, and that the function has since been changed to leave out."""
        for step in self.run.steps:
            if step.ended or step.name == wanted:
                continue
            if step.job_uid:
                # Its Job may be running, and the next step must not run beside it.
                await self.see_out(step)
            else:
                await self._store(tuple(each for each in self.run.steps if each.name != step.name), False)

    def _entry(self, name: str) -> StepEntry | None:
        return next((step for step in self.run.steps if step.name == name), None)

    async def _store(self, steps: tuple[StepEntry, ...], before_acting: bool) -> None:
        run = self.run.but(steps=steps)
        entry = self.workflow.but(run=run)
        await self.scene.recorder.change(
            lambda record: record.with_workflow(entry), before_acting=before_acting
        )
        self.run, self._has_unrecorded_end = run, False


def can_be_given_up(error: BaseException) -> bool:
    """Whether an error of a step may come from its input, and is no mere wait or outage."""
    return isinstance(error, Exception) and not isinstance(error, NotYet | NotReady) and not is_outage(error)


def _limit_of(timeout: Seconds | None) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, int | float | datetime.timedelta) or not seconds(timeout) > 0:
        raise UsageError(f"timeout={timeout!r} must be a positive number of seconds, or a timedelta")
    return seconds(timeout)
