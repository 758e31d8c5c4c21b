"""The test kit fails when it should, and says why."""

import asyncio
import itertools
import subprocess
import sys
import uuid

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1Secret

from kopfstand import Client, Invalid, Operator
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing import until
from kopfstand.testing.sandbox import opened
from tests.support.widgets import Widget, WidgetStatus, widget
from tests.support.workloads import deployment, roll_out


def operator(handler):
    app = Operator("flawed")
    app.reconcile(Widget, owns=[V1ConfigMap])(handler)
    return app


async def test_a_wait_that_times_out_shows_the_status_and_the_handlers_error(box):
    async def handler(obj, ctx):
        await ctx.client.list("secrets", box.namespace)

    await box.run(operator(handler))
    obj = await box.not_ready(await box.apply(widget()))
    with pytest.raises(
        AssertionError, match=r'(?s)is not Ready=True.*reason: Forbidden.*cannot list resource "secrets"'
    ):
        await box.ready(obj, timeout=0.2)


async def test_a_status_that_changes_on_each_pass_does_not_converge(box):
    numbers = itertools.count()

    async def handler(obj, ctx):
        return WidgetStatus(size=next(numbers))

    await box.run(operator(handler))
    with pytest.raises(AssertionError, match="a second pass wrote"):
        await box.assert_converges(await box.apply(widget()))


async def test_a_child_that_is_not_stated_again_does_not_converge(box):
    async def handler(obj, ctx):
        if not obj.status or await ctx.get(V1ConfigMap, "w"):
            await ctx.apply(V1ConfigMap())

    await box.run(operator(handler))
    obj = await box.ready(await box.apply(widget()))
    with pytest.raises(AssertionError, match="is not recreated"):
        await box.assert_converges(obj, timeout=3)


@pytest.mark.parametrize("delay", [0, 0.3], ids=["at once", "after the child is back"])
async def test_a_failure_names_its_phase(box, delay):
    async def handler(obj, ctx):
        known = await ctx.get(V1ConfigMap, "w")
        await ctx.apply(V1ConfigMap())
        if obj.status and not known:
            broken.append(obj)
        if broken:
            await asyncio.sleep(delay)
            ctx.not_ready("Broken")

    broken = []
    await box.run(operator(handler))
    obj = await box.ready(await box.apply(widget()))
    with pytest.raises(AssertionError, match=f"after deleting ConfigMap {box.namespace}/w: .*not Ready"):
        await box.assert_converges(obj, timeout=3)


async def test_it_is_steady_when_ready_follows_a_childs_status_and_keeps_generated_passwords(box):
    app = Operator("stateful")

    @app.reconcile(Widget, owns=[V1Deployment, V1Secret])
    async def handler(obj, ctx):
        known = await ctx.get(V1Secret, "w")
        await ctx.apply(V1Secret(data=known.data) if known else V1Secret(string_data={"a": uuid.uuid4().hex}))
        await ctx.apply(
            V1Secret(metadata={"name": "once"}, string_data={"a": uuid.uuid4().hex}), update="never"
        )
        ctx.require_ready(await ctx.apply(deployment()))

    await box.run(app)
    obj = await box.not_ready(await box.apply(widget()))
    await roll_out(box, "w")
    passwords = [secret.data for secret in await box.client.list(V1Secret, box.namespace)]
    for _ in range(5):
        await box.assert_converges(obj)
    assert [secret.data for secret in await box.client.list(V1Secret, box.namespace)] == passwords


async def test_another_tests_object_is_not_blamed(box):
    numbers, other = itertools.count(), f"{box.namespace}-2"

    async def handler(obj, ctx):
        return WidgetStatus(size=next(numbers) if obj.spec.mode else 0)

    await box.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other}})
    await box.apply(Widget(metadata={"name": "w", "namespace": other}, spec={"mode": "restless"}))
    await box.run(operator(handler), namespaces=[box.namespace, other])
    await box.assert_converges(await box.apply(widget()))


async def test_a_sandbox_closes_while_a_served_namespace_is_being_deleted(cluster, tmp_path):
    async def handler(obj, ctx): ...

    async with opened(cluster, tmp_path) as box:
        other = f"{box.namespace}-2"
        namespace = await box.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other}})
        await box.run(operator(handler), namespaces=[box.namespace, other])
        await box.client.delete(namespace)
        [role] = await box.client.list("roles", other)

        async def is_guarded():
            try:
                await box.client.delete(role, dry_run=True)
            except Invalid:
                return True

        await until(is_guarded)
    async with Client(cluster.kubeconfig) as client:
        policies = await client.list("validatingadmissionpolicies")
    assert not [each for each in policies if box.namespace in each["metadata"]["name"]]


def test_no_two_processes_are_given_the_same_port():
    ours = free_ports(60)
    asking = "from kopfstand.controlplane.processes import free_ports; print(*free_ports(3000))"
    theirs = subprocess.run([sys.executable, "-c", asking], capture_output=True, check=True).stdout.split()
    assert len(theirs) == 3000 and not {*ours} & {*map(int, theirs)}
