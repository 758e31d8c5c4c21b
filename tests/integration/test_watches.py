"""Each watch is synced or failing by itself, and is reopened or listed again only for a reason."""

import asyncio

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1ResourceQuota

from kopfstand import Client, Operator, Settings
from kopfstand.controlplane.processes import free_ports
from kopfstand.host.operator import declarations_of
from kopfstand.testing import ControlPlane, Sandbox, until
from kopfstand.testing.running import Running
from tests.support import etcd
from tests.support.effort import one_quick
from tests.support.process import http_get, in_batches, until_status
from tests.support.proxy import Proxy
from tests.support.widgets import Widget, WidgetStatus, widget


def operator(calls=None):
    app = Operator("watcher")

    @app.reconcile(Widget, owns=[V1ConfigMap], reads=[Widget])
    async def reconcile(obj, ctx):
        if calls is not None:
            calls.append(obj.metadata.name)
        if obj.spec.mode == "census":
            await ctx.list(Widget, all_namespaces=True, status=False)
        for name in obj.spec.names:
            await ctx.apply(V1ConfigMap(metadata={"name": name}))
        return WidgetStatus(size=obj.spec.size)

    return app


def watches(proxy, since=0):
    return [path for _, _, path in proxy.seen[since:] if "watch=true" in path]


@pytest.mark.parametrize("noticed", one_quick("break", "outage"))
async def test_after_etcd_is_restored_it_lists_again(tmp_path, noticed):
    with ControlPlane() as plane:
        await (proxy := Proxy(plane)).start()
        async with Client(plane.kubeconfig) as client:
            box = Sandbox(plane, client, "default", tmp_path)
            await box.install(Widget)
            await box.apply(widget())
            await asyncio.to_thread(etcd.back_up, plane, tmp_path / "backup")
            kubeconfig = proxy.kubeconfig(tmp_path / "config", "default")
            await (running := Running(declarations_of(operator()), Settings(), kubeconfig, [])).start()
            await in_batches(lambda n: box.apply(V1ConfigMap(metadata={"name": f"n{n}"})), range(300))
            await box.ready(await box.apply(widget(size=2)))

            # A process that is paused throughout sees no outage, but only one broken watch.
            restored = asyncio.Event()
            if noticed == "outage":
                proxy.refuse(503)
                await until(lambda: len(proxy.refused) >= 4)
            else:
                proxy.fault = lambda request: hold(restored)
            await asyncio.to_thread(etcd.restore, plane, tmp_path / "backup")
            # It has the generation of the edit that was lost.
            edited = await box.apply(widget(size=3))
            await client.list(V1ConfigMap)
            proxy.fault = None
            restored.set()
            await box.wait(edited, lambda live: live.status and live.status.size == 3)
            await box.ready(await box.apply(widget("new")))
            await running.stop()
        await proxy.stop()


async def hold(event):
    await event.wait()


async def two_namespaces(box, app, **settings):
    """The second one then loses its Role, as it does when it is deleted."""
    other = f"{box.namespace}-2"
    await box.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other}})
    await box.run(app, namespaces=[box.namespace, other], **settings)
    role = await box.client.get("roles", f"watcher.{box.namespace}", other)
    await box.client.patch(role, {"rules": []})

    async def is_denied():
        user = f"system:serviceaccount:{box.namespace}:watcher"
        asked = {"namespace": other, "verb": "list", "group": "test.example.com", "resource": "widgets"}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
        answer = await box.client.create(review | {"spec": {"user": user, "resourceAttributes": asked}})
        return not answer["status"]["allowed"]

    await until(is_denied)
    return other, role


async def test_a_denied_namespace_stops_no_other_also_after_a_restart(box):
    port = free_ports(1)[0]
    other, role = await two_namespaces(box, operator(), http_port=port)
    waiting = await box.apply(Widget(metadata={"name": "w", "namespace": other}, spec={"size": 2}))
    await box.restart()
    await box.ready(await box.apply(widget(mode="census", names=["a"])))
    status, text = await http_get(port, "/readyz")
    assert status == 200 and f"widgets.test.example.com in {other}: " in text

    await box.client.patch(role, {"rules": role["rules"]})
    await box.ready(waiting)


