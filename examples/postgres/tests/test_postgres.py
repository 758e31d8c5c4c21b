import base64
import os
import subprocess
import sys
from pathlib import Path

import asyncpg
import pytest
import yaml
from kubernetes_asyncio.client import V1Job, V1Secret

from kopfstand import Client
from kopfstand.testing import until
from postgres_operator.main import app
from postgres_operator.models import Backup, Database, Role, Schema

EXAMPLE = Path(__file__).parents[1]
*_, CLAIM = yaml.safe_load_all((EXAMPLE / "server.yaml").read_text())


@pytest.fixture
async def box(sandbox, admin):
    await sandbox.run(app)
    await sandbox.apply(CLAIM)
    return sandbox


def role(box, name="r", **spec):
    return Role(metadata={"name": name}, spec={"login": f"{box.namespace}-{name}", **spec})


def database(box, **spec):
    return Database(metadata={"name": "d"}, spec={"name": box.namespace, "owner": "r", **spec})


async def credentials(box, name="r"):
    data = (await box.client.get(V1Secret, name)).data
    return {
        "user": base64.b64decode(data["username"]).decode(),
        "password": base64.b64decode(data["password"]).decode(),
    }


async def can_log_in(dsn, login, **more):
    try:
        await (await asyncpg.connect(dsn, **login, **more)).close()
    except asyncpg.PostgresError:
        return False
    return True


async def has_role(admin, obj):
    return await admin.fetchval("SELECT true FROM pg_roles WHERE rolname = $1", obj.spec.login)


async def has_database(admin, obj):
    return await admin.fetchval("SELECT true FROM pg_database WHERE datname = $1", obj.spec.name)


async def test_the_sample_converges_in_any_order_and_can_log_in(box, dsn):
    role, database = yaml.safe_load_all((EXAMPLE / "sample.yaml").read_text())
    await box.not_ready(await box.apply(database), "DependencyMissing")
    await box.assert_converges(await box.apply(role))
    await box.assert_converges(database)
    assert await can_log_in(dsn, await credentials(box, "shop"), database="shop")


async def test_a_password_survives_a_restart_and_a_restore(box, dsn):
    obj = await box.ready(await box.apply(role(box, deletion_policy="Delete")))
    login = await credentials(box)
    await box.restart()
    await box.stop()
    for kind in ("secrets", "postgresroles"):
        saved = await box.client.patch(await box.client.get(kind, "r"), {"metadata": {"finalizers": None}})
        await box.client.delete(saved)
        saved.pop("status", None)
        kept = {
            key: saved["metadata"][key]
            for key in ("name", "labels", "annotations")
            if key in saved["metadata"]
        }
        await box.client.create(saved | {"metadata": kept}, manager="velero")
    await box.restart()
    assert (await box.ready(obj)).status.rotated_at == obj.status.rotated_at
    assert await credentials(box) == login and await can_log_in(dsn, login)


async def test_a_password_is_rotated_on_schedule_until_the_role_is_paused(box, dsn):
    obj = await box.ready(await box.apply(role(box, rotate_every=2)))
    old = await credentials(box)
    await box.wait(obj, lambda live: live.status.rotated_at > obj.status.rotated_at)
    await box.wait(
        await box.apply(role(box, rotate_every=2, paused=True)), lambda live: live.status.condition("Paused")
    )
    await box.restart()
    new = await credentials(box)
    assert new != old and await can_log_in(dsn, new) and not await can_log_in(dsn, old)


async def test_what_is_dropped_by_hand_comes_back_with_no_pass_for_the_others(box, admin, dsn, caplog):
    for obj in (role(box), role(box, "dropped"), database(box)):
        await box.ready(await box.apply(obj))
    await box.idle()
    caplog.set_level("DEBUG", "kopfstand.objects")
    await admin.execute(f'DROP ROLE "{box.namespace}-dropped"')
    login = await credentials(box, "dropped")
    await until(lambda: can_log_in(dsn, login))
    await box.idle()
    assert [record.k8s_ref["name"] for record in caplog.records if record.message.startswith("Pass for")] == [
        "dropped"
    ]
    await admin.execute(f'DROP DATABASE "{box.namespace}"')
    await until(lambda: has_database(admin, database(box)))


async def test_a_role_goes_after_its_databases(box, admin):
    owner = await box.ready(await box.apply(role(box, deletion_policy="Delete")))
    owned = await box.ready(await box.apply(database(box, deletion_policy="Delete")))
    await box.client.delete(owner)
    await box.not_ready(owner, "OwnsDatabases")
    assert await has_role(admin, owner)
    await box.client.delete(owned)
    await box.gone(owner)
    assert not await has_role(admin, owner) and not await has_database(admin, owned)


async def test_what_is_retained_stays_and_is_taken_up_again(box, dsn):
    objects = [await box.ready(await box.apply(obj)) for obj in (role(box), database(box))]
    login = await credentials(box)
    for obj in reversed(objects):
        await box.client.delete(obj)
        await box.gone(obj)
    assert (await box.client.get(V1Secret, "r")).metadata.owner_references is None
    for obj in (role(box), database(box)):
        await box.ready(await box.apply(obj))
    assert await credentials(box) == login and await can_log_in(dsn, login, database=box.namespace)


