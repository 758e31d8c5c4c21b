"""The example in each docstring runs, on the real server."""

import runpy

import pytest
from kubernetes_asyncio.client import V1ObjectMeta, V1Secret

from kopfstand import Model, ObjectMeta, Resource
from kopfstand.manifests.crd.definition import crd_of
from tests.support.docs import EXAMPLES, module_of, place_of
from tests.support.widgets import fresh_group

# The condition and the reason that each of these examples leaves. All others leave the object Ready.
ENDINGS = {
    "Run.job": ("Ready", "WorkflowRunning"),
    "Context.not_ready": ("Ready", "WarmingUp"),
    "Context.set_condition": ("Published", "Uploaded"),
    "NotReady": ("Ready", "LicenseMissing"),
    "Stalled": ("Stalled", "TooManyPeople"),
    "Paused": ("Paused", "ReconciliationPaused"),
}
# Examples that need no second version share one CRD, since installing one takes longer than they do.
GROUP = "docstrings.example.com"


def loaded(name, folder, group=GROUP):
    (folder / "example.py").write_text(module_of(name, group))
    return runpy.run_path(folder / "example.py")


def placed(place):
    return [name for name in EXAMPLES if place_of(name) == place and name != "Operator.reporting"]


@pytest.mark.parametrize("name", placed("pass") + placed("module"))
async def test_an_operator_with_the_example_in_it_reconciles(sandbox, tmp_path, request, name):
    if "ctx.cluster" in EXAMPLES[name]:
        await sandbox.add_cluster("spoke", request.getfixturevalue("second_plane"))
    names = loaded(name, tmp_path, fresh_group() if name == "Operator.convert" else GROUP)
    await sandbox.apply(V1Secret(metadata=V1ObjectMeta(name="token")))
    await sandbox.run(names["app"])
    greeting = await sandbox.apply(names["Greeting"](metadata=ObjectMeta(name="hello")))

    type, reason = ENDINGS.get(name, ("Ready", "Reconciled"))
    await sandbox.wait(
        greeting, lambda live: live.status and getattr(live.status.condition(type), "reason", "") == reason
    )
    if "Spec" in names and issubclass(names["Spec"], Model):

        class Marked(Resource[names["Spec"]], api=f"{fresh_group()}/v1"): ...

        await sandbox.client.create(crd_of(Marked), dry_run=True)
    if "test_the_converters" in names:
        (tmp_path / "example.py").write_text(f"{module_of('Operator.convert')}\n{EXAMPLES[name]}")
        runpy.run_path(tmp_path / "example.py")["test_the_converters"]()


@pytest.mark.parametrize("name", placed("script"))
async def test_a_script_with_the_example_in_it_ends_well(sandbox, tmp_path, monkeypatch, name):
    names = loaded(name, tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(sandbox.cluster.kubeconfig))
    await sandbox.install(crd_of(names["Greeting"], judged=True))
    greeting = await sandbox.apply(names["Greeting"](metadata=ObjectMeta(name="hello")))
    assert await names["main"](sandbox.client, sandbox, greeting) is None


async def test_the_example_of_a_plain_kopf_handler_reports(sandbox, tmp_path, kopf_run):
    # The handler would register itself with kopf in this process, so the class comes from another example.
    greeting = loaded("Operator.index", tmp_path, group := fresh_group())["Greeting"]
    source = module_of("Operator.reporting", group)
    (tmp_path / "example.py").write_text(source.replace('"greetings"', f'"{group}", "greetings"'))
    await sandbox.install(greeting)
    kopf_run("-n", sandbox.namespace, tmp_path / "example.py")
    hello = await sandbox.apply(greeting(metadata=ObjectMeta(name="hello")))
    await sandbox.wait(hello, lambda live: live.status and live.status.text == "Welcome", timeout=60)
