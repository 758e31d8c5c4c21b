"""Replicas and the Lease."""

import asyncio
import time

from kubernetes_asyncio.client import V1Lease

from kopfstand import Operator
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing.waiting import until
from tests.support.process import QUICK, SIZER, http_get, script, until_status
from tests.support.widgets import Widget, WidgetStatus, widget


def replica(name, beats):
    app = Operator("replicated")

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        while obj.spec.mode == "endless":
            beats.append((name, time.monotonic()))
            await asyncio.sleep(0.02)
        return WidgetStatus(text=name)

    return app


async def test_a_leader_that_is_cut_off_stops_before_the_standby_starts(box, proxy, run_behind, caplog):
    caplog.set_level("INFO")
    beats = []
    cut_off = await run_behind(replica("first", beats), **QUICK)
    await box.apply(widget(mode="endless"))
    await until(lambda: beats, lambda: "nobody leads")
    await box.run(replica("second", beats), **QUICK)
    await until(lambda: "Standing by" in caplog.text)
    assert {name for name, _ in beats} == {"first"}

    proxy.black_hole()
    await until(lambda: beats[-1][0] == "second", lambda: "no takeover")
    written = len(cut_off.writes)
    proxy.fault = None
    proxy.cut_watches()
    assert (await box.ready(await box.apply(widget("other")))).status.text == "second"
    await until(lambda: caplog.text.count("Standing by") == 2 and not cut_off.manager.unready())
    assert [name for name, _ in beats] == sorted(name for name, _ in beats)
    assert len(cut_off.writes) == written


async def test_a_lease_held_by_another_implementation_is_respected_whatever_its_clock_says(box):
    spec = {"holderIdentity": "go", "leaseDurationSeconds": 600, "leaseTransitions": 4}
    lease = V1Lease(metadata={"name": "replicated"}, spec=spec)
    await box.apply(lease)
    await box.run(replica("ours", []), **QUICK)
    obj = await box.apply(widget())
    for second in range(12):
        await box.client.patch(lease, {"spec": {"renewTime": f"2001-01-01T00:00:{second:02}.000000Z"}})
        await asyncio.sleep(0.25)
    assert (await box.client.get(Widget, "w")).status is None

    await box.client.patch(lease, {"spec": {"leaseDurationSeconds": 2}})
    await box.ready(obj)
    taken = (await box.client.get(V1Lease, "replicated")).spec
    assert (taken.lease_transitions, taken.lease_duration_seconds) == (5, 4)
    assert taken.acquire_time <= taken.renew_time


async def test_a_standby_is_warm_runs_no_kopf_handler_and_takes_over_on_sigterm(box, kopf_run, tmp_path):
    plain = (
        "@kopf.on.event('test.example.com', 'widgets')\ndef plain(logger, **_):\n    logger.info('plain ran')"
    )
    arguments = "-n", box.namespace, script(tmp_path, SIZER + plain)
    # So long that only a release explains the takeover.
    lease = {"KOPFSTAND_LEADER_ELECTION": "true", "KOPFSTAND_LEASE_NAMESPACE": box.namespace}
    lease |= {"KOPFSTAND_LEASE_DURATION": 600}
    leader = kopf_run(*arguments, **lease)
    await box.ready(await box.apply(widget()))
    await leader.says("plain ran")

    port = free_ports(1)[0]
    standby = kopf_run(*arguments, **lease, KOPFSTAND_HTTP_PORT=port)
    await standby.says("Standing by")
    await until_status(port, "/readyz", 200)
    metrics = (await http_get(port, "/metrics"))[1]
    assert 'leader_election_master_status{name="sizer"} 0' in metrics
    assert 'kopfstand_objects{kind="widgets.test.example.com",ready="True"} 1' in metrics
    await box.ready(await box.apply(widget(size=2)))
    assert "plain ran" not in standby.log

    assert await leader.stop() == 0
    await box.ready(await box.apply(widget(size=3)))
    await standby.says("plain ran")


async def test_plain_kopf_handlers_that_nothing_gates_get_a_warning(box, kopf_run, tmp_path):
    plain = "@kopf.on.event('test.example.com', 'widgets')\ndef plain(**_): pass"
    await kopf_run("-n", box.namespace, script(tmp_path, SIZER + plain)).says("would run every handler twice")
