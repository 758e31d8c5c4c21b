"""Rule 9: one pass at a time in the whole install, and a new leader starts from the present."""

import asyncio
import signal
import time

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Lease

from kopfstand import Operator, Unavailable
from kopfstand.testing import until
from tests.support import audit
from tests.support.process import QUICK, SIZER, as_variables, script
from tests.support.widgets import Widget, WidgetStatus, widget

UNWINDING = """
app, inside = Operator("unwinding"), 0

@app.reconcile(Widget)
async def reconcile(obj, ctx):
    global inside
    inside += 1
    ctx.log.info("passes inside: %d", inside)
    try:
        await asyncio.sleep(600 if obj.spec.mode else 0)
    finally:
        await asyncio.sleep(float(obj.spec.mode or 0))
        inside -= 1
"""


@pytest.fixture
def elect(box, kopf_run, tmp_path):
    variables = as_variables(**QUICK, lease_namespace=box.namespace)
    return lambda source: kopf_run("-n", box.namespace, script(tmp_path, source), **variables)


async def pause_past_the_deadline(process):
    process.popen.send_signal(signal.SIGSTOP)
    await asyncio.sleep(QUICK["lease_renew_deadline"] + 0.2)
    process.popen.send_signal(signal.SIGCONT)
    await process.says("Lost the Lease")


async def test_a_term_that_will_not_end_exits_the_process(box, elect):
    await box.apply(widget(mode="10"))
    await (process := elect(UNWINDING)).says("passes inside: 1")
    await pause_past_the_deadline(process)
    assert await process.exit_code(20) == 1
    assert f"reconcile on Widget {box.namespace}/w did not end" in process.log
    assert process.log.count("passes inside") == 1


async def test_a_regained_lease_starts_a_working_term_after_the_old_one_has_ended(box, elect):
    await box.apply(widget(mode="0.1"))
    await (process := elect(UNWINDING)).says("passes inside: 1")
    await pause_past_the_deadline(process)
    await until(lambda: process.log.count("passes inside: 1") > 1, lambda: process.log)
    await box.ready(await box.apply(widget("later")))
    assert "Traceback" not in process.log


async def test_losing_the_lease_ends_a_process_that_has_plain_kopf_handlers(box, elect):
    process = elect(SIZER + "@kopf.on.event('test.example.com', 'widgets')\ndef plain(**_): pass")
    await box.ready(await box.apply(widget()))
    await pause_past_the_deadline(process)
    assert await process.exit_code(20) == 1
    assert "the Lease was lost while plain kopf handlers were running" in process.log


async def test_a_pass_that_outlasts_the_lease_cannot_write(box):
    app, refusals = Operator("fenced"), []

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        if not refusals:
            # The loop is held, so nothing can cancel this pass before it writes.
            time.sleep(QUICK["lease_renew_deadline"] + 0.1)
            try:
                await ctx.client.create(V1ConfigMap(metadata={"name": "late"}))
            except BaseException as error:
                refusals.append(error)
                raise

    app.allow(V1ConfigMap, "create")
    await box.run(app, **QUICK)
    await box.apply(widget())
    await until(lambda: refusals)
    assert isinstance(refusals[0], Unavailable) and "does not hold the Lease" in str(refusals[0])
    assert await box.client.list(V1ConfigMap, box.namespace) == []


def parent(seen):
    app = Operator("parent")

    @app.reconcile(Widget, owns=[V1ConfigMap], reads=[Widget])
    async def reconcile(obj, ctx):
        source = await ctx.get(Widget, obj.spec.mode) if obj.spec.mode else obj
        if obj.metadata.name == "w":
            seen.append(source.spec.names)
            for name in source.spec.names:
                await ctx.apply(V1ConfigMap(metadata={"name": name}))

    return app


@pytest.mark.parametrize("source", ["w", "other"], ids=["its owner", "what it reads"])
async def test_a_standby_whose_watch_lags_catches_up_before_it_acts(box, proxy, run_behind, source):
    await box.run(parent([]), **QUICK)
    await box.apply(widget(source, names=["old"]))
    if source != "w":
        await box.apply(widget(mode=source))
    await box.ready(widget())
    await run_behind(parent(seen := []), **QUICK)
    proxy.silence_watches("/widgets")
    await box.apply(widget(source, names=["old", "new"]))
    child = await box.wait(V1ConfigMap(metadata={"name": "new"}))
    await box.idle()
    await box.stop()

    await until(lambda: seen)
    assert seen[0] == ["old", "new"]
    await box.ready(await box.apply(widget("later")))
    assert (await box.client.get(V1ConfigMap, "new")).metadata.uid == child.metadata.uid
    assert "delete" not in [entry["verb"] for entry in audit.writes(box.cluster, box.namespace, "configmaps")]


BLOCKING = """
import time
app = Operator("blocking")

@app.reconcile(Widget)
async def sluggish(obj, ctx):
    if obj.spec.mode:
        time.sleep(3)
    await asyncio.sleep(0.5)
"""


async def test_a_handler_that_blocks_the_loop_is_named_and_the_others_finish(box, elect):
    others = [await box.apply(widget(f"b{number}")) for number in range(20)]
    await box.apply(widget("a-slow", mode="block"))
    process = elect(BLOCKING)
    for obj in others:
        await box.ready(obj)
    await process.says(f"blocked by the handler sluggish on Widget {box.namespace}/a-slow")
    await process.says("while the others go first")


async def test_a_server_that_takes_two_fifths_of_the_deadline_to_answer_keeps_its_leader(
    box, proxy, run_behind
):
    app = Operator("patient")

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        return WidgetStatus(size=obj.spec.size)

    app.cleanup(Widget)(reconcile)
    # The default times, halved, against a server that takes 4 s.
    proxy.fault = lambda request: asyncio.sleep(2)
    await box.apply(V1Lease(metadata={"name": "patient"}, spec={"holderIdentity": ""}))
    times = {"lease_duration": 7.5, "lease_renew_deadline": 5, "lease_retry_period": 1}
    await run_behind(app, leader_election=True, **times)
    await box.ready(await box.apply(widget()))
