"""The operator, and what its handlers share."""

import os
from collections.abc import AsyncIterator

import asyncpg

from kopfstand import Operator
from postgres_operator.models import Database, Role
from postgres_operator.server import Server

app = Operator("postgres")


@app.lifespan
async def server() -> AsyncIterator[Server]:
    async with asyncpg.create_pool(os.environ["POSTGRES_DSN"], min_size=1, command_timeout=60) as pool:
        yield Server(pool)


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
