"""Faults that could pass unnoticed: each is retried, or is told, or both."""

import asyncio
import contextlib
import json
import time

import pytest
from aiohttp import web
from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import ApiError, Operator
from kopfstand.testing.waiting import until
from tests.support.admission import mutating
from tests.support.audit import events
from tests.support.process import BIN, QUICK, SIZER, script
from tests.support.widgets import Widget, WidgetStatus, conditions, fresh_group, verdict, widget


async def test_an_owner_that_goes_on_past_a_failed_apply_is_not_ready_and_is_retried(box, proxy, run_behind):
    app = Operator("careless")

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        with contextlib.suppress(ApiError):
            await ctx.apply(V1ConfigMap(data={"a": "b"}))
        return WidgetStatus(size=1)

    proxy.refuse(500, when=lambda request: request.method == "PATCH" and "/configmaps/" in request.path)
    await run_behind(app)
    obj = await box.not_ready(await box.apply(widget()), "ChildNotApplied")
    assert f"ConfigMap {box.namespace}/w could not be applied" in verdict(obj) and obj.status.size == 1
    proxy.fault = None
    await box.ready(obj)
    assert (await box.client.get(V1ConfigMap, "w")).data == {"a": "b"}


async def test_a_cleanup_that_goes_on_past_a_failed_apply_still_finishes(box):
    app = Operator("careless")

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        pass

    @app.cleanup(Widget)
    async def clean_up(obj, ctx):
        with contextlib.suppress(ApiError):
            await ctx.apply(V1ConfigMap(data={"not a key": "b"}))

    await box.run(app)
    await box.client.delete(obj := await box.ready(await box.apply(widget())))
    await box.gone(obj)


async def test_an_owner_whose_child_a_webhook_keeps_from_being_watched_says_so_and_repairs_it(box):
    app = Operator("relabelled")

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        await ctx.apply(V1ConfigMap(data={"a": "b"}))

    await box.run(app, backoff_max=1)
    async with mutating(box, ["configmaps"], lambda obj, _: obj["metadata"].update(labels={"team": "a"})):
        obj = await box.not_ready(await box.apply(widget()), "ChildNotWatched")
        assert "without the label" in verdict(obj)
        await box.client.delete(await box.client.get(V1ConfigMap, "w"))
        await box.wait(V1ConfigMap(metadata={"name": "w"}))
    await box.ready(obj)


@pytest.mark.parametrize(
    ("section", "mark"),
    [("ownerReferences", 0), ("annotations", "kopfstand.dev/keep"), ("annotations", "kopfstand.dev/intent")],
)
async def test_an_owner_whose_child_loses_another_mark_to_a_webhook_says_so(box, section, mark):
    app = Operator("keeper")

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        await ctx.apply(V1ConfigMap(data={"a": "b"}), keep=True)

    async with mutating(box, ["configmaps"], lambda obj, _: obj["metadata"][section].pop(mark)):
        await box.run(app)
        obj = await box.not_ready(await box.apply(widget()), "ChildNotWatched")
        assert (mark or "its owner reference") in verdict(obj)
        await box.not_ready(await box.apply(widget(size=2)), "ChildNotWatched")
    await box.ready(await box.apply(widget(size=3)))


async def test_an_owner_that_goes_on_past_a_child_that_cannot_be_stated_is_not_ready(box):
    app = Operator("careless")

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        await asyncio.gather(ctx.apply(V1ConfigMap(metadata={"namespace": "far"})), return_exceptions=True)

    await box.run(app)
    assert "another namespace" in verdict(await box.not_ready(await box.apply(widget()), "ChildNotApplied"))


async def test_an_owner_that_goes_on_past_a_failed_deletion_is_not_ready_and_is_retried(
    box, proxy, run_behind
):
    app = Operator("careless")

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        with contextlib.suppress(ApiError):
            await (ctx.apply if obj.spec.size == 1 else ctx.delete)(V1ConfigMap())

    await run_behind(app)
    await box.ready(await box.apply(widget()))
    proxy.refuse(500, when=lambda request: request.method == "DELETE", cut=False)
    obj = await box.not_ready(await box.apply(widget(size=2)), "ChildNotDeleted")
    proxy.fault = None
    await box.ready(obj)
    assert not await box.client.list(V1ConfigMap, box.namespace)


async def test_a_throttled_status_is_retried_and_never_called_too_large(box, proxy, run_behind):
    app, refused = Operator("throttled"), []

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        return WidgetStatus(size=1)

    async def throttle(request):
        if request.path.endswith("/status") and "size" in await request.text() and len(refused) < 3:
            refused.append(request.path)
            message = "rpc error: code = ResourceExhausted desc = etcdserver: throttle: too many requests"
            return web.json_response({"kind": "Status", "message": message}, status=429)
        return None

    proxy.fault = throttle
    await run_behind(app)
    obj = await box.wait(await box.apply(widget()), lambda live: live.status and conditions(live))
    assert conditions(obj) == {"Ready": "True"} and len(refused) == 3


