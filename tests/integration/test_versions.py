"""A kind's way from one version to the next, on the real server and with the real Helm."""

import asyncio
import uuid

import pytest

from kopfstand import ApiError, Client, Model, Operator, Resource, Status
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing import ControlPlane, Sandbox
from kopfstand.testing.waiting import until
from tests.support.pages import RELEASES, loaded
from tests.support.pod import as_pod, container_of
from tests.support.process import BIN, until_status

GROUP = "pages.example.com"


def page(version, name, group=GROUP, **spec):
    return {"apiVersion": f"{group}/{version}", "kind": "Page", "metadata": {"name": name}, "spec": spec}


class Installation:
    """A Helm release, whose Deployment is played by a local process."""

    def __init__(self, box, spawn, folder):
        self.box, self.spawn, self.folder, self.process = box, spawn, folder, None
        self.http, self.webhook = free_ports(2)

    def chart(self, release):
        (self.folder / "pages.py").write_text(RELEASES[release].replace("GROUP", GROUP))
        self.box.cluster.run(
            BIN / "kopfstand", "generate", self.folder / "pages.py", "--chart", self.folder / "chart"
        )
        return self.folder / "chart"

    async def upgrade(self, release):
        ports = f"--set=settings.httpPort={self.http},settings.webhookPort={self.webhook}"
        self.box.cluster.run("helm", "upgrade", "--install", "pages", self.chart(release), ports)
        await self.roll()

    async def rollback(self, revision, release):
        self.chart(release)
        self.box.cluster.run("helm", "rollback", "pages", revision)
        await self.roll()

    async def roll(self):
        client, plane = self.box.client, self.box.cluster
        if self.process:
            assert await self.process.stop() == 0
        services = [s for s in await client.list("services") if s["metadata"]["name"] == "pages-webhook"]
        ip = services[0]["spec"]["clusterIP"] if services else "127.0.0.1"
        command, variables = await container_of(client, await client.get("deploy", "pages"), self.folder, ip)
        token = plane.run("kubectl", "create", "token", "pages").strip()
        self.process = self.spawn(
            command, as_pod(plane, self.folder, "default", token) | variables, self.folder
        )
        await until_status(self.http, "/readyz", 200, host=ip)

    def migrate(self):
        return self.box.cluster.run(BIN / "kopfstand", "migrate-storage", "pages")


@pytest.fixture
async def helm(spawn, tmp_path):
    with ControlPlane() as plane:
        async with Client(plane.kubeconfig) as client:
            yield Installation(Sandbox(plane, client, "default", tmp_path), spawn, tmp_path)


async def test_stored_objects_go_from_v1alpha1_to_v1_alone_by_helm_upgrade(helm):
    box, client = helm.box, helm.box.client

    async def stored(name):
        return await client.get(f"{GROUP}/v1/Page", name)

    async def children():
        return {
            c["metadata"]["name"]: c["metadata"]["uid"] for c in await client.list("configmaps", "default")
        }

    await helm.upgrade("old")
    for name in ("a", "b", "idle"):
        await client.apply(page("v1alpha1", name, title=name, minutes=2, legacy="kept"), manager="git")
        await box.ready(page("v1alpha1", name))
    before = await children()
    foreign = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "Page", "name": "idle"}
    foreign["uid"] = (await client.get(f"{GROUP}/v1alpha1/Page", "idle"))["metadata"]["uid"]
    await client.create(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "ownerReferences": [foreign]}}
    )

    await helm.upgrade("both")
    await box.wait(page("v1", "a"), lambda live: live["status"].get("served") == "a")
    assert (await stored("a"))["spec"] == {"heading": "a", "seconds": 120, "theme": "light"}
    await client.patch(await stored("a"), {"spec": {"theme": "dark"}})
    old = await client.apply(page("v1alpha1", "a", title="edited", minutes=2, legacy="kept"), manager="git")
    assert old["spec"] == {"title": "edited", "minutes": 2, "legacy": "kept"}
    assert (await box.ready(page("v1", "a")))["spec"] == {
        "heading": "edited",
        "seconds": 120,
        "theme": "dark",
    }
    moved = await client.apply(page("v1", "b", heading="moved", seconds=90), manager="git")
    assert moved["spec"] == {"heading": "moved", "seconds": 90, "theme": "light"}

    with pytest.raises(AssertionError, match="first run `kopfstand migrate-storage"):
        await helm.upgrade("new")
    edits = [client.patch(page("v1", "a"), {"metadata": {"labels": {f"n{n}": "x"}}}) for n in range(20)]
    await asyncio.gather(asyncio.to_thread(helm.migrate), *edits)
    assert "3 pages.pages.example.com are stored as v1" in helm.migrate()
    await helm.upgrade("new")

    [crd] = await client.list("crds")
    assert (crd["status"]["storedVersions"], crd["spec"]["conversion"]) == (["v1"], {"strategy": "None"})
    assert (await stored("a"))["spec"]["theme"] == "dark" and len(
        (await stored("a"))["metadata"]["labels"]
    ) == 20
    assert (await client.get(f"{GROUP}/v1beta1/Page", "idle"))["spec"]["seconds"] == 120
    for name in ("a", "b", "idle"):
        # This is not forced, so the renamed field must still be git's.
        await client.apply(page("v1", name, heading="last", seconds=30), manager="git")
        live = await box.ready(page("v1", name))
        assert (live["status"]["served"], live["spec"]["seconds"]) == ("last", 30)
        assert live["metadata"]["finalizers"] == ["kopfstand.dev/pages"]
        assert {entry["apiVersion"] for entry in live["metadata"]["managedFields"]} == {f"{GROUP}/v1"}
    assert await children() == before

    box.cluster.start_controllers()
    await client.delete(await stored("idle"))
    for kind, name in (("ConfigMap", "idle"), ("ConfigMap", "idle-once"), ("Secret", "s")):
        await box.gone({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}}, timeout=60)


