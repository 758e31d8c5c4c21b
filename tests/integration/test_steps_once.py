"""A step runs once, through long calls, renames, restores and a second process."""

import asyncio
import time

from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1Job

from kopfstand import Operator
from kopfstand.testing import until
from tests.support.backups import annotated
from tests.support.process import QUICK, SIZER, as_variables, script
from tests.support.widgets import Widget, saying, verdict, widget
from tests.support.workloads import job, roll_out, workload


def running(function, **options):
    @(app := Operator("once")).reconcile(Widget, owns=[V1Job, V1Deployment], reads=[V1ConfigMap])
    async def reconcile(obj, ctx):
        await ctx.workflow(function, obj.spec.size, **options)

    return app


async def jobs_in(box):
    return {
        each["metadata"]["labels"]["kopfstand.dev/step"]: each
        for each in await box.client.list("jobs", box.namespace)
    }


async def test_a_call_that_outlasts_the_timeout_of_its_pass_runs_once_and_holds_no_worker(box):
    calls, may_end = [], asyncio.Event()

    async def copy(run, ctx):
        async def work():
            calls.append(run.input)
            await (may_end.wait() if run.input == 1 else asyncio.sleep(0))

        await run.call("work", work)

    await box.run(running(copy), pass_timeout=1, workers=1)
    slow = await box.apply(widget("slow", size=1))
    await until(lambda: calls)
    await box.ready(await box.apply(widget("quick", size=2)))
    await asyncio.sleep(1.5)
    may_end.set()
    await box.ready(slow)
    assert calls == [1, 2]


async def test_a_call_whose_result_is_too_large_runs_once(box):
    calls = []

    async def copy(run, ctx):
        await run.call("work", lambda: calls.append(1) or "x" * 100_000)

    await box.run(running(copy))
    assert "has returned, but" in verdict(await box.not_ready(await box.apply(widget()), "WorkflowFailed"))
    await box.restart()
    assert calls == [1]


async def test_a_wait_ends_when_its_time_has_passed_and_its_condition_holds(box):
    async def pause(run, ctx):
        await run.wait("pause", seconds=1)
        await run.wait("approval", lambda: ctx.get(V1ConfigMap, "approval"))

    await box.run(running(pause))
    began = time.monotonic()
    obj = await box.wait(await box.apply(widget()), saying("step approval: its condition is not met"))
    assert time.monotonic() - began > 0.9
    await box.apply(V1ConfigMap(metadata={"name": "approval"}))
    await box.ready(obj)


async def test_a_step_costs_at_most_two_writes_of_the_status(box):
    async def upgrade(run, ctx):
        for number in range(run.input):
            await run.apply(f"apply-{number}", workload(replicas=number + 1))
            await run.job(f"job-{number}", job())
            await run.call(f"call-{number}", lambda: 1)

    await box.run(running(upgrade))
    costs = []
    for rounds in (1, 3):
        obj = await box.apply(widget(name := f"w{rounds}", size=rounds))
        for number in range(rounds):
            await box.wait(obj, saying(f"step apply-{number}"))
            await roll_out(box, name)
            await box.wait(obj, saying(f"step job-{number}"))
            await box.finish_step(obj, f"job-{number}")
        await box.ready(obj)
        await box.idle()
        costs.append(len([write for write in box.writes if write.endswith(f"/{name}/status")]))
    assert costs[1] - costs[0] <= 2 * 6 and costs[0] <= 2 * 3 + 3


async def test_a_renamed_workflow_stalls_and_says_what_to_write(box):
    previous = []

    async def upgrade(run, ctx):
        previous.append(run.previous)

    async def upgrade_database(run, ctx):
        await upgrade(run, ctx)

    await box.run(running(upgrade))
    await box.ready(await box.apply(widget(size=1)))
    await box.run(running(upgrade_database))
    obj = await box.not_ready(await box.apply(widget(size=2)), "WorkflowRenamed")
    assert 'name="upgrade"' in verdict(obj)
    await box.run(running(upgrade_database, name="upgrade"))
    await box.ready(obj)
    assert previous == [None, 1]


def with_steps(*names):
    async def upgrade(run, ctx):
        for name in names:
            await run.job(name, job())

    return running(upgrade)


async def test_a_renamed_step_stalls_and_an_added_one_is_taken(box):
    await box.run(with_steps("migrate", "check"))
    await box.finish_step(obj := await box.apply(widget()), "migrate")
    await box.wait(obj, saying("step check"))
    await box.run(with_steps("migrate-schema", "check"))
    assert '"migrate"' in verdict(await box.not_ready(obj, "StepRenamed"))
    await box.run(with_steps("prepare", "migrate", "check"))
    await box.finish_step(obj, "check")
    await box.wait(obj, saying("step prepare"))
    assert (await jobs_in(box)).keys() == {"prepare", "migrate", "check"}
    await box.run(with_steps("other", "more"))
    await box.not_ready(obj, "StepRenamed")
    await box.client.patch(obj, annotated("retry", "1"))
    for step in ("prepare", "other", "more"):
        await box.finish_step(obj, step)
    await box.ready(obj)


async def test_a_job_runs_one_pod_and_is_suspended_when_it_has_ended(box):
    await box.run(with_steps("migrate"))
    await box.finish_step(obj := await box.apply(widget()), "migrate", failed=True)
    await box.not_ready(obj, "WorkflowFailed")
    spec = (await jobs_in(box))["migrate"]["spec"]
    assert (spec["backoffLimit"], spec["podReplacementPolicy"], spec["suspend"]) == (0, "Failed", True)


async def test_a_second_process_waits_for_the_first_under_any_name_of_the_lease(box, kopf_run, tmp_path):
    def start(**settings):
        # An empty variable leaves the default.
        variables = as_variables(
            **QUICK | {"leader_election": "", "lease_namespace": box.namespace} | settings
        )
        return kopf_run("-n", box.namespace, script(tmp_path, SIZER), **variables)

    first = start(lease_name="installed")
    await first.says("Leading")
    second = start()
    await second.says(f"holds the Lease {box.namespace}/installed")
    await first.stop()
    await second.says("Leading")


async def test_a_later_step_that_states_no_replicas_ends_the_stop(box):
    async def upgrade(run, ctx):
        await run.apply("stop", workload(replicas=0))
        await run.apply("change", workload(container={"image": "new"}))

    await box.run(running(upgrade))
    obj = await box.wait(await box.apply(widget()), saying("step stop"))
    await roll_out(box, "w")
    await box.wait(obj, saying("step change"))
    await box.idle()
    before = box.writes
    await box.restart()
    assert box.writes == before