async def test_normal_events_do_not_use_up_the_allowance_for_warnings(box):
    app = Operator("talkative")

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        for number in range(30):
            ctx.event("Step", str(number))
        ctx.event("Trouble", "It matters.", warning=True)

    await box.run(app)
    await box.ready(await box.apply(widget()))

    async def has_warning():
        return "Trouble" in [event["reason"] for event in await box.client.list("v1/Event", box.namespace)]

    await until(has_warning)
    assert len(await events(box)) == 26


async def test_why_names_the_holder_of_each_finalizer_and_a_way_out_that_works(box):
    app = Operator("Dropped Operator")

    @app.cleanup(Widget)
    async def clean_up(obj, ctx):
        pass

    await box.run(app)
    obj = await box.wait(await box.apply(widget()), lambda live: live.metadata.finalizers)
    await box.stop()
    finalizers = [*obj.metadata.finalizers, "example.com/backup"]
    await box.client.patch(obj, {"metadata": {"finalizers": finalizers}}, manager="backups")
    await box.client.delete(obj)
    why = BIN / "kopfstand", "why", "widgets.test.example.com/w", "-n", box.namespace
    told = await asyncio.to_thread(box.cluster.run, *why)
    assert "is held by the operator dropped-operator" in told
    assert "example.com/backup is held by the field manager backups" in told
    assert (
        json.loads(await asyncio.to_thread(box.cluster.run, *why, "-o", "json"))["finalizers"] == finalizers
    )
    _, *release = told.split("`")[1].split()
    await asyncio.to_thread(box.cluster.run, BIN / "kopfstand", *release, "--yes")
    assert (await box.wait(obj)).metadata.finalizers == ["example.com/backup"]


async def test_a_misspelled_setting_gets_a_warning_with_the_nearest_name(box, kopf_run, tmp_path):
    innocent = {"KOPFSTAND_INGRESS_SERVICE_HOST": "10.0.0.1", "KOPFSTAND_INGRESS_PORT": "tcp://10.0.0.1:80"}
    process = kopf_run("-n", box.namespace, script(tmp_path, SIZER), KOPFSTAND_WORKRES=4, **innocent)
    await box.ready(await box.apply(widget()))
    assert (
        "KOPFSTAND_WORKRES is not a setting, and is ignored. The nearest is KOPFSTAND_WORKERS" in process.log
    )
    assert process.log.count("is not a setting") == 1


async def test_an_object_that_once_cost_the_lease_is_forgiven_after_a_good_pass(
    box, proxy, run_behind, caplog
):
    app, passes = Operator("blocking"), []

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        passes.append(obj)
        if len(passes) == 1:
            time.sleep(QUICK["lease_renew_deadline"] + 0.2)

    leadership = (await run_behind(app, **QUICK)).manager.leadership
    await box.ready(await box.apply(widget()))
    assert caplog.text.count("so this object waits") == 1

    proxy.refuse(503, when=lambda request: "/leases" in request.path, cut=False)
    await until(lambda: not leadership.term)
    proxy.fault, before = None, len(passes)
    await until(lambda: len(passes) > before)
    assert caplog.text.count("so this object waits") == 1


async def test_a_standby_that_cannot_list_its_kind_lets_another_take_the_lease(
    box, proxy, run_behind, caplog
):
    app = Operator("denied")

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        pass

    timing = {"leader_election": True, "lease_retry_period": 1, "lease_namespace": box.namespace}
    await box.run(app, **timing)
    await box.idle()
    denied = await run_behind(app, **timing | {"lease_retry_period": 3})
    proxy.refuse(403, when=lambda request: "/widgets" in request.path)
    await until(lambda: "Cannot follow" in caplog.text)
    await box.stop()
    await asyncio.sleep(3.5)
    assert not denied.manager.leadership.term
    # With nobody else there, it leads all the same, so that it works as soon as it can.
    await until(lambda: denied.manager.leadership.term)


async def test_while_a_kind_is_absent_only_its_group_is_asked_for(box, proxy, run_behind):
    app, group, paths = Operator("waiting"), fresh_group(), []

    @app.reconcile(Widget, reads=[f"{group}/v1/Gadget"])
    async def reconcile(obj, ctx):
        pass

    async def note(request):
        paths.append(request.path)

    await run_behind(app)
    await box.ready(await box.apply(widget()))
    proxy.fault = note
    await until(lambda: len(paths) >= 2)
    assert set(paths) == {f"/apis/{group}/v1"}


async def test_an_error_of_the_framework_itself_reaches_the_status(box, monkeypatch):
    async def broken(self):
        raise LookupError

    @(app := Operator("unforeseen")).reconcile(Widget)
    async def reconcile(obj, ctx): ...

    monkeypatch.setattr("kopfstand.reconcile.passes.Pass._settle_finalizer", broken)
    await box.run(app)
    await box.not_ready(await box.apply(widget()), "LookupError", timeout=10)
