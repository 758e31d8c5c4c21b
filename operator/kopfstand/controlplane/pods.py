"""What it takes to start the node of a control plane, and what that plane and its node agree on."""

import datetime
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kopfstand.controlplane.binaries import fetched
from kopfstand.model.errors import UsageError

NODE_NAME = "kopfstand"
# The controllers for endpoints are left out, as the API server refuses their loopback addresses.
CONTROLLERS = (
    "garbagecollector,namespace,deployment,replicaset,replicationcontroller,statefulset,daemonset,job,"
    "cronjob,ttl-after-finished,podgc,disruption,resourcequota,serviceaccount,persistentvolume-binder,"
    "pvc-protection,pv-protection,ephemeral-volume"
)


class NodeConfig(NamedTuple):
    """What the node's process is told. `images` has the folder of each image's programs, by its name."""

    kubeconfig: str
    folder: str
    subnet: int
    images: Mapping[str, str]
    bubblewrap: str = ""
    # Why no process can run on this machine, if none can.
    obstacle: str = ""


def checked_images(images: Mapping[str, str | os.PathLike[str]]) -> dict[str, str]:
    """The whole path of each image's folder. Raises `UsageError` if one is no folder."""
    for name, folder in images.items():
        if not name or not os.fspath(folder) or not Path(folder).expanduser().is_dir():
            raise UsageError(
                f"the image {name!r} needs a folder of programs, and {os.fspath(folder)!r} is none"
            )
    return {name: str(Path(folder).expanduser().resolve()) for name, folder in images.items()}


def node_command(config: NodeConfig) -> list[str]:
    """The command that runs the node. If it is to run processes, they all die with its process namespace."""
    wrapper: list[str] = []
    if config.images:
        try:
            wrapper = _wrapper()
            config = config._replace(bubblewrap=wrapper[0])
        except OSError as error:
            obstacle = (
                f"This machine cannot run a container as a process, since {error}. Stand-ins still work."
            )
            print(obstacle, file=sys.stderr)
            config = config._replace(obstacle=obstacle)
    return [*wrapper, sys.executable, "-P", "-m", "kopfstand.node", json.dumps(config)]


def _wrapper() -> list[str]:
    """The words that give the node the rights to make namespaces. Raises `OSError` with the reason."""
    if sys.platform != "linux":
        raise OSError("that needs the user namespaces of Linux")
    if not shutil.which("nsenter") or not shutil.which("unshare"):
        raise OSError("it lacks nsenter and unshare, from util-linux")
    bubblewrap = shutil.which("bwrap") or str(fetched("bubblewrap", ["bubblewrap"]) / "bwrap")
    common = ["--unshare-pid", "--dev-bind", "/", "/"]
    # bubblewrap's own /proc would be partly covered, and then a container could mount none for itself.
    node = [*common, "--die-with-parent", "--cap-add", "ALL", "unshare", "--mount-proc"]
    container = [bubblewrap, "--unshare-user", "--unshare-net", *common, "--proc", "/proc", "true"]
    as_root = ["--unshare-user", "--uid", "0", "--gid", "0"]
    # Root can do without a user namespace around the node, which can then open ports below 1024.
    choices = [[], as_root] if os.geteuid() == 0 else [as_root]
    for user in choices:
        wrapper = [bubblewrap, *user, *node]
        tried = subprocess.run([*wrapper, *container], capture_output=True, text=True, timeout=60)
        if tried.returncode == 0:
            return wrapper
    raise OSError(f"it does not allow user namespaces ({tried.stderr.strip()})")


def folder_of_volume(node_folder: Path, volume: str) -> Path:
    """Where a PersistentVolume has its files."""
    return node_folder / "volumes" / volume


def socket_in(node_folder: Path) -> Path:
    """Where the node answers HTTP, for whoever can read its folder."""
    return node_folder / "http"


def identity_in(node_folder: Path) -> Path:
    """The certificate and key by which the API server and the node know each other."""
    return node_folder / "identity.pem"


def write_identity(node_folder: Path) -> Path:
    """Make the node's folder and its identity. Without one, any local user could run commands in the pods."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={NODE_NAME}"), datetime.timedelta(days=1)
    unsigned = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - day, now + 365 * day
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    node_folder.mkdir()
    path = identity_in(node_folder)
    path.write_bytes(
        unsigned.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return path
