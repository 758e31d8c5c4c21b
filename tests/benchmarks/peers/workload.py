"""The usual operator: a ConfigMap, a Service and a Deployment for each object, built as a user would."""

import hashlib
import os

from kubernetes_asyncio import client as k8s

from kopfstand import Operator
from tests.benchmarks.peers.sample import Sample, SampleStatus

EVERY = float(os.environ.get("BENCH_EVERY", 0)) or None

app = Operator("bench")


@app.reconcile(Sample, owns=[k8s.V1ConfigMap, k8s.V1Service, k8s.V1Deployment], every=EVERY)
async def reconcile(sample, ctx):
    digest, labels = hashlib.sha256(sample.spec.payload.encode()).hexdigest(), {"app": sample.metadata.name}
    await ctx.apply(k8s.V1ConfigMap(data={"payload": sample.spec.payload}))
    # It is headless, since the embedded server has addresses for only 254 Services.
    service = k8s.V1ServiceSpec(cluster_ip="None", selector=labels, ports=[k8s.V1ServicePort(port=80)])
    await ctx.apply(k8s.V1Service(spec=service))
    container = k8s.V1Container(
        name="app",
        image="app:1",
        ports=[k8s.V1ContainerPort(container_port=80)],
        env=[k8s.V1EnvVar(name="DIGEST", value=digest)],
    )
    pod = k8s.V1PodTemplateSpec(
        metadata=k8s.V1ObjectMeta(labels=labels), spec=k8s.V1PodSpec(containers=[container])
    )
    selector = k8s.V1LabelSelector(match_labels=labels)
    await ctx.apply(k8s.V1Deployment(spec=k8s.V1DeploymentSpec(replicas=1, selector=selector, template=pod)))
    return SampleStatus(digest=digest)
