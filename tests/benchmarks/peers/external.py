"""One `External` for each object. Its `find` blocks for 100 ms, and logs how many run at that moment."""

import hashlib
import os
import time
from pathlib import Path

from kopfstand import External, Operator
from tests.benchmarks.peers.sample import Sample, SampleStatus

FOLDER, finding = Path(os.environ["BENCH_FOLDER"]), set()


class Thing(External[str]):
    holds_data = True

    def find(self, ctx):
        finding.add(ctx.token)
        time.sleep(0.1)
        with (FOLDER / "finds").open("a") as log:
            log.write(f"{len(finding)}\n")
        finding.remove(ctx.token)
        return ctx.token if (FOLDER / ctx.token).exists() else None

    def create(self, ctx):
        (FOLDER / ctx.token).touch(exist_ok=False)
        return ctx.token

    def delete(self, ctx, found):
        (FOLDER / found).unlink()


app = Operator("bench")


@app.reconcile(Sample, owns=[Thing])
async def reconcile(sample, ctx):
    await ctx.apply(Thing())
    return SampleStatus(digest=hashlib.sha256(sample.spec.payload.encode()).hexdigest())
