"""A cluster with one real node: the control plane on this host's loopback, and a kubelet in a QEMU guest.

The guest has no network but two forwards, both of which end on loopback. One leads from it to the API server.
The other leads to a proxy in it, through which the API server calls webhooks and the tests call pods.
"""

import base64
import json
import shutil
import time
from pathlib import Path

from kopfstand.controlplane.binaries import DEFAULT_VERSION, fetched
from kopfstand.controlplane.cluster import user_of
from kopfstand.controlplane.plane import kubeconfig_for
from kopfstand.controlplane.processes import Server, free_ports
from kopfstand.testing import ControlPlane
from tests.node.images import debian_root, run

_PACKAGES = "linux-image-cloud-amd64", "containerd", "runc", "containernetworking-plugins", "iptables"
_PACKAGES += "iproute2", "conntrack", "kmod", "procps", "tinyproxy-bin"
_API_SERVER = "10.0.2.100"


class PlaneWithNode(ControlPlane):
    """`folder` has the images' archives, and gets the guest's disk and its console's log."""

    def __init__(self, folder):
        self._scratch, [self.proxy_port] = folder, free_ports(1)
        tunnel = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(folder / "egress")}}}
        egress = {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": tunnel}],
        }
        (folder / "egress.json").write_text(json.dumps(egress))
        flags = [
            f"--egress-selector-config-file={folder / 'egress.json'}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--kubelet-preferred-address-types=InternalIP",
        ]
        super().__init__(flags=flags)

    def _launch(self, name, *flags):
        # Here pods do run, and need their accounts' tokens.
        super()._launch(name, *(flag for flag in flags if not flag.startswith("--disable-admission-plugins")))

    def _start(self):
        # The API server would demand TLS of a tunnel on a port, but not of one on a socket.
        relay = (
            f"UNIX-LISTEN:{self._scratch / 'egress'},fork,unlink-early",
            f"TCP:127.0.0.1:{self.proxy_port}",
        )
        self._servers["relay"] = Server(["socat", *relay], self._scratch / "relay.log")
        super()._start()
        flags = f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--bind-address=127.0.0.1"
        flags += ("--secure-port=0",)
        patience = "--node-monitor-grace-period=10m"
        self._launch("kube-controller-manager", *flags, f"--root-ca-file={self._certificate}", patience)
        self._launch("kube-scheduler", *flags)
        endpoints = {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "kubernetes", "labels": {"kubernetes.io/service-name": "kubernetes"}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [_API_SERVER]}],
            "ports": [{"name": "https", "port": 6443}],
        }
        self.run("kubectl", "apply", "-f", "-", input=json.dumps(endpoints))
        self._servers["guest"] = Server(self._guest(), self._scratch / "console.log")

    def wait_for_the_node(self):
        guest, deadline = self._servers["guest"], time.monotonic() + 1200
        while " Ready " not in self.run("kubectl", "get", "nodes"):
            assert not guest.exited and time.monotonic() < deadline, f"see {self._scratch / 'console.log'}"
            time.sleep(3)

    def _import_images(self, root):
        """The guest's containerd does this on the host, as each image would take minutes in the guest."""
        socket, config = self._scratch / "containerd.sock", self._scratch / "containerd.toml"
        config.write_text(
            'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]'
        )
        places = f"--root={root}/var/lib/containerd", f"--state={self._scratch}/state", f"--address={socket}"
        socket.unlink(missing_ok=True)
        containerd = Server(
            [root / "usr/bin/containerd", f"--config={config}", *places], self._scratch / "import.log"
        )
        try:
            while not socket.exists():
                assert not containerd.exited, containerd.last_words()
                time.sleep(0.2)
            for archive in sorted((self._scratch / "images").iterdir()):
                ctr = root / "usr/bin/ctr", f"--address={socket}", "-n", "k8s.io"
                run(*ctr, "images", "import", archive)
        finally:
            containerd.kill()

    def _guest(self):
        base, root, disk = debian_root("guest", _PACKAGES), self._scratch / "root", self._scratch / "disk"
        shutil.rmtree(root, ignore_errors=True)
        run("cp", "-a", base, root)
        self._import_images(root)
        (root / "node").mkdir()
        (root / "node" / "init").write_text(Path(__file__).with_name("init.sh").read_text())
        (root / "node" / "init").chmod(0o755)
        programs = fetched(f"node-{DEFAULT_VERSION}", [f"kubernetes-node {DEFAULT_VERSION}.*"])
        for name in ("kubelet", "kube-proxy"):
            shutil.copy(programs / name, root / "usr/local/bin")
        server = {
            "server": f"https://{_API_SERVER}:6443",
            "tls-server-name": "127.0.0.1",
            "certificate-authority-data": base64.b64encode(self._certificate.read_bytes()).decode(),
        }
        (root / "node" / "kubeconfig").write_text(kubeconfig_for(server, user_of(self), "default"))
        run("mke2fs", "-q", "-F", "-t", "ext4", "-d", root, disk, "20G")
        shutil.rmtree(root)
        forwards = (
            f"guestfwd=tcp:{_API_SERVER}:6443-cmd:socat - TCP:127.0.0.1:{self._port},"
            f"hostfwd=tcp:127.0.0.1:{self.proxy_port}-:3128"
        )
        return [
            "qemu-system-x86_64",
            *("-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "4G"),
            *("-nographic", "-no-reboot", "-device", "virtio-rng-pci"),
            *("-kernel", base / "vmlinuz", "-initrd", base / "initrd.img"),
            *(
                "-append",
                "root=/dev/vda rw init=/node/init console=ttyS0 quiet panic=1 mitigations=off net.ifnames=0",
            ),
            *("-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"),
            *("-nic", f"user,model=virtio-net-pci,restrict=on,{forwards}"),
        ]
