"""Children in other namespaces and at cluster scope, under the generated RBAC."""

import asyncio
import json

import pytest
from kubernetes_asyncio.client import V1ClusterRole, V1ConfigMap

from kopfstand import Anywhere, NotFound, Operator, Settings, UsageError
from kopfstand.host.operator import declarations_of
from kopfstand.manifests.rbac import rules_of
from kopfstand.testing import call
from kopfstand.testing.sandbox import opened
from tests.support.process import kopfstand, script
from tests.support.widgets import Widget, conditions, verdict, widget

PLACEMENT = "kopfstand.dev/placement"


@pytest.fixture
async def shared(box, tmp_path_factory):
    """Another namespace of the same cluster."""
    async with opened(box.cluster, tmp_path_factory.mktemp("shared")) as other:
        yield other


@pytest.fixture
async def rival(box, tmp_path_factory):
    """A namespace for a second owner, or a second install."""
    async with opened(box.cluster, tmp_path_factory.mktemp("rival")) as other:
        yield other


def note(name, namespace, **data):
    return V1ConfigMap(metadata={"name": name, "namespace": namespace}, data=data)


def placing(shared, name="placer", protect_data=False, **options):
    app = Operator(name, settings=Settings(protect_data=protect_data))

    @app.reconcile(Widget, owns=[Anywhere(V1ConfigMap, namespaces=[shared.namespace])])
    async def reconcile(obj, ctx):
        for each in obj.spec.names:
            await ctx.apply(note(each, shared.namespace, mode=obj.spec.mode), **options)

    return app


async def contents(shared):
    return {
        each.metadata.name: each.data["mode"]
        for each in await shared.client.list(V1ConfigMap, shared.namespace)
    }


async def remove(box, obj):
    await box.client.delete(obj)
    await box.gone(obj)


async def test_they_are_repaired_pruned_and_deleted_before_their_owner(box, shared):
    app, role = Operator("placer"), V1ClusterRole(metadata={"name": box.namespace})
    elsewhere = Anywhere(V1ConfigMap, namespaces=[shared.namespace])

    @app.reconcile(Widget, owns=[V1ConfigMap, elsewhere, Anywhere(V1ClusterRole)])
    async def reconcile(obj, ctx):
        await ctx.apply(role)
        await ctx.apply(V1ConfigMap())
        for name in obj.spec.names:
            await ctx.apply(note(name, shared.namespace, mode="x"))

    await box.run(app)
    obj = await box.assert_converges(await box.apply(widget(names=["a", "b"])))
    assert (await box.client.get(V1ConfigMap, "w")).metadata.owner_references
    edited = await shared.client.patch(note("a", None), {"data": {"mode": "by hand"}})
    await shared.wait(edited, lambda live: live.data == {"mode": "x"})
    await box.ready(await box.apply(widget(names=["a"])))
    assert await contents(shared) == {"a": "x"}
    await remove(box, obj)
    assert await contents(shared) == {}
    with pytest.raises(NotFound):
        await box.client.get(V1ClusterRole, box.namespace)


def test_namespaces_narrow_the_rights():
    class Monitoring:
        namespace = "monitoring"

    rules = rules_of(declarations_of(placing(Monitoring)))
    assert "configmaps" not in str([rules.namespaced, rules.cluster])
    assert [rule["resources"] for rule in rules.elsewhere["monitoring"]] == [["configmaps"]]


@pytest.mark.parametrize(
    ("owns", "namespace", "words"),
    [
        (V1ConfigMap, "kube-system", "Anywhere"),
        (Anywhere(V1ConfigMap, namespaces=["monitoring"]), "kube-system", "add its own"),
        (Anywhere(V1ConfigMap, namespaces=["monitoring"]), None, "V1ConfigMap itself"),
    ],
)
async def test_a_namespace_that_was_not_declared_is_refused(owns, namespace, words):
    @(app := Operator("placer")).reconcile(Widget, owns=[owns])
    async def reconcile(obj, ctx):
        await ctx.apply(note("a", namespace))

    with pytest.raises(UsageError, match=words):
        await call(app, reconcile, widget())


