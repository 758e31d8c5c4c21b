"""What a step does to children that the handler states with options, or that are in another namespace."""

import secrets

import pytest
from kubernetes_asyncio.client import V1Deployment, V1Job, V1Secret, V1ServiceAccount

from kopfstand import Anywhere, Operator, Predecessor, Settings
from tests.support.widgets import Widget, widget
from tests.support.workloads import job, workload


async def run_with(box, in_step, in_handler, protect_data=True, **options):
    """Run an operator whose upgrade states one child, and whose handler then states it again."""
    app = Operator("stepping", settings=Settings(protect_data=protect_data))

    async def upgrade(run, ctx):
        if run.previous:
            await run.apply("change", in_step(run.input))

    @app.reconcile(Widget, owns=[V1Secret, V1ServiceAccount, V1Deployment])
    async def reconcile(obj, ctx):
        await ctx.apply(in_handler(await ctx.workflow(upgrade, obj.spec.size)), **options)

    await box.run(app)
    await box.ready(await box.apply(widget(size=1)))
    return app


def with_password(size):
    return V1Secret(string_data={"password": secrets.token_hex(), "size": str(size)})


@pytest.mark.parametrize("in_step", [with_password, lambda _: V1Secret(string_data={"size": "changing"})])
@pytest.mark.parametrize(
    "options", [{"initial": ["data.password"]}, {"initial": ["stringData.*"]}, {"update": "never"}]
)
async def test_a_step_keeps_a_generated_password(box, in_step, options):
    await run_with(box, in_step, with_password, **options)
    before = (await box.client.get(V1Secret, "w")).data["password"]
    await box.ready(await box.apply(widget(size=2)))
    assert (await box.client.get(V1Secret, "w")).data["password"] == before


async def test_a_step_keeps_the_others_items_of_a_shared_list(box):
    def account(size):
        return V1ServiceAccount(image_pull_secrets=[{"name": f"ours-{size}"}])

    await run_with(box, account, account, shared=["imagePullSecrets"])
    items = [{"name": "ours-1"}, {"name": "theirs"}]
    await box.client.patch(await box.client.get(V1ServiceAccount, "w"), {"imagePullSecrets": items})
    await box.ready(await box.apply(widget(size=2)))
    live = await box.client.get(V1ServiceAccount, "w")
    assert [each.name for each in live.image_pull_secrets] == ["theirs", "ours-2"]


async def test_a_step_stops_a_workload_with_initial_replicas_and_the_handler_starts_it_again(box):
    async def replicas():
        await box.idle()
        return (await box.client.get(V1Deployment, "w")).spec.replicas

    await run_with(
        box, lambda _: workload(replicas=0), lambda _: workload(replicas=2), initial=["spec.replicas"]
    )
    obj = await box.not_ready(await box.apply(widget(size=2)), "WorkflowRunning")
    assert await replicas() == 0
    await box.make_workloads_ready()
    await box.ready(obj)
    assert await replicas() == 2
    await box.client.patch(await box.client.get(V1Deployment, "w"), {"spec": {"replicas": 5}})
    assert await replicas() == 5


async def test_a_job_may_run_in_another_namespace(box):
    other, app = f"{box.namespace}-jobs", Operator("stepping")

    async def upgrade(run, ctx):
        await run.job("migrate", job() | {"metadata": {"namespace": other}})

    @app.reconcile(Widget, owns=[Anywhere(V1Job, namespaces=[other])])
    async def reconcile(obj, ctx):
        await ctx.workflow(upgrade, 1)

    await box.run(app)
    obj = await box.not_ready(await box.apply(widget()), "WorkflowRunning")
    await box.restart()
    await box.finish_step(obj, "migrate", timeout=5)
    await box.ready(obj, timeout=5)
    await box.client.delete(obj)
    await box.gone(obj)
    assert await box.client.list(V1Job, other) == []


@pytest.mark.parametrize("origin", ["user", "predecessor"])
async def test_a_step_keeps_the_password_of_a_secret_that_another_has_made(box, origin):
    obj, metadata = await box.apply(widget()), {"name": "w"}
    if origin == "predecessor":
        reference = {"apiVersion": obj.api_version, "kind": obj.kind, "name": "w", "uid": obj.metadata.uid}
        metadata["ownerReferences"] = [reference | {"controller": True}]
    await box.client.apply(V1Secret(metadata=metadata, data={"password": "b2xk"}), manager=origin)
    app = Operator("stepping", replaces=Predecessor(managers=["predecessor"]))

    async def upgrade(run, ctx):
        if run.previous or origin == "predecessor":
            await run.apply("change", with_password(run.input))

    @app.reconcile(Widget, owns=[V1Secret])
    async def reconcile(obj, ctx):
        await ctx.apply(with_password(await ctx.workflow(upgrade, obj.spec.size)), update="never", adopt=True)

    await box.run(app)
    await box.ready(obj)
    await box.ready(await box.apply(widget(size=2)))
    assert (await box.client.get(V1Secret, "w")).data["password"] == "b2xk"


@pytest.mark.parametrize("past", ["unprotected", "adopted", "label lost"])
async def test_a_step_keeps_a_password_whose_secret_lacks_our_marks(box, past):
    if past == "adopted":
        await box.apply(V1Secret(metadata={"name": "w"}, data={"password": "b2xk"}))
    options = {"initial": ["data.password"]} if past == "label lost" else {"update": "never", "adopt": True}
    app = await run_with(box, with_password, with_password, protect_data=False, **options)
    await box.stop()
    before = await box.client.get(V1Secret, "w")
    if past == "label lost":
        await box.client.patch(before, {"metadata": {"labels": None}})
    obj = await box.apply(widget(size=2))
    await box.run(app, protect_data=past == "unprotected")
    await box.ready(obj)
    assert (await box.client.get(V1Secret, "w")).data["password"] == before.data["password"]


async def test_a_workload_whose_replicas_are_left_to_an_autoscaler_runs_again_after_a_stop(box):
    await run_with(box, lambda _: workload(replicas=0), lambda _: workload())
    await box.client.patch(await box.client.get(V1Deployment, "w"), {"spec": {"replicas": 7}})
    await box.idle()
    obj = await box.not_ready(await box.apply(widget(size=2)), "WorkflowRunning")
    await box.idle()
    assert (await box.client.get(V1Deployment, "w")).spec.replicas == 0
    await box.make_workloads_ready()
    await box.ready(obj)
    assert (await box.client.get(V1Deployment, "w")).spec.replicas == 7
    await box.assert_converges(obj)


@pytest.mark.parametrize("path", ["env", "env.*.value"])
async def test_a_step_keeps_an_initial_value_in_an_item_of_a_list(box, path):
    def with_id(size):
        return workload(container={"env": [{"name": "ID", "value": secrets.token_hex()}]})

    async def env():
        return (await box.client.get(V1Deployment, "w")).spec.template.spec.containers[0].env

    await run_with(
        box, lambda _: workload(replicas=0), with_id, initial=[f"spec.template.spec.containers.*.{path}"]
    )
    before, obj = await env(), await box.not_ready(await box.apply(widget(size=2)), "WorkflowRunning")
    await box.idle()
    await box.make_workloads_ready()
    await box.ready(obj)
    assert await env() == before
