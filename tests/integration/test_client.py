"""`Client` in a plain script."""

import asyncio

import pytest
from aiohttp import web
from kubernetes_asyncio.client import (
    V1ConfigMap,
    V1Deployment,
    V1Namespace,
    V1ObjectMeta,
    V1Secret,
    V1StatefulSet,
)

from kopfstand import (
    AlreadyExists,
    Client,
    Conflict,
    FieldConflict,
    Invalid,
    Model,
    NoSuchKind,
    NoSuchSubresource,
    NotFound,
    Resource,
    Status,
    Unavailable,
    UsageError,
    field_owners,
    from_dict,
    merge_patch,
    to_dict,
)
from kopfstand.testing import until
from tests.support import audit
from tests.support.process import in_batches
from tests.support.widgets import Widget, WidgetStatus, variant, widget


def workload(cls, replicas=1):
    labels = {"app": "x"}
    containers = [{"name": "a", "image": "a"}, {"name": "b", "image": "b"}]
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return cls(metadata={"name": "x"}, spec=spec)


FORMS = {
    "typed": (Widget, widget("x")),
    "built-in": (V1ConfigMap, V1ConfigMap(metadata=V1ObjectMeta(name="x"))),
    "dict": ("v1/ConfigMap", {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}}),
}


def labels_of(obj):
    return to_dict(obj)["metadata"].get("labels")


@pytest.mark.parametrize(("kind", "obj"), FORMS.values(), ids=FORMS)
async def test_each_verb_answers_in_the_form_that_it_was_given(box, kind, obj):
    client = box.client
    events = await client.watch(kind, box.namespace)
    created = await client.create(obj, manager="maker")
    assert type(created) is type(obj)
    with pytest.raises(AlreadyExists):
        await client.create(obj)

    assert labels_of(await client.patch(obj, {"metadata": {"labels": {"a": "1"}}})) == {"a": "1"}
    step = {"op": "add", "path": "/metadata/labels/b", "value": "2"}
    assert labels_of(await client.patch(obj, [step])) == {"a": "1", "b": "2"}
    with pytest.raises(Conflict):
        await client.update(created)
    live = await client.get(kind, "x")
    (live["metadata"]["labels"] if isinstance(live, dict) else live.metadata.labels).pop("a")
    assert labels_of(await client.update(live, manager="updater")) == {"b": "2"}

    assert [type(item) for item in await client.list(kind, box.namespace, labels={"b": "2"})] == [type(obj)]
    assert await client.list(kind, box.namespace, labels="b!=2") == []
    await client.delete(live)
    with pytest.raises(NotFound):
        await client.get(kind, "x")
    seen = [await asyncio.wait_for(anext(events), 30) for _ in range(5)]
    await events.aclose()
    assert [event.type for event in seen] == ["ADDED", "MODIFIED", "MODIFIED", "MODIFIED", "DELETED"]
    assert {type(event.object) for event in seen} == {type(obj)}


async def test_a_list_is_whole_across_pages(box):
    await in_batches(lambda n: box.apply(widget(f"w{n:03}")), range(120))
    names = [obj.metadata.name for obj in await box.client.list(Widget, box.namespace)]
    assert names == [f"w{n:03}" for n in range(120)]


async def test_a_get_and_update_keeps_what_the_model_does_not_know(box):
    class NarrowSpec(Model):
        size: int

    class Narrow(Resource[NarrowSpec, Status], api="test.example.com/v1", kind="Widget", external=True):
        pass

    await box.apply(widget(size=1, mode="kept", names=["a"]))
    narrow = await box.client.get(Narrow, "w")
    narrow.spec.size = 2
    await box.client.update(narrow)
    assert to_dict(await box.client.get(Widget, "w"))["spec"] == {"size": 2, "mode": "kept", "names": ["a"]}


async def test_strategic_and_computed_patches(box):
    before = await box.apply(workload(V1Deployment))
    body = {"spec": {"template": {"spec": {"containers": [{"name": "b", "image": "new"}]}}}}
    patched = await box.client.patch(before, body, type="strategic")
    assert [c.image for c in patched.spec.template.spec.containers] == ["a", "new"]

    after = from_dict(V1Deployment, to_dict(patched))
    after.spec.replicas = 4
    assert merge_patch(patched, after) == {"spec": {"replicas": 4}}
    assert (await box.client.patch(patched, merge_patch(patched, after))).spec.replicas == 4


