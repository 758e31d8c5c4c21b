"""The rows of a real PostgreSQL, under the real garbage collector, through each way to lose the owner."""

import asyncio
import base64
import json
import secrets
from pathlib import Path

import pytest
import yaml
from kubernetes_asyncio.client import V1Deployment, V1PersistentVolumeClaim, V1Secret

from examples.postgres.tests.conftest import plane, programs  # noqa: F401
from kopfstand import Model, Operator, Resource
from kopfstand.testing.sandbox import opened
from tests.support.effort import one_quick
from tests.support.process import ROOT
from tests.support.workloads import claim


class Rows(Resource[Model], api="rows.example.com/v1", plural="rows"): ...


app = Operator("rows")
_, _, SERVER, _ = yaml.safe_load_all((ROOT / "examples/postgres/server.yaml").read_text())
MANIFEST = json.dumps({"apiVersion": "rows.example.com/v1", "kind": "Rows", "metadata": {"name": "postgres"}})


@app.reconcile(Rows, owns=[V1Secret, V1PersistentVolumeClaim, V1Deployment])
async def provide(obj, ctx):
    await ctx.apply(V1Secret(string_data={"password": secrets.token_hex()}), initial=["data.password"])
    await ctx.apply(claim())
    spec = json.loads(json.dumps({name: SERVER["spec"][name] for name in ("selector", "template")}))
    spec["template"]["spec"]["volumes"].append(
        {"name": "data", "persistentVolumeClaim": {"claimName": "postgres"}}
    )
    ctx.require_ready(await ctx.apply({"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec}))


async def sql(box, password, query):
    await box.ready(Rows(metadata={"name": "postgres"}), 90)
    [pod] = [
        each
        for each in await box.client.list("pods", box.namespace)
        if "deletionTimestamp" not in each["metadata"]
    ]
    done = await box.client.exec(
        pod, ["psql", f"postgresql://admin:{password}@127.0.0.1/postgres", "-Atc", query]
    )
    assert not done.code, done.stderr
    return done.stdout


WAYS = (
    "replace --force",
    "foreground",
    "background",
    "orphan",
    "the CRD",
    "helm uninstall",
    "export and apply",
)


@pytest.mark.parametrize("is_down", one_quick(False, True))
@pytest.mark.parametrize("way", one_quick(*WAYS))
async def test_the_rows_survive_and_a_new_owner_serves_them_with_the_old_password(
    plane,  # noqa: F811
    tmp_path,
    way,
    is_down,
):
    def run(program, *words, **more):
        return asyncio.to_thread(plane.run, program, "-n", box.namespace, *words, **more)

    (chart := Path(tmp_path, "chart", "templates")).mkdir(parents=True)
    (chart / "rows.yaml").write_text(MANIFEST)
    (chart.parent / "Chart.yaml").write_text("{apiVersion: v2, name: rows, version: 1.0.0}")
    async with opened(plane, tmp_path) as box:
        await box.run(app)
        await (
            run("helm", "install", "rows", chart.parent)
            if "helm" in way
            else run("kubectl", "apply", "-f-", input=MANIFEST)
        )
        old = await box.ready(Rows(metadata={"name": "postgres"}), 90)
        password = base64.b64decode(
            (await box.client.get("secrets", "postgres"))["data"]["password"]
        ).decode()
        await sql(box, password, "CREATE TABLE kept AS SELECT 42")
        export = (
            await run("kubectl", "get", "rows,secrets,configmaps", "-o", "json")
            if "export" in way
            else MANIFEST
        )
        if is_down:
            await box.stop()
        commands = {
            "replace --force": ("kubectl", "replace", "--force", "-f-"),
            "the CRD": ("kubectl", "delete", "crd", "rows.rows.example.com"),
            "helm uninstall": ("helm", "uninstall", "rows"),
            "export and apply": ("kubectl", "delete", "rows", "postgres"),
        }
        command = commands.get(way, ("kubectl", "delete", "rows", "postgres", f"--cascade={way}"))
        deleting = asyncio.create_task(run(*command, input=MANIFEST))
        if is_down:
            await box.wait(old, lambda live: live.metadata.deletion_timestamp)
            await asyncio.sleep(2)  # The garbage collector has its turn first.
            await box.restart()
        await deleting
        if way == "the CRD":
            await box.run(app)
        await box.gone(old)
        objects = json.loads(export)
        for each in objects.get("items", ()):
            del each["metadata"]["resourceVersion"], each["metadata"]["uid"]
        await run("kubectl", "apply", "-f-", input=json.dumps(objects))
        assert await sql(box, password, "SELECT * FROM kept") == b"42\n"
        await box.client.delete(new := await box.client.get(Rows, "postgres"))
        await box.gone(new)
