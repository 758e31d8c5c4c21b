"""Metrics and Events."""

import asyncio
from collections import Counter

from kubernetes_asyncio.client import CoreV1Event, V1ConfigMap
from prometheus_client.parser import text_string_to_metric_families

from kopfstand import NotReady, Operator
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing.waiting import until
from tests.support.process import http_get
from tests.support.widgets import Widget, widget


def operator():
    app = Operator("watched")

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        match obj.spec.mode:
            case "crash":
                raise ValueError("hunter2")
            case "wait":
                raise NotReady("Waiting", "for paint")
            case "chatty":
                for number in range(200):
                    ctx.event("Chatter", str(number))

    return app


async def events(box):
    return await box.client.list(CoreV1Event, box.namespace)


async def test_metrics_use_controller_runtimes_names_and_no_object_labels(box):
    port = free_ports(1)[0]
    await box.run(operator(), http_port=port, leader_election=True, backoff_min=300)
    await box.ready(await box.apply(widget("name-one")))
    await box.not_ready(await box.apply(widget("name-two", mode="crash")))
    await box.idle()
    text = (await http_get(port, "/metrics"))[1]
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def value(metric, **labels):
        return sum(s.value for s in samples if s.name == metric and labels.items() <= s.labels.items())

    assert value("controller_runtime_reconcile_total", controller="widget", result="success") == 1
    assert value("controller_runtime_reconcile_errors_total") == 1
    assert value("controller_runtime_reconcile_time_seconds_count") == 2
    assert value("workqueue_queue_duration_seconds_count", name="widget") == 2
    assert 'workqueue_depth{controller="widget",name="widget"} 0.0' in text
    assert value("rest_client_requests_total", method="PATCH", code="200") == 2
    assert value("leader_election_master_status") == 1
    assert value("kopfstand_status_writes_total", result="sent") == 2
    assert (value("kopfstand_objects", ready="True"), value("kopfstand_objects", ready="False")) == (1, 1)
    assert "name-one" not in text


async def test_failures_and_recovery_are_events_and_plain_success_is_none(box):
    await box.run(operator(), backoff_min=0.05)
    await box.ready(await box.apply(widget("fine")))
    obj = await box.not_ready(await box.apply(widget(mode="crash")))

    async def aggregated():
        return [event for event in await events(box) if event.count >= 3]

    await until(aggregated, lambda: "no Event counts three failures")
    await box.ready(await box.apply(widget()))
    await box.stop()
    found = await events(box)
    assert sorted((e.type, e.reason) for e in found) == [("Normal", "Recovered"), ("Warning", "ValueError")]
    assert {event.involved_object.uid for event in found} == {obj.metadata.uid}
    assert "hunter2" not in str(found)


async def test_events_are_rate_limited(box):
    await box.run(operator())
    await box.ready(await box.apply(widget(mode="chatty")))

    async def all_sent():
        return len(await events(box)) >= 25

    await until(all_sent)
    await box.stop()
    assert len(await events(box)) == 25


async def test_a_hung_event_never_blocks_a_pass(box, proxy, run_behind):
    proxy.fault = lambda request: asyncio.sleep(600 if "/events" in request.path else 0)
    await run_behind(operator(), request_timeout=600)
    await box.not_ready(await box.apply(widget(mode="wait")))
    await until(lambda: any("/events" in path for _, _, path in proxy.seen), lambda: "no Event was sent")
    await box.ready(await box.apply(widget()))


async def test_repeats_crowd_out_no_new_cause_and_no_deletion(box):
    names = [f"child-{number}" for number in range(40)]

    @(app := Operator("talkative")).reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        for number in range(40):
            ctx.event("Chatter", str(number))
            ctx.event("Complaint", str(number), warning=True)
        for name in obj.spec.names:
            await ctx.apply(V1ConfigMap(metadata={"name": name}))
        if not obj.spec.names:
            ctx.event("NewCause", warning=True)

    async def reasons():
        return Counter(event["reason"] for event in await box.client.list("v1/Event", box.namespace))

    async def all_told():
        return await reasons() >= Counter(NewCause=1, Pruned=40)

    await box.run(app)
    await box.ready(await box.apply(widget(names=names)))
    await box.ready(await box.apply(widget(names=[])))
    await until(all_told, timeout=10)
    assert (await reasons())["Chatter"] <= 25
