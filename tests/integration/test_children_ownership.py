"""Children for their whole life: restores, adoption, orphans, pruning and cleanup."""

import shlex
import uuid

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Job, V1PersistentVolumeClaim, V1Secret

from kopfstand import Operator, to_dict
from kopfstand.testing import until
from tests.support.audit import events
from tests.support.process import BIN
from tests.support.stored import stored, stored_operator
from tests.support.widgets import Widget, saying, verdict, widget
from tests.support.workloads import job

CHILD = V1ConfigMap(metadata={"name": "w"})
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def operator(name="parent", **options):
    app = Operator(name)

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        for child in obj.spec.names:
            await ctx.apply(
                V1ConfigMap(metadata={"name": child}, data={"size": str(obj.spec.size)}), **options
            )

    return app


def database():
    app = Operator("database")

    @app.reconcile(Widget, owns=[V1ConfigMap, V1Secret, V1PersistentVolumeClaim])
    async def reconcile(obj, ctx):
        await ctx.apply(V1PersistentVolumeClaim(spec=CLAIM), keep=True)
        await ctx.apply(V1Secret(string_data={"password": uuid.uuid4().hex}), update="never")
        await ctx.apply(V1ConfigMap(data=dict.fromkeys(obj.spec.names, "on")))

    return app


async def restore(box, saved, namespace):
    """As Velero does it: with new uids, no owner references, and every field its own."""
    for obj in saved:
        metadata = {
            key: value for key, value in obj["metadata"].items() if key in ("name", "labels", "annotations")
        }
        body = {key: value for key, value in obj.items() if key != "status"}
        await box.client.create({**body, "metadata": {**metadata, "namespace": namespace}}, manager="velero")


async def test_restored_children_are_taken_back_with_their_data_and_behave_as_before(collected):
    box, kinds = collected, ("pvc", "secrets", "configmaps", "widgets.test.example.com")
    await box.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": (other := f"{box.namespace}-2")}}
    )
    await box.run(database(), namespaces=[box.namespace, other])
    await box.ready(await box.apply(widget(names=["a", "b"])))
    saved = [await box.client.get(kind, "w") for kind in kinds]
    await restore(box, saved, other)
    obj = await box.ready(Widget(metadata={"name": "w", "namespace": other}))
    *children, _ = [await box.client.get(kind, "w", other) for kind in kinds]
    owners = [[each["uid"] for each in child["metadata"].get("ownerReferences", ())] for child in children]
    assert owners == [[], [], [obj.metadata.uid]]
    assert children[1]["data"] == saved[1]["data"]

    # The restore made every field velero's too, and still what is no longer stated goes.
    await box.ready(await box.client.patch(obj, {"spec": {"names": ["a"]}}))
    assert (await box.client.get(V1ConfigMap, "w", other)).data == {"a": "on"}
    written = len(box.writes)
    await box.restart()
    assert len(box.writes) == written
    await box.client.delete(obj)
    await box.gone(children[2])
    assert (await box.client.get("secrets", "w", other))["data"] == saved[1]["data"]


async def test_children_with_the_marks_of_format_1_are_taken_back_after_a_restore(box):
    owner, *children = stored(1).values()
    await restore(box, [*children, owner], box.namespace)
    uids = [child.metadata.uid for child in await box.client.list(V1ConfigMap, box.namespace)]
    await box.run(stored_operator([]))
    obj = await box.ready(widget())
    taken = await box.client.list(V1ConfigMap, box.namespace)
    assert [(c.metadata.uid, c.metadata.owner_references[0].uid) for c in taken] == [
        (uid, obj.metadata.uid) for uid in uids
    ]
    await box.assert_converges(obj)


async def test_a_new_owner_takes_back_what_an_orphaning_delete_left(collected):
    box = collected
    await box.run(database())
    old = await box.ready(await box.apply(widget()))
    password = await box.client.get(V1Secret, "w")
    await box.client.delete(old, propagation="Orphan")
    await box.gone(old)
    new = await box.ready(await box.apply(widget()))
    taken = await box.client.get(V1Secret, "w")
    assert taken.data == password.data
    assert (await box.client.get(V1ConfigMap, "w")).metadata.owner_references[0].uid == new.metadata.uid
    assert "Adopted" in [reason for _, reason, _ in await events(box)]


