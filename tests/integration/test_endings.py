"""`ctx.not_ready`, `ctx.require_ready`, `Paused` and `ctx.run_again`."""

import datetime

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Deployment

from kopfstand import Operator, Paused, Stalled, to_dict
from kopfstand.testing import until
from tests.support.audit import events
from tests.support.widgets import Widget, WidgetStatus, conditions, saying, stated, widget
from tests.support.workloads import roll_out, workload


def operator(handler):
    app = Operator("endings")
    app.reconcile(Widget, owns=[V1ConfigMap, V1Deployment])(handler)
    return app


async def by_mode(obj, ctx):
    match obj.spec.mode:
        case "pause":
            raise Paused("for the weekend")
        case "stall":
            raise Stalled("Hopeless")
        case "unready":
            ctx.not_ready("First", "this one stands")
            ctx.not_ready("Second")
            return WidgetStatus(phase="waiting")
    await ctx.apply(V1ConfigMap())
    return WidgetStatus(size=obj.spec.size)


async def test_not_ready_is_a_complete_pass_with_no_warning(box):
    await box.run(operator(by_mode))
    await box.ready(await box.apply(widget()))
    obj = await box.not_ready(await box.apply(widget(mode="unready")), "First")
    assert (stated(obj), conditions(obj)) == ({"phase": "waiting"}, {"Ready": "False", "Reconciling": "True"})
    assert await box.client.list(V1ConfigMap, box.namespace) == []
    assert [reason for _, reason, _ in await events(box)] == ["Pruned"]


async def test_a_normal_rollout_posts_no_warning_and_a_failed_one_stalls(box):
    async def handler(obj, ctx):
        return WidgetStatus(on=ctx.require_ready(await ctx.apply(workload(replicas=obj.spec.size))))

    await box.run(operator(handler), backoff_min=300)
    for size in (2, 3):
        obj = await box.not_ready(await box.apply(widget(size=size)), "DeploymentNotReady")
        await roll_out(box, "w", ready=1)
        await box.wait(obj, saying(f"Deployment {box.namespace}/w is not ready: 1 of"))
        await roll_out(box, "w")
        assert (await box.ready(obj)).status.on
    assert await events(box) == []

    await box.restart()
    late = {"conditions": [{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]}
    await box.client.patch(await box.client.get(V1Deployment, "w"), {"status": late}, subresource="status")
    assert conditions(await box.not_ready(obj, "DeploymentFailed")) == {"Ready": "False", "Stalled": "True"}


@pytest.mark.parametrize("resumed", ["", "stall"])
async def test_a_pause_leaves_everything_as_it_is_until_a_pass_ends_otherwise(box, resumed):
    await box.run(operator(by_mode))
    before = to_dict(await box.ready(await box.apply(widget(size=2))))["status"]
    obj = await box.wait(
        await box.apply(widget(size=3, mode="pause")), lambda live: live.status.condition("Paused")
    )
    await box.restart()
    status = to_dict(await box.client.get(Widget, "w"))["status"]
    paused = status["conditions"].pop()
    assert status == before and (paused["status"], paused["message"]) == ("True", "for the weekend")
    assert len(box.writes) == 3 and await events(box) == []

    await box.restart()
    obj = await box.wait(
        await box.apply(widget(mode=resumed)), lambda live: live.status.observed_generation == 3
    )
    assert "Paused" not in conditions(obj)
    await box.client.get(V1ConfigMap, "w")


async def test_a_pause_holds_cleanup_and_an_authors_own_paused_condition_is_theirs(box):
    async def handler(obj, ctx):
        if obj.spec.mode:
            raise Stalled("Hopeless")
        ctx.set_condition("Paused", False, "Mine")

    app = operator(handler)
    app.cleanup(Widget)(by_mode)
    await box.run(app)
    await box.ready(await box.apply(widget()))
    obj = await box.not_ready(await box.apply(widget(mode="pause")))
    assert obj.status.condition("Paused").reason == "Mine"
    await box.client.delete(obj)
    await box.wait(obj, lambda live: conditions(live)["Paused"] == "True")
    await box.client.patch(obj, {"spec": {"mode": ""}})
    await box.gone(obj)


@pytest.mark.parametrize("mode", ["", "pause", "stall", "unready"])
async def test_run_again_works_with_any_outcome_and_writes_nothing(box, mode):
    calls = []

    async def handler(obj, ctx):
        calls.append(len(box.writes))
        ctx.run_again(after=3600)
        ctx.run_again(at=datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=0.1))
        return await by_mode(obj, ctx)

    await box.run(operator(handler))
    await box.apply(widget(mode=mode))
    await until(lambda: len(calls) >= 4)
    assert calls[1] == calls[3]
