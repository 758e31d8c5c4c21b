"""Status on other people's kinds, after restores, and under contention."""

import asyncio

import pytest
from kubernetes_asyncio.client import V1Service

from kopfstand import Condition, NotReady, Operator, StatusReporter, to_dict
from kopfstand.testing import until
from tests.support import audit
from tests.support.routes import CRD, PlainRoute, PlainStatus
from tests.support.widgets import Widget, WidgetStatus, conditions, variant, verdict, widget


def operator(handler, kind=Widget, **keywords):
    app = Operator("ours")
    app.reconcile(kind, **keywords)(handler)
    return app


async def sizer(obj, ctx):
    return WidgetStatus(size=obj.spec.size)


async def test_an_object_that_no_pass_has_seen_is_in_progress_but_has_no_status_to_its_author(box):
    await box.run(operator(sizer))
    await box.stop()
    obj = await box.apply(widget())
    assert (to_dict(obj)["status"], obj.status) == ({"observedGeneration": -1}, None)
    await box.client.create(to_dict(obj) | {"metadata": {"name": "copy"}})
    reported = await StatusReporter(box.client, "early").report(obj, {"text": "first"})
    assert (reported.status.observed_generation, to_dict(reported)["status"]["observedGeneration"]) == (
        None,
        -1,
    )


@pytest.mark.parametrize("when", ["before the pass", "after it"])
@pytest.mark.parametrize("how", ["update", "apply", "no managers"])
async def test_a_restored_failure_leaves_one_verdict(box, how, when):
    async def failing(obj, ctx):
        raise NotReady("Waiting")

    await box.run(operator(failing))
    old = await box.not_ready(await box.apply(widget("old")))
    await box.run(operator(sizer))
    obj = await box.apply(widget())
    await (box.stop() if when == "before the pass" else box.ready(obj))
    status = to_dict(old)["status"]
    status["conditions"].append(status["conditions"][0] | {"type": "Theirs", "status": "True"})
    if how == "apply":
        await StatusReporter(box.client, "restore").report(obj, status)
    else:
        await box.client.patch(obj, {"status": status}, subresource="status", manager="restore")
    if how == "no managers":
        await box.client.patch(obj, {"metadata": {"managedFields": [{}]}})
    await (box.restart() if when == "before the pass" else box.idle())
    assert conditions(await box.assert_converges(obj)) == {"Ready": "True", "Theirs": "True"}


class Severe(Condition):
    severity: str


@pytest.mark.parametrize("how", ["returned", "set_condition"])
async def test_ready_is_the_authors_where_we_give_no_verdict_with_the_schemas_own_reasons(sandbox, how):
    async def issuer(obj, ctx):
        if obj.spec.mode:
            raise NotReady("Busy")
        approved = [Severe(type="Approved", status="True", reason="cert-manager.io", severity="Info")]
        if how == "set_condition":
            ctx.set_condition("Ready", True, "example.com/Issued")
            return PlainStatus(entries=[], conditions=approved)
        return PlainStatus(
            entries=[], conditions=[Condition(type="Ready", status="True", reason="Issued"), *approved]
        )

    await sandbox.install(CRD)
    await sandbox.run(operator(issuer, PlainRoute))
    obj = await sandbox.ready(await sandbox.apply(widget(cls=PlainRoute)))
    assert [(c.reason, c.severity) for c in obj.status.conditions if c.type == "Approved"] == [
        ("cert-manager.io", "Info")
    ]
    await sandbox.apply(widget(cls=PlainRoute, mode="busy"))
    await sandbox.idle()
    assert conditions(await sandbox.client.get(PlainRoute, "w")) == {"Ready": "True", "Approved": "True"}


async def test_a_value_that_the_server_defaults_costs_no_write_at_a_start(box):
    async def assign(obj, ctx):
        return {"loadBalancer": {"ingress": [{"ip": "127.0.0.9"}]}}

    spec = {"type": "LoadBalancer", "ports": [{"port": 80}], "allocateLoadBalancerNodePorts": False}
    for number in range(4):
        await box.apply(V1Service(metadata={"name": f"s{number}"}, spec=spec))
    await box.run(operator(assign, V1Service), workers=1)
    await box.idle()
    assert (await box.client.get(V1Service, "s0")).status.load_balancer.ingress[0].ip_mode == "VIP"
    await box.restart()
    patches = [entry for entry in audit.requests(box.cluster, box.namespace) if entry["verb"] == "patch"]
    assert ["dryRun" in entry["requestURI"] for entry in patches] == [False] * 4 + [True]


@pytest.mark.parametrize("lacking", [["observedGeneration"], ["observedGeneration", "conditions"]], ids=str)
async def test_a_field_that_the_crd_lacks_costs_no_refusal_at_a_start(box, lacking):
    kind, crd = variant(lambda version, status: [status["properties"].pop(name) for name in lacking])
    await box.install(crd)
    await until(lambda: crd["spec"]["group"] in box.cluster.run("kubectl", "get", "--raw", "/openapi/v3"))
    for number in range(5):
        await box.apply(widget(f"w{number}", kind))
    await box.run(operator(sizer, kind))
    await box.idle()
    await box.restart()
    assert [
        entry["responseStatus"]["code"] for entry in audit.writes(box.cluster, box.namespace, "widgets")
    ] == [200] * 5


@pytest.mark.parametrize(
    ("status", "field"),
    [
        (WidgetStatus(size=2**127), "status.size"),
        (WidgetStatus(size=2**63), "status.size"),
        ({"free": {"a": [1, -(2**70)]}}, "status.free.a[1]"),
    ],
)
async def test_an_integer_that_is_too_large_is_named(box, status, field):
    async def handler(obj, ctx):
        return status

    await box.run(operator(handler))
    assert field in verdict(await box.not_ready(await box.apply(widget())))


async def test_a_status_that_never_gets_in_between_anothers_writes_gets_a_warning(
    box, proxy, run_behind, caplog
):
    async def always_first(request):
        if request.method == "PATCH":
            await StatusReporter(box.client, "heartbeat").report(widget(), {"text": str(len(proxy.seen))})
            await asyncio.sleep(1)

    await run_behind(operator(sizer))
    proxy.fault = always_first
    obj = await box.apply(widget())
    await until(lambda: "has not landed" in caplog.text and "'heartbeat'" in caplog.text, lambda: caplog.text)
    proxy.fault = None
    await box.ready(obj)


async def test_on_status_wakes_for_anothers_change_and_not_for_our_own(box):
    calls = []

    async def handler(obj, ctx):
        calls.append(obj)
        if len(calls) == 1:
            await box.client.patch(obj, {"status": {"text": "during"}}, subresource="status")
        return WidgetStatus(size=len(calls), phase=obj.status and obj.status.text)

    await box.run(operator(handler, on_status=True))
    obj = await box.wait(
        await box.apply(widget()), lambda live: live.status and live.status.phase == "during"
    )
    await box.client.patch(obj, {"status": {"text": "after"}}, subresource="status")
    await box.client.patch(obj, {"metadata": {"finalizers": []}})
    await box.wait(obj, lambda live: live.status.phase == "after")
    await box.idle()
    assert len(calls) == 3
