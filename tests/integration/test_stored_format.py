"""What an earlier release stored opens whole."""

import asyncio
import json

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Deployment

from kopfstand.controlplane.cluster import connection_of
from kopfstand.host.operator import declarations_of
from kopfstand.manifests.crd.definition import crd_of
from kopfstand.model.names import digest
from kopfstand.testing.sandbox import close
from tests.support import etcd, pages, stored_3, stored_4
from tests.support.backups import erase
from tests.support.effort import one_quick
from tests.support.killing import Crashes
from tests.support.stored import stored, stored_operator
from tests.support.widgets import Widget


async def restore(box, format, namespace):
    await box.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    for path, obj in stored(format).items():
        if obj["metadata"]["namespace"] == namespace:
            etcd.store(box.cluster, path, obj)


async def upgrade(box, app, namespace, is_crashing, **settings):
    """Run `app` on what is stored, and check that it changes no content and leaves data with no reference.

    With `is_crashing`, it is killed after each of its writes.
    """

    async def contents():
        kinds = "secrets", "persistentvolumeclaims", "deployments"
        return [each for kind in kinds for each in await box.client.list(kind, namespace)]

    before = await contents()
    running = await box._prepare(declarations_of(app), [namespace], True, None, settings)
    crashes = Crashes(running, lambda what, moment: is_crashing and (what, moment) == ("write", "after"))
    await running.start()
    while True:
        idle = asyncio.create_task(box.idle())
        while not (has_crashed := crashes.has_crashed) and not idle.done():
            await asyncio.sleep(0.01)
        if not has_crashed:
            break
        idle.cancel()
        await crashes.revive()
    await idle
    assert bool(crashes.points) == is_crashing
    is_crashing = False
    for old, new in zip(before, await contents(), strict=True):
        assert all(old.get(part) == new.get(part) for part in ("data", "spec"))
        assert all(old["metadata"].get(part) == new["metadata"].get(part) for part in ("uid", "generation"))
        if new["kind"] == "PersistentVolumeClaim" or new["metadata"]["name"] in ("initial", "never"):
            assert "deletionTimestamp" in old["metadata"] or not new["metadata"].get("ownerReferences")
    assert not [write for write in box.writes if "/deployments/" in write]


@pytest.mark.parametrize("is_crashing", [False, True])
@pytest.mark.parametrize(("format", "namespace"), [(1, "stored"), (2, "stored-2")])
async def test_the_first_start_only_marks_data_and_prune_and_cleanup_work(
    own, format, namespace, is_crashing
):
    await restore(box := own, format, namespace)
    await upgrade(box, stored_operator(cleaned := []), namespace, is_crashing)
    assert f"PATCH /api/v1/namespaces/{namespace}/secrets/w" in box.writes

    obj = await box.client.patch(
        Widget(metadata={"name": "w", "namespace": namespace}), {"spec": {"names": ["a"]}}
    )
    await box.ready(obj)
    children = await box.client.list(V1ConfigMap, namespace, labels="!kopfstand.dev/record-of")
    assert [child.metadata.name for child in children] == ["a", "kept"]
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

    async def start(namespace, is_crashing=False):
        own.namespace = namespace
        await own.install(crd_of(Widget, judged=True))
        await own.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        for plane, objects in ((own.cluster, frozen["hub"]), (second_plane, frozen["spoke"])):
            for path, obj in objects.items():
                if namespace in path.split("/") or obj["kind"] == "Namespace":
                    etcd.store(plane, path, obj)
        spoke = await own.add_cluster("spoke", second_plane)
        await upgrade(own, stored_3.stored_operator(frozen["cloud"]), namespace, is_crashing)
        return frozen["cloud"], spoke

    yield start
    await close(own)


def named(name, namespace):
    return Widget(metadata={"name": name, "namespace": namespace})


@pytest.mark.parametrize("is_crashing", one_quick(False, True))
async def test_format_3_opens_and_its_run_and_its_holds_go_on(own, format_3, is_crashing):
    cloud, spoke = await format_3("protected", is_crashing)
    assert cloud == stored(3)["cloud"]
    held = (await own.ready(named("w", "protected"))).status.condition("DeletionHeld").message
    assert "Bucket dropped" in held and "PersistentVolumeClaim protected/dropped" in held

    await own.finish_step(run := named("run", "protected"), "migrate")
    assert (await own.ready(run)).status.size == 2
    assert (await own.client.get(V1Deployment, "run", "protected")).spec.replicas == 2
    assert len(await own.client.list("v1/PersistentVolumeClaim", "protected")) == 3

    before = len(cloud)
    await erase(own, await own.ready(named("w", "protected")))
    # Of its seven buckets, only the orphan stays.
    assert len(cloud) == before - 6
    assert not await spoke.client.list(V1ConfigMap, "protected")
    assert not await own.client.list(V1ConfigMap, "elsewhere")


async def test_format_3_without_protection_gets_the_marks_of_protection(own, format_3):
    await format_3("unprotected")
    written = {"configmaps/adopted", "secrets/initial", "secrets/never", "secrets/plain"}
    marks = {}
    for kind, name in (each.split("/") for each in written):
        live, frozen = (
            await own.client.get(kind, name, "unprotected"),
            stored(3)["hub"][f"{kind}/unprotected/{name}"],
        )
        marks[name] = live["metadata"]["annotations"].pop("kopfstand.dev/data")
        assert live["data"] == frozen["data"]
    assert marks == {"adopted": "adopted", "initial": "generated", "never": "generated", "plain": "none"}


async def test_what_a_crash_has_left_in_format_3_is_finished_and_not_made_twice(own, format_3):
    cloud, _ = await format_3("crashed")
    await own.ready(named("w", "crashed"))
    assert cloud == stored(3)["cloud"]
    [job] = await own.client.list("batch/v1/Job", "crashed")
    assert job["metadata"]["uid"] in json.dumps(stored(3)["hub"]) and not job["spec"]["suspend"]


async def test_format_4_opens_with_no_write_and_its_run_its_holds_and_its_kept_data_go_on(own):
    frozen, own.namespace = stored(4), "four"
    await own.install(crd_of(Widget, judged=True))
    await own.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "four"}})
    for path, obj in frozen["hub"].items():
        etcd.store(own.cluster, path, obj)
    await own.run(stored_4.stored_operator(cloud := frozen["cloud"]), namespaces=["four"])
    await own.idle()
    assert own.writes == []
    held = (await own.ready(named("w", "four"))).status.condition("DeletionHeld").message
    assert all(name in held for name in ("Bucket dropped", "four/w-dropped", "the key dropped"))

    await own.finish_step(run := named("run", "four"), "migrate")
    assert (await own.ready(run)).status.size == 2

    again = Widget(metadata={"name": "gone", "namespace": "four"}, spec={"names": ["a"]})
    await own.ready(await own.apply(again))
    secret = await own.client.get("secrets", "gone", "four")
    assert secret["data"] == frozen["hub"]["secrets/four/gone"]["data"] and cloud == stored(4)["cloud"]

    await erase(own, await own.ready(named("w", "four")))
    assert sorted(cloud.values()) == ["a", "a"]
    await close(own)
