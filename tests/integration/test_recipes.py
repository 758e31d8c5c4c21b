"""Each recipe does what its text says."""

import runpy
from pathlib import Path

import pytest
import yaml
from kubernetes_asyncio import client as k8s

from kopfstand import Resource, from_dict
from kopfstand.manifests.crd.definition import crd_of
from kopfstand.testing import until
from tests.support.audit import deleted
from tests.support.docs import blocks, recipes

RECIPES = recipes()


@pytest.fixture
def load(tmp_path):
    def names_of(heading):
        [source] = blocks(RECIPES[heading], "python")
        (tmp_path / "recipe.py").write_text(source)
        return runpy.run_path(tmp_path / "recipe.py")

    return names_of


@pytest.fixture
def start(sandbox, load):
    async def run_and_apply(heading, box=sandbox, **options):
        names = load(heading)
        await box.run(names["app"], **options)
        sample = yaml.safe_load(blocks(RECIPES[heading], "yaml")[0])
        return await box.apply(
            from_dict(names[sample["kind"]], sample) if sample["kind"] in names else sample
        )

    return run_and_apply


def named(cls, name, namespace=None, **fields):
    return cls(metadata=k8s.V1ObjectMeta(name=name, namespace=namespace), **fields)


def test_no_recipe_lacks_a_test():
    text = Path(__file__).read_text()
    assert len(RECIPES) == 12 and [heading for heading in RECIPES if f'"{heading}"' not in text] == []


async def test_a_password_survives_a_restart_and_is_renewed_by_deleting_it(sandbox, start):
    await sandbox.ready(await start("A stable password"))
    first = await sandbox.client.get(k8s.V1Secret, "ann")
    await sandbox.restart()
    assert (await sandbox.client.get(k8s.V1Secret, "ann")).data == first.data
    await sandbox.client.delete(first)
    await sandbox.wait(named(k8s.V1Secret, "ann"), lambda live: live.data != first.data)


async def test_a_pause_leaves_an_edit_alone_until_it_ends(sandbox, start):
    banner = await sandbox.ready(await start("A pause"))
    await sandbox.client.patch(banner, {"spec": {"paused": True}})
    await sandbox.wait(banner, lambda live: live.status.condition("Paused"))
    child = await sandbox.client.patch(named(k8s.V1ConfigMap, "sale"), {"data": {"text": "By hand"}})
    await sandbox.idle()
    assert (await sandbox.wait(child)).data == {"text": "By hand"}
    await sandbox.client.patch(banner, {"spec": {"paused": False}})
    await sandbox.wait(child, lambda live: live.data == {"text": "Half price"})


async def test_a_job_that_has_completed_stays_and_does_not_come_back_when_deleted(sandbox, start):
    migration = await sandbox.not_ready(await start("A Job that runs once"), "WorkflowRunning")
    await sandbox.make_workloads_ready()
    await sandbox.ready(migration)
    await sandbox.restart()
    await sandbox.client.delete((await sandbox.client.list(k8s.V1Job, sandbox.namespace))[0])
    await sandbox.restart()
    assert await sandbox.client.list(k8s.V1Job, sandbox.namespace) == []
    await sandbox.ready(migration)


async def test_a_backup_is_deleted_only_when_enough_newer_ones_are_complete(sandbox, start):
    async def backups():
        return await sandbox.client.list("backups.recipes.example.com", sandbox.namespace)

    async def has_four():
        return len(await backups()) >= 4

    schedule = await sandbox.ready(await start("A schedule with retention"))
    await sandbox.client.patch(schedule, {"spec": {"every": 1}})
    await until(has_four)
    await sandbox.ready(await sandbox.client.patch(schedule, {"spec": {"every": 86400}}))
    _, failed, first, second, *_ = await backups()
    await sandbox.finish_step(failed, "copy", failed=True)
    await sandbox.finish_step(first, "copy")
    await sandbox.idle()
    assert deleted(sandbox) == []
    await sandbox.finish_step(second, "copy")
    await sandbox.gone(failed)
    await sandbox.idle()
    assert deleted(sandbox) == [failed["metadata"]["name"]]


async def test_the_owner_is_ready_exactly_when_the_rollout_is_complete(sandbox, start):
    site = await sandbox.not_ready(await start("Waiting for a rollout"), "DeploymentNotReady")
    await sandbox.make_workloads_ready()
    assert (await sandbox.ready(site)).status.available == 1
    await sandbox.not_ready(await sandbox.client.patch(site, {"spec": {"image": "shop:2"}}))


