"""A workflow that cannot go on says so, and a person can free it."""

import asyncio

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Job
from pydantic import SecretStr, field_validator

from kopfstand import Model, Operator, Run, StepFailed, UsageError
from kopfstand.testing import call, until
from tests.support.widgets import Widget, saying, widget
from tests.support.workloads import job

RETRY = {"metadata": {"annotations": {"kopfstand.dev/retry": "1"}}}


def labelling(function):
    """An operator that puts the mode that it has reached into a label, where the server may refuse it."""
    app = Operator("runner")

    @app.reconcile(Widget, owns=[V1Job, V1ConfigMap])
    async def reconcile(obj, ctx):
        await ctx.apply(
            V1ConfigMap(metadata={"labels": {"mode": await ctx.workflow(function, obj.spec.mode)}})
        )

    return app


async def test_a_reached_input_with_which_no_pass_ends_is_left_on_request(box):
    async def upgrade(run, ctx): ...

    await box.run(labelling(upgrade))
    await box.not_ready(await box.apply(widget(mode="a typo")), "Invalid")
    obj = await box.wait(await box.apply(widget(mode="right")), saying("kopfstand.dev/retry"), timeout=15)
    await box.client.patch(obj, RETRY)
    await box.ready(obj)


async def test_a_step_that_keeps_failing_on_an_earlier_input_is_given_up_on_request(box):
    rolled_back, mishaps = [], [ConnectionError(), ConnectionError()]

    def restore(mode):
        if mishaps:
            raise mishaps.pop()
        rolled_back.append(mode)

    async def upgrade(run, ctx):
        try:
            if run.previous:
                await run.job("migrate", job() | {"metadata": {"labels": {"mode": run.input}}})
        except StepFailed:
            await run.call("restore", lambda: restore(run.input))
            raise

    await box.run(labelling(upgrade))
    await box.ready(await box.apply(widget(mode="right")))
    await box.not_ready(await box.apply(widget(mode="a typo")), "Invalid")
    obj = await box.wait(await box.apply(widget(mode="right")), saying("kopfstand.dev/retry"), timeout=15)
    assert rolled_back == []
    await box.client.patch(obj, RETRY)
    await box.ready(obj)
    assert rolled_back == ["a typo"]


@pytest.mark.parametrize("rolls_back", [False, True])
async def test_a_failed_step_in_a_task_group_fails_the_run(box, rolls_back):
    taken = []

    def fail():
        raise StepFailed("The disk is full.")

    async def upgrade(run, ctx):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(run.call("one", fail))
                group.create_task(run.call("two", lambda: taken.append("two")))
        except* StepFailed:
            if rolls_back:
                await run.call("restore", lambda: taken.append("restore"))
            raise

    await box.run(labelling(upgrade))
    await box.not_ready(await box.apply(widget()), "WorkflowFailed", timeout=15)
    assert taken == ["restore"] * rolls_back


@pytest.mark.parametrize("is_subclass", [False, True])
async def test_an_input_that_would_come_back_changed_is_refused(is_subclass):
    class Target(Model):
        tag: str

        @field_validator("tag")
        @classmethod
        def _prefixed(cls, tag):
            return tag if is_subclass else f"v{tag}"

    class Major(Target):
        dumps_first: bool = True

    async def upgrade(run: Run[Target], ctx): ...

    @(app := Operator("runner")).reconcile(Widget)
    async def reconcile(obj, ctx):
        await ctx.workflow(upgrade, (Major if is_subclass else Target)(tag="1"))

    with pytest.raises(UsageError, match="does not come back"):
        await call(app, reconcile, widget())


async def test_an_input_that_waits_behind_another_workflow_is_named_with_its_way_out(box):
    app = Operator("runner")

    async def first(run, ctx): ...

    async def second(run, ctx):
        await run.job("long", job())

    @app.reconcile(Widget, owns=[V1Job])
    async def reconcile(obj, ctx):
        await ctx.workflow(first, obj.spec.mode)
        await ctx.workflow(second)

    await box.run(app)
    await box.not_ready(await box.apply(widget(mode="typo")), "WorkflowRunning")
    await box.wait(await box.apply(widget(mode="right")), saying("The next run of first waits"))


async def test_a_workflow_that_fails_after_another_has_ended_the_pass_is_shown_and_retried(box):
    app, tries = Operator("runner"), []

    async def waiting(run, ctx):
        await run.job("long", job())

    async def flaky():
        await asyncio.sleep(0.3)
        tries.append(True)
        raise ConnectionError

    async def calling(run, ctx):
        await run.call("flaky", flaky)

    @app.reconcile(Widget, owns=[V1Job])
    async def reconcile(obj, ctx):
        await asyncio.gather(ctx.workflow(waiting), ctx.workflow(calling))

    await box.run(app, backoff_min=0.05, backoff_max=0.05)
    await box.wait(await box.apply(widget()), saying("ConnectionError"))
    await until(lambda: len(tries) > 5)


async def test_a_result_that_only_its_annotation_makes_a_secret_is_refused():
    class Login(Model):
        password: SecretStr

    def log_in() -> Login:
        return {"password": "hunter2"}

    async def flow(run, ctx):
        await run.call("login", log_in)

    @(app := Operator("runner")).reconcile(Widget)
    async def reconcile(obj, ctx):
        await ctx.workflow(flow)

    result = await call(app, reconcile, widget())
    assert "holds a secret" in result.message and "hunter2" not in str(result)


async def test_a_release_that_changes_a_default_of_none_makes_a_run(box):
    runs = []

    async def upgrade(run, ctx):
        runs.append(run.input.extension)

    def release(default):
        class Target(Model):
            extension: str | None = default

        @(app := Operator("runner")).reconcile(Widget)
        async def reconcile(obj, ctx):
            await ctx.workflow(upgrade, Target())

        return app

    for default in (None, "vector"):
        await box.run(release(default))
        await box.ready(await box.apply(widget(mode=str(default))))
    assert runs == [None, "vector"]