async def test_a_role_or_database_that_is_not_ours_is_neither_changed_nor_dropped(box, admin, dsn):
    await box.ready(await box.apply(role(box)))
    for obj in (
        role(box, "a", login="admin", deletion_policy="Delete"),
        database(box, name="postgres", deletion_policy="Delete"),
    ):
        await box.client.delete(await box.not_ready(await box.apply(obj), "NameTaken"))
        await box.gone(obj)
    assert await can_log_in(dsn, {})


async def test_a_migration_that_fails_halfway_is_rolled_back(box, dsn):
    async def migrate(revision, sql):
        spec = {"database": "d", "claim": "backups", "migration": {"revision": revision, "sql": sql}}
        return await box.apply(Schema(metadata={"name": "s"}, spec=spec))

    await box.ready(await box.apply(role(box)))
    await box.ready(await box.apply(database(box)))
    await box.ready(await migrate(1, "CREATE TABLE orders AS SELECT $$a$$ AS item"))
    halfway = "DELETE FROM orders; CREATE TABLE stray (); COMMIT; SELECT 1/0"
    failed = await box.not_ready(await migrate(2, halfway), "WorkflowFailed")
    connection = await asyncpg.connect(dsn, database=box.namespace)
    rows = await connection.fetch("SELECT item, to_regclass('stray') FROM orders")
    await connection.close()
    assert (failed.status.revision, [tuple(row) for row in rows]) == (1, [("a", None)])
    mended = await migrate(2, "ALTER TABLE orders ADD price int")
    assert (await box.assert_converges(mended)).status.revision == 2


async def test_a_backup_runs_once_and_names_stay_text(box):
    hostile = f"""{box.namespace[-6:]}"; DROP ROLE admin; --'%s$(A) é"""
    await box.ready(await box.apply(role(box, login=hostile)))
    await box.ready(await box.apply(database(box, name=hostile)))
    backup = await box.apply(Backup(metadata={"name": "b"}, spec={"database": "d", "claim": "backups"}))
    file = (await box.ready(backup)).status.file
    assert (await box.claim_folder("backups") / file).read_bytes().startswith(b"PGDMP")

    await box.client.delete((await box.client.list(V1Job, box.namespace))[0])
    await box.restart()
    assert await box.client.list(V1Job, box.namespace) == []


@pytest.mark.parametrize("run", ["crash-2", pytest.param(None, id="all", marks=pytest.mark.thorough)])
async def test_no_disturbance_changes_where_a_role_and_its_database_end(sandbox, admin, dsn, run):
    owner = role(sandbox, deletion_policy="Delete")

    async def observe():
        exists = await has_role(admin, owner)
        works = exists and await can_log_in(dsn, await credentials(sandbox), database="postgres")
        return {"role": exists, "login": works, "database": await has_database(admin, database(sandbox))}

    steps = (
        [owner, database(sandbox, deletion_policy="Delete")],
        role(sandbox, deletion_policy="Delete", rotate_every=9999),
    )
    result = await sandbox.verify(
        app, *steps, observe=observe, budget=600, seed=int(os.environ.get("SEED", 0)), only=run
    )
    assert result.explored and not result.remark


@pytest.mark.thorough
@pytest.mark.parametrize("seed", os.environ.get("SEEDS", "0").split())
async def test_no_disturbance_changes_where_a_migration_ends(sandbox, admin, dsn, seed):
    """All runs are made, unless BUDGET has the seconds to spend on each seed."""

    def schema(revision):
        sql = f"CREATE TABLE IF NOT EXISTS orders (revision int); INSERT INTO orders VALUES ({revision})"
        spec = {"database": "d", "claim": "backups", "migration": {"revision": revision, "sql": sql}}
        return Schema(metadata={"name": "s"}, spec=spec)

    async def has_the_rows(client):
        """What the status says has been migrated is in the database."""
        for each in await client.list(Schema, sandbox.namespace):
            if each.status and each.status.revision in (1, 2) and not each.metadata.deletion_timestamp:
                connection = await asyncpg.connect(dsn, database=sandbox.namespace)
                try:
                    rows = await connection.fetch("SELECT revision FROM orders")
                finally:
                    await connection.close()
                assert (each.status.revision,) in map(tuple, rows)

    await sandbox.apply(CLAIM)
    others = [role(sandbox, deletion_policy="Delete"), database(sandbox, deletion_policy="Delete")]
    budget = os.environ.get("BUDGET")
    steps = [*others, schema(1)], schema(2)
    await sandbox.verify(
        app, *steps, invariant=has_the_rows, seed=int(seed), budget=float(budget or 3000), strict=not budget
    )


async def test_the_server_and_a_migration_run_under_kopfstand_dev(programs, tmp_path):
    samples = [EXAMPLE / name for name in ("server.yaml", "sample.yaml", "migration.yaml")]
    command = [
        Path(sys.executable).with_name("kopfstand"),
        "dev",
        "-m",
        "postgres_operator.main",
        f"--image=postgres={programs}",
    ]
    with (
        (log := tmp_path / "log").open("w") as output,
        subprocess.Popen([*command, *samples], cwd=EXAMPLE, stdout=output, stderr=output) as dev,
    ):
        try:
            await until(
                lambda: "Schema/default/shop: Ready (revision=1)" in log.read_text(), log.read_text, 150
            )
            async with Client(log.read_text().splitlines()[0]) as client:
                query = [
                    "psql",
                    "postgresql://admin:only-for-trying@127.0.0.1/shop",
                    "-Atc",
                    "SELECT count(*) FROM orders",
                ]
                assert (await client.exec("postgres-0", query)).stdout == b"0\n"
        finally:
            dev.terminate()
