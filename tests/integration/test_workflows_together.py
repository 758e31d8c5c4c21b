"""The Job of a step meets neither another workflow's, nor the server that its run has stopped."""

import asyncio
import datetime

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1Job

from kopfstand import ApiError, NotReady, Operator, StepFailed
from kopfstand.status.conditions import timestamp
from kopfstand.testing import until
from tests.support.backups import annotated
from tests.support.widgets import Widget, saying, widget
from tests.support.workloads import job, roll_out, workload


async def upgrade(run, ctx):
    if run.previous:
        await run.job("migrate", job())


async def restore(run, ctx):
    if run.input:
        await run.job("load", job())
        await run.job("check", job())


async def running_steps(box):
    await box.idle()
    return {
        each.metadata.labels["kopfstand.dev/step"]
        for each in await box.client.list(V1Job, box.namespace)
        if not (each.spec.suspend or each.status.conditions)
    }


def in_order(name=None):
    app = Operator("runner")

    async def reconcile(obj, ctx):
        if obj.spec.size:
            await ctx.workflow(upgrade, obj.spec.size)
        if obj.spec.mode != "never":
            await ctx.workflow(restore, obj.spec.mode)

    app.reconcile(Widget, owns=[V1Job], name=name)(reconcile)
    return app


@pytest.mark.parametrize("reconciler", [None, "named"])
async def test_a_run_waits_for_that_of_a_workflow_which_is_called_later(box, reconciler):
    await box.run(in_order(reconciler))
    await box.ready(await box.apply(widget(size=1)))
    await box.apply(widget(size=1, mode="dump"))
    assert await running_steps(box) == {"load"}
    # This is about something else, and lets no run past.
    await box.client.patch(widget(), annotated("retry", "1"))
    obj = await box.apply(widget(size=2, mode="dump"))
    await box.restart()
    for step in ("load", "check", "migrate"):
        await box.wait(obj, saying(f"the step {step}"))
        assert await running_steps(box) == {step}
        await box.finish_step(obj, step)
    await box.ready(obj)


@pytest.mark.parametrize("reconciler", [None, "named"])
async def test_it_waits_only_for_the_job_of_one_that_is_no_longer_called(box, reconciler):
    await box.run(in_order(reconciler))
    await box.ready(await box.apply(widget(size=1)))
    await box.wait(await box.apply(widget(size=1, mode="dump")), saying("the step load"))
    obj = await box.apply(widget(size=2, mode="never"))
    await box.idle()
    await box.wait(obj, saying("the step load"))
    assert await running_steps(box) == {"load"}
    for step in ("load", "migrate"):
        await box.finish_step(obj, step)
    await box.ready(obj)


async def test_a_run_that_waits_for_one_which_no_pass_comes_to_is_started_on_request(box):
    @(app := Operator("runner")).reconcile(Widget, owns=[V1Job])
    async def reconcile(obj, ctx):
        if await ctx.workflow(upgrade, obj.spec.size) == 1 and obj.spec.names:
            raise NotReady("ServerDown")
        await ctx.workflow(restore, obj.spec.mode)

    await box.run(app)
    await box.ready(await box.apply(widget()))
    await box.wait(await box.apply(widget(mode="dump")), saying("the step load"))
    obj = await box.wait(await box.apply(widget(size=2, mode="dump", names=["down"])), saying("retry"))
    await box.client.patch(obj, annotated("retry", "1"))
    for step in ("load", "migrate", "check"):
        await box.finish_step(obj, step)
    await box.ready(obj)


async def test_a_run_that_waits_starts_when_the_first_run_of_the_other_has_failed(box):
    await box.run(in_order())
    await box.ready(await box.apply(widget(mode="never")))
    await box.wait(await box.apply(widget(mode="dump")), saying("the step load"))
    obj = await box.apply(widget(size=2, mode="dump"))
    await box.idle()
    await box.finish_step(obj, "load", failed=True)
    await box.wait(obj, saying("the step migrate"))


