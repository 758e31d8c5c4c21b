"""Nothing is deleted or taken because of what a version, a proxy or a lagging cache makes it look like."""

import asyncio
import contextlib

import pytest
from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import ApiError, Client, Operator, Unavailable
from kopfstand.testing import until
from tests.support import audit
from tests.support.widgets import Widget, variant, verdict, widget
from tests.support.workloads import autoscaler

HPA = "autoscaling/{}/HorizontalPodAutoscaler"


async def test_a_child_is_one_object_in_all_its_versions(box):
    def release(*versions):
        app = Operator("versions")

        @app.reconcile(Widget, owns=[HPA.format(version) for version in versions])
        async def reconcile(obj, ctx):
            if not obj.spec.mode:
                await ctx.apply(autoscaler(versions[-1]))

        return app

    await box.run(release("v1"))
    obj = await box.ready(await box.apply(widget()))
    await box.run(release("v1", "v2"))
    await box.idle()
    await box.restart()
    assert not audit.deleted(box)
    await box.assert_converges(obj)
    await box.ready(await box.apply(widget(mode="none")))
    assert audit.deleted(box) == ["w"]


@pytest.mark.parametrize("reach", ["everything", "the group", "the kind"])
async def test_a_proxys_404_is_an_outage_and_not_a_missing_kind(box, proxy, run_behind, reach):
    _, crd = variant()
    group, app, answers = crd["spec"]["group"], Operator("outage"), []

    @app.reconcile(Widget, owns=[V1ConfigMap], reads=[f"{group}/v1/Widget"], every=0.05)
    async def reconcile(obj, ctx):
        answers.append(ctx.serves(f"{group}/v1/Widget"))
        if answers[-1]:
            await ctx.apply(V1ConfigMap())

    await box.install(crd)
    running = await run_behind(app)
    await box.ready(await box.apply(widget()))
    part = {"everything": "/", "the group": f"/{group}/", "the kind": f"/{group}/v1/namespaces"}[reach]
    proxy.refuse(404, lambda request: part in request.path)
    await until(lambda: sum(f"/{group}/v1/namespaces" in path for path in proxy.refused) >= 3)
    proxy.fault = None
    await running.idle(30)
    assert all(answers) and not audit.deleted(box)


async def test_a_script_is_told_of_an_outage_too(box, proxy, tmp_path):
    proxy.refuse(404)
    async with Client(proxy.kubeconfig(tmp_path / "config", box.namespace)) as client:
        with pytest.raises(Unavailable):
            await client.get(V1ConfigMap, "any")


async def test_a_living_owners_orphan_is_not_taken_by_a_replica_whose_cache_lacks_that_owner(
    box, proxy, run_behind
):
    def install(name):
        app = Operator("clash")

        @app.reconcile(Widget, owns=[V1ConfigMap], when=lambda obj: obj.metadata.name == name)
        async def reconcile(obj, ctx):
            await started.wait()
            await ctx.apply(V1ConfigMap(metadata={"name": "shared"}, data={"of": name}), orphan=True)

        return app

    started = asyncio.Event()
    await box.apply(widget("second"))
    await run_behind(install("second"))
    proxy.silence_watches("widgets")
    await box.apply(widget("first"))
    first = await box.client.get(Widget, "first")
    marks = {
        "labels": {"kopfstand.dev/operator": "clash"},
        "annotations": {"kopfstand.dev/owner": first.metadata.uid},
    }
    await box.apply(V1ConfigMap(metadata={"name": "shared", **marks}, data={"of": "first"}))
    started.set()
    assert "/first" in verdict(await box.not_ready(widget("second"), "ChildNotOwned", timeout=10))


async def test_restoring_many_children_takes_one_list_of_their_owners(box):
    app = Operator("restored")

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        await ctx.apply(V1ConfigMap())

    for name in "abcdefgh":
        marks = {
            "labels": {"kopfstand.dev/operator": "restored"},
            "annotations": {"kopfstand.dev/owner": name},
        }
        await box.apply(V1ConfigMap(metadata={"name": name, **marks}))
        await box.apply(widget(name))
    await box.run(app)
    for name in "abcdefgh":
        await box.ready(widget(name))
    asked = [
        (each["verb"], each["objectRef"]["resource"]) for each in audit.requests(box.cluster, box.namespace)
    ]
    assert asked.count(("list", "widgets")) == 2


async def test_a_secret_that_could_not_be_fetched_is_no_reason_to_prune(box, proxy, run_behind):
    app, secret = Operator("fetching"), {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}}

    @app.reconcile(Widget, owns=["configmaps"], reads=["secrets"])
    async def reconcile(obj, ctx):
        with contextlib.suppress(ApiError):
            await ctx.get("secrets", "tls")
            await ctx.apply({"apiVersion": "v1", "kind": "ConfigMap"})

    await box.apply(secret)
    await run_behind(app)
    await box.ready(await box.apply(widget()))
    proxy.refuse(503, lambda request: request.path.endswith("/secrets/tls"), cut=False)
    await box.apply(secret | {"stringData": {"new": "value"}})
    await box.not_ready(widget(), "PruneDeferred", timeout=10)
    assert await box.client.get("configmaps", "w")
