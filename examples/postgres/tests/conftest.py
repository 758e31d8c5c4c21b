"""A control plane whose pods run conda-forge's PostgreSQL, with the server of `server.yaml` on it."""

from pathlib import Path

import asyncpg
import pytest

from kopfstand.controlplane.binaries import fetched
from kopfstand.testing import ControlPlane


@pytest.fixture(scope="session")
def programs():
    return fetched("postgresql-18", ["postgresql 18.*"])


@pytest.fixture(scope="session")
def plane(programs):
    with ControlPlane(images={"postgres": programs}) as plane:
        yield plane


@pytest.fixture(scope="session")
def cluster(plane):
    return plane


@pytest.fixture(scope="session")
def dsn(plane):
    plane.run("kubectl", "apply", "-f", Path(__file__).parents[1] / "server.yaml")
    plane.run("kubectl", "rollout", "status", "statefulset/postgres", "--timeout=120s")
    address = plane.run("kubectl", "get", "service/postgres", "--output=jsonpath={.spec.clusterIP}")
    return f"postgresql://admin:only-for-trying@{address}/postgres"


@pytest.fixture
async def admin(dsn, monkeypatch):
    """An administrator's connection, to the server that the operator will use."""
    monkeypatch.setenv("POSTGRES_DSN", dsn)
    connection = await asyncpg.connect(dsn)
    yield connection
    await connection.close()