@pytest.mark.parametrize("other", ["owner", "install", "operator"])
async def test_a_rival_neither_takes_nor_deletes_a_child(box, shared, rival, other):
    if other == "owner":
        await box.run(placing(shared, adopt=True), namespaces=[box.namespace, rival.namespace])
    else:
        await box.run(placing(shared))
        await rival.run(placing(shared, "placer" if other == "install" else "another", adopt=True))
    await box.ready(await box.apply(widget(names=["a"], mode="first")))
    await remove(
        rival, await rival.not_ready(await rival.apply(widget(names=["a"], mode="second")), "ChildNotOwned")
    )
    assert await contents(shared) == {"a": "first"}


async def test_an_owner_beside_the_child_does_not_take_it_either(box, shared):
    @(beside := Operator("placer")).reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        await ctx.apply(note("a", None, mode="second"), adopt=True)

    await box.run(placing(shared))
    await box.ready(await box.apply(widget(names=["a"], mode="first")))
    await shared.run(beside)
    await shared.not_ready(await shared.apply(widget()), "ChildNotOwned")


async def test_a_users_copy_is_neither_taken_nor_deleted(box, shared):
    await box.run(placing(shared))
    obj = await box.ready(await box.apply(widget(names=["a"], mode="x")))
    copy = await shared.client.get("configmaps", "a")
    copy["metadata"] = {k: v for k, v in copy["metadata"].items() if k not in ("uid", "resourceVersion")}
    await shared.client.create(copy | {"metadata": copy["metadata"] | {"name": "copy"}})
    await box.restart()
    await box.not_ready(await box.apply(widget(names=["a", "copy"], mode="y")), "ChildNotOwned")
    await remove(box, obj)
    assert await contents(shared) == {"copy": "x"}


@pytest.mark.parametrize("is_deleted_at_once", [False, True])
async def test_a_restored_owner_gets_its_children_back(box, shared, is_deleted_at_once):
    await box.run(placing(shared))
    obj = await box.ready(await box.apply(widget(names=["a", "b"], mode="x")))
    before = await shared.client.get(V1ConfigMap, "a")
    await box.stop()
    await box.client.delete(await box.client.patch(obj, {"metadata": {"finalizers": None}}))
    metadata = {"name": "w", "finalizers": obj.metadata.finalizers}
    restored = await box.client.create(Widget(metadata=metadata, spec={"names": ["a"], "mode": "y"}))
    if not is_deleted_at_once:
        await box.restart()
        await box.ready(restored)
        assert await contents(shared) == {"a": "y"}
        assert (await shared.wait(before)).metadata.uid == before.metadata.uid
    await box.client.delete(restored)
    await box.restart()
    await box.gone(restored)
    assert await contents(shared) == {}


async def test_the_finalizer_stays_until_the_server_shows_that_nothing_is_left(
    box, shared, proxy, run_behind
):
    running = await run_behind(placing(shared))
    proxy.silence_watches("configmaps")
    obj = await box.ready(await box.apply(widget(names=["a"], mode="x")))
    # The cache never hears of this one, which is as another replica would have written it.
    child = await shared.client.get("configmaps", "a")
    marks = {name: child["metadata"][name] for name in ("labels", "annotations")}
    marks["annotations"][PLACEMENT] = marks["annotations"][PLACEMENT].replace("/a", "/unseen")
    unseen = await shared.client.create(
        child | {"metadata": {"name": "unseen", "finalizers": ["a.b/c"], **marks}}
    )
    await box.client.delete(obj)
    assert "unseen" in verdict(await box.not_ready(obj, "ChildTerminating"))
    await shared.client.patch(unseen, {"metadata": {"finalizers": None}})
    await box.gone(obj)
    assert await contents(shared) == {} and running.manager


