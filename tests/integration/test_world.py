"""Lifespans, background tasks and `app.wake`."""

import asyncio

import pytest

from kopfstand import Invalid, Operator
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing import until
from tests.support.process import BIN, QUICK, ROOT, script, until_status
from tests.support.widgets import Widget, WidgetStatus, widget


def with_two_lifespans(story, may_open=lambda: True):
    app = Operator("pooled")

    @app.lifespan
    async def first():
        story.append("first opens")
        yield "one"
        story.append("first closes")

    @app.lifespan
    async def second():
        if not may_open():
            raise ConnectionError("hunter2")
        story.append("second opens")
        yield "two"
        story.append("second closes")

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        story.append("pass begins")
        await asyncio.sleep(0.3 if obj.spec.mode else 0)
        story.append("pass ends")
        return WidgetStatus(text=ctx.use(first) + ctx.use(second))

    return app, second


async def test_lifespans_open_in_order_before_any_handler_and_close_after_the_drain(box):
    await box.apply(widget(mode="slow"))
    await box.run(with_two_lifespans(story := [])[0], drain_timeout=30)
    await until(lambda: "pass begins" in story)
    await box.stop()
    assert story == [
        "first opens",
        "second opens",
        "pass begins",
        "pass ends",
        "second closes",
        "first closes",
    ]
    assert (await box.client.get(Widget, "w")).status.text == "onetwo"


async def test_a_lifespan_that_fails_at_first_is_retried_while_the_replica_is_unready(box):
    reachable, port = [], free_ports(1)[0]
    app, _ = with_two_lifespans(story := [], lambda: reachable)
    obj = await box.apply(widget())
    starting = asyncio.create_task(box.run(app, http_port=port, leader_election=True))

    async def explains():
        return "second failed to open with ConnectionError\n" in await until_status(port, "/readyz", 503)

    await until(explains)
    assert story == ["first opens"] and await box.client.list("leases", box.namespace) == []
    reachable.append(True)
    await asyncio.wait_for(starting, 60)
    await box.ready(obj)
    assert story.count("first opens") == 1


async def test_a_stand_in_takes_a_lifespans_place_also_in_admission(box):
    app, second = with_two_lifespans(story := [])

    @app.validate(Widget)
    async def check(obj, admission):
        if obj.spec.size > 1:
            admission.deny("spec.size", admission.use(second))

    await box.run(app, using={second: "stand-in"})
    assert (await box.ready(await box.apply(widget()))).status.text == "onestand-in"
    with pytest.raises(Invalid, match="stand-in"):
        await box.apply(widget(size=2))
    assert "second opens" not in story


POOLED = """
app = Operator("pooled")

@app.lifespan
async def pool():
    yield "from the pool"
    print("closed", flush=True)

@app.background
async def follow(ctx):
    ctx.log.info("following, %s", ctx.use(pool))
    await asyncio.Event().wait()

@app.reconcile(Widget)
async def reconcile(obj, ctx):
    ctx.run_again(after=600)
    return WidgetStatus(text=ctx.use(pool))
"""


async def test_plan_and_kopf_run_open_lifespans_and_verbose_has_a_line_for_each_pass(box, kopf_run, tmp_path):
    obj, file = await box.apply(widget()), script(tmp_path, POOLED)
    command = BIN / "kopfstand", "plan", file, "widgets.test.example.com/w", "-n", box.namespace
    shown = box.cluster.run("env", f"PYTHONPATH={ROOT}", *command)
    assert all(text in shown for text in ("text: from the pool", "closed", "Runs again in 600 s"))

    process = kopf_run("--verbose", "-n", box.namespace, file)
    await box.ready(obj)
    await process.says("following, from the pool")
    await process.says("/widgets/w/status. Next run: in 600.0 s, for a timer.")
    await box.apply(widget(size=2))
    await process.says("Pass for a change of the object took")
    assert await process.stop() == 0
    assert "closed" in process.log and "Traceback" not in process.log


async def test_a_background_task_is_restarted_when_it_fails_and_ends_with_the_lease(box, proxy, run_behind):
    app, story = Operator("follower"), []
    app.reconcile(Widget)(nothing)

    @app.background
    async def follow(ctx):
        story.append("starts")
        if len(story) == 1:
            raise SystemExit
        try:
            await asyncio.Event().wait()
        finally:
            story.append("ends")

    await run_behind(app, **QUICK)
    await until(lambda: story == ["starts", "starts"])
    proxy.refuse(503)
    await until(lambda: story == ["starts", "starts", "ends"])
    proxy.fault = None
    await until(lambda: story == ["starts", "starts", "ends", "starts"])


async def nothing(obj, ctx):
    pass


def counting(calls):
    app = Operator("woken")

    @app.index(Widget)
    def by_mode(obj):
        return obj.spec.mode

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        calls.append(obj.metadata.name)

    return app, by_mode


async def test_wake_runs_just_those_objects_and_an_absent_one_is_no_error(box):
    app, by_mode = counting(calls := [])
    app.wake(Widget, "before it runs")
    await box.run(app)
    for name, mode in (("a", "x"), ("b", "x"), ("c", "y")):
        await box.apply(widget(name, mode=mode))
    for arguments, keywords, woken in [
        (("c", box.namespace), {}, ["c"]),
        (("c",), {}, ["c"]),
        (("c", "elsewhere"), {}, []),
        (("absent",), {}, []),
        ((), {"index": by_mode, "key": "x"}, ["a", "b"]),
    ]:
        await box.idle()
        calls.clear()
        await asyncio.to_thread(app.wake, Widget, *arguments, **keywords)
        await box.idle()
        assert sorted(calls) == woken


async def test_ten_thousand_wakes_cause_a_handful_of_passes_and_no_request(box, proxy, run_behind):
    def hammer():
        for _ in range(10_000):
            app.wake(Widget, "w", box.namespace)

    app, _ = counting(calls := [])
    await run_behind(app, watch_timeout=600)
    await box.ready(await box.apply(widget()))
    requests = len(proxy.seen)
    await asyncio.to_thread(hammer)
    app.wake(Widget, "w", box.namespace)
    before = len(calls)
    await until(lambda: len(calls) > before)
    assert 2 <= len(calls) <= 10 and len(proxy.seen) == requests