async def test_a_list_that_lacks_a_namespace_prunes_nothing_until_that_is_back(box):
    other, role = await two_namespaces(box, operator(), backoff_min=300)
    await box.ready(await box.apply(widget(mode="census", names=["a"])))
    await box.restart()
    obj = await box.not_ready(await box.apply(widget(mode="census")), "PruneDeferred")
    assert other in obj.status.condition("Ready").message
    child = await box.client.get(V1ConfigMap, "a")

    await box.client.patch(role, {"rules": role["rules"]})
    await box.gone(child)


async def test_objects_over_a_quota_reopen_no_watch(box, proxy, run_behind):
    quota = await box.apply(V1ResourceQuota(metadata={"name": "q"}, spec={"hard": {"configmaps": "0"}}))
    used = {"hard": {"configmaps": "0"}, "used": {"configmaps": "0"}}
    await box.client.patch(quota, {"status": used}, subresource="status")
    await run_behind(operator(calls := []), backoff_min=0.25, backoff_max=0.25)
    since = len(proxy.seen)
    await box.not_ready(await box.apply(widget(names=["a"])))
    # That many retries outlast the five seconds for which a new watch is left alone in any case.
    await until(lambda: len(calls) > 32)
    assert watches(proxy, since) == []


async def test_a_refused_write_reopens_the_watch_so_that_revoked_rights_show(box):
    port = free_ports(1)[0]
    await box.run(operator(), http_port=port, watch_timeout=600, backoff_max=1)
    role = await box.client.get("roles", f"watcher.{box.namespace}")
    await box.client.patch(role, {"rules": []})
    await until(lambda: is_refused(box))
    await box.apply(widget())
    assert "forbidden" in await until_status(port, "/readyz", 503, timeout=30)


async def is_refused(box):
    attributes = {"namespace": box.namespace, "verb": "list", "resource": "configmaps"}
    spec = {"user": f"system:serviceaccount:{box.namespace}:watcher", "resourceAttributes": attributes}
    head = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
    return not (await box.client.create(head | {"spec": spec}))["status"]["allowed"]


async def test_what_failed_for_want_of_rights_runs_at_once_when_they_are_back(box):
    port = free_ports(1)[0]
    await box.run(operator(calls := []), http_port=port, watch_timeout=5, backoff_min=300)
    role = await box.client.get("roles", f"watcher.{box.namespace}")
    await box.client.patch(role, {"rules": []})
    await until(lambda: is_refused(box))
    obj = await box.apply(widget())
    await until(lambda: calls)
    await until_status(port, "/readyz", 503)
    await box.client.patch(role, {"rules": role["rules"]})
    await box.ready(obj)


@pytest.mark.parametrize("code", [429, 503])
async def test_what_an_outage_failed_runs_at_once_afterwards_though_no_watch_broke(
    box, proxy, run_behind, code
):
    await run_behind(operator(calls := []), backoff_min=300, watch_timeout=600)
    proxy.refuse(code, when=lambda request: request.method == "PATCH", cut=False, **{"Retry-After": "6"})
    objects = [await box.apply(widget(f"w{number}")) for number in range(20)]
    await until(lambda: len(proxy.refused) >= 20)
    proxy.fault = None
    await asyncio.gather(*map(box.ready, objects))
    assert len(calls) <= 42


async def test_a_watch_that_neither_answers_nor_fails_makes_it_dead(box, tmp_path):
    async def swallow(request, send):
        if request.max_silence and stuck:
            await asyncio.Event().wait()
        return await send(request)

    port, stuck = free_ports(1)[0], False
    settings = Settings(http_port=port, watch_timeout=1, request_timeout=1)
    running = Running(
        declarations_of(operator()), settings, box.cluster.kubeconfig, [box.namespace], [swallow]
    )
    await running.start()
    assert (await http_get(port, "/healthz"))[0] == 200
    stuck = True
    assert "is stuck" in await until_status(port, "/healthz", 503, timeout=30)
    await running.stop()
