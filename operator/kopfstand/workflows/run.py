"""`Run`: what a workflow's function is given."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar, overload

from kopfstand.children.objects.home import ClusterHome
from kopfstand.status.outcome import Seconds
from kopfstand.workflows.actions import ApplyAction, CallAction, WaitAction
from kopfstand.workflows.jobs import JobAction
from kopfstand.workflows.steps import Steps

T = TypeVar("T")
R = TypeVar("R")


class Run(Generic[T]):
    """One run of a workflow, which takes an object from `previous` to `input`, one step after another.

    The function is called afresh on each pass, so it must do its work only in steps. A step that is done
    gives its recorded result, or raises its recorded `StepFailed`. A step that is not done ends the pass.
    Each step has a name of its own, and with `timeout=` it fails when that much time has passed since it
    started.

    Attributes:
        input: What the run is to reach. It stays the same even if the spec changes meanwhile.
        previous: The input that was last reached, or None if there is none.
    """

    def __init__(self, input: T, previous: T | None, steps: Steps, home: ClusterHome) -> None:
        self.input, self.previous = input, previous
        self._steps, self._home = steps, home

    async def job(self, step: str, job: Any, *, timeout: Seconds | None = None) -> None:
        """Run a Job at most once, and return when it has completed. `V1Job` must be in `owns=`.

        Unless it says otherwise, it gets `backoffLimit: 0` and `podReplacementPolicy: Failed`. The step ends
        only when its pods have. The framework names the Job, and labels it `kopfstand.dev/step=<step>`. It
        stays until the next run has ended, or until its own TTL deletes it. Past `timeout`, it is suspended.

        Args:
            job: A `V1Job`, or a dict.

        Raises:
            StepFailed: The Job has failed, has gone before its result was seen, or has passed its timeout.

        Example:
            pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": f"greet:{run.input}"}]}
            job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod}}}
            await run.job("greet", job, timeout=600)
        """
        await self._steps.take(step, JobAction(self._steps, self._home, job), timeout)

    async def apply(self, step: str, *children: Any, timeout: Seconds | None = None) -> None:
        """State children, and return when all are ready by the rules of `ctx.require_ready`.

        The pods that they no longer want have then ended, and a workload with no replicas stays so until a
        later step states it otherwise. Afterwards the handler may state the same children otherwise. Those
        that it does not state are pruned. A child keeps what the handler's `keep=`, `orphan=`, `initial=` and
        `shared=` have protected, except that a step may set `spec.replicas`.

        Raises:
            StepFailed: A child has failed for good, or the timeout has passed.

        Example:
            await run.apply("announce", V1ConfigMap(data={"text": f"Moving to {run.input}"}))
        """
        await self._steps.take(step, ApplyAction(self._steps, self._home, children), timeout)

    @overload
    async def call(
        self, step: str, function: Callable[[], Awaitable[R]], *, timeout: Seconds | None = None
    ) -> R: ...

    @overload
    async def call(self, step: str, function: Callable[[], R], *, timeout: Seconds | None = None) -> R: ...

    async def call(self, step: str, function: Callable[[], Any], *, timeout: Seconds | None = None) -> Any:
        """Call a function at least once, and return what it returned.

        That is recorded, so it must be no secret. If the function raises, the pass fails, and the function is
        called again on backoff. `pass_timeout` does not cut it short, and its shard is not handed over
        meanwhile.

        Args:
            function: It takes no arguments. A sync one runs in a thread. It returns plain JSON data, or
                whatever its return annotation names, such as a model.

        Raises:
            StepFailed: The function has raised that, or the timeout has passed.

        Example:
            length = await run.call("measure", lambda: len(run.input))
        """
        return await self._steps.take(step, CallAction(self._steps, step, function), timeout)

    async def wait(
        self,
        step: str,
        until: Callable[[], object] | None = None,
        *,
        seconds: Seconds = 0,
        timeout: Seconds | None = None,
    ) -> None:
        """Return once `seconds` have passed since the step started, and `until` has given a true value.

        Args:
            until: It takes no arguments, may be async, and must change nothing. It is asked whenever
                something that it has read through `ctx` changes, and at least every ten seconds.

        Raises:
            StepFailed: The function has raised that, or the timeout has passed.

        Example:
            await run.wait("pause", lambda: run.input != "nobody", seconds=1)
        """
        await self._steps.take(step, WaitAction(self._steps, until, seconds), timeout)
