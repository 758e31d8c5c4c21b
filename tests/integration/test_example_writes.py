"""The examples send the writes that are recorded in `example_writes.json`, body for body.

To record them anew after a deliberate change, run this with RECORD_WRITES=1.
"""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

import buckets
import fleet
import greeter
from examples.postgres.tests.conftest import admin, dsn, plane, programs  # noqa: F401
from kopfstand.model.kinds import EVENT, LEASE
from postgres_operator import main as postgres
from postgres_operator.models import Database, Role, Schema
from test_buckets import moto  # noqa: F401
from test_records import records, service, shop, token  # noqa: F401
from tests.support import databases
from tests.support.process import ROOT
from tests.support.widgets import saying

RECORDED = Path(__file__).with_name("example_writes.json")
# What differs from one run to the next: times, uids, versions, ports, passwords, and digests of those.
VARYING = [
    (r"test-[0-9a-f]{10}", "NAMESPACE"),
    (r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)", "TIME"),
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UID"),
    (r'(?<="resourceVersion": ")\d\d+', "VERSION"),
    (r"\b127(\.\d+){3}", "127.0.0.1"),
    (r'(?<="PGPORT", "value": ")\d+', "PORT"),
    (r'(?<="password": ")[^"]+', "PASSWORD"),
    (r'(?<="keyId": ")[^"]+', "KEY"),
    (r'(?<="bucket": ")[^"]+', "BUCKET"),
    (r'(?<="salt": ")[^"]+|(?<=salt\\":\\")[^\\]+', "SALT"),
    (r"\d{8}-\d{6}-\d{6}", "TIME"),
    (r"\bk?[0-9a-f]{8,}\b", "DIGEST"),
]


@pytest.fixture
async def start(sandbox, request):
    """Starts an operator. At the end of the test, its writes are compared with the recorded ones."""
    writes = []

    async def note(sent, send):
        response = await send(sent)
        if sent.is_write and not sent.dry_run and sent.kind not in (EVENT, LEASE):
            manager, body = sent.params.get("fieldManager", "-"), json.dumps(sent.body, sort_keys=True)
            line = f"{sent.method} {sent.cluster}{sent.path} {manager} {body}"
            for pattern, name in VARYING:
                line = re.sub(pattern, name, line)
            writes.append(line)
        return response

    async def run(app):
        await sandbox.run(app)
        sandbox._running.links.append(note)
        await sandbox.restart()

    yield run
    recorded = json.loads(RECORDED.read_text())
    if os.environ.get("RECORD_WRITES"):
        RECORDED.write_text(json.dumps(recorded | {request.node.name: writes}, indent=1) + "\n")
    else:
        assert writes == recorded[request.node.name]


async def settled(box, obj):
    obj = await box.ready(await box.apply(obj))
    await box.idle()
    return obj


async def removed(box, obj):
    await box.client.delete(obj)
    await box.gone(obj)
    await box.idle()


async def test_the_greeter(sandbox, start):
    await start(greeter.app)
    sample = yaml.safe_load((ROOT / "examples/greeting.yaml").read_text())
    await settled(sandbox, sample)
    await settled(sandbox, sample | {"spec": {"who": "Kubernetes"}})
    child = await sandbox.client.patch(
        await sandbox.client.get("configmaps", "hello"), {"data": {"text": "?"}}
    )
    await sandbox.idle()
    await sandbox.client.delete(child)
    await sandbox.restart()


async def test_the_records(sandbox, start, records, service):  # noqa: F811
    await sandbox.apply(token("right"))
    await start(records.app)
    await removed(sandbox, await settled(sandbox, shop(records)))


async def test_the_buckets(sandbox, start):
    await start(buckets.app)
    for purpose in ("Invoices", "Receipts"):
        obj = await settled(sandbox, buckets.Bucket(metadata={"name": "invoices"}, spec={"purpose": purpose}))
    await removed(sandbox, obj)


async def test_the_fleet(sandbox, start, second_plane):
    east = await sandbox.add_cluster("east", second_plane)
    await start(fleet.app)
    obj = await sandbox.apply(
        fleet.App(metadata={"name": "shop"}, spec={"image": "shop:1", "clusters": ["east"]})
    )
    await sandbox.not_ready(obj, "DeploymentNotReady")
    await east.make_workloads_ready()
    await sandbox.ready(obj)
    await removed(sandbox, obj)


async def test_the_postgres_migration(sandbox, start, admin):  # noqa: F811
    await start(postgres.app)
    policy = {"deletion_policy": "Delete"}
    role = await settled(sandbox, Role(metadata={"name": "r"}, spec={"login": "recorded", **policy}))
    database = await settled(
        sandbox, Database(metadata={"name": "d"}, spec={"name": "recorded", "owner": "r", **policy})
    )
    spec = {"database": "d", "claim": "c", "migration": {"revision": 1, "sql": "SELECT 1"}}
    schema = await sandbox.apply(Schema(metadata={"name": "s"}, spec=spec))
    for step in ("backup", "migrate"):
        await sandbox.wait(schema, saying(f"step {step}"))
        await sandbox.finish_step(schema, step)
    await sandbox.ready(schema)
    for obj in (schema, database, role):
        await removed(sandbox, obj)


async def test_an_upgrade_that_is_rolled_back(sandbox, start):
    await start(databases.app)
    db = await sandbox.not_ready(await sandbox.apply(databases.database()))
    await sandbox.make_workloads_ready()
    await sandbox.ready(db)
    await sandbox.apply(databases.database("2"))
    for step in ("backup", "stop", "migrate", "restore"):
        await sandbox.wait(db, saying(f"step {step}"))
        await sandbox.idle()
        if step == "stop":
            await sandbox.make_workloads_ready()
        else:
            await sandbox.finish_step(db, step, failed=step == "migrate")
    await sandbox.not_ready(db, "WorkflowFailed")
    await sandbox.idle()
