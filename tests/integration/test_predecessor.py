"""Replacing the operator that came before."""

import asyncio
import random

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1PersistentVolumeClaim

from kopfstand import NotReady, Operator, Predecessor
from kopfstand.testing import until
from tests.support import shops
from tests.support.admission import is_refused
from tests.support.audit import events
from tests.support.process import kopfstand, script
from tests.support.widgets import Widget, WidgetStatus, conditions, saying, widget
from tests.support.workloads import claim

KOPF = "kopf.zalando.org/KopfFinalizerMarker"


async def all_of(box, plural):
    found = await box.client.list(plural, box.namespace, labels="!kopfstand.dev/record-of")
    return {each["metadata"]["name"]: each for each in found}


async def test_a_plain_kopf_operator_is_replaced_while_objects_are_edited_and_deleted(
    box, kopf_run, tmp_path
):
    chance, living, doomed = random.Random(1), [f"w{n}" for n in range(6)], [f"d{n}" for n in range(6)]
    old = kopf_run("--standalone", "-n", box.namespace, script(tmp_path, shops.PLAIN_KOPF))
    for name in living + doomed:
        await box.apply(widget(name, size=1))
    for name in living + doomed:
        await box.wait(
            widget(name), lambda live: live.metadata.annotations and live.status and live.status.phase, 60
        )
    before = await all_of(box, "deployments")

    async def edit_and_delete():
        for name in doomed:
            for _ in range(4):
                await box.apply(widget(chance.choice(living), size=chance.randint(1, 9)))
                await asyncio.sleep(0.1)
            await box.client.delete(widget(name))

    changes = asyncio.create_task(edit_and_delete())
    await box.gone(widget(doomed[0]))
    old.kill()
    await box.wait(widget(doomed[2]), lambda live: live.metadata.deletion_timestamp)
    await box.run(shops.port(tmp_path, replaces=Predecessor.kopf("shop-client")))
    await changes
    for name in doomed:
        await box.gone(widget(name))
    await box.assert_converges(widget(living[0]))
    assert sorted(each.stem for each in tmp_path.glob("*.cleaned")) == doomed

    owners, servers, maps = [await all_of(box, each) for each in ("widgets.test.example.com", "deploy", "cm")]
    for name in living:
        size = (await box.ready(widget(name))).spec.size
        assert servers[name]["spec"]["template"] == before[name]["spec"]["template"]
        assert (servers[name]["spec"]["replicas"], maps[name]["data"]) == (size, {"size": str(size)})
        assert f"{name}-surplus" not in maps and "phase" not in owners[name]["status"]
        shown = str([owners[name], servers[name], maps[name]])
        assert "kopf.zalando.org" not in shown and "shop-client" not in shown


@pytest.fixture
async def inherited(box):
    """What a kopf operator has left: an old container and key, a surplus child, a claim and its marks."""
    metadata = {"name": "w", "finalizers": [KOPF], "annotations": {"kopf.zalando.org/last-handled": "{}"}}
    obj = await box.client.create(Widget(metadata=metadata, spec={"size": 1}), manager="kopf")
    owner = {
        "apiVersion": obj.api_version,
        "kind": "Widget",
        "name": "w",
        "uid": obj.metadata.uid,
        "controller": True,
    }
    server = shops.server(1)
    server["spec"]["template"]["spec"]["containers"].append({"name": "old-proxy", "image": "proxy"})
    config = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"size": "1", "revoked": "yes"}}
    children = [
        ("w", server, "kopf"),
        ("w", config, "kopf"),
        ("surplus", config, "kopf"),
        ("w", claim(), "kopf"),
    ]
    for name, child, manager in [*children, ("a-users", config, "kubectl")]:
        await box.client.create(
            child | {"metadata": {"name": name, "ownerReferences": [owner]}}, manager=manager
        )
    return obj


