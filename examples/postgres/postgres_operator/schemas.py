"""Schema migrations: back up, migrate, and go back to the backup if that fails."""

import datetime

from kubernetes_asyncio.client import V1Job

from kopfstand import Context, Run, StepFailed
from postgres_operator.app import app
from postgres_operator.jobs import job
from postgres_operator.models import Database, Migration, Schema, SchemaStatus

PSQL = "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1"


@app.reconcile(Schema, owns=[V1Job], reads=[Database])
async def provide_schema(schema: Schema, ctx: Context) -> SchemaStatus | None:
    database = await ctx.get(Database, schema.spec.database)
    if not ctx.require_ready(database) or not database:
        return schema.status and SchemaStatus(revision=schema.status.revision)

    async def migrate(run: Run[Migration], ctx: Context) -> None:
        # Each run has a file of its own, so a second try cannot overwrite the only good backup.
        started = await run.call("name", lambda: f"{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S-%f}")
        file = f"--file=/backups/{schema.metadata.name}-{started}.sql"
        await run.job("backup", job(ctx, schema.spec, database, "pg_dump", file))
        try:
            await run.job(
                "migrate", job(ctx, schema.spec, database, *PSQL, "--command", run.input.sql, retries=0)
            )
        except StepFailed:
            emptying = "--single-transaction", "--command=DROP OWNED BY CURRENT_USER"
            await run.job("restore", job(ctx, schema.spec, database, *PSQL, *emptying, file))
            raise

    return SchemaStatus(revision=(await ctx.workflow(migrate, schema.spec.migration)).revision)