async def test_workflows_that_are_gathered_run_side_by_side(box):
    @(app := Operator("runner")).reconcile(Widget, owns=[V1Job])
    async def reconcile(obj, ctx):
        await asyncio.gather(ctx.workflow(upgrade, obj.spec.size), ctx.workflow(restore, obj.spec.mode))

    await box.run(app)
    await box.ready(await box.apply(widget(size=1)))
    await box.wait(await box.apply(widget(size=1, mode="dump")), saying("the step load"))
    await box.apply(widget(size=2, mode="dump"))
    assert await running_steps(box) == {"load", "migrate"}


@pytest.mark.parametrize("has_run", [True, False])
async def test_a_stopped_server_waits_for_the_job_of_a_workflow_that_is_no_longer_called(box, has_run):
    async def load(run, ctx):
        await run.apply("stop", workload(replicas=0))
        await run.job("load", job())

    @(app := Operator("runner")).reconcile(Widget, owns=[V1Deployment, V1Job])
    async def reconcile(obj, ctx):
        if obj.spec.mode:
            await ctx.workflow(load, obj.spec.mode)
        await ctx.apply(workload(replicas=1))

    async def replicas():
        await box.idle()
        return (await box.client.get(V1Deployment, "w")).spec.replicas

    await box.run(app)
    if has_run:
        await box.ready(await box.apply(widget()))
    await box.wait(await box.apply(widget(mode="dump")), saying("the step stop"))
    await roll_out(box, "w")
    await box.wait(widget(), saying("the step load"))
    obj = await box.apply(widget(mode=""))
    assert await replicas() == 0
    await box.finish_step(obj, "load")
    await box.ready(obj)
    assert await replicas() == 1


async def test_a_run_that_is_called_again_counts_as_unfinished_again(box):
    async def is_left():
        await box.idle()
        record = (await box.client.get("widgets.test.example.com", "w"))["status"]["kopfstand"]
        return record["workflows"][0]["run"].get("left", False)

    await box.run(in_order())
    for mode, expected in ("dump", False), ("never", True), ("dump", False):
        await box.apply(widget(size=0, mode=mode))
        assert await is_left() == expected


@pytest.mark.parametrize("ending", ["WorkflowRunning", "WorkflowFailed"])
async def test_a_child_that_has_failed_is_tried_again_however_the_run_stands(box, ending):
    tries = []

    async def work(run, ctx):
        if ending == "WorkflowRunning":
            await run.job("long", job())
        elif run.previous:
            raise StepFailed("It cannot be done.")

    @(app := Operator("runner")).reconcile(Widget, owns=[V1ConfigMap, V1Job])
    async def reconcile(obj, ctx):
        try:
            await ctx.apply(V1ConfigMap(metadata={"labels": {"mode": obj.spec.mode}}))
        except ApiError as error:
            tries.append(error)
        await ctx.workflow(work, obj.spec.mode)

    await box.run(app, backoff_min=0.05, backoff_max=0.05)
    await box.apply(widget(mode="fine"))
    await box.idle()
    await box.not_ready(await box.apply(widget(mode="no label")), ending)
    await until(lambda: len(tries) > 10)


async def test_a_rollback_does_not_fail_on_the_deadline_that_the_last_rollout_has_missed(box):
    def server(image):
        return workload(container={"image": image}, replicas=1)

    async def switch(run, ctx):
        try:
            await run.apply("new", server("new"))
        except StepFailed:
            await run.apply("back", server("old"))

    @(app := Operator("runner")).reconcile(Widget, owns=[V1Deployment])
    async def reconcile(obj, ctx):
        await ctx.workflow(switch)

    async def report(**condition):
        live = await box.client.get("deployments", "w")
        status = {"observedGeneration": live["metadata"]["generation"]}
        status |= {"conditions": [{"type": "Progressing", **condition}]} if condition else {}
        await box.client.patch(live, {"status": status}, subresource="status")

    await box.run(app)
    obj = await box.wait(await box.apply(widget()), saying("the step new"))
    await asyncio.sleep(1)
    now = timestamp(datetime.datetime.now(datetime.UTC))
    await report(status="False", reason="ProgressDeadlineExceeded", lastUpdateTime=now)
    await box.wait(obj, saying("the step back"))
    # As the real controller does, this reports the new generation before it replaces the condition.
    await report()
    await box.idle()
    await roll_out(box, "w")
    await box.ready(obj)
