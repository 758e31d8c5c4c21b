"""Backups, each of which is a Job that runs once."""

import os
from typing import Any
from urllib.parse import urlsplit

from kubernetes_asyncio.client import V1Job

from kopfstand import Context
from postgres_operator.app import app
from postgres_operator.models import Backup, BackupStatus, Database


@app.reconcile(Backup, owns=[V1Job], reads=[Database])
async def back_up(backup: Backup, ctx: Context) -> BackupStatus | None:
    # The status is what remembers a finished dump, so it is not taken again when its Job is cleared away.
    if backup.status and backup.status.file:
        return BackupStatus(file=backup.status.file)
    job = await ctx.get(V1Job, backup.metadata.name)
    if not job:
        database = await ctx.get(Database, backup.spec.database)
        if not ctx.require_ready(database) or not database:
            return None
        job = await ctx.apply(_job(backup, database), update="never", keep=True)
    return BackupStatus(file=_file(backup)) if ctx.require_ready(job) else None


def _file(backup: Backup) -> str:
    return f"{backup.metadata.name}.dump"


def _job(backup: Backup, database: Database) -> Any:
    address = urlsplit(os.environ["POSTGRES_DSN"])
    texts = {
        "PGHOST": address.hostname or "",
        "PGPORT": str(address.port or 5432),
        "PGDATABASE": database.spec.name,
    }
    # The kubelet would expand $(NAME) in a value.
    env: list[Any] = [{"name": name, "value": text.replace("$", "$$")} for name, text in texts.items()]
    for name, key in (("PGUSER", "username"), ("PGPASSWORD", "password")):
        env.append({"name": name, "valueFrom": {"secretKeyRef": {"name": database.spec.owner, "key": key}}})
    container = {
        "name": "dump",
        "image": backup.spec.image,
        "command": ["pg_dump", "--format=custom", f"--file=/backups/{_file(backup)}"],
        "env": env,
        "volumeMounts": [{"name": "backups", "mountPath": "/backups"}],
    }
    volume = {"name": "backups", "persistentVolumeClaim": {"claimName": backup.spec.claim}}
    pod = {"restartPolicy": "Never", "containers": [container], "volumes": [volume]}
    return {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod}}}