async def test_a_changed_secret_changes_the_pod_template(sandbox, start):
    worker = await sandbox.not_ready(await start("Rolling when a Secret changes"), "SecretMissing")
    await sandbox.apply(named(k8s.V1Secret, "smtp", string_data={"password": "one"}))
    await sandbox.assert_converges(worker)
    before = await sandbox.client.get(k8s.V1Deployment, "mailer")
    await sandbox.client.patch(named(k8s.V1Secret, "smtp"), {"metadata": {"labels": {"synced": "now"}}})
    await sandbox.idle()
    assert (await sandbox.wait(before)).spec.template == before.spec.template
    await sandbox.apply(named(k8s.V1Secret, "smtp", string_data={"password": "two"}))
    await sandbox.wait(before, lambda live: live.spec.template != before.spec.template)


async def test_a_labelled_deployment_has_a_budget_until_it_loses_the_label(sandbox, start):
    deployment = await start("A controller on a builtin kind")
    budget = await sandbox.wait(named(k8s.V1PodDisruptionBudget, "api"))
    assert budget.spec.selector.match_labels == {"app": "api"}
    await sandbox.client.patch(deployment, {"metadata": {"labels": None}})
    await sandbox.gone(budget)
    assert not any(write.endswith("/status") for write in sandbox.writes)


async def test_a_certificate_is_stated_once_its_kind_is_installed(sandbox, start):
    class Certificate(Resource, api="cert-manager.io/v1"): ...

    domain = await sandbox.not_ready(await start("Kinds from other projects"), "CertManagerMissing")
    await sandbox.install(crd_of(Certificate))
    certificate = await sandbox.wait(Certificate(metadata={"name": "shop"}))
    assert certificate.spec["dnsNames"] == ["shop.example.com"]
    await sandbox.not_ready(domain, "CertificateNotReady")
    issued = {"conditions": [{"type": "Ready", "status": "True", "reason": "Issued"}]}
    await sandbox.client.patch(certificate, {"status": issued}, subresource="status")
    await sandbox.ready(domain)


async def test_a_charts_objects_become_children_and_follow_its_values(sandbox, start, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sandbox.cluster.environment()["PATH"])
    sandbox.cluster.run("helm", "create", tmp_path / "blog-chart")
    blog = await sandbox.assert_converges(await start("Children from YAML or a chart"))
    assert (await sandbox.client.get(k8s.V1Deployment, "news-blog-chart")).spec.replicas == 2
    account = await sandbox.client.get(k8s.V1ServiceAccount, "news-blog-chart")
    await sandbox.client.patch(blog, {"spec": {"values": {"serviceAccount": {"create": False}}}})
    await sandbox.idle()
    await sandbox.make_workloads_ready()
    await sandbox.gone(account)


async def test_a_namespace_has_a_copy_for_as_long_as_it_has_the_label(sandbox, start):
    broadcast = await sandbox.ready(await start("Copying into many namespaces", namespaces=[]))
    namespace = named(k8s.V1Namespace, sandbox.namespace)
    await sandbox.client.patch(namespace, {"metadata": {"labels": {"egress": "proxied"}}})
    copy = await sandbox.wait(named(k8s.V1ConfigMap, "proxy"))
    assert copy.data == broadcast.spec.data
    await sandbox.client.patch(namespace, {"metadata": {"labels": {"egress": None}}})
    await sandbox.gone(copy)


async def test_a_change_of_the_configuration_reaches_every_object(sandbox, start, monkeypatch):
    monkeypatch.setenv("CONFIG_NAMESPACE", sandbox.namespace)
    endpoint = await sandbox.ready(await start("The operator's own configuration"))
    assert endpoint.status.url == "https://api.example.com"
    await sandbox.apply(named(k8s.V1ConfigMap, "endpoints", data={"domain": "example.org"}))
    await sandbox.wait(endpoint, lambda live: live.status.url == "https://api.example.org")


async def test_a_restored_owner_gets_its_password_back(sandbox, start, load, tmp_path, monkeypatch):
    account = await sandbox.ready(await start("A stable password"))
    secret = await sandbox.client.get(k8s.V1Secret, "ann")
    export = "kubectl", "get", "accounts.recipes.example.com,secrets", "-n", sandbox.namespace, "-o", "yaml"
    (tmp_path / "backup.yaml").write_text(sandbox.cluster.run(*export))
    await sandbox.client.delete(account)
    await sandbox.idle()
    await sandbox.client.delete(secret)

    monkeypatch.setenv("KUBECONFIG", str(sandbox.cluster.kubeconfig))
    await load("Restoring from a backup")["restore"](tmp_path / "backup.yaml")
    restored = await sandbox.ready(type(account)(metadata={"name": "ann"}))
    child = await sandbox.client.get(k8s.V1Secret, "ann")
    assert child.data == secret.data and not child.metadata.owner_references
    assert restored.metadata.uid != account.metadata.uid
