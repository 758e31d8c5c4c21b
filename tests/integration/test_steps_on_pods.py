"""The README's upgrade on real pods, which are slow to stop and each lock the volume."""

import asyncio

import pytest
from kubernetes_asyncio.client import V1Deployment, V1Job, V1PersistentVolumeClaim

from kopfstand import Operator, StepFailed
from kopfstand.host.operator import declarations_of
from kopfstand.testing import until
from tests.support.effort import one_quick
from tests.support.killing import reviving
from tests.support.pods import claim, container, template
from tests.support.widgets import Widget, saying, widget

PROGRAM = """
    import fcntl, os, signal, sys, time

    def say(word):
        with open("/data/log", "a") as log:
            print(word, sys.argv[1], file=log)

    def end_slowly(*_):
        time.sleep(2)
        while os.path.exists("/data/linger"):
            time.sleep(0.05)
        os._exit(1)

    signal.signal(signal.SIGTERM, end_slowly)
    try:
        fcntl.flock(lock := open("/data/lock", "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        say("refused")
        raise
    say("began")
    while sys.argv[1].startswith("serve") or (sys.argv[1] == "migrate" and os.path.exists("/data/hold")):
        time.sleep(0.05)
"""


def locking(name, argument, **spec):
    main = container(PROGRAM, args=[argument], volumeMounts=[{"name": "data", "mountPath": "/data"}])
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    return template(name, main, volumes=volumes, **spec)


def server(version, replicas):
    spec = {
        "replicas": replicas,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": {"app": "db"}},
    }
    spec["template"] = locking("db", f"serve-{version}")
    return {"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec}


def job(action):
    spec = {"template": locking("job", action, restartPolicy="Never")}
    return {"apiVersion": "batch/v1", "kind": "Job", "spec": spec}


def upgrading(timeout=None):
    app = Operator("lockers")

    async def upgrade(run, ctx):
        if run.previous is None:
            return
        await run.apply("stop", server(run.previous, 0))
        await run.job("backup", job("backup"))
        try:
            await run.job("migrate", job("migrate"), timeout=timeout)
        except StepFailed:
            await run.job("restore", job("restore"))
            raise

    @app.reconcile(Widget, owns=[V1PersistentVolumeClaim, V1Deployment, V1Job])
    async def provide(obj, ctx):
        await ctx.apply(claim("data"))
        ctx.require_ready(await ctx.apply(server(await ctx.workflow(upgrade, obj.spec.size), 1)))

    async def farewell(run, ctx):
        await run.job("farewell", job("farewell"))

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        await ctx.workflow(farewell)

    return app


async def serving(box):
    await box.ready(await box.apply(widget(size=1)), 60)
    folder = await box.claim_folder("data")
    await until(lambda: (folder / "log").exists())
    return folder


async def assert_log(folder, *programs):
    def log():
        return (folder / "log").read_text().splitlines()

    await until(lambda: len(log()) >= len(programs), lambda: str(log()), 60)
    assert log() == [f"began {each}" for each in programs]


async def test_an_operator_that_is_killed_at_each_write_lets_no_two_meet(pods):
    await pods.run(upgrading())
    folder = await serving(pods)
    running = await pods._prepare(declarations_of(upgrading()), None, True, None, {})
    async with reviving(running) as crashes:
        await pods.ready(await pods.apply(widget(size=2)), 120)
    await assert_log(folder, "serve-1", "backup", "migrate", "serve-2")
    assert len(crashes.points) > 10


@pytest.mark.parametrize(
    "mishap", one_quick("deleted Job", "eviction", "timeout", "scaled up", "deleted owner")
)
async def test_what_follows_a_migration_waits_for_its_pod(pods, mishap):
    await pods.run(upgrading(timeout=6 if mishap == "timeout" else None))
    (hold := (folder := await serving(pods)) / "hold").touch()
    (lingering := folder / "linger").touch()
    obj = await pods.apply(widget(size=2))
    await pods.wait(obj, saying(f"Pod {pods.namespace}/w-"))
    lingering.unlink()
    await assert_log(folder, *(start := ("serve-1", "backup", "migrate")))
    [migration] = await pods.client.list("jobs", pods.namespace, labels="kopfstand.dev/step=migrate")
    if mishap == "deleted owner":
        await pods.client.delete(obj)
        await pods.wait(obj, saying(migration["metadata"]["name"]))
        await asyncio.sleep(2)
        hold.unlink()
        await pods.gone(obj, timeout=60)
        return await assert_log(folder, *start, "farewell")
    if mishap == "scaled up":
        # A server that cannot start shows that it is stopped again, and spoils nothing meanwhile.
        patch = {"spec": {"replicas": 1, "template": {"spec": {"nodeSelector": {"no": "node"}}}}}
        scaled = await pods.client.patch(await pods.client.get("deployments", "w"), patch)
        return await pods.wait(scaled, lambda live: live["spec"]["replicas"] == 0)
    if mishap == "deleted Job":
        await pods.client.delete(migration)
    elif mishap == "eviction":
        labels = f"job-name={migration['metadata']['name']}"
        await pods.client.evict(*await pods.client.list("pods", pods.namespace, labels=labels))
    return await assert_log(folder, *start, "restore", "serve-1")
