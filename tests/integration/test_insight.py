"""Seeing why: `kopfstand why`, the author's own metrics, and traces."""

import asyncio
import json
import subprocess
import sys

import prometheus_client
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1Secret
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from kopfstand import Operator
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing import until
from tests.support.process import BIN, SIZER, http_get, script
from tests.support.widgets import Widget, widget
from tests.support.workloads import deployment, workload


def operator(name="explained"):
    app = Operator(name)

    @app.reconcile(Widget, owns=[V1ConfigMap, V1Deployment, V1Secret])
    async def reconcile(obj, ctx):
        if obj.spec.mode == "crash":
            raise KeyError("hunter2")
        await ctx.apply(V1Secret(string_data={"a": "hunter2"}), orphan=True)
        ctx.require_ready(await ctx.apply(deployment()))
        ctx.event("Tried", "[bold]\x1b[2J")

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        pass

    return app


async def test_why_shows_conditions_children_finalizers_events_and_the_lease(box):
    async def why(*flags):
        command = BIN / "kopfstand", "why", "widgets.test.example.com/w", "-n", box.namespace, *flags
        return await asyncio.to_thread(box.cluster.run, *command)

    await box.run(operator(), leader_election=True, lease_name="named-after-a-release")
    await box.not_ready(await box.apply(widget()))
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "w"}
    owner["uid"] = (await box.client.get(V1Deployment, "w")).metadata.uid
    await box.apply(workload("ReplicaSet") | {"metadata": {"name": "w-1", "ownerReferences": [owner]}})
    tree, report = await why(), json.loads(await why("-o", "json"))

    deploy, secret = report["children"]
    assert [(n["kind"], n["ready"]) for n in (report, deploy, *deploy["children"], secret)] == [
        ("Widget", False),
        ("Deployment", False),
        ("ReplicaSet", False),
        ("Secret", True),
    ]
    assert report["finalizers"] == ["kopfstand.dev/explained"] and report["events"][0]["reason"] == "Tried"
    for line in (
        "Ready=False DeploymentNotReady",
        "ReplicaSet w-1  not ready: 0 of 1 replicas exist",
        r"[bold]\x1b[2J",
        f"holds the Lease {box.namespace}/named-after-a-release.",
    ):
        assert line in tree
    await box.stop()
    assert f"Nobody holds the Lease {box.namespace}/named-after-a-release" in await why()


async def test_metrics_include_the_authors_own_and_nothing_twice(box):
    port, counter = free_ports(1)[0], prometheus_client.Counter("authors_own", "Things.")
    try:
        counter.inc(3)
        await box.run(operator(), http_port=port)
        text = (await http_get(port, "/metrics"))[1]
    finally:
        prometheus_client.REGISTRY.unregister(counter)
    assert "authors_own_total 3.0" in text and text.count("# TYPE process_cpu_seconds_total") == 1


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The real setter works only once in a process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


async def test_each_pass_is_a_span_with_its_cause_its_outcome_and_its_requests(box, spans):
    await box.run(operator(), backoff_min=300)
    await box.not_ready(await box.apply(widget()))
    await box.not_ready(await box.apply(widget(mode="crash")))
    await box.idle()
    first, second = [span for span in spans() if not span.parent]
    assert (first.name, first.attributes["kopfstand.cause"]) == ("reconcile Widget", "a change of the object")
    assert [(s.attributes["kopfstand.reason"], s.status.is_ok) for s in (first, second)] == [
        ("DeploymentNotReady", True),
        ("KeyError", False),
    ]
    writes = [span.name for span in spans() if span.parent == first.context and "GET" not in span.name]
    assert writes == [
        f"PATCH {resource}"
        for resource in (
            "widgets.test.example.com",
            "secrets",
            "deployments.apps",
            "widgets.test.example.com/status",
        )
    ]
    assert "hunter2" not in "".join(span.to_json() for span in spans())


async def test_the_standard_variables_send_spans_to_a_collector(box, kopf_run, tmp_path):
    async def collect(request):
        received.extend(ExportTraceServiceRequest.FromString(await request.read()).resource_spans)
        return web.Response()

    received, collector = [], web.Application()
    collector.router.add_post("/v1/traces", collect)
    async with TestServer(collector, host="127.0.0.1") as server:
        endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.port}", "NO_PROXY": "127.0.0.1"}
        process = kopf_run("-n", box.namespace, script(tmp_path, SIZER), **endpoint)
        await box.ready(await box.apply(widget()))
        assert await process.stop() == 0
        await until(lambda: received)
    assert {a.key: a.value.string_value for a in received[0].resource.attributes}["service.name"] == "sizer"
    assert "reconcile Widget" in [span.name for span in received[0].scope_spans[0].spans]


def test_nothing_of_opentelemetry_is_imported_while_it_is_off():
    code = "import sys, kopfstand.telemetry.traces as t\n"
    code += "print(t.start_tracing('x'), 'opentelemetry' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "None False\n"
