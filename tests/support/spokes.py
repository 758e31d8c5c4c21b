"""An operator that puts ConfigMaps into other clusters, and the kubeconfigs that lead there."""

from kubernetes_asyncio.client import V1ConfigMap, V1Secret

from kopfstand import Operator, Remote, Settings
from kopfstand.controlplane.cluster import connection_of, user_of
from kopfstand.controlplane.plane import kubeconfig_for
from tests.support.widgets import Widget


def spreading(protect_data=False, **options):
    """Each of a Widget's names is like "secret/child"."""
    app = Operator("spreader", settings=Settings(protect_data=protect_data, backoff_max=1))

    @app.reconcile(Widget, owns=[Remote(V1ConfigMap)])
    async def reconcile(obj, ctx):
        for secret, name in (each.split("/") for each in obj.spec.names):
            child = V1ConfigMap(metadata={"name": name}, data={"mode": obj.spec.mode})
            await (await ctx.cluster(secret)).apply(child, **options)

    return app


def kubeconfig(cluster, user=None, **where):
    return kubeconfig_for(connection_of(cluster) | where, user or user_of(cluster), "default")


async def put_secret(box, name, text):
    return await box.apply(V1Secret(metadata={"name": name}, string_data={"kubeconfig": text}))


async def contents(box):
    return {
        each.metadata.name: each.data["mode"]
        for each in await box.client.list(V1ConfigMap, box.namespace, labels="!kopfstand.dev/record-of")
    }
