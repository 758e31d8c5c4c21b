"""What `call` makes of the children that a test gives it, and of the steps that it skips."""

import pytest
from kubernetes_asyncio.client import V1Deployment, V1Job, V1Secret

from kopfstand import Operator, UsageError
from kopfstand.testing import call
from tests.support.cloud import Cloud
from tests.support.widgets import Widget, widget
from tests.support.workloads import job, workload

Thing = Cloud().external()
OLD = V1Secret(metadata={"name": "w"}, data={"a": "b2xk"})


async def called(handler, given=(), **more):
    app = Operator("given")
    app.reconcile(Widget, owns=[V1Deployment, V1Job, V1Secret, Thing])(handler)
    return await call(app, handler, widget(), given, **more)


@pytest.mark.parametrize(("image", "generation"), [("a", 1), ("newer", 2)])
async def test_a_sidecar_of_a_given_workload_is_no_change(image, generation):
    given, seen = workload(container={"image": "a"}) | {"metadata": {"name": "w", "generation": 1}}, []
    given["spec"]["template"]["spec"]["containers"].insert(0, {"name": "proxy", "image": "proxy"})

    async def reconcile(obj, ctx):
        seen.append(await ctx.apply(workload(container={"image": image})))

    await called(reconcile, [given])
    assert seen[0]["metadata"]["generation"] == generation


@pytest.mark.parametrize(("holds_data", "deleted"), [(True, ["deleted"]), (False, ["deleted", "left out"])])
async def test_a_given_external_is_listed_when_it_is_deleted_or_pruned(monkeypatch, holds_data, deleted):
    monkeypatch.setattr(Thing, "holds_data", holds_data)

    async def reconcile(obj, ctx):
        await ctx.delete(Thing(name="deleted"))
        await ctx.apply(Thing(name="stated"))

    result = await called(reconcile, [Thing(name=name) for name in ("deleted", "stated", "left out")])
    assert [each.name for each in result.deleted] == deleted


async def test_a_given_secret_gains_the_initial_values_that_it_lacks():
    seen = []

    async def reconcile(obj, ctx):
        seen.append(await ctx.apply(V1Secret(string_data={"a": "new", "b": "new"}), initial=["data.*"]))

    await called(reconcile, [OLD])
    assert seen[0].data == {"a": "b2xk", "b": "bmV3"}


async def test_a_step_changes_a_given_secret():
    async def rotate(run, ctx):
        await run.apply("change", V1Secret(string_data={"a": "new"}))

    async def reconcile(obj, ctx):
        await ctx.workflow(rotate)

    assert (await called(reconcile, [OLD])).children[0].data == {"a": "bmV3"}


async def test_a_skipped_call_needs_no_result_whatever_its_annotation():
    def snapshot() -> str:
        raise AssertionError("it counts as done")

    async def upgrade(run, ctx):
        await run.call("snapshot", snapshot)
        await run.job("migrate", job())

    async def reconcile(obj, ctx):
        await ctx.workflow(upgrade)

    assert (await called(reconcile, step="migrate")).step == "migrate"


@pytest.mark.parametrize("options", [{"adopt": True}, {"initial": ["mode"]}, {"update": "recreate"}])
async def test_an_option_that_an_external_cannot_have_is_refused(options):
    async def reconcile(obj, ctx):
        await ctx.apply(Thing(), **options)

    with pytest.raises(UsageError, match="takes only keep="):
        await called(reconcile)


async def test_a_job_is_shown_as_it_was_stated_and_a_left_out_secret_is_held():
    async def migrate(run, ctx):
        stated = job()
        stated["spec"]["ttlSecondsAfterFinished"] = 5
        await run.job("migrate", stated)

    async def reconcile(obj, ctx):
        await ctx.apply(Thing())
        await ctx.workflow(migrate)

    result = await called(reconcile)
    assert (result.children[1].spec.suspend, result.children[1].spec.ttl_seconds_after_finished) == (None, 5)
    assert (result.after, [reason for reason, _ in result.events]) == (None, ["StepStarted"])
    result = await called(reconcile, [OLD], reached={"migrate": None})
    assert not result.deleted and "Secret default/w" in result.conditions["DeletionHeld"].message
