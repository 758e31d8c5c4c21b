"""The runs that have not ended, and keeping other work from meeting their steps.

A pass follows a run only if the handler calls its workflow. The handler may do something else first, or may
not call it any more, while the Job of a step is still running.
"""

import asyncio
from collections.abc import Awaitable, Callable, Container

from kopfstand.children.objects.home import ClusterHome
from kopfstand.decide.gate import Candidate
from kopfstand.decide.holdings import retry_of
from kopfstand.pass_state.scene import Scene
from kopfstand.status.record import RunEntry, WorkflowEntry
from kopfstand.workflows.jobs import JobAction
from kopfstand.workflows.renames import names_asked_by
from kopfstand.workflows.steps import Steps


class Unfinished:
    """Those of one pass's object. `asked` has the workflows that the handler has called so far."""

    def __init__(self, scene: Scene, home: ClusterHome, asked: Container[str]) -> None:
        self._scene, self._home, self._asked = scene, home, asked
        self._following = asyncio.Lock()

    def candidates(self) -> list[Candidate]:
        """The runs that letting the object go would cut short."""
        uid = self._scene.owner.seen.uid
        return [
            Candidate(f"{uid}/{each.name}", f"the workflow {each.name}", data="its run has not ended")
            for each, run in self._runs()
            if not run.left
        ]

    def is_another_ahead(self) -> bool:
        """Whether this reconciler is expected to go on to another workflow, which is in mid-run."""
        siblings = self._scene.siblings
        return not siblings.covers_all and any(
            each.name not in self._asked and not run.left and siblings.is_ours(run.by)
            for each, run in self._runs()
        )

    def guard_stopped_workloads(self) -> None:
        """Before the reconciler is called, see to it that it starts none beside a step that is running."""
        if self._runs():
            self._home.before_restart = self.see_unasked_out

    async def entry_of(self, name: str) -> WorkflowEntry:
        """The entry of a workflow that has just been called. From now on, only that call changes it."""
        if self._unasked():
            await asyncio.sleep(0)  # Those that are gathered with it are meant to run side by side.
        async with self._following:
            return self._scene.recorder.current.workflow(name)

    async def see_all_out(self) -> None:
        """Raise until each step that a reconciler has left running has ended. No cleanup may meet one."""
        for workflow, run in self._runs():
            if not run.in_cleanup:
                await self._see_out(workflow)

    async def see_unasked_out(self) -> None:
        """The same for the runs that this pass has not come to, and that no other reconciler follows."""
        async with self._following:
            for workflow in self._unasked():
                await self._see_out(workflow)

    async def _see_out(self, workflow: WorkflowEntry) -> None:
        scene, steps = self._scene, steps_of(self._scene, self._home, workflow)
        for step in (each for each in steps.run.steps if not each.ended):
            about = scene.owner.seen.uid, workflow.name, step.name
            await scene.effects.wait_for_call(about, f"the step {step.name}")
            if await JobAction(steps, self._home, None).has_started(step):
                await steps.see_out(step)
                await steps.flush()

    def _runs(self) -> list[tuple[WorkflowEntry, RunEntry]]:
        workflows = self._scene.recorder.current.workflows
        return [(each, each.run) for each in workflows if each.run and not each.run.ended]

    def _unasked(self) -> list[WorkflowEntry]:
        is_anothers = self._scene.siblings.is_claimed_by_another
        return [
            each
            for each, _ in self._runs()
            if each.name not in self._asked and not is_anothers(("workflow", each.name))
        ]


def steps_of(
    scene: Scene,
    home: ClusterHome,
    workflow: WorkflowEntry,
    through: Callable[[Steps], Awaitable[object]] | None = None,
    is_outdated: bool = False,
) -> Steps:
    """The steps of a workflow's run. `through` calls its function, unless they are only followed."""
    assert workflow.run
    return Steps(
        scene,
        workflow,
        workflow.run,
        lambda steps: JobAction(steps, home, None),
        lambda steps: names_asked_by(through, steps),
        retry_of(scene.owner.seen),
        is_outdated,
    )
