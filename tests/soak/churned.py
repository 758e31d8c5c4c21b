"""The operator under soak. Its status says which incarnation of the object it was computed from."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import Operator
from tests.support.widgets import Widget, WidgetStatus

app = Operator("soak")


@contextlib.asynccontextmanager
async def on_record(obj):
    """Note when a pass ran, on a clock that all processes share. It lasts long enough to meet another."""
    started = time.monotonic()
    try:
        await asyncio.sleep(0.02)
        yield
    finally:
        with Path(os.environ["SOAK_PASSES"]).open("a") as record:
            record.write(f"{obj.metadata.uid} {started} {time.monotonic()}\n")


@app.reconcile(Widget, owns=[V1ConfigMap])
async def reconcile(obj, ctx):
    async with on_record(obj):
        data = {"size": str(obj.spec.size), "generation": str(obj.metadata.generation)}
        for name in obj.spec.names:
            await ctx.apply(V1ConfigMap(metadata={"name": name}, data=data))
    return WidgetStatus(size=obj.spec.size, text=obj.metadata.uid)


@app.cleanup(Widget)
async def cleanup(obj, ctx):
    async with on_record(obj):
        pass