async def test_what_is_not_stated_goes_unless_it_holds_data_or_is_anothers(box, inherited, tmp_path):
    source = "from tests.support.shops import port\napp = port(replaces=Predecessor.kopf())"
    plan = await kopfstand(
        box, "plan", script(tmp_path, source), "widgets.test.example.com/w", "-n", box.namespace
    )
    removed = [line for line in map(str.strip, plan.splitlines()) if line.startswith("-")]
    assert all(
        words in str(removed) for words in ("old-proxy", "revoked", "surplus (prune)", KOPF, "last-handled")
    )
    assert "revoked" in (await all_of(box, "cm"))["w"]["data"]

    await box.run(shops.port(tmp_path, replaces=Predecessor.kopf()))
    obj = await box.ready(inherited)
    maps = await all_of(box, "cm")
    assert (sorted(maps), maps["w"]["data"]) == (["a-users", "w"], {"size": "1"})
    assert "old-proxy" not in str(await all_of(box, "deploy"))
    assert list(await all_of(box, "pvc")) == ["w"] and conditions(obj)["DeletionHeld"] == "True"


async def test_without_replaces_an_event_names_what_is_left_and_adding_it_later_works(
    box, inherited, tmp_path
):
    await box.run(shops.port(tmp_path))
    await box.ready(inherited)
    [message] = [message for _, reason, message in await events(box) if reason == "LeftByPredecessor"]
    assert all(
        words in message for words in ("old-proxy", "data.revoked", "/surplus", "finalizer", "replaces=")
    )
    assert "terminationMessagePath" not in message

    await box.run(shops.port(tmp_path, replaces=Predecessor.kopf()))
    await box.idle()
    assert "old-proxy" not in str(await all_of(box, "deploy"))


@pytest.mark.parametrize("has_run", [False, True])
async def test_without_replaces_a_stuck_object_names_the_finalizer(box, inherited, tmp_path, has_run):
    await box.run(shops.port(tmp_path))
    if has_run:
        await box.ready(inherited)
    else:
        await box.stop()
        await box.client.patch(inherited, {"metadata": {"finalizers": [KOPF]}})
    await box.client.delete(inherited)
    await box.restart()
    await box.wait(inherited, saying(KOPF))


async def test_a_predecessor_that_still_runs_is_not_fought(box, inherited, tmp_path):
    await box.run(shops.port(tmp_path, replaces=Predecessor.kopf()))
    obj = await box.ready(inherited)
    await box.client.patch(
        obj, {"metadata": {"finalizers": [*obj.metadata.finalizers, KOPF]}}, manager="kopf"
    )
    await until(lambda: box.client.list("v1/Event", box.namespace, fields="reason=PredecessorRunning"))
    assert KOPF in (await box.wait(obj)).metadata.finalizers


async def test_an_object_that_was_never_selected_stays_the_predecessors(box):
    obj = await box.apply(widget())
    reference = {"apiVersion": obj.api_version, "kind": obj.kind, "name": "w", "uid": obj.metadata.uid}
    metadata = {"name": "w", "ownerReferences": [reference | {"controller": True}]}
    await box.client.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "b"}}, manager="old"
    )
    app = Operator("successor", replaces=Predecessor(managers=["old"]))

    @app.reconcile(Widget, owns=["configmaps"], labels={"migrated": "yes"})
    async def reconcile(obj, ctx): ...

    await box.run(app)
    await box.idle()
    assert box.writes == []


def with_notes(name, *notes, replaces=None):
    app = Operator(name, replaces=replaces)

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        for note in notes:
            await ctx.apply(V1ConfigMap(metadata={"name": note}, data={name: "here"}))

    return app


async def test_a_predecessor_may_have_had_our_own_name(box, inherited):
    await box.run(with_notes("kopf", "w", replaces=Predecessor.kopf()))
    await box.ready(inherited)
    await box.assert_converges(inherited)
    assert {name: each["data"] for name, each in (await all_of(box, "cm")).items() if name != "a-users"} == {
        "w": {"kopf": "here"}
    }


