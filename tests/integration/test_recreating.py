"""`update="recreate"` deletes only for a changed intent, and only what the server cannot change."""

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Job, V1PersistentVolumeClaim, V1Secret, V1StatefulSet

from kopfstand import Operator
from kopfstand.testing import until
from tests.support import audit
from tests.support.admission import forbid, is_refused, mutating
from tests.support.widgets import Widget, verdict, widget
from tests.support.workloads import claim, job, workload


def operator(make, **options):
    app = Operator("recreating")

    @app.reconcile(Widget, owns=[V1ConfigMap, V1Job, V1PersistentVolumeClaim, V1Secret, V1StatefulSet])
    async def reconcile(obj, ctx):
        await ctx.apply(make(obj.spec), update="recreate", **options)

    return app


def sized(spec):
    return claim(size=f"{spec.size}Gi")


async def test_a_claim_that_someone_has_grown_stays_even_when_the_intent_changes_too(box):
    head = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": box.namespace}}
    await box.apply(head | {"provisioner": "example.com/none", "allowVolumeExpansion": True})
    await box.run(operator(lambda spec: claim(size=f"{spec.size}Gi", storageClassName=box.namespace)))
    obj = await box.ready(await box.apply(widget()))
    await box.make_workloads_ready()

    async def grow():
        return not await is_refused(box, claim("w", "5Gi", storageClassName=box.namespace))

    await until(grow)
    await box.client.patch(claim("w"), {"spec": {"resources": {"requests": {"storage": "5Gi"}}}})
    await box.make_workloads_ready()
    await box.ready(obj)
    await box.ready(await box.apply(widget(size=2)))
    assert (await box.client.get("pvc", "w"))["spec"]["resources"]["requests"] == {"storage": "5Gi"}
    assert not audit.deleted(box)


@pytest.mark.parametrize(
    ("options", "protect_data", "words"),
    [
        ({"orphan": True}, False, "orphan=True"),
        ({}, True, "is a PersistentVolumeClaim"),
        ({"keep": True}, True, "is a Pers"),
    ],
    ids=["orphan", "protected", "protected and kept"],
)
async def test_an_orphan_or_a_protected_child_is_not_made_anew(box, options, protect_data, words):
    await box.run(operator(sized, **options), protect_data=protect_data)
    await box.ready(await box.apply(widget()))
    obj = await box.not_ready(await box.apply(widget(size=2)), "Invalid")
    assert words in verdict(obj) and bool(obj.status.condition("DeletionHeld")) == (not options)
    assert not (await box.ready(await box.apply(widget()))).status.condition("DeletionHeld")
    assert not audit.deleted(box)


async def test_a_users_claim_is_not_deleted_to_adopt_it(box):
    await box.apply(claim("w", accessModes=["ReadWriteMany"]))
    await box.run(operator(sized, adopt=True))
    assert "not this owner's child" in verdict(await box.not_ready(await box.apply(widget()), "Invalid"))
    assert not audit.deleted(box)


@pytest.mark.parametrize("cls", [V1ConfigMap, V1Secret])
async def test_a_policy_that_calls_a_child_immutable_is_no_reason(box, cls):
    await box.run(operator(lambda spec: cls(metadata={"name": "immutable", "labels": {"a": str(spec.size)}})))
    await box.ready(await box.apply(widget()))
    validation = {"expression": "false", "message": "it is immutable and cannot be changed during the freeze"}
    await forbid(box, f"{cls.__name__[2:].lower()}s", "UPDATE", validation)
    await until(lambda: is_refused(box, cls(metadata={"name": "immutable", "labels": {"b": "c"}})))
    assert "freeze" in verdict(await box.not_ready(await box.apply(widget(size=2))))
    assert not audit.deleted(box)


async def test_a_job_that_a_webhook_rewrites_is_not_made_again_and_again(box):
    def rewrite(obj, operation):
        if operation == "CREATE":
            obj["metadata"]["annotations"] = {"team": "a"}
            obj["spec"]["template"]["spec"]["containers"][0]["image"] = "mirror/a"

    async with mutating(box, ["jobs"], rewrite):
        await box.run(operator(lambda spec: job()))
        for size in (1, 2, 3):
            await box.apply(widget(size=size))
            await box.idle()
    assert len(await box.client.list(V1Job, box.namespace)) == 1 and not audit.deleted(box)


@pytest.mark.parametrize("crashes", [False, True])
async def test_a_stateful_set_leaves_its_pods_and_claims_to_the_new_one(
    collected, start_controllers, crashes
):
    box = collected

    def stateful_set(spec):
        more = {
            "podManagementPolicy": "Parallel",
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        }
        return workload(
            "StatefulSet", volumeClaimTemplates=[claim("data", f"{spec.size}Gi")], replicas=2, **more
        )

    async def controlled_by(uid):
        found = [obj for kind in ("pods", "pvc") for obj in await box.client.list(kind, box.namespace)]
        owned = [o["metadata"] for o in found if uid in str(o["metadata"].get("ownerReferences"))]
        return len(owned) == 4 and {(each["uid"], each.get("deletionTimestamp")) for each in owned}

    start_controllers("statefulset,pvc-protection")
    await box.run(operator(stateful_set), protect_data=False)
    await box.ready(await box.apply(widget()))
    first = await box.client.get(V1StatefulSet, "w")
    before = await until(lambda: controlled_by(first.metadata.uid), timeout=60)
    if crashes:
        await box.client.patch(first, {"metadata": {"finalizers": ["example.com/slow"]}})
        await box.not_ready(await box.apply(widget(size=2)), "ChildTerminating")
        await box.stop()
        await box.wait(first, lambda live: live.metadata.finalizers == ["example.com/slow"])
        await box.client.patch(first, {"metadata": {"finalizers": None}})
        await box.restart()
    # Nothing binds the claims here, so they cannot grow.
    await box.not_ready(await box.apply(widget(size=2)), "ClaimGrowing")
    second = await box.client.get(V1StatefulSet, "w")
    assert second.spec.volume_claim_templates[0].spec.resources.requests == {"storage": "2Gi"}
    assert await until(lambda: controlled_by(second.metadata.uid), timeout=60) == before
