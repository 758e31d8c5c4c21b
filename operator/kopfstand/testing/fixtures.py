"""The pytest fixtures."""

import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
import pytest_asyncio

from kopfstand.controlplane.binaries import ControlPlaneError
from kopfstand.controlplane.cluster import Cluster
from kopfstand.controlplane.plane import ControlPlane
from kopfstand.testing.sandbox import Sandbox, opened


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
    async with opened(cluster, tmp_path_factory.mktemp("sandbox")) as box:
        yield box
