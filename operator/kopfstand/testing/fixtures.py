"""The pytest fixtures. Every run of pytest loads this, so each imports what it needs only when it is used."""

import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
import pytest_asyncio

import kopfstand.testing as testing


@pytest.fixture(scope="session")
def cluster() -> Iterator["testing.Cluster"]:
    """The embedded control plane, or the cluster that KOPFSTAND_TEST_KUBECONFIG names. Never $KUBECONFIG."""
    from kopfstand.controlplane.binaries import ControlPlaneError

    if named := os.environ.get("KOPFSTAND_TEST_KUBECONFIG"):
        yield testing.Cluster(Path(named).resolve())
        return
    try:
        with testing.ControlPlane() as plane:
            yield plane
    except ControlPlaneError as error:
        pytest.fail(str(error), pytrace=False)


@pytest_asyncio.fixture
async def sandbox(
    cluster: "testing.Cluster", tmp_path_factory: pytest.TempPathFactory
) -> AsyncIterator["testing.Sandbox"]:
    """A fresh namespace, a client for it, and a way to run an operator there."""
    from kopfstand.testing.sandbox import opened

    async with opened(cluster, tmp_path_factory.mktemp("sandbox")) as box:
        yield box
