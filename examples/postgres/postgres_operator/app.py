"""The operator, and what its handlers share."""

import base64
import os
from collections.abc import AsyncIterator
from urllib.parse import quote, urlsplit

import asyncpg
from kubernetes_asyncio.client import V1Secret, V1Service

from kopfstand import Client, Operator
from postgres_operator.models import Database, Role
from postgres_operator.server import Server

app = Operator("postgres")
app.allow(V1Secret, "get", names=["postgres"])
app.allow(V1Service, "get", names=["postgres"])


@app.lifespan
async def server() -> AsyncIterator[Server]:
    dsn = os.environ.get("POSTGRES_DSN") or await _dsn_of_own_server()
    async with asyncpg.create_pool(dsn, min_size=1, command_timeout=60) as pool:
        yield Server(pool, urlsplit(dsn))


async def _dsn_of_own_server() -> str:
    """The server of `server.yaml`, in the operator's own namespace."""
    async with Client() as client:
        secret, service = await client.get(V1Secret, "postgres"), await client.get(V1Service, "postgres")
    password = quote(base64.b64decode(secret.data["password"]), safe="")
    return f"postgresql://admin:{password}@{service.spec.cluster_ip}/postgres"


@app.index(Role)
def by_login(role: Role) -> str:
    return role.spec.login


@app.index(Database)
def by_name(database: Database) -> str:
    return database.spec.name


@app.index(Database)
def by_owner(database: Database) -> str:
    return database.spec.owner


def comment_for(obj: Role | Database) -> str:
    """How the server knows whose a role or a database is. It has no uid, since a restore changes that."""
    return f"Managed by {obj.kind} {obj.metadata.namespace}/{obj.metadata.name}"
