"""The steps `run.apply` and `run.call`."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from kopfstand.children.objects.home import ClusterHome
from kopfstand.decide.values import result_codec
from kopfstand.effects.protocol import NotYet
from kopfstand.effects.unknown import UNKNOWN
from kopfstand.model.calls import Call
from kopfstand.model.errors import UsageError
from kopfstand.status.outcome import Outcome, Stalled, State
from kopfstand.status.readiness import unreadiness
from kopfstand.status.record import StepEntry
from kopfstand.workflows.steps import RUNNING, StepFailed, Steps, Turn


class ApplyAction:
    """States children, and is done when all are ready."""

    name: Literal["apply"] = "apply"

    def __init__(self, steps: Steps, home: ClusterHome, children: Sequence[Any]) -> None:
        self._steps, self._home, self._children = steps, home, children

    def prepare(self, step: StepEntry) -> StepEntry:
        """Raise `UsageError` if a child could not be stated."""
        for child in self._children:
            self._home.child_of_step(child)
        return step

    async def advance(self, turn: Turn) -> None:
        """Apply each child, and see whether all are ready."""
        await self._steps.confirm(turn)
        try:
            waiting = [why for child in self._children if (why := await self._apply(child))]
        except StepFailed:
            raise
        except Exception as error:
            if turn.time_left > 0:
                raise
            raise StepFailed(
                f"its timeout has passed, and a child is still refused ({type(error).__name__})"
            ) from None
        if waiting and turn.time_left <= 0:
            raise StepFailed(f"its timeout has passed, and {waiting[0]}")
        if waiting:
            raise NotYet(waiting[0])

    def result_of(self, step: StepEntry) -> None:
        """Such a step has no result."""

    async def _apply(self, obj: Any) -> str | None:
        """Why the child is not ready, if it is not."""
        scene = self._steps.scene
        change = await self._home.apply_for_step(obj)
        subject = change.kind.describe(change.key)
        try:
            if change.written:
                scene.effects.rely_on_write(f"{subject} would be applied")
        except NotYet as pretended:
            return str(pretended)  # The step's other children belong in the plan too.
        if not (
            unready := unreadiness(
                change.stored.parse(), scene.effects.now(), scene.journal.kinds_with_status
            )
        ):
            return None
        if unready.failed:
            raise StepFailed(f"{subject} has failed: {unready.why}")
        if unready.changes_in:
            scene.journal.run_after(unready.changes_in)
        return f"{subject} is not ready: {unready.why}"


class CallAction:
    """Calls a function until it has returned once."""

    name: Literal["call"] = "call"

    def __init__(self, steps: Steps, step: str, function: Callable[[], Any]) -> None:
        self._steps, self._function = steps, function
        self._subject = f"the step {step} of {steps.workflow.name}"
        self._codec = result_codec(function, f"the result of {self._subject}")

    def prepare(self, step: StepEntry) -> StepEntry:
        """Raise `UsageError` unless there is a function to call."""
        if not callable(self._function):
            if asyncio.iscoroutine(self._function):
                self._function.close()
            raise UsageError(
                f"{self._subject} needs a function, and not its result: pass `lambda: work(...)`"
            )
        return step

    async def advance(self, turn: Turn) -> str:
        """Call the function, and return the text of what it returns."""
        scene, workflow = self._steps.scene, self._steps.workflow.name
        call = Call(workflow, "call", self._subject, (scene.owner.seen.uid, workflow, turn.step.name))
        if turn.time_left > 0:
            await scene.effects.wait_for_call(call.about, call.subject)
            progress = Outcome(State.UNDER_WAY, RUNNING, f"{workflow} is at the step {turn.step.name}.")
            await scene.status.progress(progress, False)
            await self._steps.confirm(turn)
            timeout = asyncio.timeout(None if turn.time_left == math.inf else turn.time_left)
            try:
                async with timeout:
                    return self._codec.encode(await scene.effects.call_step(call, self._function))
            except TimeoutError:
                if not timeout.expired():
                    raise
        # A thread cannot be cancelled, and a rollback must not run beside it.
        await scene.effects.wait_for_call(call.about, call.subject)
        raise StepFailed("its timeout has passed")

    def result_of(self, step: StepEntry) -> Any:
        """What the function has returned. A step that `call` has skipped gives None, or a placeholder."""
        try:
            return self._codec.decode(step.result or "null")
        except Stalled:
            if step.result is None:
                return UNKNOWN
            raise
