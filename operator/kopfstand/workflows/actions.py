"""The steps `run.apply`, `run.call` and `run.wait`."""

import asyncio
import datetime
import functools
import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from kopfstand.children.objects.home import ClusterHome
from kopfstand.children.objects.pods import pods_of
from kopfstand.decide.pods import POD_MAKERS, lingering, still_running, time_to_recover
from kopfstand.decide.values import result_codec
from kopfstand.effects.protocol import NotYet
from kopfstand.effects.unknown import UNKNOWN
from kopfstand.model.calls import Call
from kopfstand.model.codec.convert import body_of
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.shape import value_at
from kopfstand.pass_state.result import ChildChange
from kopfstand.status.outcome import Outcome, Seconds, Stalled, State, seconds
from kopfstand.status.readiness import Unready, unreadiness
from kopfstand.status.record import StepEntry
from kopfstand.workflows.steps import RUNNING, StepAction, StepFailed, Steps, Stop, Turn

# For so long, a wait leaves out the details, each change of which would cost a write of the status.
_BRIEF = 10.0


class ApplyAction(StepAction):
    """States children, and is done when all are ready and their old pods have ended."""

    name = "apply"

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
            changes = [await self._home.apply_for_step(child) for child in self._children]
        except Exception as error:
            if turn.time_left > 0:
                raise
            message = f"its timeout has passed, and a child is still refused ({type(error).__name__})"
            raise StepFailed(message) from None
        for change in changes:
            if change.written:
                subject = change.kind.describe(change.key)
                self._steps.scene.effects.rely_on_write(f"{subject} would be applied")
        verdicts = [(change, unready) for change in changes if (unready := self._unreadiness(change, turn))]
        failed = [(change, unready) for change, unready in verdicts if unready.failed]
        is_over = not verdicts or failed or turn.time_left <= 0
        for change in changes:
            # Not even a rollback may meet a pod that is still ending.
            if (is_over or _is_stopped(change.stored.parse())) and (running := await self._running(change)):
                raise self._steps.polling(turn.step, running)
        if verdicts:
            change, unready = (failed or verdicts)[0]
            raise self._verdict(turn, change.kind.describe(change.key), unready)

    def stops(self) -> dict[Hashable, Stop | None]:
        """Any other way to state a workload ends its stop, even one without a number of replicas."""
        owner, stops = self._steps.scene.owner.seen.key, dict[Hashable, Stop | None]()
        for child in self._children:
            body = body_of(child, "stated")
            metadata = body.get("metadata") or {}
            namespace, name = metadata.get("namespace") or owner.namespace, metadata.get("name") or owner.name
            key = body.get("kind"), namespace, name
            stops[key] = functools.partial(self._stop_again, child) if _is_stopped(body) else None
        return stops

    async def _stop_again(self, child: Any) -> str | None:
        return await self._running(await self._home.apply_for_step(child))

    async def _running(self, change: ChildChange) -> str | None:
        if change.kind.resource not in POD_MAKERS:
            return None
        live = change.stored.parse()
        return still_running(lingering(live, await pods_of(self._steps.scene.effects, live)))

    def _unreadiness(self, change: ChildChange, turn: Turn) -> Unready | None:
        scene, live = self._steps.scene, change.stored.parse()
        unready = unreadiness(live, now := scene.effects.now(), scene.journal.kinds_with_status)
        if unready and unready.failed and (left := time_to_recover(live, turn.step.started, now)) > 0:
            return Unready("an earlier rollout has passed its progress deadline", changes_in=left)
        return unready

    def _verdict(self, turn: Turn, subject: str, unready: Unready) -> Exception:
        scene = self._steps.scene
        if unready.failed:
            return StepFailed(f"{subject} has failed: {unready.why}")
        if turn.time_left <= 0:
            return StepFailed(f"its timeout has passed, and {subject} is not ready: {unready.why}")
        if unready.changes_in:
            scene.journal.run_after(unready.changes_in)
        if (left := _BRIEF - (scene.effects.now() - turn.step.started).total_seconds()) > 0:
            scene.journal.run_in(left)
            return NotYet(f"{subject} is not ready")
        return NotYet(f"{subject} is not ready: {unready.why}")


def _is_stopped(workload: Json) -> bool:
    return bool(value_at(workload, ("spec", "replicas")) == 0)


class WaitAction(StepAction):
    """Is done once some time has passed, and a function is true."""

    name = "wait"

    def __init__(self, steps: Steps, until: Callable[[], Any] | None, duration: Seconds) -> None:
        self._steps, self._until, self._duration = steps, until, duration

    def prepare(self, step: StepEntry) -> StepEntry:
        """Raise `UsageError` for a condition that is no function, or a time that is none."""
        if self._until is not None and not callable(self._until):
            raise UsageError(f"the step {step.name} needs a function, and not its result: pass `lambda: ...`")
        is_time = isinstance(self._duration, int | float | datetime.timedelta)
        if not is_time or not 0 <= seconds(self._duration) < math.inf:
            raise UsageError(f"seconds={self._duration!r} must be a number of seconds, or a timedelta")
        return step

    async def advance(self, turn: Turn) -> None:
        """Ask the function, if the time has passed."""
        scene = self._steps.scene
        left = seconds(self._duration) - (scene.effects.now() - turn.step.started).total_seconds()
        if left <= 0 and await self._is_met():
            return
        if turn.time_left <= 0:
            raise StepFailed("its timeout has passed")
        if left <= 0:
            raise self._steps.polling(turn.step, "its condition is not met yet")
        scene.journal.run_in(left)
        raise NotYet(f"it waits for {seconds(self._duration):g} s")

    async def _is_met(self) -> bool:
        answer = self._until() if self._until else True
        return bool(await answer if inspect.isawaitable(answer) else answer)


class CallAction(StepAction):
    """Calls a function until it has returned once."""

    name = "call"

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
        making = call.about, self._steps.run.number
        if scene.memory.result and scene.memory.result[0] == making:
            return scene.memory.result[1]
        if turn.time_left > 0:
            await scene.effects.wait_for_call(call.about, call.subject)
            progress = Outcome(State.UNDER_WAY, RUNNING, f"{workflow} is at the step {turn.step.name}.")
            await scene.status.progress(progress, always=False)
            await self._steps.confirm(turn)
            timeout = asyncio.timeout(None if turn.time_left == math.inf else turn.time_left)
            try:
                with scene.outlasting():
                    async with timeout:
                        result = await scene.effects.call_step(call, self._function)
            except TimeoutError:
                if not timeout.expired():
                    raise
            else:
                try:
                    text = self._codec.encode(result)
                except UsageError as error:
                    raise StepFailed(f"its function has returned, but {error}") from None
                scene.memory = scene.memory._replace(result=(making, text))
                return text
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
