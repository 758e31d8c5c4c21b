"""`protect_data`, `ctx.delete` and `initial=`."""

import asyncio
import json
import secrets

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1PersistentVolumeClaim, V1Secret

from kopfstand import NotReady, Operator, to_dict
from kopfstand.controlplane.processes import free_ports
from tests.support import audit
from tests.support.backups import annotated
from tests.support.process import BIN, ROOT, http_get, script
from tests.support.widgets import Widget, verdict, widget
from tests.support.workloads import claim, deployment, workload

KINDS = [V1ConfigMap, V1Deployment, V1PersistentVolumeClaim, V1Secret, "apps/v1/StatefulSet"]
DATA = ["adopted", "claim", "initial", "never", "set"]


def operator(handler):
    app = Operator("careful")
    app.reconcile(Widget, owns=KINDS)(handler)
    return app


async def everything(obj, ctx):
    if obj.spec.mode == "wait":
        raise NotReady("Waiting", after=300)
    if obj.spec.mode == "slip":
        return
    retention = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
    stateful = workload("StatefulSet", volumeClaimTemplates=[claim("data")], **retention)
    await ctx.apply(stateful | {"metadata": {"name": "set"}})
    await ctx.apply(claim("claim"))
    await ctx.apply(claim("kept"), keep=True)
    for name, options in (
        ("never", {"update": "never"}),
        ("initial", {"initial": ["data.a"]}),
        ("plain", {}),
    ):
        value = secrets.token_hex() if options else "fixed"
        await ctx.apply(V1Secret(metadata={"name": name}, string_data={"a": value}), **options)
    await ctx.apply(V1ConfigMap(metadata={"name": "adopted"}), adopt=True)
    await ctx.apply(V1ConfigMap(metadata={"name": "made"}), adopt=True)


def held(obj):
    condition = obj.status.condition("DeletionHeld")
    names = [*DATA, "kept", "made", "plain"]
    return [name for name in names if condition and f"/{name} (" in condition.message]


async def start(box, **settings):
    await box.apply(V1ConfigMap(metadata={"name": "adopted"}, data={"files": "precious"}))
    await box.run(operator(everything), **settings)
    return await box.ready(await box.apply(widget()))


async def test_what_may_hold_data_stays_and_is_named_until_it_is_stated_again(box):
    obj = await start(box, http_port=(port := free_ports(1)[0]))
    assert not held(obj)
    assert held(await box.ready(await box.apply(widget(mode="slip")))) == DATA
    assert sorted(audit.deleted(box)) == ["made", "plain"]
    await box.idle()
    writes = box.writes
    await box.restart()
    assert box.writes == writes
    assert 'kopfstand_held_deletions{controller="widget"} 5.0' in (await http_get(port, "/metrics"))[1]
    why = await asyncio.to_thread(box.cluster.run, BIN / "kopfstand", "why", "wg/w", "-n", box.namespace)
    assert "DeletionHeld=True" in why and "may hold data: it was adopted" in why

    assert held(await box.not_ready(await box.apply(widget(mode="wait")))) == DATA
    await box.client.delete(V1Secret(metadata={"name": "never"}))
    await box.wait(obj, lambda live: held(live) == ["adopted", "claim", "initial", "set"])
    await box.not_ready(await box.apply(widget()), "DataLost")
    await box.client.patch(obj, annotated("retry", "1"))
    assert not (await box.ready(obj)).status.condition("DeletionHeld")
    await box.idle()
    assert 'kopfstand_held_deletions{controller="widget"} 0.0' in (await http_get(port, "/metrics"))[1]
    assert ("Warning", "DeletionHeld") in [event[:2] for event in await audit.events(box)]


async def test_without_it_all_is_pruned_and_nothing_is_marked(box):
    await start(box, protect_data=False)
    assert "kopfstand.dev/data" not in json.dumps(await box.client.list("v1/Secret", box.namespace))
    assert not (await box.ready(await box.apply(widget(mode="slip")))).status.condition("DeletionHeld")
    assert sorted(audit.deleted(box)) == sorted([*DATA, "made", "plain"])


@pytest.mark.parametrize(("slips_at_once", "doubtful"), [(True, ["plain"]), (False, ["made"])])
async def test_children_from_before_it_was_set_are_protected_too(box, slips_at_once, doubtful):
    await start(box, protect_data=False)
    await box.stop()
    if slips_at_once:
        await box.apply(widget(mode="slip"))
    await box.run(operator(everything))
    await box.idle()
    assert held(await box.ready(await box.apply(widget(mode="slip")))) == DATA + doubtful


async def test_plan_shows_what_is_held_and_what_is_deleted(box, tmp_path):
    await start(box)
    await box.stop()
    source = """
        app = Operator("careful")

        @app.reconcile(Widget, owns=[V1Secret])
        async def reconcile(obj, ctx):
            await ctx.delete(await ctx.get(V1Secret, "never"))
    """
    command = BIN / "kopfstand", "plan", script(tmp_path, source), "wg/w", "-n", box.namespace
    shown = box.cluster.run("env", f"PYTHONPATH={ROOT}", *command)
    for name, fate in (
        ("never", "(delete)"),
        ("plain", "(prune)"),
        ("initial", "(held, since it has generated"),
    ):
        assert f"Secret {box.namespace}/{name} {fate}" in shown
    assert len(await box.client.list(V1Secret, box.namespace)) == 3


