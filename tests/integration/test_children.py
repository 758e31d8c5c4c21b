"""`ctx.apply`, repair and pruning."""

import uuid

import pytest
from kubernetes_asyncio.client import (
    V1ConfigMap,
    V1Deployment,
    V1Namespace,
    V1NetworkPolicy,
    V1RoleBinding,
    V1Secret,
    V1Service,
)

from kopfstand import NotReady, Operator, Resource, Status, field_owners, to_dict
from kopfstand.testing import until
from tests.support.widgets import Widget, WidgetSpec, WidgetStatus, widget
from tests.support.workloads import deployment

CHILD = V1ConfigMap(metadata={"name": "w"})


def operator(handler, *owns, kind=Widget):
    app = Operator("parent")
    app.reconcile(kind, owns=owns or [V1ConfigMap], data=[] if owns else None)(handler)
    return app


async def one_child(obj, ctx):
    await ctx.apply(V1ConfigMap(data={"size": str(obj.spec.size), "fixed": "yes"}))


async def named_children(obj, ctx):
    if obj.spec.mode == "fail":
        raise NotReady("Failing")
    for name in obj.spec.names:
        await ctx.apply(V1ConfigMap(metadata={"name": name}), keep=name == "kept")


async def names(box):
    return [child.metadata.name for child in await box.client.list(V1ConfigMap, box.namespace)]


async def test_a_child_takes_its_owners_name_and_refers_to_it(box):
    await box.run(operator(one_child))
    obj = await box.assert_converges(await box.apply(widget()))
    child = await box.client.get(V1ConfigMap, "w")
    [reference] = child.metadata.owner_references
    assert (reference.uid, reference.controller, reference.block_owner_deletion) == (
        obj.metadata.uid,
        True,
        True,
    )
    assert child.metadata.labels == {"kopfstand.dev/operator": "parent"}


@pytest.mark.parametrize(
    "damage",
    [
        {"data": {"size": "edited"}},
        {"data": {"size": None}},
        {"data": None},
        {"metadata": {"labels": None}},
        {"metadata": {"labels": None}, "data": {"size": "edited"}},
        {"metadata": {"ownerReferences": None}},
        {"metadata": {"annotations": None}},
        None,
    ],
    ids=str,
)
@pytest.mark.parametrize("when", ["running", "down"])
async def test_a_damaged_or_deleted_child_is_repaired(box, damage, when):
    def essence(child):
        metadata = child.metadata
        return child.data, metadata.labels, metadata.annotations, metadata.owner_references

    await box.run(operator(one_child))
    await box.ready(await box.apply(widget()))
    before = await box.client.get(V1ConfigMap, "w")
    if when == "down":
        await box.stop()
    await (box.client.patch(CHILD, damage) if damage else box.client.delete(CHILD))
    if when == "down":
        await box.restart()
    await box.wait(CHILD, lambda child: essence(child) == essence(before))


async def test_children_that_the_server_normalises_go_quiet(box):
    async def handler(obj, ctx):
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}
        await ctx.apply(V1RoleBinding(role_ref=role, subjects=[]))
        await ctx.apply(
            deployment(resources={"limits": {"cpu": "0.5"}}, ports=[{"containerPort": 80}], env=[])
        )
        await ctx.apply(V1Secret(string_data={"password": "é"}))
        await ctx.apply(V1Service(spec={"ports": [{"port": 80}], "selector": {}}))

    app = operator(handler, V1RoleBinding, V1Deployment, V1Secret, V1Service)
    app.allow("clusterroles.rbac.authorization.k8s.io", "bind")
    await box.run(app)
    obj = await box.ready(await box.apply(widget()))
    await box.restart()
    assert len(box.writes) == 5
    await box.assert_converges(obj)
    secret = await box.client.patch(V1Secret(metadata={"name": "w"}), {"stringData": {"password": "edited"}})
    await box.wait(secret, lambda live: live.data == {"password": "w6k="})


async def test_an_autoscalers_replicas_are_left_alone(box):
    async def handler(obj, ctx):
        await ctx.apply(deployment(image=f"image-{obj.spec.size}"))

    await box.run(operator(handler, V1Deployment))
    await box.ready(await box.apply(widget()))
    await box.client.scale(await box.client.get(V1Deployment, "w"), replicas=5, manager="autoscaler")
    await box.ready(await box.apply(widget(size=2)))
    live = await box.client.get(V1Deployment, "w")
    assert (live.spec.replicas, live.spec.template.spec.containers[0].image) == (5, "image-2")


