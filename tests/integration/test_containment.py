"""Rule 10: whatever one handler does to itself, the other objects go on, and the operator says so."""

import asyncio
import gc
import logging
import re
import sys
import weakref

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Deployment

from kopfstand import NotReady, Operator
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing import until
from tests.support.process import http_get, script
from tests.support.widgets import Widget, widget
from tests.support.workloads import deployment

UNUSUAL = """
import sys
app = Operator("unusual")

class Panic(BaseException): pass
class Mute(Exception):
    def __str__(self): return {}

async def leave(): sys.exit(2)

@app.index(Widget)
def fragile(obj):
    if obj.spec.mode == "index": sys.exit(2)

@app.reconcile(Widget, reads=[Widget])
async def reconcile(obj, ctx):
    match obj.spec.mode:
        case "exit" | "index": await leave()
        case "panic": raise Panic
        case "interrupt": raise KeyboardInterrupt
        case "mute": raise Mute
        case "thread": await asyncio.to_thread(sys.exit, 2)
        case "gather": await asyncio.gather(leave())
        case "group": raise BaseExceptionGroup("", [Panic()])
        case "cancel":
            asyncio.current_task().cancel()
            await asyncio.sleep(1)
"""
REASONS = {
    "exit": "SystemExit",
    "index": "SystemExit",
    "panic": "Panic",
    "interrupt": "KeyboardInterrupt",
    "mute": "Mute",
    "thread": "SystemExit",
    "gather": "HandlerExit",
    "group": "Panic",
    "cancel": "CancelledError",
}


async def test_any_exception_fails_only_its_own_pass(box, kopf_run, tmp_path):
    process = kopf_run("-n", box.namespace, script(tmp_path, UNUSUAL))
    for mode, reason in REASONS.items():
        await box.not_ready(await box.apply(widget(mode, mode=mode)), reason)
    await box.ready(await box.apply(widget()))
    assert await process.stop() == 0


@pytest.mark.parametrize("order", [1, -1])
async def test_a_real_error_beside_a_verdict_in_a_task_group_is_logged(box, caplog, order):
    async def fail(error):
        raise error

    app = Operator("grouped")

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        async with asyncio.TaskGroup() as group:
            for error in [NotReady("Waiting"), KeyError("the real one")][::order]:
                group.create_task(fail(error))

    await box.run(app)
    await box.not_ready(await box.apply(widget()), "KeyError")
    await until(lambda: "KeyError: 'the real one'" in caplog.text, lambda: caplog.text)


async def test_nothing_of_a_failed_pass_outlives_it(box, monkeypatch):
    class Large:
        pass

    app, locals_ = Operator("forgetful"), weakref.WeakSet()

    @app.reconcile(Widget, reads=[Widget])
    async def reconcile(obj, ctx):
        locals_.add(large := Large())
        await ctx.list(Widget, status=False)
        try:
            raise ConnectionError(large)
        except ConnectionError as error:
            raise RuntimeError from error

    # pytest keeps each log record, and with it the traceback.
    monkeypatch.setattr(logging.getLogger("kopfstand.objects"), "disabled", True)
    await box.run(app, backoff_min=300)
    for number in range(5):
        await box.not_ready(await box.apply(widget(f"w{number}")))
    await box.idle()
    gc.collect()
    assert not locals_


async def test_when_all_workers_hang_a_warning_and_a_metric_name_the_oldest_pass(box, caplog):
    app, port = Operator("hung"), free_ports(1)[0]

    @app.reconcile(Widget)
    async def forever(obj, ctx):
        await asyncio.Event().wait()

    await box.run(app, workers=2, http_port=port, drain_timeout=0)
    for name in ("first", "second", "third"):
        await box.apply(widget(name))
    await until(lambda: f"oldest pass is the handler forever on Widget {box.namespace}/first" in caplog.text)
    assert re.search(r"test_containment\.py:\d+ in forever", caplog.text)
    metric = f'kopfstand_oldest_pass_seconds{{controller="widget",object="{box.namespace}/first"}}'
    assert metric in (await http_get(port, "/metrics"))[1]


STUBBORN = """
import time
app = Operator("stubborn")

@app.reconcile(Widget)
async def reconcile(obj, ctx):
    ctx.log.info("begun")
    if obj.spec.mode == "thread":
        await asyncio.to_thread(time.sleep, 3600)
    while True:
        try:
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            pass
"""


@pytest.mark.parametrize("mode", ["thread", "task"])
async def test_sigterm_ends_the_process_although_a_pass_will_not_end(box, kopf_run, tmp_path, mode):
    variables = {"KOPFSTAND_LEADER_ELECTION": 1, "KOPFSTAND_LEASE_NAMESPACE": box.namespace}
    process = kopf_run(
        "-n", box.namespace, script(tmp_path, STUBBORN), KOPFSTAND_DRAIN_TIMEOUT=0.1, **variables
    )
    await box.apply(widget(mode=mode))
    await process.says("begun")
    assert await process.stop() == 0
    # The Lease is not handed over while a pass is still running.
    holder = (await box.client.get("leases", "stubborn"))["spec"]["holderIdentity"]
    assert bool(holder) == (mode == "task")


async def test_a_handler_that_swallows_its_timeout_prunes_nothing(box):
    app = Operator("swallowing")

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        try:
            await asyncio.sleep(600 if obj.spec.mode else 0)
            await ctx.apply(V1ConfigMap())
        except asyncio.CancelledError:
            pass

    await box.run(app, pass_timeout=2)
    await box.ready(await box.apply(widget()))
    await box.not_ready(await box.apply(widget(mode="slow")), "TimeoutError")
    assert len(await box.client.list(V1ConfigMap, box.namespace)) == 1


async def calls_made(work):
    """How many Python calls `work` takes. Unlike time, that does not depend on the machine."""
    count = 0

    def tally(frame, event, _):
        nonlocal count
        count += event in ("call", "c_call") and "kopfstand/model" in frame.f_code.co_filename

    sys.setprofile(tally)
    try:
        await work
    finally:
        sys.setprofile(None)
    return count


async def test_an_unchanged_pass_is_linear_in_the_length_of_keyed_lists(box):
    app = Operator("long")

    @app.reconcile(Widget, owns=[V1Deployment])
    async def reconcile(obj, ctx):
        items = [{"name": f"V{number}"} for number in range(obj.spec.size)]
        await ctx.apply(deployment(env=items))
        return {"ports": items}

    await box.run(app)
    costs = []
    for size in (100, 400):
        await box.ready(await box.apply(widget(size=size)))
        await box.idle()
        costs.append(await calls_made(box.restart()))
    assert costs[1] < 5 * costs[0]
