"""Workflows on the real server: what a run does, what it costs, and how bad use is refused."""

import asyncio
import contextlib
import json
import time

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1Job

from kopfstand import Model, NotReady, Operator, Resource, Run, StepFailed, to_dict
from kopfstand.manifests.crd.definition import crd_of
from kopfstand.model.kinds import Key
from kopfstand.testing import call, until
from kopfstand.workflows.jobs import JobAction
from tests.support import databases
from tests.support.audit import events, writes
from tests.support.backups import annotated
from tests.support.databases import database, provide
from tests.support.process import QUICK, kopfstand
from tests.support.verifying import verify_first
from tests.support.widgets import (
    Widget,
    WidgetSpec,
    WidgetStatus,
    fresh_group,
    saying,
    variant,
    verdict,
    widget,
)
from tests.support.workloads import job


def running(function, input=lambda obj: obj.spec.size, cls=Widget, **options):
    """An operator that takes each Widget to its size by a workflow, and shows what was reached."""
    app = Operator("runner")

    @app.reconcile(cls, owns=[V1Job, V1ConfigMap])
    async def reconcile(obj, ctx):
        return WidgetStatus(text=str(await ctx.workflow(function, input(obj), name="flow", **options)))

    return app


async def record_of(box, obj):
    body = to_dict(obj)
    live = await box.client.get(f"{body['apiVersion']}/{body['kind']}", obj.metadata.name)
    return live.get("status", {}).get("kopfstand")


async def steps_with_jobs(box):
    jobs = await box.client.list(V1Job, box.namespace)
    return sorted(each.metadata.labels["kopfstand.dev/step"] for each in jobs)


async def server_of(box):
    spec = (await box.client.get(V1Deployment, "db")).spec
    return spec.template.spec.containers[0].image, spec.replicas


async def roll_out(box):
    await box.idle()
    await box.make_workloads_ready()


@pytest.fixture
async def db(sandbox):
    """A database that serves version 1."""
    await sandbox.run(databases.app)
    db = await sandbox.apply(database())
    await roll_out(sandbox)
    return await sandbox.ready(db)


async def at_the_migration(sandbox):
    db = await sandbox.apply(database("2"))
    await sandbox.finish_step(db, "backup")
    await roll_out(sandbox)
    await sandbox.wait(db, saying("step migrate"))
    return db


async def test_an_upgrade_takes_its_steps_in_order_and_then_costs_nothing(sandbox, db):
    db = await at_the_migration(sandbox)
    assert await server_of(sandbox) == ("db:1", 0)
    await sandbox.finish_step(db, "migrate")
    await roll_out(sandbox)
    await sandbox.ready(db)
    assert await server_of(sandbox) == ("db:2", 1)
    assert await steps_with_jobs(sandbox) == ["backup", "migrate"]
    await sandbox.assert_converges(db)
    reasons = [reason for _, reason, _ in await events(sandbox)]
    assert (reasons.count("StepStarted"), reasons.count("StepDone")) == (3, 3)


async def test_a_failed_run_is_rolled_back_and_waits_for_the_annotation(sandbox, db):
    db = await at_the_migration(sandbox)
    await sandbox.finish_step(db, "migrate", failed=True)
    await sandbox.finish_step(db, "restore")
    stalled = await sandbox.not_ready(db, "WorkflowFailed")
    assert "migrate" in verdict(stalled) and "kopfstand.dev/retry" in verdict(stalled)
    assert await server_of(sandbox) == ("db:1", 1)
    await roll_out(sandbox)
    await sandbox.idle()
    before = sandbox.writes
    await sandbox.restart()
    assert sandbox.writes == before

    await sandbox.client.patch(db, {"metadata": {"annotations": {"kopfstand.dev/retry": "now"}}})
    await sandbox.finish_step(db, "backup")
    await roll_out(sandbox)
    await sandbox.finish_step(db, "migrate")
    await roll_out(sandbox)
    await sandbox.ready(db)
    assert await steps_with_jobs(sandbox) == ["backup", "migrate"]


async def test_going_back_to_the_input_that_was_reached_ends_the_stall(sandbox, db):
    db = await sandbox.apply(database("2"))
    await sandbox.finish_step(db, "backup", failed=True)
    await sandbox.not_ready(db, "WorkflowFailed")
    await sandbox.ready(await sandbox.apply(database("1")))


