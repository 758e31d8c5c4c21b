"""Each object has a ConfigMap in the cluster that the Secret of its own name leads to."""

import hashlib

from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import Operator, Remote
from tests.benchmarks.peers.sample import Sample, SampleStatus

app = Operator("bench")


@app.reconcile(Sample, owns=[Remote(V1ConfigMap)])
async def reconcile(sample, ctx):
    await (await ctx.cluster(sample.metadata.name)).apply(V1ConfigMap())
    return SampleStatus(digest=hashlib.sha256(sample.spec.payload.encode()).hexdigest())
