"""How long the Valkey example takes to fail over."""

import tempfile
import time
from pathlib import Path

from kubernetes_asyncio import client as k8s

from examples.valkey import caches
from examples.valkey.test_caches import cache, control_plane, writing
from kopfstand import Operator
from kopfstand.testing import until
from kopfstand.testing.sandbox import opened


def with_a_workflow():
    """The example, but a change of `storage` starts a workflow that waits for ever."""
    app = Operator("valkey")

    async def wait(run, ctx):
        await run.wait("approval", lambda: not run.previous)

    @app.reconcile(caches.Cache, owns=[k8s.V1Secret, k8s.V1PersistentVolumeClaim, k8s.V1Pod])
    async def provide(obj, ctx):
        await ctx.workflow(wait, obj.spec.storage)
        return await caches.provide(obj, ctx)

    reads = [k8s.V1Pod, k8s.V1Secret]
    app.reconcile(caches.Cache, name="failover", owns=[k8s.V1Service], reads=reads, every=1)(caches.failover)
    return app


async def failover():
    """The seconds from the primary's death to an acknowledged write, while a workflow waits."""
    with control_plane() as plane, tempfile.TemporaryDirectory() as folder:
        async with opened(plane, Path(folder)) as box:
            await box.run(with_a_workflow())
            await box.ready(await box.apply(cache()), 60)
            await box.not_ready(await box.apply(cache(storage="2Gi")), "WorkflowRunning")
            async with writing(box) as writer:
                # Frozen, it neither closes its connections nor is restarted in place, as when its node dies.
                await box.freeze_pod("c-0")
                started = time.monotonic()
                count = len(writer.acknowledged)
                await until(lambda: len(writer.acknowledged) > count + 1)
                return {"wall": time.monotonic() - started}
