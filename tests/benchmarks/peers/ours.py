"""Kopfstand. BENCH_WITH adds `children`, `secrets` that it reads one of, `pods`, or 20 ms of `computing`."""

import hashlib
import os
import time

from kubernetes_asyncio.client import V1ConfigMap, V1Pod, V1Secret

import kopfstand
from tests.benchmarks.peers.sample import Sample, SampleStatus

WITH = os.environ.get("BENCH_WITH")


# Releases that are measured for comparison may lack `Only`.
READS = (
    [kopfstand.Only(V1Pod, labels={"bench": "yes"})] if WITH == "pods" else [V1Secret] * (WITH == "secrets")
)

app = kopfstand.Operator("bench")


@app.reconcile(Sample, owns=[V1ConfigMap] * (WITH == "children"), reads=READS)
async def reconcile(sample, ctx):
    payload = sample.spec.payload
    if WITH == "secrets" and (salt := await ctx.get(V1Secret, "salt")):
        payload += salt.data["salt"]
    if WITH == "pods":
        assert len(await ctx.list(V1Pod)) == 1
    if WITH == "computing":
        done = time.thread_time() + 0.02
        while time.thread_time() < done:
            hashlib.sha256(payload.encode()).digest()
    digest = hashlib.sha256(payload.encode()).hexdigest()
    for suffix in "ab" * (WITH == "children"):
        await ctx.apply(
            V1ConfigMap(metadata={"name": sample.metadata.name + suffix}, data={"digest": digest})
        )
    return SampleStatus(digest=digest)