async def test_a_change_in_mid_run_waits_until_what_was_reached_has_been_stated(sandbox, db):
    await at_the_migration(sandbox)
    db = await sandbox.apply(database("3"))
    await sandbox.finish_step(db, "migrate")
    await sandbox.wait(db, saying("step backup"))
    assert await server_of(sandbox) == ("db:2", 1)
    await sandbox.finish_step(db, "backup")
    jobs = await sandbox.client.list(V1Job, sandbox.namespace)
    assert ["backup", "2"] in [each.spec.template.spec.containers[0].args for each in jobs]


async def test_why_shows_the_run_and_plan_shows_the_next_step_without_taking_it(sandbox, db):
    await sandbox.stop()
    db, where = await sandbox.apply(database("2")), ("-n", sandbox.namespace)
    before = await record_of(sandbox, db)
    plan = await kopfstand(sandbox, "plan", databases.__file__, "databases.workflows.example.com/db", *where)
    assert "upgrade is at the step backup" in plan
    assert (await steps_with_jobs(sandbox), await record_of(sandbox, db)) == ([], before)

    await sandbox.restart()
    await at_the_migration(sandbox)
    why = await kopfstand(sandbox, "why", "databases.workflows.example.com/db", *where)
    assert 'upgrade has reached "1". Run 2, to "2": running for' in why and "stop (apply): done in" in why
    report = json.loads(
        await kopfstand(sandbox, "why", "databases.workflows.example.com/db", *where, "-o", "json")
    )
    steps = report["workflows"][0]["run"]["steps"]
    assert [each["state"] for each in steps] == ["done", "done", "running"]


async def test_call_starts_at_any_step():
    async def at(**options):
        return await call(databases.app, provide, database("2"), reached={"upgrade": "1"}, **options)

    assert (await at()).step == "backup"
    migrating = await at(step="migrate")
    assert (migrating.outcome, migrating.step) == ("not_ready", "migrate")
    assert migrating.children[-1].spec.template.spec.containers[0].args == ["migrate", "1", "2"]
    failed = await at(step="restore", results={"migrate": StepFailed("no"), "restore": None})
    assert failed.outcome == "stalled" and "db:1" in str(failed.children[-1]["spec"])


@pytest.mark.thorough
async def test_verify_finds_nothing_in_the_upgrade(sandbox):
    await verify_first(6, sandbox, databases.app, database("1"), database("2"), budget=15)


async def test_a_handler_without_a_workflow_writes_no_record(box):
    app = Operator("plain")

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        return WidgetStatus(size=1)

    await box.run(app)
    assert await record_of(box, await box.ready(await box.apply(widget()))) is None
    assert len(box.writes) == 1


async def test_a_result_is_recorded_and_the_handler_neither_sees_nor_erases_the_record(box):
    calls, results, seen = [], [], []

    class Ticket(Model):
        number: int

    def draw() -> Ticket:
        calls.append(1)
        return Ticket(number=len(calls))

    async def flow(run, ctx):
        results.append(await run.call("draw", draw))
        await run.job("work", job())

    await box.run(running(flow, lambda obj: seen.append(to_dict(obj)) or 1))
    obj = await box.not_ready(await box.apply(widget()), "WorkflowRunning")
    await box.restart()
    await box.finish_step(obj, "work")
    await box.assert_converges(obj)
    assert calls == [1] and len(results) > 2 and all(each == Ticket(number=1) for each in results)
    assert not any("kopfstand" in each.get("status", {}) for each in seen)
    assert (await record_of(box, obj))["workflows"][0]["reached"] == "1"


async def test_a_rollback_runs_for_no_error_but_a_failed_step(box):
    attempts = []

    def flaky():
        attempts.append(1)
        if len(attempts) < 3:
            raise ConnectionError

    async def flow(run, ctx):
        try:
            await run.call("flaky", flaky)
            await run.job("work", job())
        except Exception:
            await run.job("rollback", job())

    await box.run(running(flow))
    await box.finish_step(obj := await box.apply(widget()), "work")
    await box.ready(obj)
    assert (len(attempts), await steps_with_jobs(box)) == (3, ["work"])


@pytest.mark.parametrize(("kind", "timeout"), [("job", 3), ("apply", 0.5), ("call", 0.5)])
async def test_a_step_fails_past_its_timeout(box, kind, timeout):
    what = {"job": job(), "apply": job(), "call": lambda: asyncio.sleep(60)}[kind]

    async def flow(run, ctx):
        await getattr(run, kind)("slow", what, timeout=timeout)

    await box.run(running(flow))
    assert "timeout has passed" in verdict(await box.not_ready(await box.apply(widget()), "WorkflowFailed"))
    if kind == "job":
        [stopped] = await box.client.list(V1Job, box.namespace)
        assert stopped.spec.suspend


