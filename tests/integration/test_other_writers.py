"""Someone else changes what we write: no change is missed, and no fight runs at full speed or in silence."""

import asyncio
import time

import pytest
from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import Operator
from kopfstand.testing import until
from tests.support.widgets import Widget, WidgetStatus, widget

CHILD = V1ConfigMap(metadata={"name": "w"})


def operator(passes):
    app = Operator("ours")

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        passes.append(time.monotonic())
        await ctx.apply(V1ConfigMap(data={"key": "ours"}))
        return WidgetStatus(text="ours")

    return app


@pytest.mark.parametrize(
    ("target", "patch", "subresource", "warning"),
    [
        (CHILD, {"data": {"key": "theirs"}}, None, "'rival' keeps changing data.key of ConfigMap"),
        (widget(), {"status": {"text": "theirs"}}, "status", "'rival' keeps changing our status"),
    ],
    ids=["child", "status"],
)
async def test_a_fight_is_slowed_and_the_other_manager_is_named(
    box, caplog, target, patch, subresource, warning
):
    async def rival():
        while True:
            await box.client.patch(target, patch, subresource=subresource, manager="rival")
            await asyncio.sleep(0.02)

    def is_slowed():
        return warning in caplog.text and time.monotonic() - passes[-1] > 1.2

    await box.run(operator(passes := []), backoff_min=0.2)
    await box.ready(await box.apply(widget()))
    fighting = asyncio.create_task(rival())
    try:
        await until(lambda: len(passes) >= 14 or is_slowed(), lambda: str(passes))
    finally:
        fighting.cancel()
        await asyncio.wait([fighting], timeout=30)
    assert len(passes) < 14
    assert warning in caplog.text


async def test_a_child_that_is_deleted_again_and_again_comes_back_slowly(box, caplog):
    await box.run(operator([]), backoff_min=0.1)
    await box.ready(await box.apply(widget()))
    for _ in range(5):
        await box.client.delete(await box.wait(CHILD))
    await box.wait(CHILD)
    assert "has to be written again and again" in caplog.text


@pytest.mark.parametrize("ours", ["changes", "is the same"])
async def test_a_change_of_a_child_just_before_our_own_apply_wakes_the_owner(box, proxy, run_behind, ours):
    app = Operator("ours")

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        known = await ctx.get(V1ConfigMap, "w")
        await ctx.apply(V1ConfigMap(data={"size": str(obj.spec.size)}))
        return WidgetStatus(text=known and known.data.get("theirs"))

    async def get_in_first(request):
        if request.method == "PATCH" and "/configmaps/" in request.path:
            proxy.fault = None
            await box.client.patch(
                CHILD, {"data": {"theirs": "new"} | ({} if ours == "changes" else {"size": "2"})}
            )

    await run_behind(app)
    await box.ready(await box.apply(widget()))
    proxy.silence_watches("/configmaps")
    proxy.fault = get_in_first
    await box.wait(await box.apply(widget(size=2)), lambda live: live.status.text == "new")
