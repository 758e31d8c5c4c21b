"""The operator under soak. Its status says which incarnation of the object it was computed from."""

from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import Operator
from tests.support.widgets import Widget, WidgetStatus

app = Operator("soak")


@app.reconcile(Widget, owns=[V1ConfigMap])
async def reconcile(obj, ctx):
    for name in obj.spec.names:
        await ctx.apply(V1ConfigMap(metadata={"name": name}, data={"size": str(obj.spec.size)}))
    return WidgetStatus(size=obj.spec.size, text=obj.metadata.uid)


@app.cleanup(Widget)
async def cleanup(obj, ctx):
    pass
