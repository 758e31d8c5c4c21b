"""Objects exactly as format version 1 left them in etcd. The file must never be regenerated."""

import json
from pathlib import Path

from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1Secret

from kopfstand import Operator
from tests.support import etcd
from tests.support.widgets import Widget, WidgetStatus
from tests.support.workloads import deployment

STORED = Path(__file__).with_name("stored_format_1.json")


def operator(cleaned):
    app = Operator("Stored Operator")

    @app.reconcile(Widget, owns=[V1ConfigMap, V1Deployment, V1Secret])
    async def reconcile(obj, ctx):
        for name in obj.spec.names:
            await ctx.apply(V1ConfigMap(metadata={"name": name}, data={"key": name}), keep=name == "kept")
        await ctx.apply(V1Secret(string_data={"password": "é"}))
        await ctx.apply(deployment(ports=[{"containerPort": 80}]) | {"metadata": {"labels": {"a": "b"}}})
        ctx.set_condition("Own", True, "Set")
        return WidgetStatus(size=obj.spec.size, ports=[{"name": "web"}])

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        cleaned.append(obj.metadata.name)

    return app


async def test_the_first_start_writes_nothing_and_prune_and_cleanup_work(box):
    await box.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "stored"}})
    for path, obj in json.loads(STORED.read_text()).items():
        etcd.store(box.cluster, path, obj)
    await box.run(operator(cleaned := []), namespaces=["stored"])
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
