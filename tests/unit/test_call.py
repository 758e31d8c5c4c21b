"""Calling a handler with no server."""

import datetime

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Job

from kopfstand import Operator, Paused, Stalled, UsageError
from kopfstand.testing import call
from tests.support.widgets import Widget, WidgetStatus, widget
from tests.support.workloads import job

app = Operator("offline")


@app.reconcile(Widget, owns=[V1ConfigMap], reads=[Widget])
async def reconcile(obj, ctx):
    if obj.spec.mode == "client":
        await ctx.client.list(Widget)
    await ctx.apply(V1ConfigMap(data={"a": "b"}))
    if not (others := await ctx.list(Widget, labels={"peer": "yes"})):
        raise Stalled("Lonely", "no peers")
    ctx.set_condition("Social", True, "HasPeers")
    return WidgetStatus(items=[other.metadata.name for other in others])


async def test_it_returns_the_outcome_status_and_children():
    given = [Widget(metadata={"name": "peer", "labels": {"peer": "yes"}}), widget("stranger")]
    result = await call(app, reconcile, widget(), given)
    assert (result.outcome, result.status.items) == ("ready", ["peer"])
    assert [(child.metadata.name, child.data) for child in result.children] == [("w", {"a": "b"})]
    assert {type: c.status for type, c in result.conditions.items()} == {"Ready": "True", "Social": "True"}


async def test_a_verdict_is_a_result_and_the_client_is_not_imitated():
    result = await call(app, reconcile, widget())
    assert (result.outcome, result.reason, result.message) == ("stalled", "Lonely", "no peers")
    with pytest.raises(UsageError, match="needs a server"):
        await call(app, reconcile, widget(mode="client"))


@pytest.mark.parametrize(
    ("mode", "given", "expected"),
    [
        ("pause", [], ("paused", "ReconciliationPaused", 60)),
        ("", [], ("not_ready", "JobNotReady", 60)),
        (
            "",
            [
                job()
                | {
                    "metadata": {"name": "w"},
                    "status": {"conditions": [{"type": "Complete", "status": "True"}]},
                }
            ],
            ("ready", "Reconciled", 60),
        ),
        (
            "",
            [
                job()
                | {
                    "metadata": {"name": "w"},
                    "status": {"conditions": [{"type": "Failed", "status": "True"}]},
                }
            ],
            ("stalled", "JobFailed", 60),
        ),
        (
            "",
            [job() | {"metadata": {"name": "w", "deletionTimestamp": "2030-01-01T00:00:00Z"}}],
            ("not_ready", "ChildTerminating", 60),
        ),
        (
            "",
            [
                job()
                | {
                    "metadata": {
                        "name": "w",
                        "ownerReferences": [{"kind": "CronJob", "name": "c", "uid": "u", "controller": True}],
                    }
                }
            ],
            ("not_ready", "ChildNotOwned", 60),
        ),
    ],
)
async def test_each_way_to_end_a_pass_works_with_no_server(mode, given, expected):
    runner = Operator("runner")

    @runner.reconcile(Widget, owns=[V1Job])
    async def run(obj, ctx):
        ctx.run_again(after=600)
        ctx.run_again(after=datetime.timedelta(minutes=1))
        if obj.spec.mode:
            raise Paused
        ctx.require_ready(await ctx.apply(job(), update="never", adopt=True))

    result = await call(runner, run, widget(mode=mode), given)
    assert (result.outcome, result.reason, result.after) == expected


async def test_lifespans_absent_kinds_and_filters_with_no_server():
    outside = Operator("outside")

    @outside.lifespan
    async def pool():
        raise AssertionError("a unit test opens nothing")
        yield

    @outside.reconcile(Widget, reads=[V1Job], when=lambda obj: not obj.spec.mode)
    async def run(obj, ctx):
        return WidgetStatus(text=ctx.use(pool), on=ctx.serves(V1Job))

    assert (await call(outside, run, widget(), using={pool: "p"})).status == WidgetStatus(text="p", on=True)
    assert (await call(outside, run, widget(), using={pool: "p"}, without=[V1Job])).status.on is False
    assert (await call(outside, run, widget(), using={pool: "p"}, without=iter([V1Job]))).status.on is False
    assert (await call(outside, run, widget(mode="other"))).outcome == "skipped"
    with pytest.raises(UsageError, match=r"using=\{pool: "):
        await call(outside, run, widget())
