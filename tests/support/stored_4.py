"""The operator that left `stored_format_4.json`, with what format 4 has beyond format 3.

The file has the objects of the namespace `four`, and the things in the cloud. The Widget `w` has dropped a
claim, a bucket and a generated key. `run` is at its step `migrate`. `gone` was deleted, and left its data.
"""

import secrets
from typing import ClassVar

from kubernetes_asyncio import client as k8s

from kopfstand import External, Operator
from tests.support.widgets import Widget, WidgetStatus
from tests.support.workloads import claim, job, workload


def stored_operator(cloud):
    """`cloud` has the name of each bucket, by its id."""

    class Bucket(External[str]):
        holds_data = True
        settles_in: ClassVar[float] = 0

        async def find(self, ctx):
            return key if (key := ctx.last or f"id-{ctx.token}") in cloud else None

        async def create(self, ctx):
            cloud[f"id-{ctx.token}"] = self.name
            return f"id-{ctx.token}"

        async def delete(self, ctx, found):
            del cloud[found]

    async def upgrade(run, ctx):
        if run.previous:
            await run.wait("pause", seconds=0)
            for step in ("backup", "migrate"):
                await run.job(step, job(args=[step]))

    app = Operator("stored")
    owns = [k8s.V1ConfigMap, k8s.V1Secret, k8s.V1PersistentVolumeClaim, k8s.V1StatefulSet, k8s.V1Job, Bucket]

    @app.reconcile(Widget, owns=owns)
    async def reconcile(obj, ctx):
        owner, names = obj.metadata.name, obj.spec.names
        keys = {name: secrets.token_hex() for name in names}
        await ctx.apply(k8s.V1Secret(string_data=keys), initial=[f"data.{name}" for name in names])
        for name in names:
            await ctx.apply(claim(f"{owner}-{name}"), orphan=False if name == "goes" else None)
            await ctx.apply(Bucket(name=name))
        if obj.spec.mode == "everything":
            server = workload("StatefulSet")
            server["spec"]["volumeClaimTemplates"] = [
                {"metadata": {"name": "data"}, "spec": claim("")["spec"]}
            ]
            await ctx.apply(server)
            once = job(args=["once"])
            once["spec"]["ttlSecondsAfterFinished"] = 60
            await ctx.apply(once)
            members = [k8s.V1ConfigMap(metadata={"name": f"m{n}"}, data={"a": "1"}) for n in range(2)]
            await ctx.roll("members", members)
        return WidgetStatus(size=await ctx.workflow(upgrade, obj.spec.size))

    @app.reconcile(Widget, name="second", owns=[k8s.V1ServiceAccount])
    async def second(obj, ctx):
        await ctx.apply(k8s.V1ServiceAccount())
        return WidgetStatus(on=True)

    return app
