"""A plain kopf operator with children, a delete handler and a timer, and its port."""

from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1PersistentVolumeClaim

from kopfstand import Operator
from tests.support.widgets import Widget, WidgetStatus
from tests.support.workloads import workload

PLAIN_KOPF = """
import pathlib
from tests.support.shops import server

async def put(owner, child, **options):
    kopf.adopt(child, owner, strict=True, nested=None)
    async with Client() as client:
        try:
            await client.create(child, manager="shop-client")
        except AlreadyExists:
            await client.patch(child, child, manager="shop-client")

@kopf.on.startup()
def configure(settings, **_):
    # If a deletion meets a timer at work, kopf looks again only after this long. Its default is 60 s.
    settings.background.cancellation_polling = 0.2

@kopf.on.create("widgets.test.example.com")
@kopf.on.update("widgets.test.example.com")
async def provide(body, name, spec, **_):
    await put(body, server(spec["size"]) | {"metadata": {"name": name}})
    for suffix in ("", "-surplus"):
        data = {"size": str(spec["size"]), "revoked": "yes"}
        head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name + suffix}}
        await put(body, head | {"data": data})

@kopf.timer("widgets.test.example.com", interval=0.3)
async def tick(patch, **_):
    patch.status["phase"] = "Ticking"

@kopf.on.delete("widgets.test.example.com")
async def leave(name, **_):
    (pathlib.Path(__file__).parent / f"{name}.cleaned").touch()
"""


def server(size):
    return workload(
        container={"env": [{"name": "ZONE", "value": "a"}], "ports": [{"containerPort": 80}]}, replicas=size
    )


def port(folder=None, **options):
    app = Operator("shops", **options)

    @app.reconcile(Widget, owns=[V1ConfigMap, V1Deployment, V1PersistentVolumeClaim])
    async def provide(obj, ctx):
        await ctx.apply(server(obj.spec.size))
        await ctx.apply(V1ConfigMap(data={"size": str(obj.spec.size)}))
        return WidgetStatus(size=obj.spec.size)

    @app.cleanup(Widget)
    async def leave(obj, ctx):
        (folder / f"{obj.metadata.name}.cleaned").touch()

    return app
