"""`ctx.workflow`: whether a run is due, and what its end means for the pass."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from kopfstand.children.objects.home import ClusterHome
from kopfstand.children.objects.jobs import retire_job
from kopfstand.decide.holdings import noticed, retry_of
from kopfstand.decide.problems import problem_of
from kopfstand.decide.runs import Due, due
from kopfstand.decide.values import Codec, input_codec
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import JOB
from kopfstand.model.names import LABEL_VALUE, RETRY_ANNOTATION
from kopfstand.pass_state.explaining import explained
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import Outcome, Stalled, State, UnderWay, leaves_of
from kopfstand.status.record import RunEntry, WorkflowEntry
from kopfstand.workflows.jobs import key_of_job
from kopfstand.workflows.renames import require_new_workflow
from kopfstand.workflows.run import Run
from kopfstand.workflows.steps import RUNNING, StepFailed, Steps, can_be_given_up
from kopfstand.workflows.unfinished import Unfinished, steps_of

Procedure = Callable[[Run[Any]], Awaitable[object]]


class Workflows:
    """The workflows of one pass."""

    def __init__(self, scene: Scene, home: ClusterHome) -> None:
        self._scene, self._home = scene, home
        self._asked: set[str] = set()
        # Those that have given the handler what they reached.
        self._answered: set[str] = set()
        # Whether a run is due, and waits for the end of this pass, or for that of another workflow's run.
        self._is_run_waiting = self._is_queuing = False
        # How a person can get a newer input taken up, should this pass end early.
        self._way_out = ""
        # Whether the handler has gone on with an older input than it asked for.
        self._is_behind = False
        # For each call of `ctx.workflow` that has not ended, the error that it is going to end with.
        self._calls: set[asyncio.Future[BaseException | None]] = set()

    @functools.cached_property
    def unfinished(self) -> Unfinished:
        """The runs that have not ended."""
        return Unfinished(self._scene, self._home, self._asked)

    async def take(self, function: Callable[..., Any], context: object, input: Any, name: str | None) -> Any:
        """What `ctx.workflow` returns."""
        journal, ended = self._scene.journal, asyncio.get_running_loop().create_future()
        self._calls.add(ended)
        try:
            is_named = name is not None
            name = self._checked(function, name)
            if not is_named:
                require_new_workflow(self._scene, function, name, self._asked)
            codec = input_codec(function, input, f"the input of {name}")
            reached = await self._take(lambda run: function(run, context), name, codec, codec.encode(input))
        except BaseException as error:
            # A handler that catches this has not got what it asked for, and may be leaving children out.
            outcome = explained(error, self._scene)
            journal.problems.append(problem_of(outcome, gap=f"the workflow {name} has not ended"))
            ended.set_result(error)
            raise
        finally:
            self._calls.remove(ended)
        ended.set_result(None)
        self._answered.add(name)
        return reached

    async def see_others_out(self) -> None:
        """Wait for the workflows that `gather` has left running, and raise the error of any that fails."""
        if self._calls:
            done, _ = await asyncio.wait(self._calls)
            for ended in done:
                if isinstance(error := ended.result(), Exception) and not isinstance(error, UnderWay):
                    raise error

    async def conclude(self, is_cleanup: bool) -> None:
        """Note that the handler has returned, and keep the Jobs of the last runs from being pruned."""
        scene = self._scene
        for workflow in scene.recorder.current.workflows:
            run = workflow.run
            for step in run.steps if run else ():
                if step.job:
                    self._home.spare(JOB, key_of_job(step, scene))
            if workflow.name in self._answered and not workflow.settled:
                await self._store(workflow.but(settled=True))
            is_uncalled = workflow.name not in self._asked and not is_cleanup
            if run and not (run.ended or run.left) and is_uncalled and scene.siblings.is_ours(run.by):
                await self._store(workflow.but(run=run.but(left=True)))
                self._wake_queue()
                message = (
                    f"The handler no longer calls the workflow {workflow.name}, whose run has not ended. "
                    "It will go on from where it is if it is called again."
                )
                scene.journal.announce("WorkflowLeft", message, warning=True)
        if self._is_run_waiting:
            scene.journal.run_after(0)

    def with_way_out(self, stopped: Outcome) -> Outcome:
        """The outcome of a pass that has ended early. If that keeps a newer input waiting, it says so."""
        is_own_wait = stopped.state is State.UNDER_WAY and not self._is_behind
        if not self._way_out or is_own_wait or stopped.state in (State.OVERTAKEN, State.PAUSED):
            return stopped
        way_out = f"{self._way_out}, give the annotation {RETRY_ANNOTATION} a new value."
        return stopped._replace(message=f"{(stopped.message or stopped.reason).rstrip('.')}. {way_out}")

    def _checked(self, function: Callable[..., Any], name: str | None) -> str:
        self._scene.recorder.require_usable("a workflow")
        if not callable(function) or inspect.isasyncgenfunction(function):
            raise UsageError(
                "ctx.workflow takes a function like `async def upgrade(run, ctx)`, without calling it"
            )
        name = getattr(function, "__name__", "") if name is None else name
        if not isinstance(name, str) or not LABEL_VALUE.fullmatch(name.strip("_")):
            raise UsageError(
                f"{name!r:.80} cannot name a workflow: pass name= with up to 63 letters, digits, '-', '_' "
                "and '.'"
            )
        if name in self._asked:
            raise UsageError(f"the workflow {name} is called twice in one pass: give each call its own name=")
        self._scene.siblings.claim(("workflow", name), lambda: f"the workflow {name}")
        self._asked.add(name)
        return name

    async def _take(self, procedure: Procedure, name: str, codec: Codec, wanted: str) -> Any:
        scene = self._scene
        workflow, retry = await self.unfinished.entry_of(name), retry_of(scene.owner.seen)

        def is_wanted(text: str) -> bool:
            # A model that has gained a field with a default still means the same.
            return text == wanted or codec.encode(codec.decode(text)) == wanted

        need = due(workflow, is_wanted, retry, self.unfinished.is_another_ahead())
        queued = (workflow.queued or noticed(scene.owner.seen)) if need is Due.QUEUING else None
        if queued != workflow.queued and need is not Due.STARTING:
            await self._store(workflow := workflow.but(queued=queued))
        if need in (Due.STARTING, Due.RESUMING):
            await self.unfinished.see_unasked_out()
        if need is Due.RESUMING and workflow.run:
            resumed = workflow.run.but(left=False, by=scene.handler.part)
            if resumed != workflow.run:
                await self._store(workflow := workflow.but(run=resumed))
        if need is Due.STARTING:
            number = workflow.run.number + 1 if workflow.run else 1
            in_cleanup = scene.journal.is_letting_go or scene.owner.seen.deleting
            now = scene.effects.now()
            run = RunEntry(number=number, input=wanted, started=now, retry=retry, in_cleanup=in_cleanup)
            workflow = workflow.but(run=run.but(by=scene.handler.part), queued=None)
            if scene.journal.is_letting_go and workflow.reached is None:
                workflow = workflow.but(of_cleanup=True)
        if need in (Due.STARTING, Due.RESUMING):
            assert workflow.run
            is_outdated = not is_wanted(workflow.run.input)
            try:
                workflow = await self._run(procedure, workflow, codec, is_outdated)
            except UnderWay:
                await self._retire_jobs(scene.recorder.current.workflow(name))
                raise
            except Exception as error:
                if is_outdated and can_be_given_up(error):
                    self._way_out = (
                        f"A run of {name} for an earlier input cannot go on. To have its step fail"
                    )
                raise
            need = due(workflow, is_wanted, retry)
        await self._retire_jobs(workflow)
        await self._note(workflow, need)
        if workflow.reached is None:
            # The next run usually waits for a pass that ends with the last input reached, but none was.
            scene.journal.run_after(0)
            raise UnderWay(RUNNING, f"{name} is about to start its next run.")
        return codec.decode(workflow.reached)

    async def _note(self, workflow: WorkflowEntry, need: Due) -> None:
        """Make the pass show where a workflow stands, once none of its runs is in progress."""
        journal, run = self._scene.journal, workflow.run
        if need is Due.A_PERSON and workflow.reached is None:
            raise Stalled("WorkflowFailed", self._why_failed(workflow))
        if need is Due.A_PERSON:
            journal.not_ready("WorkflowFailed", self._why_failed(workflow), stalled=True)
        elif need is Due.QUEUING:
            self._is_queuing = True
            self._way_out = (
                f"The next run of {workflow.name} waits for another workflow's. To start it anyway"
            )
            journal.not_ready(RUNNING, f"{workflow.name} waits until another workflow's run has ended.")
        elif need is not Due.NOTHING:
            self._is_run_waiting = True
            self._is_behind |= workflow.reached is not None
            self._way_out = (
                f"The next run of {workflow.name} waits until a pass has ended with what the last one "
                "reached. To start it anyway"
            )
            journal.not_ready(RUNNING, f"{workflow.name} is about to start its next run.")
        elif run and run.failure is not None and not run.dismissed:
            await self._store(workflow.but(run=run.but(dismissed=True)))

    async def _run(
        self, procedure: Procedure, workflow: WorkflowEntry, codec: Codec, is_outdated: bool
    ) -> WorkflowEntry:
        """Call the function, and return the entry of the run that has ended. Raises if it has not."""
        assert workflow.run
        text, reached = workflow.run.input, workflow.reached

        def through(steps: Steps) -> Awaitable[object]:
            previous = None if reached is None else codec.decode(reached)
            return procedure(Run(codec.decode(text), previous, steps, self._home))

        steps = steps_of(self._scene, self._home, workflow, through, is_outdated)
        try:
            failure = await _failure_of(through, steps)
        except Exception:
            await steps.flush()
            raise
        run = steps.run.but(ended=self._scene.effects.now(), retry=retry_of(self._scene.owner.seen))
        if failure is None:
            ended = workflow.but(run=run, reached=run.input, settled=False)
        else:
            run = run.but(failure=steps.safe_text(failure))
            ended = workflow.but(run=run, settled=workflow.reached is None)
        await self._store(ended)
        self._wake_queue()
        if run.steps and failure is None:
            self._scene.journal.announce("WorkflowDone", f"{workflow.name} has reached its input.")
        return ended

    def _wake_queue(self) -> None:
        if self._is_queuing:
            self._scene.journal.run_after(0)

    async def _retire_jobs(self, workflow: WorkflowEntry) -> None:
        for step in workflow.run.steps if workflow.run else ():
            if not (step.job and step.ended):
                continue
            if job := await self._home.cached(JOB, key_of_job(step, self._scene)):
                await retire_job(self._home.site, job, suspend=True)

    def _why_failed(self, workflow: WorkflowEntry) -> str:
        assert workflow.run
        return (
            f"The workflow {workflow.name} has failed. {(workflow.run.failure or '').rstrip('.')}. To run it "
            f"again, change its input, or give the annotation {RETRY_ANNOTATION} a new value."
        )

    async def _store(self, workflow: WorkflowEntry) -> None:
        await self._scene.recorder.change(lambda record: record.with_workflow(workflow))


async def _failure_of(through: Callable[[Steps], Awaitable[object]], steps: Steps) -> str | None:
    """Call a workflow's function. Return why the run has failed, or None if it has succeeded."""
    try:
        if not inspect.isawaitable(running := through(steps)):
            raise UsageError(f"the workflow {steps.workflow.name} must be async: write `async def`")
        await running
    except BaseException as error:
        leaves = [*leaves_of(error)]
        if not all(isinstance(leaf, StepFailed) for leaf in leaves):
            cause = steps.abort()
            if cause is None or isinstance(error, asyncio.CancelledError):
                raise
        else:
            is_cancelled = isinstance(steps.interruption, asyncio.CancelledError)
            if is_cancelled and isinstance(error, BaseExceptionGroup):
                steps.interruption = None  # The TaskGroup has cancelled another step because of this failure.
            await steps.close()
            return str(leaves[0]) or "It raised StepFailed"
    else:
        await steps.close()
        return None
    raise cause