async def test_apply_sends_only_what_was_set_and_forces_only_when_asked(box):
    await box.client.apply(widget(size=1), manager="one")
    obj = await box.client.apply(widget(mode="m"), manager="two")
    assert [o.field for o in field_owners(obj) if o.manager == "two"] == ["spec.mode"]
    with pytest.raises(FieldConflict):
        await box.client.apply(widget(size=2), manager="two")
    assert (await box.client.apply(widget(size=2), manager="two", force=True)).spec.size == 2


async def test_a_dry_run_answers_and_stores_nothing(box):
    obj = await box.apply(workload(V1Deployment))
    for client, flag in ((box.client, {"dry_run": True}), (box.client.dry_run(), {})):
        assert (await client.create(widget("new"), **flag)).metadata.uid
        assert (await client.apply(widget("new"), manager="m", **flag)).metadata.uid
        assert (await client.patch(obj, {"spec": {"replicas": 5}}, **flag)).spec.replicas == 5
        assert (await client.scale(obj, replicas=6, **flag)).replicas == 6
        edited = await client.get(V1Deployment, "x")
        edited.spec.replicas = 7
        assert (await client.update(edited, **flag)).spec.replicas == 7
        await client.delete(obj, **flag)
    assert to_dict(await box.client.get(V1Deployment, "x")) == to_dict(obj)
    assert await box.client.list(Widget, box.namespace) == []


async def test_status_is_written_through_its_subresource(box):
    client, obj = box.client, await box.apply(widget())
    obj.status = WidgetStatus(size=1)
    await client.update(obj, subresource="status")
    await client.patch(obj, {"status": {"text": "t"}}, subresource="status")
    await client.apply(Widget(metadata={"name": "w"}, status={"on": True}), manager="m", subresource="status")
    status = (await client.get(Widget, "w", subresource="status")).status
    assert (status.size, status.text, status.on) == (1, "t", True)


async def test_a_changed_status_in_a_main_write_is_refused_and_an_unchanged_one_is_not(box):
    client, obj = box.client, await box.apply(widget())
    obj = await client.patch(obj, {"status": {"size": 1}}, subresource="status")
    obj.spec.size = 2
    obj = await client.update(obj)
    as_dict = await client.update(to_dict(obj))

    obj.status.size = as_dict["status"]["size"] = 5
    attempts = [
        client.update(obj),
        client.update(as_dict),
        client.patch(obj, {"status": {"size": 5}}),
        client.patch(obj, [{"op": "replace", "path": "/status/size", "value": 5}]),
        client.create(Widget(metadata={"name": "new"}, status={"size": 5})),
        client.apply(Widget(metadata={"name": "w"}, status={"size": 5}), manager="m"),
    ]
    for attempt in attempts:
        with pytest.raises(UsageError, match="would drop the status"):
            await attempt


class PoolSpec(Model):
    replicas: int = 1


class PoolStatus(Status):
    replicas: int | None = None


class Pool(Resource[PoolSpec, PoolStatus], api="test.example.com/v1", scale=True):
    pass


@pytest.mark.parametrize(
    "obj", [workload(V1Deployment), workload(V1StatefulSet), Pool(metadata={"name": "x"})]
)
async def test_one_scale_client_serves_every_scalable_kind(box, obj):
    await box.install(Pool)
    obj = await box.apply(obj)
    assert (await box.client.scale(obj)).replicas == 1
    for replicas in (3, 0):
        assert (await box.client.scale(obj, replicas=replicas)).replicas == replicas
        assert (await box.client.get(type(obj), "x")).spec.replicas == replicas


