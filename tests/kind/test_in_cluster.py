"""The image and the chart on a cluster that runs pods. `make test-kind` runs this."""

import pytest
from kubernetes_asyncio.client import V1Service

from kopfstand import Invalid
from kopfstand.testing import until
from kopfstand_ingress import IngressGateway
from tests.support.ingress import prefix, root, route
from tests.support.process import ROOT


async def test_a_request_reaches_its_backend_through_a_gateway(sandbox):
    def kubectl(*words):
        return sandbox.cluster.run("kubectl", "-n", sandbox.namespace, *words)

    release = "ingress", ROOT / "deploy" / "chart", "-n", "ingress", "--create-namespace"
    sandbox.cluster.run("helm", "install", *release, "--set=image.tag=kind", "--wait", "--timeout=3m")

    # Our own image is the backend and the client too, since it is there and has Python.
    image = "--image=kopfstand-ingress:kind"
    kubectl("run", "web", image, "--command", "--", "python3", "-m", "http.server", "-d", "/venv", "8000")
    spec = {"selector": {"run": "web"}, "ports": [{"port": 80, "targetPort": 8000}]}
    await sandbox.apply(V1Service(metadata={"name": "web"}, spec=spec))
    with pytest.raises(Invalid, match="start the path with /"):
        await sandbox.apply(root("shop", routes=[route(prefix("api"))]))
    shop = await sandbox.ready(await sandbox.apply(root("shop")))
    gateway = IngressGateway(metadata={"name": "edge"}, spec={"serviceType": "ClusterIP"})
    await sandbox.ready(await sandbox.apply(gateway), timeout=300)
    shop = await sandbox.wait(shop, lambda live: live.status.load_balancer)

    kubectl("wait", "--for=condition=Ready", "pod/web", "--timeout=2m")
    ask = (
        "import http.client as h;"
        f"c = h.HTTPConnection('{shop.status.load_balancer.ingress[0].ip}', timeout=5);"
        "c.request('GET', '/pyvenv.cfg', headers={'Host': 'shop.example.com'}); print(c.getresponse().read())"
    )
    await until(lambda: "home = " in kubectl("exec", "web", "--", "sh", "-c", 'python3 -c "$0" || true', ask))