async def test_an_object_that_is_not_ours_is_neither_adopted_nor_overwritten(box):
    theirs = await box.apply(V1ConfigMap(metadata={"name": "w"}, data={"size": "theirs"}))
    await box.run(operator(one_child), backoff_min=0.1)
    obj = await box.not_ready(await box.apply(widget()), "ChildNotOwned")
    assert f"ConfigMap {box.namespace}/w exists" in obj.status.condition("Ready").message
    assert to_dict(await box.client.get(V1ConfigMap, "w")) == to_dict(theirs)
    await box.client.delete(theirs)
    await box.ready(obj)


async def test_two_owners_do_not_fight_over_one_child(box):
    await box.run(operator(named_children))
    first = await box.ready(await box.apply(widget("first", names=["c"])))
    await box.not_ready(await box.apply(widget("second", names=["c"])), "ChildNotOwned")
    assert [r.uid for r in (await box.client.get(V1ConfigMap, "c")).metadata.owner_references] == [
        first.metadata.uid
    ]


async def test_only_a_successful_pass_prunes_and_only_its_own(box):
    await box.apply(V1ConfigMap(metadata={"name": "foreign"}))
    await box.run(operator(named_children))
    await box.ready(await box.apply(widget("other", names=["others"])))
    await box.ready(await box.apply(widget(names=["a", "b", "c", "kept"])))
    await box.not_ready(await box.apply(widget(mode="fail")))
    assert await names(box) == ["a", "b", "c", "foreign", "kept", "others"]
    await box.ready(await box.apply(widget(names=["a", "b"])))
    assert await names(box) == ["a", "b", "foreign", "kept", "others"]

    await box.stop()
    await box.apply(widget(names=["a"]))
    await box.restart()
    assert await names(box) == ["a", "foreign", "kept", "others"]


class Part(Resource[WidgetSpec, WidgetStatus], api="test.example.com/v1"):
    pass


async def test_a_child_resource_states_only_what_was_set_and_its_status_wakes_the_owner(box):
    async def handler(obj, ctx):
        part = await ctx.apply(Part(spec=WidgetSpec(mode="set")))
        return WidgetStatus(text=part.status and part.status.text)

    await box.run(operator(handler, Part))
    obj = await box.assert_converges(await box.apply(widget()))
    part = await box.client.get(Part, "w")
    assert [o.field for o in field_owners(part) if o.path[0] == "spec"] == ["spec.mode"]
    await box.client.patch(part, {"status": {"text": "from below"}}, subresource="status")
    await box.wait(obj, lambda live: live.status.text == "from below")


@pytest.mark.parametrize(
    ("child", "advice"),
    [
        (V1Secret(), "add owns=[V1Secret] to @app.reconcile(Widget)"),
        (V1ConfigMap(metadata={"namespace": "default"}), "cannot have an owner in another namespace"),
        (V1Namespace(), "Namespace is not declared"),
    ],
)
async def test_a_child_that_cannot_be_owned_is_refused_with_the_fix(box, child, advice):
    async def handler(obj, ctx):
        await ctx.apply(child)

    await box.run(operator(handler))
    assert advice in (await box.not_ready(await box.apply(widget()))).status.condition("Ready").message


class Fleet(Resource[WidgetSpec, Status], api="test.example.com/v1", scope="Cluster"):
    pass


async def test_a_cluster_scoped_owner_has_children_in_a_namespace(box):
    async def handler(obj, ctx):
        await ctx.apply(V1ConfigMap(metadata={"namespace": obj.spec.mode}))

    await box.run(operator(handler, kind=Fleet))
    fleet = await box.assert_converges(await box.apply(widget(box.namespace, Fleet, mode=box.namespace)))
    assert await names(box) == [box.namespace]
    await box.client.delete(fleet)


async def test_a_pass_sees_its_own_writes_while_the_watch_lags(box, proxy, run_behind):
    seen = []

    async def handler(obj, ctx):
        await one_child(obj, ctx)
        seen.append((await ctx.get(V1ConfigMap, "w")).data["size"])

    running = await run_behind(operator(handler))
    proxy.watch_lag = 0.4
    for size in (1, 2):
        await box.ready(await box.apply(widget(size=size)))
    await until(lambda: not proxy.lagging)
    await running.idle(30)
    assert seen == ["1", "2"]
    assert len(running.writes) == 4
    watches = [path for _, _, path in proxy.seen if "configmaps?" in path]
    assert watches and all("labelSelector=kopfstand.dev%2Foperator%3Dparent" in path for path in watches)


