"""What an earlier release stored opens whole."""

import json

from kubernetes_asyncio.client import V1ConfigMap

from tests.support import etcd
from tests.support.stored import STORED, stored_operator
from tests.support.widgets import Widget


async def test_the_first_start_writes_nothing_and_prune_and_cleanup_work(box):
    await box.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "stored"}})
    for path, obj in json.loads(STORED.read_text()).items():
        etcd.store(box.cluster, path, obj)
    await box.run(stored_operator(cleaned := []), namespaces=["stored"])
    await box.idle()
    assert box.writes == []

    obj = await box.client.patch(
        Widget(metadata={"name": "w", "namespace": "stored"}), {"spec": {"names": ["a"]}}
    )
    await box.ready(obj)
    assert [child.metadata.name for child in await box.client.list(V1ConfigMap, "stored")] == ["a", "kept"]
    await box.client.delete(obj)
    await box.gone(obj)
    assert cleaned == ["w"]