async def test_adopt_takes_an_object_of_someone_elses_unless_it_has_a_controller(box):
    boss = await box.apply(V1Secret(metadata={"name": "boss"}))
    reference = {
        "apiVersion": "v1",
        "kind": "Secret",
        "name": "boss",
        "uid": boss.metadata.uid,
        "controller": True,
    }
    await box.client.create(V1ConfigMap(metadata={"name": "free"}, data={"size": "0", "theirs": "stays"}))
    await box.client.create(V1ConfigMap(metadata={"name": "held", "ownerReferences": [reference]}))
    await box.run(operator(adopt=True))
    await box.ready(await box.apply(widget(names=["free"])))
    assert (await box.client.get(V1ConfigMap, "free")).data == {"size": "1", "theirs": "stays"}
    refused = await box.not_ready(await box.apply(widget(names=["free", "held"])), "ChildNotOwned")
    assert "belongs to Secret boss" in verdict(refused) and "delete" not in verdict(refused)


async def test_another_operators_orphan_is_not_ours(box):
    await box.run(operator("theirs", orphan=True))
    await box.client.delete(await box.ready(await box.apply(widget(names=["c"]))))
    await box.run(operator())
    refused = await box.not_ready(await box.apply(widget(names=["c"])), "ChildNotOwned")
    assert "adopt=True" in verdict(refused) and "delete" not in verdict(refused)


async def test_an_orphan_is_repaired_is_never_pruned_and_outlives_its_owner(collected):
    box = collected
    await box.run(operator())
    await box.ready(await box.apply(widget(names=["w"])))
    await box.run(operator(orphan=True))
    await box.wait(CHILD, lambda live: not live.metadata.owner_references)
    await box.client.patch(CHILD, {"data": {"size": "edited"}})
    await box.client.delete(await box.wait(CHILD, lambda live: live.data == {"size": "1"}))
    await box.wait(CHILD)
    obj = await box.ready(await box.apply(widget(names=[])))
    await box.client.delete(obj, propagation="Foreground")
    await box.gone(obj)
    assert (await box.client.get(V1ConfigMap, "w")).data == {"size": "1"}


@pytest.mark.parametrize("selector", ["", "install=b"], ids=["one install", "two installs"])
async def test_an_orphan_is_not_taken_from_a_living_owner_even_by_adopt(box, selector):
    await box.run(operator(orphan=True, adopt=True))
    first = await box.ready(await box.apply(widget("first", names=["c"])))
    await box.run(operator(orphan=True, adopt=True), label_selector=selector, backoff_max=1)
    second = await box.apply(
        Widget(metadata={"name": "w", "labels": {"install": "b"}}, spec={"names": ["c"]})
    )
    assert f"belongs to Widget {box.namespace}/first" in verdict(await box.not_ready(second, "ChildNotOwned"))
    await box.client.delete(first)
    await box.ready(second)


async def test_a_child_that_is_never_updated_is_returned_as_it_is_and_still_pruned(box):
    await box.run(operator(update="never"))
    await box.ready(await box.apply(widget(names=["w"])))
    await box.client.patch(CHILD, {"data": {"size": "edited"}, "metadata": {"labels": None}})
    await box.ready(await box.apply(widget(names=["w"], size=2)))
    assert (await box.wait(CHILD, lambda live: live.metadata.labels)).data == {"size": "edited"}
    await box.ready(await box.apply(widget(names=[])))
    await box.gone(CHILD)


@pytest.mark.parametrize("with_managers", [True, False])
async def test_a_users_copy_of_a_child_is_not_pruned_and_each_prune_is_announced(box, caplog, with_managers):
    caplog.set_level("INFO")
    await box.run(operator())
    await box.ready(await box.apply(widget(names=["w"])))
    copy = await box.client.get("configmaps", "w")
    for field in ("uid", "resourceVersion", *["managedFields"] * (not with_managers)):
        del copy["metadata"][field]
    await box.client.create({**copy, "metadata": {**copy["metadata"], "name": "backup"}})
    await box.ready(await box.apply(widget(names=[])))
    await box.idle()
    assert [child.metadata.name for child in await box.client.list(V1ConfigMap, box.namespace)] == ["backup"]
    message = f"Deleted ConfigMap {box.namespace}/w, which is no longer stated."
    assert await events(box) == [("Normal", "Pruned", message)] and message in caplog.text