async def test_a_job_whose_timeout_has_passed_before_it_was_resumed_never_starts(box, monkeypatch):
    async def flow(run, ctx):
        await run.job("slow", job(), timeout=4)

    async def refused(self, job):
        raise ConnectionError

    monkeypatch.setattr(JobAction, "_resume", refused)
    await box.run(running(flow))
    assert "could be started" in verdict(
        await box.not_ready(await box.apply(widget()), "WorkflowFailed", timeout=12)
    )
    [unstarted] = await box.client.list(V1Job, box.namespace)
    assert unstarted.spec.suspend and unstarted.metadata.generation == 1


async def once(run, ctx):
    await run.job("work", job())


async def test_a_job_that_vanishes_unseen_fails_its_step_and_does_not_run_again(box):
    await box.run(running(once))
    obj = await box.not_ready(await box.apply(widget()), "WorkflowRunning")
    await box.stop()
    [started] = await box.client.list(V1Job, box.namespace)
    await box.client.delete(started)
    await box.restart()
    assert "has gone before" in verdict(await box.not_ready(obj, "WorkflowFailed"))
    assert await steps_with_jobs(box) == []


async def test_a_job_with_a_ttl_runs_once_under_the_real_controllers(collected, start_controllers):
    box = collected
    start_controllers("job,ttl-after-finished")

    async def flow(run, ctx):
        await run.job("work", job() | {"spec": job()["spec"] | {"ttlSecondsAfterFinished": 0}})

    await box.run(running(flow))
    obj = await box.apply(widget())
    [pod] = await until(lambda: box.client.list("pods", box.namespace), timeout=90)
    await box.stop()
    await box.client.patch(pod, {"status": {"phase": "Succeeded"}}, subresource="status")
    [started] = await box.client.list(V1Job, box.namespace)
    await box.wait(started, lambda live: live.status.completion_time)
    await box.restart()
    await box.ready(obj)
    await box.gone(started)
    await box.restart()
    created = [e for e in writes(box.cluster, box.namespace, "jobs") if e["responseStatus"]["code"] == 201]
    assert len(created) == 1


async def test_an_input_that_no_longer_fits_its_model_stalls(box):
    class Before(Model):
        size: int

    class After(Model):
        count: int

    async def old(run: Run[Before], ctx): ...

    async def new(run: Run[After], ctx):
        await run.job("work", job())

    await box.run(running(old, lambda _: Before(size=1)))
    obj = await box.ready(await box.apply(widget()))
    await box.run(running(new, lambda _: After(count=1)))
    assert "count" in verdict(await box.not_ready(obj, "RecordedValueInvalid"))
    assert await steps_with_jobs(box) == []


async def test_a_record_from_a_newer_release_is_left_as_it_is(box):
    newer = {"version": 3, "owner": f"{box.namespace}/w", "workflows": [], "novelty": 1}
    obj = await box.client.patch(
        await box.apply(widget()), {"status": {"kopfstand": newer}}, subresource="status"
    )
    await box.run(running(once))
    assert "newer release" in verdict(await box.not_ready(obj, "RecordUnreadable"))
    assert (await record_of(box, obj), await steps_with_jobs(box)) == (newer, [])


async def test_without_room_for_the_record_the_pass_stalls_before_it_acts(box, run_behind):
    class Own(Resource[WidgetSpec, WidgetStatus], api=f"{fresh_group()}/v1"): ...

    crd = crd_of(Own, judged=True)
    del crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"][
        "kopfstand"
    ]
    foreign, foreign_crd = variant()
    await box.install(crd, foreign_crd)
    for cls, words in ((Own, "installed CRD lacks it"), (foreign, "not this operator's own")):
        await run_behind(running(once, cls=cls))
        assert words in verdict(await box.not_ready(await box.apply(widget(cls=cls)), "RecordNotStored"))
    assert await steps_with_jobs(box) == []


