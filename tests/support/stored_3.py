"""The operator that left `stored_format_3.json`. It has every sort of child and mark, and a workflow.

The file has the objects of two clusters, the things in the cloud, and the address of the second cluster.
The namespace `protected` was written with `protect_data=True`, and `unprotected` without. In `crashed`, the
operator was stopped between a Job and its record, and in the middle of a `create`.
"""

import secrets
from typing import ClassVar

from kubernetes_asyncio import client as k8s

from kopfstand import Anywhere, External, Operator, Remote
from tests.support.widgets import Widget, WidgetStatus
from tests.support.workloads import claim, job, workload


def stored_operator(cloud):
    """`cloud` has the mode of each thing, by its token and its region."""

    class Bucket(External[str]):
        holds_data = True
        settles_in: ClassVar[float] = 0
        region: str = "eu"
        mode: str = ""

        async def find(self, ctx):
            return cloud.get(f"{ctx.token} {self.region}")

        async def create(self, ctx):
            return cloud.setdefault(f"{ctx.token} {self.region}", self.mode)

        async def update(self, ctx, found):
            cloud[f"{ctx.token} {self.region}"] = self.mode
            return self.mode

        async def delete(self, ctx, found):
            del cloud[f"{ctx.token} {self.region}"]

    def server(version, replicas):
        return workload(container={"image": f"db:{version}"}, replicas=replicas)

    async def upgrade(run, ctx):
        if run.previous:
            await run.call("measure", lambda: {"rows": 3})
            await run.apply("stop", server(run.previous, 0))
            for step in ("backup", "migrate"):
                stated = job(args=[step])
                stated["spec"]["ttlSecondsAfterFinished"] = 3600
                await run.job(step, stated)

    async def state_everything(obj, ctx):
        for name, options in (("initial", {"initial": ["data.a"]}), ("never", {"update": "never"})):
            await ctx.apply(
                k8s.V1Secret(metadata={"name": name}, string_data={"a": secrets.token_hex()}), **options
            )
        await ctx.apply(k8s.V1Secret(metadata={"name": "plain"}, string_data={"a": "é"}))
        await ctx.apply(k8s.V1ConfigMap(metadata={"name": "adopted"}), adopt=True)
        await ctx.apply(
            k8s.V1ServiceAccount(image_pull_secrets=[{"name": "ours"}]), shared=["imagePullSecrets"]
        )
        for name, options in (("plain", {}), ("kept", {"keep": True}), ("orphan", {"orphan": True})):
            await ctx.apply(k8s.V1ConfigMap(metadata={"name": name}, data={"a": name}), **options)
            await ctx.apply(Bucket(name=name, mode="private"), **options)
        await ctx.apply(Bucket(name="moved", region=f"region-{obj.spec.size}"), keep=True)
        away = {"name": obj.metadata.namespace, "namespace": "elsewhere"}
        await ctx.apply(k8s.V1ConfigMap(metadata=away))
        await (await ctx.cluster("spoke")).apply(k8s.V1ConfigMap(metadata={"name": "remote"}))

    app = Operator("stored")
    owns = [
        k8s.V1ConfigMap,
        k8s.V1Secret,
        k8s.V1ServiceAccount,
        k8s.V1PersistentVolumeClaim,
        k8s.V1Deployment,
    ]
    owns += [k8s.V1Job, Bucket, Anywhere(k8s.V1ConfigMap, namespaces=["elsewhere"]), Remote(k8s.V1ConfigMap)]

    @app.reconcile(Widget, owns=owns, labels="!left")
    async def reconcile(obj, ctx):
        for name in obj.spec.names:
            await ctx.apply(claim(name))
            await ctx.apply(Bucket(name=name))
        if obj.spec.mode == "everything":
            await state_everything(obj, ctx)
        if obj.spec.mode == "workflow":
            version = await ctx.workflow(upgrade, obj.spec.size)
            await ctx.apply(server(version, 2), initial=["spec.replicas"])
        return WidgetStatus(size=obj.spec.size)

    return app
