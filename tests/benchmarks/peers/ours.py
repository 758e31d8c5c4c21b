"""Kopfstand. BENCH_WITH=children or secrets adds that."""

import hashlib
import os

from kubernetes_asyncio.client import V1ConfigMap, V1Secret

from kopfstand import Model, Operator, Resource, Status

WITH = os.environ.get("BENCH_WITH")


class SampleSpec(Model):
    payload: str


class SampleStatus(Status):
    digest: str | None = None


class Sample(Resource[SampleSpec, SampleStatus], api="bench.example.com/v1"):
    pass


app = Operator("bench")


@app.reconcile(Sample, owns=[V1ConfigMap] * (WITH == "children"), reads=[V1Secret] * (WITH == "secrets"))
async def reconcile(sample, ctx):
    digest = hashlib.sha256(sample.spec.payload.encode()).hexdigest()
    for suffix in "ab" * (WITH == "children"):
        await ctx.apply(
            V1ConfigMap(metadata={"name": sample.metadata.name + suffix}, data={"digest": digest})
        )
    return SampleStatus(digest=digest)
