"""What a platform team relies on: a webhook that locks nothing, and pods that upgrade and stop cleanly."""

import asyncio
import re
import subprocess
import sys

import pytest
import yaml

from kopfstand import ApiError, Client
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing import ControlPlane
from kopfstand.testing.waiting import until
from tests.support.charts import CHART
from tests.support.process import BIN, ROOT

pytestmark = pytest.mark.usefixtures("helm_version")
STAMPER = """
from kubernetes_asyncio.client import V1Node, V1Pod
from kopfstand import Operator
app = Operator("stamper")
@app.mutate(V1Pod)
async def stamp(pod, admission): ...
@app.validate(V1Node)
async def check(node, admission): ...
"""


def rendered(cluster, *flags):
    documents = yaml.safe_load_all(cluster.run("helm", "template", "r", CHART, *flags))
    return {
        (doc["kind"], doc["metadata"]["name"].removeprefix("r-kopfstand-ingress")): doc
        for doc in documents
        if doc
    }


async def test_with_no_replica_up_the_cluster_and_the_operator_can_still_start(tmp_path):
    (tmp_path / "stamper.py").write_text(STAMPER)
    with ControlPlane() as plane:
        plane.run(BIN / "kopfstand", "generate", tmp_path / "stamper.py", "--chart", tmp_path / "chart")
        values = f"--set=settings.webhookPort={free_ports(1)[0]},webhook.objectSelector.matchLabels.a=b"
        plane.run("helm", "install", "s", tmp_path / "chart", "-n", "ops", "--create-namespace", values)
        async with Client(plane.kubeconfig) as client:

            async def refused(kind, namespace=None, labels=(("a", "b"),)):
                metadata = {"name": "x", "namespace": namespace, "labels": dict(labels)}
                spec = {"containers": [{"name": "c", "image": "c"}]} if kind == "Pod" else {}
                try:
                    await client.create(
                        {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}, dry_run=True
                    )
                except ApiError as error:
                    assert "failed calling webhook" in str(error)
                    return True
                return False

            await until(lambda: refused("Pod", "default"), lambda: "the webhook is not called")
            await until(lambda: refused("Node"), lambda: "the webhook is not called")
            assert await asyncio.gather(refused("Pod", "ops"), refused("Pod", "kube-system")) == [
                False,
                False,
            ]
            assert not await refused("Pod", "default", labels=())
        kubelet = "--as=system:node:x", "--as-group=system:nodes", "--as-group=system:masters"
        node = "{apiVersion: v1, kind: Node, metadata: {name: x, labels: {a: b}}}"
        assert "created" in plane.run("kubectl", "create", *kubelet, "-f", "-", input="---\n" + node)


def test_an_upgrade_can_turn_leader_election_off_and_on():
    with ControlPlane() as plane:

        def upgrade(*values):
            plane.run("helm", "upgrade", "x", CHART, "--reset-values", *values)
            return yaml.safe_load(plane.run("kubectl", "get", "deploy", "-oyaml"))["items"][0]["spec"][
                "strategy"
            ]

        plane.run("helm", "install", "x", CHART)
        alone = "--set=replicas=1,settings.leaderElection=false"
        assert upgrade(alone) == {"type": "Recreate"}
        assert upgrade()["type"] == "RollingUpdate"


def test_probe_times_are_values_and_a_pod_outlasts_its_endpoint(cluster):
    values = "--set=probes.liveness.periodSeconds=33,webhook.shutdownDelaySeconds=7"
    pod = rendered(cluster, values)["Deployment", ""]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert container["livenessProbe"].items() >= {"periodSeconds": 33, "timeoutSeconds": 5}.items()
    assert container["lifecycle"] == {"preStop": {"sleep": {"seconds": 7}}}
    assert pod["terminationGracePeriodSeconds"] == 20 + 10 + 7
    assert container["securityContext"]["runAsGroup"] != 0


def test_cert_manager_renews_the_certificate_under_a_ca_that_stays(cluster):
    objects = rendered(cluster, "--set=webhook.certManager.enabled=true")
    authority = objects["Certificate", "-ca"]["spec"]
    assert authority["isCA"] and authority["privateKey"] == {"rotationPolicy": "Never"}
    assert objects["Issuer", "-ca"]["spec"] == {"ca": {"secretName": authority["secretName"]}}
    assert objects["Certificate", "-webhook"]["spec"]["issuerRef"]["name"] == "r-kopfstand-ingress-ca"


@pytest.mark.parametrize("dockerfile", ["Dockerfile", "operator/kopfstand/cli/project/Dockerfile.in"])
def test_an_images_bytecode_does_not_depend_on_file_times(tmp_path, dockerfile):
    (tmp_path / "module.py").write_text("x = 1")
    flags = re.search(r"RUN python3 (-m compileall .*?) /venv/lib", (ROOT / dockerfile).read_text())[1]
    subprocess.run([sys.executable, *flags.split(), tmp_path], check=True, timeout=60)
    [compiled] = tmp_path.glob("__pycache__/*.pyc")
    assert compiled.read_bytes()[4] & 1, "PEP 552's flag for hash-based bytecode"


def test_the_admin_role_has_its_rules_and_cannot_bind(cluster):
    rules = yaml.safe_load(cluster.run("kubectl", "get", "clusterrole/admin", "-oyaml"))["rules"]
    assert any("pods" in rule["resources"] and "get" in rule["verbs"] for rule in rules)
    assert any("rolebindings" in rule["resources"] for rule in rules)
    assert not any("bind" in rule["verbs"] for rule in rules)


def test_the_test_kit_imports_without_fcntl_as_on_windows():
    code = 'import subprocess, sys; sys.modules["fcntl"] = None; import kopfstand.testing.fixtures'
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


def test_manifests_are_rendered_with_the_helm_on_the_path(cluster, tmp_path):
    (tmp_path / "stamper.py").write_text(STAMPER)
    command = [BIN / "kopfstand", "generate", "stamper.py", "--chart", "chart", "--manifests", "all.yaml"]
    environment = cluster.environment() | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=120)
    assert "kind: Deployment" in (tmp_path / "all.yaml").read_text()
    assert not (tmp_path / "cache" / "kopfstand").exists()
