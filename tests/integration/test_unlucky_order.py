"""A status stays true, and an object is woken, when things happen in an unlucky order."""

import asyncio

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Pod

from kopfstand import NotReady, Operator, Stalled, StatusReporter
from kopfstand.testing import until
from tests.support.pods import pod
from tests.support.widgets import Widget, WidgetStatus, conditions, widget


async def test_progress_that_was_put_off_does_not_replace_a_later_decision(box):
    shown = []

    @(app := Operator("decider")).reconcile(Widget)
    async def reconcile(obj, ctx):
        if obj.metadata.annotations:
            await ctx.progress("Checking", status=WidgetStatus(text="checking"))
            await ctx.progress("Switching", status=WidgetStatus(text="decided"), always=True)
            await asyncio.sleep(1.5)
            shown.append((await box.client.get(Widget, "w")).status.text)

    await box.run(app)
    await box.client.patch(
        await box.ready(await box.apply(widget())), {"metadata": {"annotations": {"a": "b"}}}
    )
    assert await until(lambda: shown) == ["decided"]


async def test_tasks_of_one_pass_can_show_progress_together(box):
    passes = []

    @(app := Operator("uploader")).reconcile(Widget)
    async def reconcile(obj, ctx):
        passes.append(obj)
        await asyncio.gather(*(ctx.progress("Uploading", f"Part {name}.", always=True) for name in "abc"))

    await box.run(app)
    await box.ready(await box.apply(widget()))
    assert len(passes) == 1


@pytest.mark.parametrize("writer", ["another manager", "the unnamed reconciler"])
async def test_the_verdict_follows_a_named_reconciler_that_a_status_unselects(box, writer):
    app, texts = Operator("repairs"), [None]

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        return WidgetStatus(text=texts[-1]) if writer == "the unnamed reconciler" else None

    @app.reconcile(Widget, name="repair", when=lambda obj: bool(obj.status and obj.status.text == "broken"))
    async def repair(obj, ctx):
        ctx.not_ready("Repairing")

    async def becomes(text):
        if writer == "another manager":
            await StatusReporter(box.client, manager="checker").report(obj, WidgetStatus(text=text))
        else:
            texts.append(text)
            app.wake(Widget, "w", box.namespace)

    await box.run(app)
    obj = await box.ready(await box.apply(widget()))
    await becomes("broken")
    await box.not_ready(obj, "Repairing")
    await box.idle()
    await becomes("fine")
    await box.ready(obj)


async def test_a_named_reconciler_that_waits_for_ready_makes_no_busy_loop(box):
    app, passes = Operator("backups"), []

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        passes.append(obj)

    @app.reconcile(Widget, name="backup", when=lambda obj: conditions(obj).get("Ready") == "True")
    async def back_up(obj, ctx):
        await asyncio.sleep(0.5)

    await box.run(app)
    await box.wait(await box.apply(widget()), lambda live: conditions(live).get("BackupReady") == "True")
    assert len(passes) < 5


async def test_a_pass_that_prunes_what_it_has_read_is_followed_by_another(box):
    @(app := Operator("lister")).reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        for name in obj.spec.names:
            await ctx.apply(V1ConfigMap(metadata={"name": name}))
        return WidgetStatus(items=[each.metadata.name for each in await ctx.list(V1ConfigMap)])

    await box.run(app)
    await box.ready(await box.apply(widget(names=["a", "b"])))
    await box.wait(await box.apply(widget(names=["a"])), lambda live: live.status.items == ["a"])


async def test_binding_a_pod_to_a_node_is_no_mere_change_of_its_status(box):
    @(app := Operator("zones")).reconcile(Widget, reads=[V1Pod])
    async def reconcile(obj, ctx):
        return WidgetStatus(text=(await ctx.get(V1Pod, "p", status=False)).spec.node_name)

    await box.apply(pod("p"))
    await box.run(app)
    obj = await box.ready(await box.apply(widget()))
    target = {"kind": "Node", "name": "one"}
    await box.client.create(
        {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "p"}, "target": target}
    )
    await box.wait(obj, lambda live: live.status.text == "one")


async def test_a_task_that_a_pass_has_left_behind_writes_no_child(box):
    may_go_on, left = asyncio.Event(), []

    @(app := Operator("hasty")).reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        async def render():
            if obj.spec.mode == "bad":
                await may_go_on.wait()
            await ctx.apply(V1ConfigMap(data={"mode": obj.spec.mode}))

        if obj.spec.mode == "bad":
            left.append(asyncio.create_task(render()))
            raise Stalled("BadMode")
        await render()

    await box.run(app)
    await box.not_ready(await box.apply(widget(mode="bad")), "BadMode")
    await box.ready(await box.apply(widget(mode="good")))
    may_go_on.set()
    with pytest.raises(NotReady, match="the pass has ended"):
        await left[0]
    assert (await box.client.get(V1ConfigMap, "w")).data == {"mode": "good"}
