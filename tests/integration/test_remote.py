"""Children and reads in other clusters, on real servers and under the generated RBAC."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web
from kubernetes_asyncio.client import V1ConfigMap, V1Secret, V1ServiceAccount

from kopfstand import ApiError, NotReady, Only, Operator, Remote
from kopfstand.host.operator import declarations_of
from kopfstand.testing import call, until
from kopfstand.testing.sandbox import opened
from tests.support.audit import events, requests
from tests.support.process import QUICK, kopfstand, script
from tests.support.proxy import Proxy
from tests.support.spokes import contents, kubeconfig, put_secret, spreading
from tests.support.widgets import Widget, WidgetStatus, conditions, verdict, widget


@pytest.fixture
async def way(box, spoke, tmp_path):
    """A proxy in front of the spoke, to which the Secret `far` leads."""
    await (proxy := Proxy(spoke.cluster)).start()
    await put_secret(box, "far", proxy.kubeconfig(tmp_path / "far", "default").read_text())
    yield proxy
    await proxy.stop()


def manager_of(box):
    return box._running.manager


def metrics(box):
    return manager_of(box)._metrics.exposition().decode()


async def remove(box, obj):
    await box.client.delete(obj)
    await box.gone(obj)


async def test_they_are_watched_repaired_pruned_and_deleted_before_their_owner(box, spoke):
    await box.run(spreading())
    obj = await box.assert_converges(await box.apply(widget(names=["spoke/a", "spoke/b"], mode="x")))
    edited = await spoke.client.patch(V1ConfigMap(metadata={"name": "a"}), {"data": {"mode": "by hand"}})
    await spoke.wait(edited, lambda live: live.data == {"mode": "x"})
    await box.ready(await box.apply(widget(names=["spoke/a"], mode="x")))
    assert (await contents(spoke), await contents(box)) == ({"a": "x"}, {})
    await remove(box, obj)
    assert await contents(spoke) == {}
    at_home = (e for e in requests(box.cluster, box.namespace) if e["objectRef"]["resource"] == "configmaps")
    assert all("record" in e["requestURI"] for e in at_home)


async def test_a_read_there_wakes_its_reader_and_the_client_goes_there(box, spoke):
    @(app := Operator("reader")).reconcile(Widget, reads=[Remote(V1ConfigMap)])
    async def reconcile(obj, ctx):
        there = await ctx.cluster("spoke")
        listed, asked = await there.list(V1ConfigMap), await there.client.list(V1ConfigMap, box.namespace)
        one = await there.get(V1ConfigMap, "a")
        return WidgetStatus(size=min(len(listed), len(asked)), text=one and one.data["mode"])

    await box.run(app)
    obj = await box.ready(await box.apply(widget()))
    await spoke.apply(V1ConfigMap(metadata={"name": "a"}, data={"mode": "x"}))
    await box.wait(obj, lambda live: (live.status.size, live.status.text) == (1, "x"))
    assert not obj.metadata.finalizers


async def test_owners_share_one_watch_which_follows_the_secret_and_closes_with_the_last(box, spoke, way):
    await box.run(spreading())
    owners = [await box.ready(await box.apply(widget(n, names=[f"far/{n}"], mode="x"))) for n in "ab"]
    assert len(way._watches) == 1 and len([*manager_of(box).connections.informers()]) == 1
    before = set(way._watches)
    await put_secret(box, "far", kubeconfig(spoke.cluster, server=f"https://127.0.0.1:{way.port}") + "\n")
    await until(lambda: len(way._watches) == 1 and set(way._watches) != before)
    await remove(box, owners[0])
    assert len(way._watches) == 1
    await remove(box, owners[1])
    await until(lambda: not way._watches)
    assert "kopfstand_remote_cluster_up{" not in metrics(box)


@pytest.mark.parametrize(("code", "reason"), [(503, "ClusterUnreachable"), (401, "ClusterRefused")])
async def test_a_fault_shows_on_its_owners_and_in_the_metric_and_passes(box, spoke, way, code, reason):
    await box.run(spreading())
    obj = await box.ready(await box.apply(widget(names=["far/a"], mode="x")))
    up = f'kopfstand_remote_cluster_up{{secret="{box.namespace}/far"}}'
    assert f"{up} 1" in metrics(box)
    way.refuse(code)
    assert "try later" not in verdict(await box.not_ready(obj, reason))
    assert f"{up} 0" in metrics(box) and manager_of(box).unready() == []
    way.fault = None
    await box.ready(obj)


async def test_a_cluster_that_never_answers_takes_no_worker_from_the_rest(box, spoke, way):
    way.black_hole()
    await box.run(spreading(), workers=1)
    stuck = [await box.apply(widget(f"w{number}", names=["far/a"])) for number in range(5)]
    await box.ready(await box.apply(widget(names=["spoke/b"])))
    assert [(await box.wait(each)).status for each in stuck] == [None] * 5
    await box.not_ready(stuck[0], "ClusterUnreachable")
    await remove(box, stuck[0])


async def test_a_handler_that_goes_on_past_a_fault_is_not_ready_and_prunes_nothing(box, spoke, way):
    @(app := Operator("spreader")).reconcile(Widget, owns=[Remote(V1ConfigMap)])
    async def reconcile(obj, ctx):
        with contextlib.suppress(NotReady):
            for name in "ab":
                child = V1ConfigMap(metadata={"name": name}, data={"mode": obj.spec.mode})
                await (await ctx.cluster("far")).apply(child)

    await box.run(app)
    await box.ready(await box.apply(widget(mode="x")))
    way.refuse(503, lambda request: request.method == "PATCH", cut=False)
    await box.not_ready(await box.apply(widget(mode="y")))
    assert await contents(spoke) == {"a": "x", "b": "x"}


@pytest.mark.parametrize("change", ["gone", "elsewhere"])
@pytest.mark.parametrize("way_out", ["put back", "abandon"])
async def test_stranded_children_are_named_and_can_be_freed(box, spoke, change, way_out):
    await box.run(spreading())
    obj = await box.ready(await box.apply(widget(names=["spoke/a"], mode="x")))
    if change == "gone":
        await box.client.delete(V1Secret(metadata={"name": "spoke"}))
    else:
        await put_secret(box, "spoke", kubeconfig(box.cluster))
    message = verdict(await box.not_ready(obj, "ChildrenStranded"))
    assert f"ConfigMap {box.namespace}/a" in message and "kopfstand.dev/abandon=spoke" in message
    await box.client.delete(obj)
    await box.not_ready(obj, "ChildrenStranded")
    if way_out == "abandon":
        await box.client.patch(obj, {"metadata": {"annotations": {"kopfstand.dev/abandon": "spoke"}}})
    else:
        await put_secret(box, "spoke", kubeconfig(spoke.cluster))
    await box.gone(obj)
    assert (bool(await contents(spoke)), await contents(box)) == (way_out == "abandon", {})


@pytest.mark.parametrize("change", ["address", "secret"])
async def test_another_way_to_the_same_cluster_strands_and_deletes_nothing(box, spoke, way, change):
    await box.run(spreading())
    obj = await box.ready(await box.apply(widget(names=["far/a"], mode="x")))
    before = await spoke.client.get(V1ConfigMap, "a")
    if change == "address":
        await put_secret(box, "far", kubeconfig(spoke.cluster))
    else:
        await box.apply(widget(names=["spoke/a"], mode="x"))
    await box.idle()
    await box.ready(obj)
    await box.restart()
    await way.stop()
    assert (await spoke.wait(before)).metadata.uid == before.metadata.uid
    await remove(box, obj)
    assert await contents(spoke) == {}


async def test_a_second_hub_neither_takes_nor_deletes_a_child(box, spoke, collecting_plane, tmp_path):
    await box.run(spreading())
    await box.ready(await box.apply(widget(names=["spoke/a"], mode="first")))
    async with opened(collecting_plane, tmp_path, box.namespace) as hub:
        await put_secret(hub, "spoke", kubeconfig(spoke.cluster))
        await hub.run(spreading(adopt=True))
        second = await hub.not_ready(
            await hub.apply(widget(names=["spoke/a"], mode="second")), "ChildNotOwned"
        )
        await remove(hub, second)
        assert await contents(spoke) == {"a": "first"}

        await box.stop()
        child = V1ConfigMap(metadata={"name": "a"})
        await spoke.client.patch(child, {"metadata": {"annotations": {"kopfstand.dev/placement": ""}}})
        await remove(hub, await hub.ready(await hub.apply(widget(names=["spoke/a"], mode="second"))))
    assert await contents(spoke) == {}


async def test_an_owner_restored_without_status_gets_its_children_back(box, spoke):
    await box.run(spreading())
    obj = await box.ready(await box.apply(widget(names=["spoke/a", "spoke/b"], mode="x")))
    before = await spoke.client.get(V1ConfigMap, "a")
    await box.stop()
    await box.client.delete(await box.client.patch(obj, {"metadata": {"finalizers": None}}))
    restored = await box.apply(widget(names=["spoke/a"], mode="y"))
    await box.restart()
    await box.ready(restored)
    assert (
        await contents(spoke) == {"a": "y"} and (await spoke.wait(before)).metadata.uid == before.metadata.uid
    )


@pytest.mark.parametrize(
    ("options", "is_held", "outlives"),
    [({"protect_data": True}, True, True), ({"keep": True}, False, False), ({"orphan": True}, False, True)],
)
async def test_the_options_of_apply_hold_there(box, spoke, options, is_held, outlives):
    await spoke.apply(V1ConfigMap(metadata={"name": "a"}, data={"mode": "theirs"}))
    await box.run(spreading(adopt=True, initial=["data.mode"], **options))
    await box.assert_converges(await box.apply(widget(names=["spoke/a"], mode="x")))
    obj = await box.assert_converges(await box.apply(widget(names=[])))
    assert await contents(spoke) == {"a": "theirs"} and ("DeletionHeld" in conditions(obj)) == is_held
    await remove(box, obj)
    assert bool(await contents(spoke)) == outlives


async def test_a_child_there_is_recreated_and_deleted_on_purpose(box, spoke):
    @(app := Operator("spreader")).reconcile(Widget, owns=[Remote(V1ConfigMap)])
    async def reconcile(obj, ctx):
        there, child = await ctx.cluster("spoke"), V1ConfigMap(data={"mode": obj.spec.mode}, immutable=True)
        await (there.apply(child, update="recreate", keep=True) if obj.spec.mode else there.delete(child))

    await box.run(app)
    for mode in ("x", "y", ""):
        await box.ready(await box.apply(widget(mode=mode)))
        assert await contents(spoke) == ({"w": mode} if mode else {})


@pytest.mark.parametrize("code", [200, 403, 404, 409, 422, 500])
@pytest.mark.parametrize("method", ["GET", "PATCH"])
async def test_what_the_server_answers_reaches_no_status_and_stops_no_other(box, spoke, way, method, code):
    async def fault(request):
        causes = [{"field": "private", "message": "private"}]
        answer = {"kind": "Status", "message": "private", "details": {"name": "private", "causes": causes}}
        return web.json_response(answer, status=code) if request.method == method else None

    @(app := Operator("spreader")).reconcile(Widget, owns=[Remote(V1ConfigMap)])
    async def reconcile(obj, ctx):
        try:
            await (await ctx.cluster(obj.spec.mode)).apply(V1ConfigMap())
        except ApiError as error:
            ctx.not_ready("Refused", str(error))

    way.fault = fault
    await box.run(app)
    failed = await box.not_ready(await box.apply(widget("bad", mode="far")))
    await box.ready(await box.apply(widget("good", mode="spoke")))
    shown = str([failed.status, await events(box)])
    assert "private" not in shown and str(way.port) not in shown


async def test_no_write_goes_there_once_the_lease_is_lost(box, spoke, proxy, run_behind):
    is_waiting, has_tried = asyncio.Event(), asyncio.Event()

    @(app := Operator("spreader")).reconcile(Widget, reads=[Remote(V1ConfigMap)])
    async def reconcile(obj, ctx):
        there = await ctx.cluster("spoke")
        await there.list(V1ConfigMap)
        is_waiting.set()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        try:
            await there.client.create(V1ConfigMap(metadata={"name": "late", "namespace": box.namespace}))
        except NotReady:
            has_tried.set()

    await run_behind(app, **QUICK)
    await box.apply(widget())
    await is_waiting.wait()
    proxy.refuse(503, lambda request: "leases" in request.path, cut=False)
    await asyncio.wait_for(has_tried.wait(), 30)
    assert await contents(spoke) == {}


async def test_a_kubeconfig_that_would_run_a_command_is_refused_and_holds_up_no_deletion(box, tmp_path):
    command = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "touch",
        "args": [str(tmp_path / "ran")],
    }
    await put_secret(box, "spoke", kubeconfig(box.cluster, {"exec": command}))
    await box.run(spreading())
    obj = await box.not_ready(await box.apply(widget(names=["spoke/a"])), "KubeconfigInvalid")
    assert "would run a command" in verdict(obj) and not (tmp_path / "ran").exists()
    await remove(box, obj)


async def test_why_plan_and_call_show_them(box, spoke, tmp_path):
    await box.run(app := spreading())
    await box.ready(await box.apply(widget(names=["spoke/a"], mode="x")))
    subject = "widgets.test.example.com/w", "-n", box.namespace
    report = json.loads(await kopfstand(box, "why", *subject, "-o", "json"))
    assert report["clusters"] == [{"secret": "spoke", "children": [f"ConfigMap {box.namespace}/a"]}]

    await box.stop()
    await box.apply(changed := widget(names=["spoke/b"], mode="x"))
    source = script(tmp_path, "from tests.support.spokes import spreading\napp = spreading()")
    plan = await kopfstand(box, "plan", source, *subject)
    assert (
        "/b in the cluster of the Secret spoke (create)" in plan
        and "/a in the cluster of the Secret spoke (prune)" in plan
    )
    assert await contents(spoke) == {"a": "x"}

    given = {"spoke": [V1ConfigMap(metadata={"name": "a"})]}
    result = await call(app, declarations_of(app).handlers[0].function, changed, clusters=given)
    assert [each.metadata.name for each in (*result.remote["spoke"], *result.deleted)] == ["b", "a"]


@pytest.mark.parametrize("is_there_before", [True, False])
@pytest.mark.parametrize(("limit", "sizes"), [("MAX_ANSWER", [250_000]), ("MAX_WATCHED", [60_000] * 3)])
async def test_a_cluster_that_sends_too_much_is_refused_until_it_sends_less(
    box, spoke, monkeypatch, limit, sizes, is_there_before
):
    monkeypatch.setattr(f"kopfstand.cache.remote.{limit}", 150_000)

    @(app := Operator("reader")).reconcile(
        Widget, reads=[Remote(Only(V1ServiceAccount, labels={"big": "yes"}))]
    )
    async def reconcile(obj, ctx):
        return WidgetStatus(size=len(await (await ctx.cluster("spoke")).list(V1ServiceAccount)))

    await box.run(app)
    if not is_there_before:
        await box.ready(await box.apply(widget()))
    big = []
    for number, size in enumerate(sizes):
        metadata = {"name": f"a{number}", "labels": {"big": "yes"}, "annotations": {"text": "x" * size}}
        big.append(await spoke.apply(V1ServiceAccount(metadata=metadata)))
    obj = await box.not_ready(await box.apply(widget()), "ClusterTooLarge")
    await spoke.client.delete(big[0])
    assert (await box.ready(obj)).status.size == len(sizes) - 1


async def test_a_name_that_no_url_can_hold_is_not_recorded(box, spoke):
    await box.run(spreading())
    await box.not_ready(await box.apply(widget(names=["spoke/50%"])), "UsageError")
    await remove(box, await box.ready(await box.apply(widget(names=["spoke/a"])), timeout=5))


@pytest.mark.parametrize("is_kept", [False, True])
async def test_a_kubeconfig_that_is_a_child_stays_as_long_as_children_behind_it(box, spoke, is_kept):
    @(app := Operator("copier")).reconcile(Widget, owns=[V1Secret, Remote(V1ConfigMap)], reads=[V1Secret])
    async def reconcile(obj, ctx):
        if obj.spec.size:
            await ctx.apply(V1Secret(data=(await ctx.get(V1Secret, "spoke")).data))
            await (await ctx.cluster("w")).apply(V1ConfigMap(), keep=is_kept)

    await box.run(app)
    await box.ready(await box.apply(widget()))
    obj = await box.ready(await box.apply(widget(size=0)))
    assert ("w" in [each.metadata.name for each in await box.client.list(V1Secret, box.namespace)]) == is_kept
    await box.restart()
    await remove(box, await box.ready(obj))
    assert await spoke.client.list(V1ConfigMap, box.namespace) == []