async def test_errors_tell_object_subresource_and_kind_apart(box):
    missing_kind, _ = variant()
    with pytest.raises(NoSuchSubresource, match="configmaps has no scale subresource"):
        await box.client.scale(await box.apply(V1ConfigMap(metadata={"name": "x"})), replicas=1)
    with pytest.raises(NoSuchSubresource):
        await box.client.get(Widget, (await box.apply(widget())).metadata.name, subresource="scale")
    with pytest.raises(NotFound):
        await box.client.get(Widget, "absent", subresource="status")
    with pytest.raises(NoSuchKind, match="install its CRD"):
        await box.client.get(missing_kind, "w")


async def test_a_permanent_refusal_that_arrives_as_a_500_is_permanent(box):
    with pytest.raises(Invalid) as caught:
        await box.apply(to_dict(widget()) | {"spec": {"unknown": 1}})
    assert (caught.value.code, caught.value.permanent) == (500, True)


async def test_a_refused_secret_is_not_quoted(box):
    with pytest.raises(Invalid) as caught:
        await box.apply(V1Secret(metadata={"name": "s"}, data={"key": 987654321}))
    assert "987654321" not in str(caught.value)


@pytest.mark.parametrize("name", ["w/status", "..", "w%2Fstatus"])
async def test_a_name_cannot_reach_another_path(box, name):
    with pytest.raises(UsageError, match="is not a name"):
        await box.client.get(Widget, name)


@pytest.mark.parametrize("form", ["aggregated", "legacy"])
async def test_discovery_describes_subresources_despite_a_broken_group(box, proxy, tmp_path, form):
    async def legacy_and_broken(request):
        if request.path.startswith("/apis/batch/"):
            return web.Response(status=503, text="service unavailable")
        if request.path in ("/api", "/apis"):
            return web.json_response(text=box.cluster.run("kubectl", "get", "--raw", request.path))
        return None

    proxy.fault = legacy_and_broken if form == "legacy" else None
    async with Client(proxy.kubeconfig(tmp_path / "config", box.namespace)) as client:
        subresources = (await client.discover(V1Deployment)).subresources
        assert {name: (s.group, s.version, s.kind) for name, s in subresources.items()} == {
            "status": ("apps", "v1", "Deployment"),
            "scale": ("autoscaling", "v1", "Scale"),
        }
        assert not (await client.discover(V1Namespace)).namespaced
        assert any(path == "/apis/apps/v1" for _, _, path in proxy.seen) == (form == "legacy")

        asked = len(proxy.seen)
        assert (await client.discover("wg")).kind == "Widget"
        assert len(proxy.seen) == asked
        late, crd = variant()
        await box.install(crd)
        assert "status" in (await client.discover(late)).subresources


async def test_open_watches_do_not_starve_a_write(box):
    await box.apply(widget())
    watches = [box.client.watch(Widget, box.namespace) for _ in range(110)]
    await asyncio.wait_for(asyncio.gather(*map(anext, watches)), 60)
    waiting = asyncio.wait_for(asyncio.gather(*map(anext, watches)), 60)
    await until(
        lambda: (
            sum(e["verb"] == "watch" for e in audit.requests(box.cluster, box.namespace, "kopfstand")) >= 110
        )
    )
    await box.apply(widget(size=2))
    assert {event.object.spec.size for event in await waiting} == {2}
    await asyncio.gather(*(watch.aclose() for watch in watches))


async def test_a_request_that_gets_no_answer_times_out(box, proxy, tmp_path):
    proxy.black_hole()
    async with Client(proxy.kubeconfig(tmp_path / "config", box.namespace), timeout=0.3) as client:
        with pytest.raises(Unavailable, match="no answer in time"):
            await client.get(Widget, "w")


@pytest.mark.parametrize("saved", [lambda t: t.replace("\n", "\r\n"), lambda t: "\ufeff" + t])
async def test_a_kubeconfig_works_as_an_editor_saved_it(box, tmp_path, saved):
    path = tmp_path / "my config"
    path.write_bytes(saved(box.cluster.run("kubectl", "config", "view", "--raw")).encode())
    async with Client(path) as client:
        assert (await client.get(V1Namespace, "default")).metadata.name == "default"


async def test_what_a_write_returns_is_the_callers_own_to_change(sandbox):
    stated = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "mine"}}
    await sandbox.apply(stated)
    for _ in range(3):
        assert (await sandbox.apply(stated))["metadata"].pop("resourceVersion")
