"""Backups, each of which is a Job that runs once."""

from kubernetes_asyncio.client import V1Job

from kopfstand import Context, Run
from postgres_operator.app import app
from postgres_operator.jobs import job
from postgres_operator.models import Backup, BackupStatus, Database


@app.reconcile(Backup, owns=[V1Job], reads=[Database])
async def back_up(backup: Backup, ctx: Context) -> BackupStatus | None:
    # A finished backup stays Ready after its database has gone.
    if backup.status and backup.status.file:
        return BackupStatus(file=backup.status.file)
    database = await ctx.get(Database, backup.spec.database)
    if not ctx.require_ready(database) or not database:
        return None

    async def dump(run: Run[str], ctx: Context) -> None:
        command = "pg_dump", "--format=custom", f"--file=/backups/{run.input}"
        await run.job("dump", job(ctx, backup.spec, database, *command))

    return BackupStatus(file=await ctx.workflow(dump, f"{backup.metadata.name}.dump"))