@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
async def test_children_are_collected_with_their_owner(collected, propagation):
    box = collected
    await box.run(operator(one_child))
    obj = await box.ready(await box.apply(widget()))
    await box.client.delete(obj, propagation=propagation)
    await box.gone(CHILD)
    await box.gone(obj)
    await box.idle()
    assert await names(box) == []


async def test_a_child_that_lost_our_label_is_still_found_by_its_handler(box):
    async def handler(obj, ctx):
        known = await ctx.get(V1Secret, "w")
        await ctx.apply(V1Secret(data=known.data) if known else V1Secret(string_data={"a": uuid.uuid4().hex}))

    await box.run(operator(handler, V1Secret))
    await box.ready(await box.apply(widget()))
    stripped = await box.client.patch(V1Secret(metadata={"name": "w"}), {"metadata": {"labels": None}})
    assert (await box.wait(stripped, lambda live: live.metadata.labels)).data == stripped.data


class Loose(Resource, api="test.example.com/v1"):
    pass


@pytest.mark.parametrize(
    ("child", "edit"),
    [
        (V1NetworkPolicy(spec={"podSelector": {}}), {"podSelector": {"matchLabels": {"a": "b"}}}),
        (Loose(spec={"values": {"image": {"tag": "1"}}}), {"values": {"image": {"tag": "2"}}}),
    ],
    ids=["empty selector", "free-form leaf"],
)
async def test_drift_that_leaves_no_trace_in_our_field_set_is_repaired(box, child, edit):
    async def handler(obj, ctx):
        await ctx.apply(child)

    await box.run(operator(handler, type(child)))
    obj = await box.ready(await box.apply(widget()))
    before = await box.client.get(type(child), "w")
    await box.client.patch(before, {"spec": edit})
    await box.wait(before, lambda live: live.spec == before.spec)
    await box.assert_converges(obj)


async def test_one_child_applied_twice_differently_is_an_error_and_not_a_loop(box):
    async def handler(obj, ctx):
        for value in "ab":
            await ctx.apply(V1ConfigMap(data={"key": value}))

    await box.run(operator(handler))
    obj = await box.not_ready(await box.apply(widget()))
    assert "was applied twice in one pass" in obj.status.condition("Ready").message
    await box.idle()
    assert len(box.writes) == 2


@pytest.mark.parametrize(
    "child", [[V1Secret(data={"a": "hunter2"})], V1Secret(data={"a": "hunter2 ?"})], ids=["list", "text"]
)
async def test_a_mistake_with_a_secret_does_not_show_its_data(box, caplog, child):
    async def handler(obj, ctx):
        await ctx.apply(child)

    await box.run(operator(handler, V1Secret))
    obj = await box.not_ready(await box.apply(widget()))
    assert obj.status.condition("Ready").reason in ("UsageError", "Invalid")
    assert "hunter2" not in str(to_dict(obj)) + caplog.text


async def test_a_change_between_reading_and_applying_a_child_is_not_lost(box):
    async def handler(obj, ctx):
        async def theirs_is_cached():
            return (await ctx.get(V1ConfigMap, "w")).data

        known = await ctx.get(V1ConfigMap, "w")
        if obj.spec.mode and not known.data:
            await box.client.patch(CHILD, {"data": {"theirs": "new"}})
            await until(theirs_is_cached)
        await ctx.apply(V1ConfigMap())
        return WidgetStatus(text=known and known.data and known.data["theirs"])

    await box.run(operator(handler))
    await box.ready(await box.apply(widget()))
    await box.wait(await box.apply(widget(mode="race")), lambda live: live.status.text == "new")


async def test_a_child_orphaned_during_a_pass_is_not_taken_back(collected):
    async def handler(obj, ctx):
        if obj.spec.mode:
            await box.client.delete(obj, propagation="Orphan")
            await box.gone(obj)
        await ctx.apply(V1ConfigMap(metadata={"name": "orphan"}))

    box = collected
    await box.run(operator(handler))
    await box.ready(await box.apply(widget()))
    await box.gone(await box.apply(widget(mode="orphan")))
    await box.idle()
    assert (await box.client.get(V1ConfigMap, "orphan")).metadata.owner_references is None
