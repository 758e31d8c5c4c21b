"""The four resources."""

import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from kopfstand import Column, Immutable, Model, Resource, Status

API = "postgres.example.com/v1"


def _fits(name: str) -> str:
    # The server would cut a longer name short, and two objects could then mean the same thing.
    if len(name.encode()) > 63 or "\0" in name:
        raise ValueError("must be at most 63 bytes, with no NUL")
    return name


Name = Annotated[str, Field(min_length=1, max_length=63), AfterValidator(_fits), Immutable()]


class ManagedSpec(Model):
    deletion_policy: Literal["Retain", "Delete"] = "Retain"
    """Whether deleting this object also drops what it stands for."""
    paused: bool = False
    """Leave the server and the status alone."""


class RoleSpec(ManagedSpec):
    login: Annotated[Name, Column("Login")]
    """The role's name in the server."""
    rotate_every: int | None = Field(default=None, ge=1, le=10**9)
    """Replace the password after this many seconds."""


class RoleStatus(Status):
    rotated_at: Annotated[datetime.datetime | None, Column("Rotated")] = None


class Role(Resource[RoleSpec, RoleStatus], api=API, kind="PostgresRole"):
    """A role that can log in, with its password in a Secret of the same name."""


class DatabaseSpec(ManagedSpec):
    name: Annotated[Name, Column("Database")]
    """The database's name in the server."""
    owner: Annotated[str, Field(min_length=1, max_length=253), Immutable()]
    """The PostgresRole that owns it."""


class Database(Resource[DatabaseSpec, Status], api=API, kind="PostgresDatabase"):
    """A database."""


class JobSpec(Model):
    database: Annotated[str, Field(min_length=1, max_length=253), Immutable()]
    """The PostgresDatabase to work on."""
    claim: Annotated[str, Field(min_length=1, max_length=253), Immutable()]
    """The PersistentVolumeClaim to write the dump to."""
    image: str = "postgres:18"


class BackupStatus(Status):
    file: Annotated[str | None, Column("File")] = None
    """Where the dump is in the claim, once it is complete."""


class Backup(Resource[JobSpec, BackupStatus], api=API, kind="PostgresBackup"):
    """One dump of one database."""


class Migration(Model):
    revision: int
    """What the status shows once it is applied."""
    sql: str = Field(max_length=5000)
    """What takes the schema there from the last revision. Any change of it runs it."""


class SchemaSpec(JobSpec):
    migration: Migration


class SchemaStatus(Status):
    revision: Annotated[int | None, Column("Revision")] = None


class Schema(Resource[SchemaSpec, SchemaStatus], api=API, kind="PostgresSchema"):
    """The schema of one database, which changes by one migration at a time."""