async def test_a_new_release_sees_a_dropped_job_to_its_end_before_its_own_step(box):
    async def changed(run, ctx):
        await run.job("other", job())

    await box.run(running(once))
    obj = await box.not_ready(await box.apply(widget()), "WorkflowRunning")
    await box.run(running(changed))
    await box.client.patch(await box.not_ready(obj, "StepRenamed"), annotated("retry", "1"))
    await box.idle()
    assert await steps_with_jobs(box) == ["work"]
    await box.finish_step(obj, "work")
    await box.finish_step(obj, "other")
    await box.ready(obj)


async def test_a_replica_with_a_lagging_cache_takes_no_step_again(box, proxy, run_behind):
    calls = []

    async def flow(run, ctx):
        await run.call("count", lambda: calls.append(run.input))
        await run.job("work", job())

    await box.run(running(flow))
    obj = await box.not_ready(await box.apply(widget()), "WorkflowRunning")
    behind = await run_behind(running(flow))
    await behind.idle(30)
    proxy.silence_watches()
    await box.finish_step(obj, "work")
    await box.ready(obj)
    await box.client.delete((await box.client.list(V1Job, box.namespace))[0])
    await box.idle()
    before = await record_of(box, obj)

    results = []
    behind.listeners.append(results.append)
    behind.wake(behind.declared.handlers[0].kind, Key(box.namespace, "w"))
    await until(lambda: results)
    assert (calls, await steps_with_jobs(box), await record_of(box, obj)) == ([1], [], before)


async def test_a_replica_that_sees_no_record_yet_takes_no_step_again(box, run_behind):
    calls, is_held, may_go_on = [], asyncio.Event(), asyncio.Event()

    async def flow(run, ctx):
        if not is_held.is_set():
            is_held.set()
            await may_go_on.wait()
        await run.call("count", lambda: calls.append(1))

    behind = await run_behind(running(flow))
    obj = await box.apply(widget())
    await is_held.wait()
    await box.run(running(flow))
    await box.ready(obj)
    may_go_on.set()
    await behind.idle(30)
    assert calls == [1]


async def test_a_replica_that_has_lost_its_lease_does_not_take_the_step_that_it_had_begun(
    box, proxy, run_behind
):
    calls, is_waiting, has_tried = [], asyncio.Event(), asyncio.Event()

    def count():
        calls.append(1)
        raise ConnectionError

    async def flow(run, ctx):
        if not calls:
            await run.call("count", count)
        is_waiting.set()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        try:
            await run.call("count", count)
        finally:
            has_tried.set()

    await run_behind(running(flow), **QUICK)
    await box.apply(widget())
    await is_waiting.wait()
    proxy.refuse(503, lambda request: "leases" in request.path, cut=False)
    await asyncio.wait_for(has_tried.wait(), 30)
    assert calls == [1]


async def test_a_rollback_waits_for_the_thread_of_a_call_that_has_timed_out(box):
    order = []

    def migrate():
        time.sleep(4)
        order.append("migrate")

    async def flow(run: Run[int], ctx):
        try:
            await run.call("migrate", migrate, timeout=3)
        except StepFailed:
            await run.call("restore", lambda: order.append("restore"))

    await box.run(running(flow))
    await box.ready(await box.apply(widget()))
    assert order == ["migrate", "restore"]


async def test_a_step_leaves_an_orphan_an_orphan(box):
    app, references = Operator("runner"), []

    async def flow(run: Run[int], ctx):
        if run.previous:
            await run.apply("mark", V1ConfigMap(data={"state": "moving"}))
            references.append((await box.client.get(V1ConfigMap, "w")).metadata.owner_references)

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        await ctx.workflow(flow, obj.spec.size)
        await ctx.apply(V1ConfigMap(data={"state": "still"}), orphan=True)

    await box.run(app)
    await box.ready(await box.apply(widget(size=1)))
    await box.ready(await box.apply(widget(size=2)))
    assert references and not any(references)


@pytest.mark.parametrize("wait", ["step", "poll"])
async def test_the_first_error_after_many_waits_is_not_put_off_by_them(box, wait):
    passes = []

    async def flow(run, ctx):
        await run.job("long", job())

    @(app := Operator("patient")).reconcile(Widget, owns=[V1Job])
    async def reconcile(obj, ctx):
        passes.append(obj)
        if len(passes) == 13:
            raise KeyError
        if len(passes) < 13 and wait == "poll":
            raise NotReady("Polling", after=0.01)
        if len(passes) < 13:
            ctx.run_again(after=0.01)
            await ctx.workflow(flow)

    await box.run(app)
    # Thirteen failures in a row would put the next pass off for five minutes.
    await box.ready(await box.apply(widget()))
