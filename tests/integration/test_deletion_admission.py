"""`@app.validate_deletion`."""

import asyncio

import pytest
from kubernetes_asyncio.client import V1Namespace

from kopfstand import Invalid, Operator, UsageError
from kopfstand.testing import until
from tests.support.charts import chart_of
from tests.support.widgets import Widget, widget

GUARD = """
app = Operator("guard")

@app.validate_deletion(Widget)
async def guard(obj, admission): ...
"""


def guarding():
    app = Operator("guard")

    @app.validate_deletion(Widget)
    async def guard(obj, admission):
        if obj.spec.size == 2:
            admission.deny("spec.size", f"{admission.user} must empty it first")

    return app


async def test_a_deletion_is_refused_until_the_handler_agrees(box):
    await box.run(guarding())
    full = await box.apply(widget(size=2))
    with pytest.raises(Invalid, match="admin must empty it first"):
        await box.client.delete(full)
    collection = f"/apis/test.example.com/v1/namespaces/{box.namespace}/widgets"
    with pytest.raises(AssertionError, match="must empty it first"):
        await asyncio.to_thread(box.cluster.run, "kubectl", "delete", "--raw", collection)
    await box.client.delete(await box.apply(widget(size=1)))
    await box.gone(full)


@pytest.mark.parametrize("namespaces", [None, []], ids=["Roles", "a ClusterRole"])
async def test_a_namespace_takes_a_guarded_object_with_it(collected, namespaces):
    await collected.run(guarding(), namespaces=namespaces)
    await collected.apply(widget(size=2))
    await collected.client.delete(namespace := await collected.client.get("namespaces", collected.namespace))
    await collected.gone(namespace, timeout=90)


async def test_the_namespace_controller_gets_through_while_the_operator_is_down(own, tmp_path):
    run = own.cluster.run
    run("helm", "install", "guard", chart_of(own.cluster, tmp_path, GUARD))
    run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
    await own.apply(widget())

    def gets_through(user, name=""):
        path = f"/apis/test.example.com/v1/namespaces/default/widgets{name}?dryRun=All"
        words = f"--as={user}", "--as-group=system:masters", "--raw", path
        return "failed calling webhook" not in run(
            "sh", "-c", 'kubectl delete "$@" 2>&1 || true', "-", *words
        )

    await until(lambda: not gets_through("someone"))
    assert not gets_through("system:kube-controller-manager", "/w")
    assert gets_through("system:kube-controller-manager")
    assert gets_through("system:serviceaccount:kube-system:namespace-controller")


def test_a_namespace_cannot_be_guarded():
    with pytest.raises(UsageError, match="never blocks the deletion of a namespace"):
        Operator("guard").validate_deletion(V1Namespace)
