"""The pytest fixtures."""

import os
import uuid
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
import pytest_asyncio

from kopfstand.client.client import Client
from kopfstand.controlplane.binaries import ControlPlaneError
from kopfstand.controlplane.cluster import Cluster, connection_of, user_of
from kopfstand.controlplane.plane import ControlPlane, kubeconfig_for
from kopfstand.testing.sandbox import Sandbox, close


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    """The embedded control plane, or the cluster that KOPFSTAND_TEST_KUBECONFIG names. Never $KUBECONFIG."""
    if named := os.environ.get("KOPFSTAND_TEST_KUBECONFIG"):
        yield Cluster(Path(named).resolve())
        return
    try:
        with ControlPlane() as plane:
            yield plane
    except ControlPlaneError as error:
        pytest.fail(str(error), pytrace=False)


@pytest_asyncio.fixture
async def sandbox(cluster: Cluster, tmp_path_factory: pytest.TempPathFactory) -> AsyncIterator[Sandbox]:
    """A fresh namespace, a client for it, and a way to run an operator there."""
    name, folder = f"test-{uuid.uuid4().hex[:10]}", tmp_path_factory.mktemp("sandbox")
    kubeconfig = folder / "kubeconfig"
    kubeconfig.write_text(kubeconfig_for(connection_of(cluster), user_of(cluster), name))
    async with Client(kubeconfig) as client:
        namespace = await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        box = Sandbox(cluster, client, name, folder)
        try:
            yield box
        finally:
            await close(box)
            await client.delete(namespace)