@pytest.mark.thorough
async def test_a_release_can_be_rolled_back_before_the_storage_is_migrated(helm):
    box, client = helm.box, helm.box.client
    await helm.upgrade("old")
    await box.ready(await box.apply(page("v1alpha1", "a", title="a")))
    await helm.upgrade("both, storing old")
    await helm.upgrade("both")
    # The server refuses a child until it has looked up its owner's new version, which it does every 30 s.
    await box.ready(await box.apply(page("v1", "b", heading="b", theme="dark")), 90)

    await helm.rollback("2", "both, storing old")
    await client.patch(page("v1alpha1", "b"), {"spec": {"title": "edited"}})
    assert (await box.ready(page("v1", "b")))["spec"] == {"heading": "edited", "seconds": 60, "theme": "dark"}
    helm.migrate()
    await helm.rollback("1", "old")
    for name in "ab":
        await client.apply(page("v1alpha1", name, title="back"), manager="git", force=True)
        assert (await box.ready(page("v1alpha1", name)))["status"]["shown"] == "back"


async def test_a_standby_converts_even_while_a_lifespan_waits(box):
    group, port = f"{uuid.uuid4().hex}.example.com", free_ports(1)[0]
    names = loaded(RELEASES["both"], group)
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "pages"}}
    await box.apply(lease | {"spec": {"holderIdentity": "x", "leaseDurationSeconds": 600}})

    @names["app"].lifespan
    async def needs_a_conversion():
        # In a cluster, the server calls only a pod that is ready.
        await until_status(port, "/readyz", 200)
        yield await box.apply(page("v1alpha1", "a", group, title="a"))

    await box.run(names["app"], leader_election=True, http_port=port)
    assert (await box.client.get(names["Page"], "a")).spec.heading == "a"


async def test_a_converter_that_fails_names_its_object(box, caplog):
    group = f"{uuid.uuid4().hex}.example.com"
    await box.run(loaded(RELEASES["both"], group)["app"])
    with pytest.raises(
        ApiError,
        match=f"Page {box.namespace}/bad from v1alpha1 to v1: the converter up made an invalid heading",
    ):
        await box.client.create(page("v1alpha1", "bad", group, title=""))
    await box.ready(await box.apply(page("v1alpha1", "good", group, title="good")))
    assert "/bad from" in caplog.text


@pytest.mark.thorough
async def test_a_stored_object_that_cannot_be_converted_is_named_and_can_be_mended(helm):
    box = helm.box
    await helm.upgrade("old")
    await box.ready(await box.apply(page("v1alpha1", "good", title="good")))
    await helm.process.stop()
    await box.apply(page("v1alpha1", "bad", title=""))
    helm.process = None
    await helm.upgrade("both")
    await helm.process.says("cannot convert Page default/bad from v1alpha1 to v1")
    await helm.upgrade("both, storing old")
    await box.ready(await box.apply(page("v1alpha1", "bad", title="mended")))
    await helm.upgrade("both")
    await box.wait(page("v1", "bad"), lambda live: live["status"].get("served") == "mended", timeout=90)


def test_a_local_run_can_leave_out_the_versions_that_need_a_webhook(cluster, tmp_path):
    (source := tmp_path / "pages.py").write_text(RELEASES["both"].replace("GROUP", GROUP))
    assert "strategy: Webhook" in cluster.run(BIN / "kopfstand", "crds", source)
    local = cluster.run(BIN / "kopfstand", "crds", source, "--stored-only")
    assert "v1alpha1" not in local and "Webhook" not in local
    assert "created" in cluster.run("kubectl", "apply", "--dry-run=server", "-f", "-", input=local)


async def test_after_an_uninstall_release_lets_kubectl_delete_again(helm):
    await helm.upgrade("both, storing old")
    await helm.box.ready(await helm.box.apply(page("v1alpha1", "a", title="a")))
    await helm.process.stop()
    helm.box.cluster.run("helm", "uninstall", "pages")
    said = helm.box.cluster.run(
        BIN / "kopfstand", "release", f"pages.{GROUP}", "--operator=pages", "-A", "-y"
    )
    assert "Only v1alpha1" in said

    async def has_one_version():
        return f"{GROUP}/v1\n" not in helm.box.cluster.run("kubectl", "api-versions")

    await until(has_one_version)
    assert "deleted" in helm.box.cluster.run(
        "kubectl", "delete", f"pages.{GROUP}", "a", "-n", helm.box.namespace
    )


async def test_conditions_survive_a_write_through_a_version_whose_status_has_none(sandbox):
    group = f"{uuid.uuid4().hex}.example.com"

    class Plain(Model):
        url: str | None = None

    class Old(Resource[Plain, Plain], api=f"{group}/v1alpha1", kind="Page"): ...

    class New(Resource[Plain, Status], api=f"{group}/v1", kind="Page"): ...

    app = Operator("pages")

    @app.convert(Old, New)
    def forth(old):
        return New(spec=old.spec)

    @app.convert(New, Old)
    def back(new):
        return Old(spec=new.spec)

    @app.reconcile(New)
    async def reconcile(obj, ctx): ...

    await sandbox.run(app)
    before = await sandbox.ready(await sandbox.apply(New(metadata={"name": "p"}, spec={})))
    await sandbox.client.patch(Old(metadata={"name": "p"}, spec={}), {"metadata": {"labels": {"a": "b"}}})
    assert (await sandbox.client.get(New, "p")).status == before.status
    await sandbox.ready(await sandbox.apply(New(metadata={"name": "p"}, spec={"url": "u"})))
