"""The test kit fails when it should, and says why."""

import itertools

import pytest
from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import Operator
from tests.support.widgets import Widget, WidgetStatus, widget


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
    with pytest.raises(AssertionError, match="is not recreated"):
        await box.assert_converges(await box.apply(widget()), timeout=2)
