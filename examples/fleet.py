"""Places an application on each of several clusters, and lists it in a catalogue at home."""

from kubernetes_asyncio import client as k8s

from kopfstand import Anywhere, Context, Model, NotReady, Operator, Remote, Resource, Status


class AppSpec(Model):
    image: str
    clusters: list[str] = []
    """The Secrets that have the kubeconfigs of the clusters to run in."""


class AppStatus(Status):
    running_in: list[str] | None = None


class App(Resource[AppSpec, AppStatus], api="fleet.example.com/v1"): ...


app = Operator("fleet")


@app.reconcile(App, owns=[Remote(k8s.V1Deployment), Anywhere(k8s.V1ConfigMap, namespaces=["catalogue"])])
async def place(obj: App, ctx: Context) -> AppStatus:
    entry = k8s.V1ObjectMeta(name=f"{obj.metadata.namespace}.{obj.metadata.name}", namespace="catalogue")
    await ctx.apply(k8s.V1ConfigMap(metadata=entry, data={"image": obj.spec.image}))
    running = []
    for name in obj.spec.clusters:
        try:
            cluster = await ctx.cluster(name)
            if ctx.require_ready(await cluster.apply(deployment(obj))):
                running.append(name)
        except NotReady as fault:  # One cluster's fault must not keep the others waiting.
            ctx.not_ready(fault.reason, fault.message)
    return AppStatus(running_in=running)


def deployment(obj: App) -> k8s.V1Deployment:
    labels = {"app": obj.metadata.name}
    pod = k8s.V1PodSpec(containers=[k8s.V1Container(name="app", image=obj.spec.image)])
    template = k8s.V1PodTemplateSpec(metadata=k8s.V1ObjectMeta(labels=labels), spec=pod)
    selector = k8s.V1LabelSelector(match_labels=labels)
    return k8s.V1Deployment(spec=k8s.V1DeploymentSpec(selector=selector, template=template))