async def test_a_predecessor_may_be_this_operator_under_another_name(box):
    await box.run(with_notes("old", "w", "surplus"))
    obj = await box.ready(await box.apply(widget()))
    await box.run(with_notes("new", "w", replaces=Predecessor(managers=["old"])))
    await box.assert_converges(obj)
    assert {name: each["data"] for name, each in (await all_of(box, "cm")).items()} == {"w": {"new": "here"}}


async def test_a_pruned_child_that_waits_for_the_predecessors_finalizer_is_named(box, inherited):
    await box.client.patch(V1ConfigMap(metadata={"name": "surplus"}), {"metadata": {"finalizers": [KOPF]}})
    await box.run(with_notes("new", "w", replaces=Predecessor.kopf()))
    await box.ready(inherited)
    [told] = [message for _, reason, message in await events(box) if reason == "LeftByPredecessor"]
    assert "surplus" in told and KOPF in told


async def left_by_kopf(box, size=1, **status):
    metadata = {"name": "w", "finalizers": [KOPF], "annotations": {"kopf.zalando.org/handled": "{}"}}
    obj = await box.client.create(Widget(metadata=metadata, spec={"size": size}), manager="kopf")
    return await box.client.patch(obj, {"status": status}, subresource="status", manager="kopf")


@pytest.mark.parametrize("when", ["before the start", "while its passes end early", "while it is held"])
async def test_its_data_outlives_an_owner_that_is_deleted_before_that_was_stated(collected, when):
    obj, box = await left_by_kopf(collected), collected
    reference = {"apiVersion": obj.api_version, "kind": "Widget", "name": "w", "uid": obj.metadata.uid}
    metadata = {"name": "w", "ownerReferences": [reference | {"controller": True}]}
    await box.client.create(claim() | {"metadata": metadata}, manager="kopf")

    @(app := Operator("new", replaces=Predecessor.kopf())).reconcile(Widget, owns=[V1PersistentVolumeClaim])
    async def reconcile(obj, ctx):
        if when != "while it is held":
            raise NotReady("NoLicence")

    if when != "before the start":
        await box.run(app)
        await box.wait(obj, conditions)
        await box.stop()
    await box.client.delete(obj)
    await box.run(app)
    await box.gone(obj)
    assert (
        (await box.client.get("pvc", "w"))["metadata"]
        .keys()
        .isdisjoint({"ownerReferences", "deletionTimestamp"})
    )


async def test_its_status_stays_until_a_named_reconciler_has_had_its_chance_to_state_it(box):
    app, may_go_on = Operator("new", replaces=Predecessor.kopf()), []

    @app.reconcile(Widget)
    async def reconcile(obj, ctx): ...

    @app.reconcile(Widget, name="backup")
    async def back_up(obj, ctx):
        if not may_go_on:
            raise NotReady("Busy", after=0.2)
        return WidgetStatus(text=obj.status.text or "made anew")

    obj = await left_by_kopf(box, text="4711")
    await box.run(app)
    await box.not_ready(obj, "Busy")
    may_go_on.append(True)
    assert (await box.ready(obj)).status.text == "4711"


async def test_a_rule_that_is_newer_than_an_object_does_not_keep_it_from_being_taken_over(box):
    app, is_enforced = Operator("new", replaces=Predecessor.kopf()), []

    @app.reconcile(Widget, when=lambda obj: bool(is_enforced))
    async def reconcile(obj, ctx): ...

    @app.validate(Widget)
    async def check(obj, admission):
        admission.deny("spec.size", "It is too large.")

    obj = await left_by_kopf(box, size=50)
    await box.run(app)
    await until(lambda: is_refused(box, widget("other")))
    is_enforced.append(True)
    await box.restart()
    assert not (await box.ready(obj)).metadata.annotations
