"""What an earlier release stored opens whole."""

import pytest
from kubernetes_asyncio.client import V1ConfigMap

from tests.support import etcd, pages
from tests.support.stored import stored, stored_operator
from tests.support.widgets import Widget


async def restore(box, format, namespace):
    await box.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    for path, obj in stored(format).items():
        if obj["metadata"]["namespace"] == namespace:
            etcd.store(box.cluster, path, obj)


@pytest.mark.parametrize(("format", "namespace"), [(1, "stored"), (2, "stored-2")])
async def test_the_first_start_writes_nothing_and_prune_and_cleanup_work(box, format, namespace):
    await restore(box, format, namespace)
    await box.run(stored_operator(cleaned := []), namespaces=[namespace])
    await box.idle()
    assert box.writes == []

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
