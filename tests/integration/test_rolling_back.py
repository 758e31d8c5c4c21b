"""Going back to an earlier release, or to the operator that was replaced, loses no field."""

import asyncio

import pytest
from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import Model, Operator, Predecessor, Resource, Status
from kopfstand.testing import until
from tests.support.admission import is_refused
from tests.support.audit import events
from tests.support.charts import chart_of
from tests.support.widgets import Widget, fresh_group, widget

SOURCE = """
class Spec(Model):
    FIELDS

class Mirror(Resource[Spec], api="rollback.example.com/v1"): ...

app = Operator("mirrors")

@app.reconcile(Mirror)
async def reconcile(obj, ctx): ...
"""


async def test_upgrade_rollback_and_upgrade_keep_every_field(own, tmp_path, helm_version):
    def helm(*words):
        return asyncio.to_thread(own.cluster.run, "helm", *words)

    async def upgrade(fields):
        await helm(
            "upgrade", "--install", "m", chart_of(own.cluster, tmp_path, SOURCE.replace("FIELDS", fields))
        )

    async def is_guarded():
        narrow = {"metadata": {"annotations": {"kopfstand.dev/release": "0", "kopfstand.dev/fields": "v1"}}}
        try:
            await own.client.patch(crd, narrow, dry_run=True)
        except Exception as error:
            return "would erase" in str(error)

    for fields in ("a: int = 0", "a: int = 0; excluded: list[str] = []"):
        await upgrade(fields)
    crd = await own.client.get("crd", "mirrors.rollback.example.com")
    await until(is_guarded)
    spec = {"a": 1, "excluded": ["kube-system"]}
    obj = await own.apply(
        {"apiVersion": "rollback.example.com/v1", "kind": "Mirror", "metadata": {"name": "m"}, "spec": spec}
    )
    with pytest.raises(Exception, match=r"v1\.spec\.excluded"):
        await helm("rollback", "m", "1")
    await own.client.patch(obj, {"status": {"observedGeneration": 1}}, subresource="status")
    await upgrade(fields)
    assert (await own.client.get("mirrors", "m"))["spec"] == spec
    # An upgrade may drop a field on purpose.
    await upgrade("a: int = 0")


async def test_an_object_with_fields_that_the_release_does_not_know_gets_a_warning(box):
    class Old(Model):
        a: int = 0

    class New(Old):
        excluded: list[str] = []

    api = f"{fresh_group()}/v1"

    class Mirror(Resource[Old], api=api): ...

    @(app := Operator("mirrors")).reconcile(Mirror)
    async def reconcile(obj, ctx): ...

    await box.run(app)

    class Mirror(Resource[New], api=api): ...

    await box.install(Mirror)
    obj = Mirror(metadata={"name": "m"}, spec={"excluded": ["a"]})

    async def has_new_schema():
        return not await is_refused(box, obj)

    await until(has_new_schema)
    await box.restart()
    obj = await box.ready(await box.apply(obj))
    assert obj.spec.excluded == ["a"]
    assert [
        said for _, reason, said in await events(box) if reason == "UnknownFields" and "spec.excluded" in said
    ]


async def test_the_status_of_a_predecessor_stays_and_can_be_read(box):
    class Ids(Status):
        id: str | None = None
        stale: str | None = None

    class Foo(Resource[Model, Ids], api=f"{fresh_group()}/v1"): ...

    @(app := Operator("foo", replaces=Predecessor.kopf())).reconcile(Foo)
    async def reconcile(obj, ctx):
        return Ids(id=ctx.predecessor_status.get("create_fn", {}).get("id"))

    await box.run(app)
    await box.stop()
    obj = await box.apply(Foo(metadata={"name": "a"}))
    left = {"create_fn": {"id": "bucket-1"}, "stale": "yes"}
    await box.client.patch(obj, {"status": left}, subresource="status", manager="kopf")
    await box.restart()
    obj = await box.assert_converges(obj)
    stored = await box.client.get(f"{obj.api_version}/Foo", "a")
    assert (obj.status.id, obj.status.stale, stored["status"]["create_fn"]) == (
        "bucket-1",
        None,
        left["create_fn"],
    )


async def test_what_the_switch_would_leave_in_silence_is_named(box):
    def replacing(**names):
        @(app := Operator("new", replaces=Predecessor.kopf(**names))).reconcile(Widget, owns=[V1ConfigMap])
        async def reconcile(obj, ctx): ...

        return app

    metadata = {"finalizers": [own := "old.example.com/own"]}
    obj = await box.client.patch(await box.apply(widget()), {"metadata": metadata}, manager="kopf")
    await box.client.delete(obj)
    await box.run(replacing())
    await box.idle()
    assert f'Predecessor.kopf(finalizer="{own}")' in str(await events(box))
    await box.run(replacing(finalizer=own))
    await box.gone(obj)
    assert "look for ConfigMap" in str(await events(box))
