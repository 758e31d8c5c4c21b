"""A real kube-apiserver and etcd, on loopback."""

import contextlib
import http.client
import itertools
import json
import secrets
import shutil
import ssl
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from kopfstand.controlplane.binaries import ControlPlaneError, program
from kopfstand.controlplane.cluster import Cluster
from kopfstand.controlplane.processes import Server, free_ports
from kopfstand.controlplane.roles import aggregated
from kopfstand.model.json import Json

_START_TIMEOUT = 90.0
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}],
}


class ControlPlane(Cluster):
    """A real kube-apiserver and etcd on loopback, which run for the length of a `with` block.

    It enforces RBAC, keeps an audit log, and runs no pods. Its Services get loopback addresses, so a test can
    listen on one in place of the pods.

    Args:
        version: The Kubernetes version, like "1.34".
        controllers: Also run the controllers that collect garbage and finish deleting namespaces.
        flags: Further flags for kube-apiserver.
    """

    def __init__(
        self, *, version: str | None = None, controllers: bool = False, flags: Sequence[str] = ()
    ) -> None:
        self._version, self._controllers, self._flags = version, controllers, flags
        self._servers: dict[str, Server] = {}

    def __enter__(self) -> Self:
        program("kube-apiserver", self._version)
        self._folder = Path(tempfile.mkdtemp(prefix="kopfstand-"))
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self._servers:
            self._servers.popitem()[1].kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    def stop(self) -> None:
        """Kill the API server, as in an outage. `restart` brings it back with its objects."""
        if server := self._servers.pop("kube-apiserver", None):
            server.kill()

    def restart(self) -> None:
        """Kill the API server and start it again.

        Objects survive, but connections and watch history do not.
        """
        self.stop()
        self._start_api_server()
        # Left running, the collector would back off for minutes after a few restarts.
        if controllers := self._servers.pop("kube-controller-manager", None):
            controllers.kill()
            self.start_controllers()

    def start_controllers(self) -> None:
        """Start the controllers now.

        The garbage collector looks for new kinds only every 30 s, so it is quicker to start it after your
        CRDs.
        """
        self._launch(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--controllers=garbagecollector,namespace",
            "--leader-elect=false",
            "--bind-address=127.0.0.1",
            "--secure-port=0",
        )

    def audit(self) -> list[Json]:
        """Return every request so far, as the entries of the audit log."""
        return audit_entries(self)

    def _start(self) -> None:
        folder = self._folder
        self._port, self._etcd_port, peer_port = free_ports(3)
        self._token = secrets.token_hex(16)
        self.kubeconfig = folder / "kubeconfig"
        # The server signs these itself, for 127.0.0.1.
        self._certificate, self._key = folder / "apiserver.crt", folder / "apiserver.key"
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        (folder / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": str(self._certificate),
        }
        self.kubeconfig.write_text(kubeconfig_for(cluster, {"token": self._token}, "default"))

        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{peer_port}"
        self._launch(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        )
        self._start_api_server()
        self._fill_roles()
        if self._controllers:
            self.start_controllers()

    def _start_api_server(self) -> None:
        folder = self._folder
        self._launch(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--cert-dir={folder}",
            f"--secure-port={self._port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.77.0.0/24",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            # No controller makes the `default` accounts that this plugin would demand of each pod.
            "--disable-admission-plugins=ServiceAccount",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={self._key}",
            f"--service-account-signing-key-file={self._key}",
            f"--audit-policy-file={folder / 'audit.json'}",
            f"--audit-log-path={folder / 'audit.log'}",
            "--audit-log-maxsize=100000",
            *self._flags,
        )
        deadline = time.monotonic() + _START_TIMEOUT
        while not (self._answers("/readyz") and self._answers("/api/v1/namespaces/default")):
            failed = next((server for server in self._servers.values() if server.exited), None)
            if failed or time.monotonic() > deadline:
                server = failed or self._servers["kube-apiserver"]
                raise ControlPlaneError(f"{server.name} did not start. Its log ends:\n{server.last_words()}")
            time.sleep(0.1)

    def _launch(self, name: str, *flags: str) -> None:
        self._servers[name] = Server([program(name, self._version), *flags], self._folder / f"{name}.log")

    def _fill_roles(self) -> None:
        path = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
        for role in aggregated(json.loads(self._request("GET", path))["items"]):
            self._request("PUT", f"{path}/{role['metadata']['name']}", role)

    def _answers(self, path: str) -> bool:
        try:
            self._request("GET", path, timeout=2)
        except (OSError, http.client.HTTPException, ControlPlaneError):
            return False
        return True

    def _request(self, method: str, path: str, body: Json | None = None, timeout: float = 30) -> bytes:
        tls = ssl.create_default_context(cafile=self._certificate)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        connection = http.client.HTTPSConnection("127.0.0.1", self._port, context=tls, timeout=timeout)
        with contextlib.closing(connection):
            connection.request(method, path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            if response.status != 200:
                raise ControlPlaneError(f"the API server answered {method} {path} with {response.status}")
            return response.read()


def audit_entries(plane: ControlPlane, containing: str = "") -> list[Json]:
    """The entries of its audit log that have this text somewhere. The others are not even parsed."""
    wanted = containing.encode()
    with (plane._folder / "audit.log").open("rb") as log:
        # A line without its line break is still being written, so the log ends there for now.
        lines = itertools.takewhile(lambda line: line.endswith(b"\n"), log)
        return [json.loads(line) for line in lines if wanted in line]


def serving_certificate(plane: ControlPlane) -> tuple[Path, Path]:
    """A certificate and key that are good for any server on 127.0.0.1."""
    return plane._certificate, plane._key


def copy_serving_certificate(plane: ControlPlane, folder: Path) -> Path:
    """Put that pair into `folder` as the webhook server expects it, and return the certificate's path."""
    shutil.copy(plane._key, folder / "tls.key")
    return Path(shutil.copy(plane._certificate, folder / "tls.crt"))


def operator_environment(plane: ControlPlane, kubeconfig: Path) -> dict[str, str]:
    """The environment of an operator's process that must use `kubeconfig`, and no other cluster."""
    # Inside a pod, a client could prefer that cluster to the kubeconfig.
    inherited = {k: v for k, v in plane.environment().items() if not k.startswith("KUBERNETES_SERVICE_")}
    return inherited | {"KUBECONFIG": str(kubeconfig)}


def kubeconfig_for(cluster: Json, user: Json, namespace: str) -> str:
    """The text of a kubeconfig with one context."""
    context = {"cluster": "kopfstand", "user": "kopfstand", "namespace": namespace}
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "kopfstand", "cluster": cluster}],
            "users": [{"name": "kopfstand", "user": user}],
            "contexts": [{"name": "kopfstand", "context": context}],
            "current-context": "kopfstand",
        }
    )
