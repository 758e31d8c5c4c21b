"""A real kube-apiserver and etcd, on loopback."""

import contextlib
import http.client
import itertools
import json
import os
import secrets
import shutil
import socket
import ssl
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from kopfstand.controlplane.binaries import ControlPlaneError, program
from kopfstand.controlplane.cluster import Cluster
from kopfstand.controlplane.pods import (
    CONTROLLERS,
    NODE_NAME,
    NodeConfig,
    checked_images,
    node_command,
    write_identity,
)
from kopfstand.controlplane.processes import Server, free_ports, remove_folder
from kopfstand.controlplane.roles import aggregated
from kopfstand.controlplane.subnet import claim_subnet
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

    It enforces RBAC, and keeps an audit log. Its Services get loopback addresses, so a test can listen on one
    in place of the pods.

    Args:
        version: The Kubernetes version, like "1.34".
        controllers: Also run the controllers that collect garbage and finish deleting namespaces.
        pods: Run those and the controllers of workloads, the scheduler, and a node.
        images: For each image whose containers shall be real processes, the folder of its programs. A name
            without a tag matches every tag. This implies `pods`.
        flags: Further flags for kube-apiserver.

    Attributes:
        runs_pods: Whether it has the node.
    """

    def __init__(
        self,
        *,
        version: str | None = None,
        controllers: bool = False,
        pods: bool = False,
        images: Mapping[str, str | os.PathLike[str]] | None = None,
        flags: Sequence[str] = (),
    ) -> None:
        self._version, self._controllers, self._flags = version, controllers, flags
        self._images = checked_images(images or {})
        self.runs_pods = pods or bool(images)
        self._servers: dict[str, Server] = {}
        self._known_crds: set[str] = set()

    def __enter__(self) -> Self:
        program("kube-apiserver", self._version)
        self._folder = Path(tempfile.mkdtemp(prefix="kopfstand-"))
        self._claim = socket.socket()
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self._servers:
            self._servers.popitem()[1].kill()
        self._claim.close()
        remove_folder(self._folder)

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
        if "kube-controller-manager" in self._servers:
            self.start_controllers()

    def start_controllers(self) -> None:
        """Start the controllers now.

        The garbage collector looks for new kinds only every 30 s, so it is quicker to install your CRDs
        first and to start it afterwards.
        """
        if earlier := self._servers.pop("kube-controller-manager", None):
            earlier.kill()
        controllers = CONTROLLERS if self.runs_pods else "garbagecollector,namespace"
        self._launch_client(
            "kube-controller-manager", f"--controllers={controllers}", "--pvclaimbinder-sync-period=1s"
        )

    def audit(self) -> list[Json]:
        """Return every request so far, as the entries of the audit log."""
        return audit_entries(self)

    def _start(self) -> None:
        folder = self._folder
        self._port, self._etcd_port, peer_port = free_ports(3)
        self._subnet, self._identity = claim_subnet(self._claim), write_identity(node_folder(self))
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
        if self.runs_pods:
            start_pods(self)
        elif self._controllers:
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
            f"--service-cluster-ip-range={self._subnet.services}",
            f"--kubelet-client-certificate={self._identity}",
            f"--kubelet-client-key={self._identity}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            # This plugin would demand an account of each pod, and give it a token that our node cannot mount.
            "--disable-admission-plugins=ServiceAccount",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={self._key}",
            f"--service-account-signing-key-file={self._key}",
            f"--audit-policy-file={folder / 'audit.json'}",
            f"--audit-log-path={folder / 'audit.log'}",
            "--audit-log-maxsize=100000",
            *self._flags,
        )
        self._await(
            "kube-apiserver", lambda: self._answers("/readyz") and self._answers("/api/v1/namespaces/default")
        )

    def _await(self, name: str, has_started: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while not has_started():
            failed = next((each for each, server in self._servers.items() if server.exited), None)
            if failed or time.monotonic() > deadline:
                name = failed or name
                raise ControlPlaneError(
                    f"{name} did not start. Its log ends:\n{self._servers[name].last_words()}"
                )
            time.sleep(0.1)

    def _launch_client(self, name: str, *flags: str) -> None:
        self._launch(
            name,
            f"--kubeconfig={self.kubeconfig}",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            "--leader-elect=false",
            "--bind-address=127.0.0.1",
            "--secure-port=0",
            *flags,
        )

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


def start_pods(plane: ControlPlane) -> None:
    """Give a running control plane its controllers, its scheduler and its node, unless it has them."""
    if "node" in plane._servers:
        return
    plane.runs_pods = True
    config = NodeConfig(str(plane.kubeconfig), str(node_folder(plane)), plane._subnet.number, plane._images)
    plane._servers["node"] = Server(node_command(config), plane._folder / "node.log")
    plane.start_controllers()
    plane._launch_client("kube-scheduler")
    plane._await("node", lambda: plane._answers(f"/api/v1/nodes/{NODE_NAME}"))


def note_kinds(plane: ControlPlane, crds: set[str]) -> None:
    """If pods run, restart the controllers for CRDs that are new. The garbage collector would take 30 s."""
    if plane.runs_pods and not crds <= plane._known_crds:
        plane._known_crds |= crds
        plane.start_controllers()


def node_folder(plane: ControlPlane) -> Path:
    """Where its node has its files."""
    return plane._folder / "node"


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
