"""What Kubernetes leaves undone for claims, rollouts and Jobs, with its real controllers."""

import pytest
from kubernetes_asyncio import client as k8s

from kopfstand import Operator
from kopfstand.host.operator import declarations_of
from kopfstand.testing import until
from tests.support.killing import reviving
from tests.support.pods import claim, container, service, stateful_set
from tests.support.widgets import Widget, widget
from tests.support.workloads import job, roll_out, workload

QUICK_TO_STOP = "import signal, os, time; signal.signal(15, lambda *_: os._exit(0)); time.sleep(9999)"
OWNS = (
    k8s.V1StatefulSet,
    k8s.V1Deployment,
    k8s.V1PersistentVolumeClaim,
    k8s.V1ConfigMap,
    k8s.V1Service,
    k8s.V1Job,
)


def stating(children, waits=False, **options):
    @(app := Operator("careful")).reconcile(Widget, owns=OWNS)
    async def reconcile(obj, ctx):
        for child in children(obj.spec):
            live = await ctx.apply(child, **options)
            if waits:
                ctx.require_ready(live)

    return app


@pytest.mark.parametrize("update", ["apply", "recreate"])
async def test_a_grown_template_reaches_every_claim_through_a_crash_at_each_write(pods, update):
    def children(spec):
        return [stateful_set("s", container(QUICK_TO_STOP), len(spec.names), f"{spec.size}Gi")]

    await pods.run(app := stating(children, waits=True, update=update))
    for names in (["a", "b", "c"], ["a", "b"]):
        await pods.ready(await pods.apply(widget(names=names, size=4)), 60)
    async with reviving(await pods._prepare(declarations_of(app), None, True, None, {})):
        await pods.ready(await pods.apply(widget(names=["a", "b"], size=6)), 60)
        claims = await pods.client.list("pvc", pods.namespace)
    assert [each["spec"]["resources"]["requests"]["storage"] for each in claims] == ["6Gi"] * 3
    assert [each["status"]["capacity"]["storage"] for each in claims[:2]] == ["6Gi"] * 2


async def test_a_claim_that_another_has_grown_is_not_cut_back(pods):
    await pods.run(stating(lambda spec: [claim("c", f"{spec.size}Gi")], waits=True))
    obj = await pods.ready(await pods.apply(widget(size=4)))
    await pods.client.patch(claim("c"), {"spec": {"resources": {"requests": {"storage": "50Gi"}}}})
    for size, expected in ((5, "50Gi"), (60, "60Gi")):
        await pods.ready(await pods.apply(widget(size=size)))
        assert (await pods.client.get("pvc", "c"))["status"]["capacity"]["storage"] == expected
    await pods.assert_converges(obj)


async def test_a_revert_replaces_the_pod_that_the_bad_revision_has_left(pods):
    def children(spec):
        probe = {"exec": {"command": ["python3", "-c", spec.mode]}, "periodSeconds": 1}
        return [stateful_set("s", container(QUICK_TO_STOP, readinessProbe=probe))]

    async def is_broken():
        return "raise" in str([each["spec"] for each in await pods.client.list("pods", pods.namespace)])

    await pods.run(stating(children, waits=True))
    await pods.ready(await pods.apply(widget(mode="pass")), 60)
    await pods.apply(widget(mode="raise"))
    await until(is_broken)
    await pods.ready(await pods.apply(widget(mode="pass")), 60)
    assert not await is_broken()


async def test_what_old_pods_need_goes_when_the_rollout_is_over_and_the_rest_at_once(box):
    def children(spec):
        uses = {"envFrom": [{"configMapRef": {"name": f"used-{spec.size}"}}]}
        maps = [k8s.V1ConfigMap(metadata={"name": f"{name}-{spec.size}"}) for name in ("used", "other")]
        return [*maps, workload(container=uses, replicas=1)]

    async def names():
        await box.idle()
        found = await box.client.list("configmaps", box.namespace, labels="!kopfstand.dev/record-of")
        return [each["metadata"]["name"] for each in found]

    await box.run(stating(children))
    for size in (1, 2, 3):
        await box.ready(await box.apply(widget(size=size)))
    await box.restart()
    assert await names() == ["other-3", "used-1", "used-2", "used-3"]
    await roll_out(box, "w")
    assert await names() == ["other-3", "used-3"]
    await box.assert_converges(widget())


async def test_a_renamed_service_gets_the_port_of_the_old_one(own):
    def children(spec):
        return [service(spec.mode, 80, type="NodePort", ports=[{"port": 80, "nodePort": 30080}])]

    await own.run(stating(children))
    for name in ("web", "front"):
        await own.ready(await own.apply(widget(mode=name)), 10)
    assert [each["metadata"]["name"] for each in await own.client.list("svc", own.namespace)] == [
        "front",
        "kubernetes",
    ]


async def test_a_job_gets_its_ttl_only_when_it_is_no_longer_stated(box):
    (stated := job())["spec"]["ttlSecondsAfterFinished"] = 5
    await box.run(stating(lambda spec: [stated] * spec.size, keep=True))
    for size, ttl in ((1, None), (0, 5)):
        await box.assert_converges(await box.apply(widget(size=size)))
        assert (await box.client.get(k8s.V1Job, "w")).spec.ttl_seconds_after_finished == ttl