@pytest.mark.parametrize("how", ["list", "index", "get"])
async def test_an_object_that_fails_its_model_costs_nobody_a_child(box, how):
    app = Operator("teams")

    @app.index(Widget)
    def by_mode(obj):
        return obj.spec.mode

    @app.reconcile(Widget, owns=[V1ConfigMap], reads=[Widget])
    async def reconcile(obj, ctx):
        if obj.metadata.name != "team":
            return
        if how == "get":
            try:
                members = [await ctx.get(Widget, "w", status=False)]
            except Exception:
                members = []
        else:
            members = await ctx.list(
                Widget, status=False, **{"index": by_mode, "key": "member"} if how == "index" else {}
            )
        for member in members:
            if member and member.spec.mode == "member":
                await ctx.apply(V1ConfigMap(metadata={"name": member.metadata.name}))

    await box.run(app, backoff_min=300)
    member = await box.apply(widget(mode="member"))
    team = await box.apply(widget("team"))
    child = await box.wait(CHILD)
    await box.client.patch(to_dict(member), {"spec": {"size": 13}})
    assert f"Widget {box.namespace}/w does not fit" in verdict(await box.not_ready(team, "PruneDeferred"))
    assert (await box.client.get(V1ConfigMap, "w")).metadata.uid == child.metadata.uid
    await box.client.patch(to_dict(member), {"spec": {"size": 1, "mode": "left"}})
    await box.gone(child)


async def test_an_owner_is_not_ready_while_a_child_is_terminating(box):
    await box.run(operator(), backoff_min=300)
    obj = await box.ready(await box.apply(widget(names=["w"])))
    old = await box.client.patch(CHILD, {"metadata": {"finalizers": ["example.com/hold"]}})
    await box.client.delete(old)
    await box.not_ready(obj, "ChildTerminating")
    await box.client.patch(CHILD, {"metadata": {"finalizers": None}})
    await box.ready(obj)
    assert (await box.client.get(V1ConfigMap, "w")).metadata.uid != old.metadata.uid


def with_last_backup():
    app = Operator("backup")

    @app.reconcile(Widget, owns=[V1ConfigMap, V1Job])
    async def reconcile(obj, ctx):
        await ctx.apply(V1ConfigMap(data={"state": "running"}))

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        ctx.require_ready(await ctx.apply(job(), update="never"))
        await ctx.apply(V1ConfigMap(data={"state": "drained"}))

    return app


@pytest.mark.parametrize("propagation", ["Background", "Foreground", "Orphan"])
async def test_cleanup_can_run_a_job_under_each_kind_of_deletion(collected, propagation):
    box = collected
    await box.run(with_last_backup())
    obj = await box.ready(await box.apply(widget()))
    await box.client.delete(obj, propagation=propagation)
    await box.not_ready(obj, "JobNotReady")
    await box.wait(obj, lambda live: len(live.metadata.finalizers) == 1)
    await box.idle()
    times = dict.fromkeys(("startTime", "completionTime"), "2030-01-01T00:00:00Z")
    conditions = [{"type": type, "status": "True"} for type in ("SuccessCriteriaMet", "Complete")]
    await box.client.patch(
        V1Job(metadata={"name": "w"}), {"status": {**times, "conditions": conditions}}, subresource="status"
    )
    await box.gone(obj)
    assert sum("/jobs/" in write for write in box.writes) == 1
    if propagation == "Orphan":
        left = await box.client.get(V1ConfigMap, "w")
        assert (left.data, left.metadata.owner_references) == ({"state": "drained"}, None)
    else:
        await box.gone(CHILD)


async def test_cleanup_that_needs_a_job_in_a_dying_namespace_says_so_and_names_a_way_out(collected):
    box = collected
    await box.run(with_last_backup())
    obj = await box.ready(await box.apply(widget()))
    # The operator's own Role is in that namespace. An install for the whole cluster has no such problem.
    for kind in ("roles", "rolebindings", "serviceaccounts"):
        for held in await box.client.list(kind, box.namespace):
            await box.client.patch(held, {"metadata": {"finalizers": ["example.com/hold"]}})
    await box.client.delete(await box.client.get("namespaces", box.namespace))
    # The ConfigMap may go before its owner is marked, and then the reconciler gives the same reason first.
    await box.wait(obj, saying("cleanup cannot finish"))
    message = verdict(await box.not_ready(obj, "NamespaceTerminating"))
    _, *arguments = shlex.split(message.split("`")[1])
    box.cluster.run(BIN / "kopfstand", *arguments, "--yes")
    await box.gone(obj)


async def test_an_object_that_leaves_the_selector_with_our_finalizer_is_named_with_the_way_to_free_it(
    box, caplog
):
    await box.run(with_last_backup(), label_selector="install=a")
    obj = await box.ready(await box.apply(Widget(metadata={"name": "w", "labels": {"install": "a"}})))
    await box.client.patch(obj, {"metadata": {"labels": None}})
    await until(lambda: "no longer matches" in caplog.text)
    _, *arguments = shlex.split(caplog.text.split("`")[1])
    box.cluster.run(BIN / "kopfstand", *arguments, "--yes")
    assert (await box.client.get(Widget, "w")).metadata.finalizers == []
