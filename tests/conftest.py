import itertools

import pytest
from hypothesis import settings

from kopfstand import Client
from kopfstand.controlplane.binaries import fetched, program
from kopfstand.declarations.settings import Settings
from kopfstand.host.operator import declarations_of
from kopfstand.manifests.crd.definition import crd_of
from kopfstand.manifests.yaml import to_yaml
from kopfstand.testing import Cluster, ControlPlane, Sandbox
from kopfstand.testing.running import Running
from kopfstand.testing.sandbox import opened
from tests.support.effort import one_quick
from tests.support.pods import IMAGES
from tests.support.process import BIN, ROOT, Process
from tests.support.proxy import Proxy
from tests.support.widgets import Widget

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def spawn(tmp_path):
    """Starts a process that ends with the test. Its output is shown if the test fails."""
    started, numbers = [], itertools.count()

    def start(command, environment, cwd=None):
        started.append(Process(command, environment, tmp_path / f"process-{next(numbers)}.log", cwd))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        print(process.log)


@pytest.fixture
def kopf_run(cluster, spawn):
    def start(*arguments, **variables):
        variables = {name: str(value) for name, value in variables.items()}
        environment = (
            cluster.environment()
            | {"PYTHONPATH": str(ROOT), "KOPFSTAND_LEADER_ELECTION": "false"}
            | variables
        )
        return spawn([BIN / "kopf", "run", *arguments], environment)

    return start


@pytest.fixture
async def box(sandbox):
    """A sandbox in which Widgets can be made."""
    # It has the CRD that a reconciler would give it, as a change would make the server restart its storage.
    await sandbox.install(crd_of(Widget, judged=True))
    return sandbox


@pytest.fixture(scope="session")
def collecting_plane():
    with ControlPlane() as plane:
        plane.run("kubectl", "apply", "-f", "-", input=to_yaml(crd_of(Widget, judged=True)))
        plane.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
        plane.start_controllers()
        yield plane


@pytest.fixture
async def collected(collecting_plane, tmp_path):
    """A sandbox with the real garbage collector and namespace controller."""
    async with opened(collecting_plane, tmp_path) as box:
        yield box


@pytest.fixture
def start_controllers(collecting_plane, spawn):
    """Starts more of Kubernetes' own controllers beside the garbage collector, for the length of one test."""
    flags = ["--leader-elect=false", "--bind-address=127.0.0.1", "--secure-port=0"]
    command = [program("kube-controller-manager"), f"--kubeconfig={collecting_plane.kubeconfig}", *flags]
    return lambda names: spawn([*command, f"--controllers={names}"], collecting_plane.environment())


@pytest.fixture
async def proxy(cluster):
    proxy = Proxy(cluster)
    await proxy.start()
    yield proxy
    await proxy.stop()


@pytest.fixture
async def run_behind(proxy, box, tmp_path):
    """Runs an operator in this process, behind the proxy."""
    started = []

    async def start(app, user=None, **chosen):
        kubeconfig = proxy.kubeconfig(tmp_path / "proxied", box.namespace, user)
        settings = Settings(**{"drain_timeout": 0, "leader_election": False, **chosen})
        started.append(running := Running(declarations_of(app), settings, kubeconfig, [box.namespace]))
        await running.start()
        return running

    yield start
    for running in started:
        await running.stop()


@pytest.fixture(scope="session")
def second_plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
async def spoke(box, second_plane):
    """A sandbox on another cluster, to which the Secret `spoke` leads."""
    return await box.add_cluster("spoke", second_plane)


@pytest.fixture
async def own(tmp_path):
    """A sandbox on a control plane that no other test uses."""
    with ControlPlane() as plane:
        async with Client(plane.kubeconfig) as client:
            yield Sandbox(plane, client, "default", tmp_path)


@pytest.fixture(params=one_quick(4, 3), ids=["helm4", "helm3"])
def helm_version(request, monkeypatch):
    """Runs a test once with each major version of Helm."""
    if request.param == 3:
        folder, usual = fetched("helm-3", ["kubernetes-helm >=3.17,<4"]), Cluster.environment

        def environment(self):
            return usual(self) | {"PATH": f"{folder}:{usual(self)['PATH']}"}

        monkeypatch.setattr(Cluster, "environment", environment)
    return request.param


@pytest.fixture(scope="session")
def pods_plane():
    with ControlPlane(images=IMAGES) as plane:
        yield plane


@pytest.fixture
async def pods(pods_plane, tmp_path):
    """A sandbox with Kubernetes' own controllers, in which pods run."""
    async with opened(pods_plane, tmp_path) as box:
        yield box
