"""An operator whose upgrade is a workflow: back up, stop, migrate, and restore if that fails."""

from kubernetes_asyncio.client import V1Deployment, V1Job, V1PersistentVolumeClaim

from kopfstand import Context, Model, Operator, Resource, Run, StepFailed
from tests.support import workloads


class DatabaseSpec(Model):
    version: str = "1"


class Database(Resource[DatabaseSpec], api="workflows.example.com/v1"): ...


app = Operator("databases")


async def upgrade(run: Run[str], ctx: Context) -> None:
    if run.previous is None:
        return
    await run.job("backup", job("backup", run.previous))
    await run.apply("stop", server(run.previous, replicas=0))
    try:
        await run.job("migrate", job("migrate", run.previous, run.input))
    except StepFailed:
        await run.job("restore", job("restore", run.previous))
        raise


@app.reconcile(Database, owns=[V1PersistentVolumeClaim, V1Deployment, V1Job])
async def provide(db: Database, ctx: Context) -> None:
    await ctx.apply(workloads.claim())
    version = await ctx.workflow(upgrade, db.spec.version)
    ctx.require_ready(await ctx.apply(server(version, replicas=1)))


def job(*arguments):
    return workloads.job(args=list(arguments))


def server(version, replicas):
    return workloads.workload(container={"image": f"db:{version}"}, replicas=replicas)


def database(version="1", name="db"):
    return Database(metadata={"name": name}, spec={"version": version})