async def test_delete_removes_whatever_protects_a_child(box):
    async def reconcile(obj, ctx):
        children = [V1Secret(metadata={"name": name}) for name in ("never", "kept", "orphan")]
        for child, options in zip(
            children, ({"update": "never"}, {"keep": True}, {"orphan": True}), strict=True
        ):
            await (ctx.delete(child) if obj.spec.mode else ctx.apply(child, **options))

    await box.run(operator(reconcile))
    await box.ready(await box.apply(widget()))
    obj = await box.ready(await box.apply(widget(mode="delete")))
    await box.restart()
    assert audit.deleted(box) == ["never", "kept", "orphan"] and not obj.status.condition("DeletionHeld")
    assert [reason for _, reason, _ in await audit.events(box)] == ["Deleted"] * 3


@pytest.mark.parametrize(
    ("target", "reason", "words"),
    [
        ("w", "UsageError", "this pass states it"),
        ("later", "UsageError", "deleted and applied in one pass"),
        ("theirs", "ChildNotOwned", "not this owner's child"),
        ("copy", "ChildNotOwned", "not this owner's child"),
    ],
)
async def test_delete_refuses_what_is_stated_or_anothers(box, target, reason, words):
    async def reconcile(obj, ctx):
        await ctx.apply(V1ConfigMap())
        if obj.spec.mode:
            await ctx.delete(V1ConfigMap(metadata={"name": obj.spec.mode}))
            await ctx.apply(V1ConfigMap(metadata={"name": "later"}))

    await box.run(operator(reconcile))
    await box.ready(await box.apply(widget()))
    marks = to_dict(await box.client.get(V1ConfigMap, "w"))["metadata"]
    copied = {name: marks[name] for name in ("labels", "annotations", "ownerReferences")}
    await box.apply(V1ConfigMap(metadata={"name": "copy", **copied}))
    await box.apply(V1ConfigMap(metadata={"name": "theirs"}))
    assert words in verdict(await box.not_ready(await box.apply(widget(mode=target)), reason))
    assert not audit.deleted(box)


async def test_an_initial_value_stays_and_a_later_one_is_filled_in(box):
    def release(*keys, **options):
        async def reconcile(obj, ctx):
            data = {key: secrets.token_hex() for key in keys} | {"size": str(obj.spec.size)}
            await ctx.apply(
                V1Secret(string_data=data), **(options or {"initial": [f"data.{k}" for k in keys]})
            )

        return operator(reconcile)

    await box.run(release("password", update="never"))
    await box.ready(await box.apply(widget()))
    first = await box.client.get(V1Secret, "w")
    await box.run(release("password", "tls.key"))
    await box.assert_converges(await box.apply(widget(size=2)))
    second = await box.client.get(V1Secret, "w")
    assert (second.data["password"], second.data["size"]) == (first.data["password"], "Mg==")
    await box.client.patch(second, {"data": {"password": "b3du", "tls.key": None, "size": "OQ=="}})
    third = await box.wait(second, lambda live: live.data["size"] == "Mg==")
    assert third.data["password"] == "b3du" and third.data["tls.key"] != second.data["tls.key"]


async def test_an_initial_replica_count_is_left_to_the_autoscaler(box):
    async def reconcile(obj, ctx):
        child = deployment(image=f"image-{obj.spec.size}")
        child["spec"]["replicas"] = obj.spec.size
        await ctx.apply(child, initial=["spec.replicas"])

    await box.run(operator(reconcile))
    await box.ready(await box.apply(widget(size=2)))
    child = await box.client.get(V1Deployment, "w")
    assert child.spec.replicas == 2
    await box.idle()
    writes = box.writes
    await box.client.patch(child, {"spec": {"replicas": 0}}, manager="autoscaler")
    await box.idle()
    assert box.writes == writes
    await box.ready(await box.apply(widget(size=3)))
    child = await box.client.get(V1Deployment, "w")
    assert (child.spec.replicas, child.spec.template.spec.containers[0].image) == (0, "image-3")


async def test_all_holds_are_counted_while_the_handler_fails_and_after_a_restart(box):
    async def reconcile(obj, ctx):
        if obj.spec.mode:
            raise NotReady("Waiting", after=300)
        for name in obj.spec.names:
            await ctx.apply(claim(name))

    async def counted():
        await box.idle()
        return 'kopfstand_held_deletions{controller="widget"} 120.0' in (await http_get(port, "/metrics"))[1]

    await box.run(operator(reconcile), http_port=(port := free_ports(1)[0]))
    await box.ready(await box.apply(widget(names=[f"claim-{number}" for number in range(120)])))
    await box.ready(await box.apply(widget(names=[])))
    obj = await box.not_ready(await box.apply(widget(names=[], mode="wait")))
    assert await counted() and "and 20 more" in obj.status.condition("DeletionHeld").message
    await box.restart()
    assert await counted() and (await box.not_ready(obj)).status == obj.status
