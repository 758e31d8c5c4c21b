"""What a test does to the pods of the embedded node."""

from pathlib import Path
from typing import TypeGuard
from urllib.parse import quote

import aiohttp

from kopfstand.client.api import Api
from kopfstand.controlplane.cluster import Cluster
from kopfstand.controlplane.plane import ControlPlane, node_folder
from kopfstand.controlplane.pods import folder_of_volume, socket_in
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import CLAIM, POD, Key


def runs_pods(cluster: Cluster) -> TypeGuard[ControlPlane]:
    """Whether a cluster is the embedded control plane, and has our node."""
    return isinstance(cluster, ControlPlane) and cluster.runs_pods


def plane_with_pods(cluster: Cluster) -> ControlPlane:
    """The cluster, if it has our node. Raises `UsageError` otherwise."""
    if not runs_pods(cluster):
        raise UsageError("no pods run here: let the `cluster` fixture give a ControlPlane(pods=True)")
    return cluster


async def signal_pod(plane: ControlPlane, key: Key, name: str) -> None:
    """Send a signal, like "SIGKILL", to every process of a pod. Raises `UsageError` if it has none."""
    connector = aiohttp.UnixConnector(str(socket_in(node_folder(plane))))
    url = f"http://node/signal/{key.namespace}/{quote(key.name, safe='')}?name={name}"
    async with aiohttp.ClientSession(connector=connector) as session, session.post(url) as answer:
        if not answer.ok:
            raise UsageError(f"{POD.describe(key)} takes no signal: {await answer.text()}")


async def folder_of_claim(plane: ControlPlane, api: Api, key: Key) -> Path:
    """Where a claim has its files. Raises `UsageError` if it is not bound."""
    if not (volume := (await api.get(CLAIM, key))["spec"].get("volumeName")):
        raise UsageError(f"{CLAIM.describe(key)} is not bound, so it has no folder yet")
    return folder_of_volume(node_folder(plane), volume)
