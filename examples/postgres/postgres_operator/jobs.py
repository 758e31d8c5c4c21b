"""Jobs that run one of PostgreSQL's own programs against a database."""

from typing import Any

from kopfstand import Context
from postgres_operator.app import server
from postgres_operator.models import Database, JobSpec


def job(ctx: Context, spec: JobSpec, database: Database, *command: str, retries: int = 6) -> dict[str, Any]:
    """The command runs as the database's owner, with the claim at /backups."""
    texts = {
        "PGHOST": ctx.use(server).host,
        "PGPORT": str(ctx.use(server).port),
        "PGDATABASE": database.spec.name,
    }
    env: list[Any] = [{"name": name, "value": _literal(text)} for name, text in texts.items()]
    for name, key in (("PGUSER", "username"), ("PGPASSWORD", "password")):
        env.append({"name": name, "valueFrom": {"secretKeyRef": {"name": database.spec.owner, "key": key}}})
    container = {
        "name": "main",
        "image": spec.image,
        "command": [_literal(word) for word in command],
        "env": env,
        "volumeMounts": [{"name": "backups", "mountPath": "/backups"}],
    }
    volume = {"name": "backups", "persistentVolumeClaim": {"claimName": spec.claim}}
    pod = {"restartPolicy": "Never", "containers": [container], "volumes": [volume]}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "spec": {"backoffLimit": retries, "template": {"spec": pod}},
    }


def _literal(text: str) -> str:
    # The kubelet would expand $(NAME).
    return text.replace("$", "$$")
