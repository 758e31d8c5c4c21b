"""The images and their charts under a real kubelet."""

import asyncio
import contextlib
import json

import pytest

from kopfstand import Invalid
from kopfstand.testing import until
from kopfstand_ingress import IngressGateway
from tests.support.ingress import prefix, root, route
from tests.support.pod_calls import FINAL, HARMLESS, PROBE, SERVER
from tests.support.pods import container, is_ready, pod
from tests.support.process import ROOT

LONG = 540
RESTRICTED = "pod-security.kubernetes.io/enforce=restricted"
# An emulated processor is many times slower than a real one.
SLOW = (
    "--set=probes.startup.failureThreshold=300,probes.startup.timeoutSeconds=20",
    "--set=probes.liveness.timeoutSeconds=30,probes.readiness.timeoutSeconds=30,webhook.timeoutSeconds=30",
    "--set=settings.leaseDuration=120,settings.leaseRenewDeadline=90,settings.leaseRetryPeriod=5",
)
WAIT = "--wait", f"--timeout={LONG}s"


def restricted(cluster, namespace):
    cluster.run("kubectl", "create", "namespace", namespace)
    cluster.run("kubectl", "label", "namespace", namespace, RESTRICTED)


async def pods_in(sandbox, namespace):
    """The pods that are not on their way out, by name. None of them may ever have been restarted."""
    pods = await sandbox.client.list("pods", namespace)
    assert not any(c["restartCount"] for pod in pods for c in pod["status"].get("containerStatuses", ()))
    return {pod["metadata"]["name"]: pod for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def complaints(cluster, namespace, pod):
    lines = [json.loads(line) for line in cluster.run("kubectl", "logs", "-n", namespace, pod).splitlines()]
    assert lines
    return [line for line in lines if line["severity"] in ("error", "fatal")]


async def page_at(cluster, address, path, host="any"):
    """What a server in the guest answers."""
    reader, writer = await asyncio.open_connection("127.0.0.1", cluster.proxy_port)
    with contextlib.closing(writer):
        writer.write(f"CONNECT {address} HTTP/1.0\r\n\r\n".encode())
        await reader.readuntil(b"\r\n\r\n")
        writer.write(f"GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n".encode())
        return (await reader.read()).decode()


async def test_the_ingress_operator_is_upgraded_from_the_last_release_and_goes_on_routing(sandbox, folder):
    cluster = sandbox.cluster
    restricted(cluster, "ingress")
    cluster.run("kubectl", "label", "namespace", sandbox.namespace, RESTRICTED)
    image = "--set=image.repository=localhost/ingress,image.tag=old,replicas=1"
    cluster.run(
        "helm", "install", "ingress", folder / "old/deploy/chart", "-n", "ingress", image, *SLOW, *WAIT
    )

    [operator] = (await pods_in(sandbox, "ingress")).values()
    backend = {
        "name": "web",
        "image": "localhost/ingress:old",
        "command": ["python3", "-m", "http.server", "-d", "/venv", "8000"],
        "securityContext": operator["spec"]["containers"][0]["securityContext"],
    }
    head = {"apiVersion": "v1", "metadata": {"name": "web", "labels": {"run": "web"}}}
    spec = {"containers": [backend], "securityContext": operator["spec"]["securityContext"]}
    await sandbox.apply(head | {"kind": "Pod", "spec": spec})
    spec = {"selector": {"run": "web"}, "ports": [{"port": 80, "targetPort": 8000}]}
    await sandbox.apply(head | {"kind": "Service", "spec": spec})
    spec = {"serviceType": "ClusterIP", "image": "localhost/traefik:1", "replicas": 1}
    await sandbox.ready(await sandbox.apply(IngressGateway(metadata={"name": "edge"}, spec=spec)), LONG)
    address = (await sandbox.client.get("services", "edge"))["spec"]["clusterIP"]

    async def publish(name):
        async def is_served():
            return "home = " in await page_at(cluster, f"{address}:80", "/pyvenv.cfg", f"{name}.example.com")

        await sandbox.ready(await sandbox.apply(root(name)), LONG)
        await until(is_served, lambda: f"{name} is not served", LONG)

    await publish("before")
    workloads = (await pods_in(sandbox, sandbox.namespace)).keys()

    upgrade = "upgrade", "ingress", ROOT / "deploy/chart", "-n", "ingress", "--reset-then-reuse-values"
    cluster.run("helm", *upgrade, "--set=image.tag=new", *WAIT)
    cluster.run(
        "kubectl",
        "wait",
        "--for=delete",
        "-n",
        "ingress",
        f"pod/{operator['metadata']['name']}",
        "--timeout=3m",
    )
    with pytest.raises(Invalid, match="start the path with /"):
        await sandbox.apply(root("bad", routes=[route(prefix("api"))]))
    await publish("after")
    assert (await pods_in(sandbox, sandbox.namespace)).keys() == workloads

    [(name, pod)] = (await pods_in(sandbox, "ingress")).items()
    assert pod["spec"]["containers"][0]["image"].endswith(":new") and not complaints(cluster, "ingress", name)
    metrics = await page_at(cluster, f"{pod['status']['podIP']}:8080", "/metrics")
    assert "controller_runtime_webhook_requests_total{" in metrics
    cluster.run("helm", "uninstall", "ingress", "-n", "ingress")


async def test_a_new_project_runs_in_shards_and_outlives_a_deleted_pod(sandbox, folder):
    cluster = sandbox.cluster
    restricted(cluster, "page")
    values = "--set=image.repository=localhost/page,image.tag=new,settings.shards=4"
    cluster.run("helm", "install", "page", folder / "page/chart", "-n", "page", values, *SLOW, *WAIT)

    async def publish(message):
        head = {"apiVersion": "page.example.com/v1alpha1", "kind": "Page", "spec": {"message": message}}
        for page in [await sandbox.apply(head | {"metadata": {"name": f"p{n}"}}) for n in range(16)]:
            await sandbox.ready(page, LONG)
            assert (await sandbox.client.get("configmaps", page["metadata"]["name"]))["data"] == head["spec"]

    async def is_even():
        leases = [
            each
            for each in await sandbox.client.list("leases", "page")
            if "-shard-" in each["metadata"]["name"]
        ]
        holders = [lease["spec"].get("holderIdentity") or "" for lease in leases]
        return [sum(pod in holder for holder in holders) for pod in await pods_in(sandbox, "page")] == [2, 2]

    await until(is_even, lambda: "the two pods do not hold two shards each", LONG)
    await publish("first")

    cluster.run("kubectl", "delete", "pod", "-n", "page", min(await pods_in(sandbox, "page")))
    await publish("second")
    await until(is_even, lambda: "the new pod does not get its shards", LONG)
    await publish("third")
    assert not any(complaints(cluster, "page", name) for name in await pods_in(sandbox, "page"))


@pytest.mark.parametrize("checks", [(*HARMLESS, FINAL[0]), FINAL[1:]], ids=["harmless", "dying"])
async def test_the_calls_on_pods_work_with_a_real_kubelet(sandbox, checks):
    main = container(SERVER, image="localhost/ingress:old", **PROBE)
    live = await sandbox.wait(
        await sandbox.apply(pod("p", main, terminationGracePeriodSeconds=2)), is_ready, LONG
    )
    for check in checks:
        await check(sandbox, live)
