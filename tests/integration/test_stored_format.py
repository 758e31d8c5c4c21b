"""What an earlier release stored opens whole."""

import json

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Deployment

from kopfstand.controlplane.cluster import connection_of
from kopfstand.manifests.crd.definition import crd_of
from kopfstand.model.names import digest
from kopfstand.testing.sandbox import close
from tests.support import etcd, pages, stored_3
from tests.support.stored import stored, stored_operator
from tests.support.widgets import Widget


async def restore(box, format, namespace):
    await box.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    for path, obj in stored(format).items():
        if obj["metadata"]["namespace"] == namespace:
            etcd.store(box.cluster, path, obj)


@pytest.mark.parametrize(("format", "namespace"), [(1, "stored"), (2, "stored-2")])
async def test_the_first_start_only_marks_the_secret_and_prune_and_cleanup_work(box, format, namespace):
    await restore(box, format, namespace)
    await box.run(stored_operator(cleaned := []), namespaces=[namespace])
    await box.idle()
    assert box.writes == [f"PATCH /api/v1/namespaces/{namespace}/secrets/w"]

    obj = await box.client.patch(
        Widget(metadata={"name": "w", "namespace": namespace}), {"spec": {"names": ["a"]}}
    )
    await box.ready(obj)
    assert [child.metadata.name for child in await box.client.list(V1ConfigMap, namespace)] == ["a", "kept"]
    await box.client.delete(obj)
    await box.gone(obj)
    assert cleaned == ["w"]


async def test_what_a_conversion_of_format_2_has_kept_comes_back(own):
    await restore(own, 2, "converted")
    release = pages.loaded(pages.RELEASES["both"], "stored.example.com")
    await own.run(release["app"], namespaces=["converted"])
    await own.idle()
    assert own.writes == []
    old = await own.client.get(release["OldPage"], "p", "converted")
    assert (old.spec.title, old.spec.legacy, old.status.shown) == ("Home", "kept", "Home")


@pytest.fixture
async def format_3(own, second_plane, monkeypatch):
    """Restores a namespace of format 3 and starts its operator. Returns the cloud and the second cluster."""
    frozen, address = stored(3), connection_of(second_plane)["server"].encode()
    # The record has a digest of the second cluster's address, whose port is another one now.
    monkeypatch.setattr(
        "kopfstand.cache.remote.digest",
        lambda data, length: digest(frozen["address"].encode() if data == address else data, length),
    )

    async def start(namespace):
        own.namespace = namespace
        await own.install(crd_of(Widget, judged=True))
        await own.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        for plane, objects in ((own.cluster, frozen["hub"]), (second_plane, frozen["spoke"])):
            for path, obj in objects.items():
                if namespace in path.split("/") or obj["kind"] == "Namespace":
                    etcd.store(plane, path, obj)
        spoke = await own.add_cluster("spoke", second_plane)
        await own.run(stored_3.stored_operator(frozen["cloud"]))
        await own.idle()
        return frozen["cloud"], spoke

    yield start
    await close(own)


def named(name, namespace):
    return Widget(metadata={"name": name, "namespace": namespace})


async def test_format_3_opens_with_no_write_and_its_run_and_its_holds_go_on(own, format_3):
    cloud, spoke = await format_3("protected")
    assert own.writes == []
    held = (await own.ready(named("w", "protected"))).status.condition("DeletionHeld").message
    assert "Bucket dropped" in held and "PersistentVolumeClaim protected/dropped" in held

    await own.finish_step(run := named("run", "protected"), "migrate")
    assert (await own.ready(run)).status.size == 2
    assert (await own.client.get(V1Deployment, "run", "protected")).spec.replicas == 2
    assert len(await own.client.list("v1/PersistentVolumeClaim", "protected")) == 3

    before = len(cloud)
    await own.client.delete(obj := await own.ready(named("w", "protected")))
    await own.gone(obj)
    # Of its seven buckets, only the orphan stays.
    assert len(cloud) == before - 6
    assert not await spoke.client.list(V1ConfigMap, "protected")
    assert not await own.client.list(V1ConfigMap, "elsewhere")


async def test_format_3_without_protection_gets_only_the_marks_of_protection(own, format_3):
    await format_3("unprotected")
    written = {write.partition("/unprotected/")[2] for write in own.writes}
    assert written == {"configmaps/adopted", "secrets/initial", "secrets/never", "secrets/plain"}
    assert len(own.writes) == len(written)
    marks = {}
    for kind, name in (each.split("/") for each in written):
        live, frozen = (
            await own.client.get(kind, name, "unprotected"),
            stored(3)["hub"][f"{kind}/unprotected/{name}"],
        )
        marks[name] = live["metadata"]["annotations"].pop("kopfstand.dev/data")
        assert (live["data"], live["metadata"]["annotations"]) == (
            frozen["data"],
            frozen["metadata"]["annotations"],
        )
    assert marks == {"adopted": "adopted", "initial": "generated", "never": "generated", "plain": "none"}


async def test_what_a_crash_has_left_in_format_3_is_finished_and_not_made_twice(own, format_3):
    cloud, _ = await format_3("crashed")
    await own.ready(named("w", "crashed"))
    assert cloud == stored(3)["cloud"]
    [job] = await own.client.list("batch/v1/Job", "crashed")
    assert job["metadata"]["uid"] in json.dumps(stored(3)["hub"]) and not job["spec"]["suspend"]
