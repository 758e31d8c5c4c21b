"""Telling a workflow or a step that a release has renamed from a new one."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from kopfstand.declarations.mentions import mentions
from kopfstand.effects.unknown import UNKNOWN
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import Seconds, Stalled
from kopfstand.workflows.steps import Interrupted, StepAction, StepFailed, Steps


def require_new_workflow(scene: Scene, function: Callable[..., Any], name: str, asked: set[str]) -> None:
    """Raise `Stalled` if a function whose name is not recorded may stand for one that the code has lost."""
    recorded = [each.name for each in scene.recorder.current.workflows]
    others = [each for each in recorded if each not in asked and each.isidentifier()]
    if name in recorded or not others:
        return
    known = mentions(*scene.handler.functions, but=function)
    if lost := next((each for each in others if each not in known), None):
        raise Stalled(
            "WorkflowRenamed",
            f"This object has run the workflow {lost}, which the handler no longer calls, and never "
            f'{name}. If that is its new name, pass name="{lost}" to ctx.workflow. If it is another, pass '
            f'name="{name}".',
        )


class Rehearsal(Steps):
    """Finds out which steps a function asks for, if those that are not done succeed. It takes none."""

    _MOST = 1000

    def __init__(self, real: Steps) -> None:
        self.scene, self.workflow, self.run = real.scene, real.workflow, real.run
        self.names: set[str] = set()
        self._left = self._MOST

    async def take(self, name: str, action: StepAction, timeout: Seconds | None) -> Any:
        """What the step has given, or else a placeholder."""
        self.names.add(name)
        self._left -= 1
        if not self._left:
            raise Interrupted
        if not (step := self._entry(name)) or not step.ended:
            return UNKNOWN
        if step.failure is not None:
            raise StepFailed(step.failure, step=name)
        return action.result_of(step)


async def names_asked_by(procedure: Callable[[Steps], Awaitable[object]] | None, real: Steps) -> set[str]:
    """The steps that a workflow's function goes through from here."""
    rehearsal = Rehearsal(real)
    with contextlib.suppress(Exception, Interrupted):
        if procedure:
            await procedure(rehearsal)
    return rehearsal.names
