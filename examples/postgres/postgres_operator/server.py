"""All the SQL. Names and passwords reach the server as parameters, and it quotes them itself."""

from typing import NamedTuple
from urllib.parse import SplitResult

import asyncpg


class StoredDatabase(NamedTuple):
    owner: str
    comment: str | None


class Server:
    """The PostgreSQL server. Each role and database of ours has a comment that names its object."""

    def __init__(self, pool: asyncpg.Pool, dsn: SplitResult) -> None:
        self._pool, self.host, self.port = pool, dsn.hostname or "", dsn.port or 5432
        # What this replica has provided, and so expects to find.
        self.logins: set[str] = set()
        self.databases: set[str] = set()

    async def role_comment(self, login: str) -> str | None:
        """The role's comment, which is "" if it has none. None if there is no such role."""
        query = "SELECT coalesce(shobj_description(oid, 'pg_authid'), '') FROM pg_roles WHERE rolname = $1"
        return await self._pool.fetchval(query, login)

    async def create_role(self, login: str, comment: str) -> None:
        """Create a role and its comment together."""
        await self._run("CREATE ROLE %1$I; COMMENT ON ROLE %1$I IS %2$L", login, comment)

    async def set_password(self, login: str, password: str) -> None:
        """Let a role log in with this password."""
        await self._run("ALTER ROLE %I LOGIN PASSWORD %L", login, password)
        self.logins.add(login)

    async def drop_role(self, login: str) -> None:
        """Drop a role. Raises `asyncpg.DependentObjectsStillExistError` if it owns anything."""
        await self._run("DROP ROLE IF EXISTS %I", login)

    async def database(self, name: str) -> StoredDatabase | None:
        """The database of this name, if there is one."""
        columns = "pg_get_userbyid(datdba), shobj_description(oid, 'pg_database')"
        row = await self._pool.fetchrow(f"SELECT {columns} FROM pg_database WHERE datname = $1", name)
        return row and StoredDatabase(*row)

    async def create_database(self, name: str, owner: str) -> None:
        """Create a database. That cannot share a transaction with its comment."""
        await self._run("CREATE DATABASE %I OWNER %I", name, owner)

    async def claim_database(self, name: str, comment: str) -> None:
        """Mark a database as one of ours."""
        await self._run("COMMENT ON DATABASE %I IS %L", name, comment)
        self.databases.add(name)

    async def drop_database(self, name: str) -> None:
        """Drop a database, and end its sessions."""
        await self._run("DROP DATABASE IF EXISTS %I WITH (FORCE)", name)

    async def missing(self) -> tuple[set[str], set[str]]:
        """The logins and the databases that have gone since they were provided. Each is reported once."""
        logins, databases = set(self.logins), set(self.databases)
        logins -= {row[0] for row in await self._pool.fetch("SELECT rolname FROM pg_roles")}
        databases -= {row[0] for row in await self._pool.fetch("SELECT datname FROM pg_database")}
        self.logins -= logins
        self.databases -= databases
        return logins, databases

    async def _run(self, template: str, *texts: str) -> None:
        await self._pool.execute(
            await self._pool.fetchval("SELECT format($1, VARIADIC $2::text[])", template, texts)
        )