@pytest.mark.parametrize(
    ("options", "is_held", "outlives"),
    [
        ({"protect_data": True, "adopt": True}, True, True),
        ({"keep": True, "adopt": True}, False, False),
        ({"orphan": True, "adopt": True}, False, True),
        ({"keep": True, "adopt": True, "update": "never"}, False, False),
    ],
)
async def test_the_options_of_apply_hold_there(box, shared, options, is_held, outlives):
    await shared.apply(note("a", None, mode="theirs"))
    await box.run(placing(shared, **options))
    await box.assert_converges(await box.apply(widget(names=["a"], mode="x")))
    obj = await box.ready(await box.apply(widget(names=[])))
    assert "a" in await contents(shared) and ("DeletionHeld" in conditions(obj)) == is_held
    await remove(box, obj)
    assert bool(await contents(shared)) == outlives


async def test_an_orphaning_deletion_leaves_them_even_if_no_pass_sees_its_finalizer(box, shared):
    app, may_clean_up = placing(shared), asyncio.Event()

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        await may_clean_up.wait()
        if "orphan" in obj.metadata.finalizers:
            ctx.not_ready("Again")
            ctx.run_again(after=0)

    await box.run(app)
    obj = await box.ready(await box.apply(widget(names=["a"], mode="x")))
    await box.client.delete(obj, propagation="Orphan")
    await box.client.patch(obj, {"metadata": {"finalizers": obj.metadata.finalizers}})
    may_clean_up.set()
    await box.gone(obj)
    assert await contents(shared) == {"a": "x"}


async def test_an_orphaning_deletion_is_remembered_across_a_restart(box, shared):
    app, may_end = placing(shared), []

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        if not may_end:
            ctx.not_ready("BackingUp")

    await box.run(app)
    obj = await box.ready(await box.apply(widget(names=["a"], mode="x")))
    await box.client.delete(obj, propagation="Orphan")
    await box.not_ready(obj, "BackingUp")
    await box.stop()
    await box.client.patch(obj, {"metadata": {"finalizers": obj.metadata.finalizers}})
    may_end.append(True)
    await box.run(app)
    await box.gone(obj)
    assert await contents(shared) == {"a": "x"}


async def test_a_cleanup_that_has_finished_does_not_run_again_while_the_children_go(box, shared):
    app, runs = placing(shared), []

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        runs.append(True)

    await box.run(app)
    obj = await box.ready(await box.apply(widget(names=["a"], mode="x")))
    child = await shared.client.patch(
        V1ConfigMap(metadata={"name": "a"}), {"metadata": {"finalizers": ["a.b/c"]}}
    )
    await box.client.delete(obj)
    await box.not_ready(obj, "ChildTerminating")
    await shared.client.patch(child, {"metadata": {"finalizers": None}})
    await box.gone(obj)
    assert len(runs) == 1


async def test_why_and_plan_show_them(box, shared, tmp_path):
    await box.run(placing(shared))
    await box.ready(await box.apply(widget(names=["a"], mode="x")))
    subject = "widgets.test.example.com/w", "-n", box.namespace
    [child] = json.loads(await kopfstand(box, "why", *subject, "-o", "json"))["children"]
    assert (child["namespace"], child["name"]) == (shared.namespace, "a")
    source = f"""
    app = Operator("placer")

    @app.reconcile(Widget, owns=[Anywhere(V1ConfigMap)])
    async def reconcile(obj, ctx):
        await ctx.apply(V1ConfigMap(metadata=dict(name="b", namespace="{shared.namespace}")))
    """
    plan = await kopfstand(box, "plan", script(tmp_path, source), *subject)
    assert f"{shared.namespace}/b (create)" in plan and f"{shared.namespace}/a (prune)" in plan
    assert await contents(shared) == {"a": "x"}
