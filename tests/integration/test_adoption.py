"""Plain kopf handlers under `@app.reporting`."""

import yaml

from kopfstand import field_owners
from tests.support import audit
from tests.support.process import ROOT, SIZER, script

EXAMPLE = ROOT / "examples" / "adoption"
CRD = yaml.safe_load((EXAMPLE / "crd.yaml").read_text())


def backup(name="b", **spec):
    return {
        "apiVersion": "adoption.example.com/v1",
        "kind": "Backup",
        "metadata": {"name": name},
        "spec": spec,
    }


def status_is(wanted):
    return lambda live: live.get("status") == wanted


async def test_the_example_takes_over_from_its_plain_kopf_self(sandbox, kopf_run):
    await sandbox.install(CRD)
    before = kopf_run("--standalone", "-n", sandbox.namespace, EXAMPLE / "before.py")
    await sandbox.wait(
        await sandbox.apply(backup()), status_is({"phase": "Failed", "lastError": "no schedule"})
    )
    obj = await sandbox.apply(backup(schedule="daily"))
    await sandbox.wait(obj, status_is({"phase": "Scheduled", "lastError": "no schedule"}))
    assert await before.stop() == 0

    after = kopf_run("--standalone", "-n", sandbox.namespace, EXAMPLE / "after.py")
    await sandbox.wait(obj, status_is({"phase": "Scheduled"}))
    await sandbox.wait(
        await sandbox.apply(backup(name="new")), lambda live: "lastError" in live.get("status", {})
    )
    await sandbox.wait(
        await sandbox.apply(backup(name="new", schedule="x")), status_is({"phase": "Scheduled"})
    )
    assert await after.stop() == 0
    owners = field_owners(await sandbox.client.get(obj, "b"))
    assert {(o.manager, o.operation) for o in owners if o.path[0] == "status"} == {("backups", "Apply")}


EVERY_KIND_OF_HANDLER = """
app = Operator("mixed")

@kopf.on.startup()
def configure(settings, **_):
    # If a deletion meets a timer at work, kopf looks again only after this long. Its default is 60 s.
    settings.background.cancellation_polling = 0.2

@kopf.on.create("backups.adoption.example.com")
@app.reporting(manager="on-create")
async def created(retry, **_):
    if not retry:
        raise kopf.TemporaryError("again", delay=0.1)
    return {"created": retry}

@kopf.on.update("backups.adoption.example.com")
@app.reporting(manager="on-update")
def updated(spec, **_):
    return {"updated": spec["schedule"]}

@kopf.on.field("backups.adoption.example.com", field="spec.schedule")
@app.reporting(manager="on-field")
async def changed(new, **_):
    return {"changed": new}

@kopf.timer("backups.adoption.example.com", interval=0.05)
@app.reporting(manager="timer")
def ticked(**_):
    return {"ticked": True}

@kopf.daemon("backups.adoption.example.com")
@app.reporting(manager="daemon")
async def finished(**_):
    return {"finished": True}

@kopf.on.create("backups.adoption.example.com")
@app.reporting(manager="silent")
async def silent(**_):
    return None
"""


async def test_each_kind_of_kopf_handler_reports_and_kopf_itself_writes_no_status(
    sandbox, kopf_run, tmp_path
):
    await sandbox.install(CRD)
    process = kopf_run("--standalone", "-n", sandbox.namespace, script(tmp_path, EVERY_KIND_OF_HANDLER))
    status = {"created": 1, "changed": "a", "ticked": True, "finished": True}
    await sandbox.wait(await sandbox.apply(backup(schedule="a")), status_is(status))
    await process.says("Creation is processed")
    obj = await sandbox.apply(backup(schedule="b"))
    await sandbox.wait(obj, status_is(status | {"changed": "b", "updated": "b"}))
    await sandbox.client.delete(obj)
    await sandbox.gone(obj)
    assert await process.stop() == 0

    writes = audit.writes(sandbox.cluster, sandbox.namespace, "backups", ("kopf/", "kopfstand/", "Python"))
    to_status = [entry for entry in writes if entry["objectRef"].get("subresource") == "status"]
    assert {entry["userAgent"] for entry in to_status} == {"kopfstand/mixed"}
    assert sum("=timer" in e["requestURI"] and e["responseStatus"]["code"] == 200 for e in to_status) == 1


SUBHANDLER = """
app = Operator("nested")

@kopf.on.create("backups.adoption.example.com")
async def created(**_):
    @kopf.subhandler(id="inner")
    @app.reporting()
    async def inner(name, **_):
        return {"phase": name}
"""


async def test_a_subhandler_reports_for_every_object(sandbox, kopf_run, tmp_path):
    await sandbox.install(CRD)
    kopf_run("--standalone", "-n", sandbox.namespace, script(tmp_path, SUBHANDLER))
    for name in ("first", "second"):
        await sandbox.wait(await sandbox.apply(backup(name)), status_is({"phase": name}))


async def test_credentials_from_a_login_handler_alone_are_refused_with_the_reason(kopf_run, tmp_path):
    login = "@kopf.on.login()\ndef login(**_): return kopf.ConnectionInfo(server='https://127.0.0.1:1')"
    process = kopf_run("-A", script(tmp_path, SIZER + login), KUBECONFIG="absent")
    assert await process.exit_code() == 1
    assert "What @kopf.on.login returns serves plain kopf handlers only" in process.log


THROUGH_THE_MAIN_OBJECT = """
from kubernetes_asyncio import client, config

@kopf.on.create("backups.adoption.example.com")
async def created(name, namespace, patch, **_):
    await config.load_kube_config()
    async with client.ApiClient() as connection:
        api = client.CustomObjectsApi(connection)
        where = ("adoption.example.com", "v1", namespace, "backups", name)
        merge = {"_content_type": "application/merge-patch+json"}
        await api.patch_namespaced_custom_object(*where, {"status": {"dropped": True}}, **merge)
        await api.patch_namespaced_custom_object_status(*where, {"status": {"direct": True}}, **merge)
    patch.status["byKopf"] = True
"""


async def test_the_guides_ways_out_work_where_the_subresource_drops_a_patch(sandbox, kopf_run, tmp_path):
    await sandbox.install(CRD)
    kopf_run("--standalone", "-n", sandbox.namespace, script(tmp_path, THROUGH_THE_MAIN_OBJECT))
    await sandbox.wait(await sandbox.apply(backup()), status_is({"direct": True, "byKopf": True}))
