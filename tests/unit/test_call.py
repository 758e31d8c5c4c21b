"""Calling a handler with no server."""

import pytest
from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import Operator, Stalled, UsageError
from kopfstand.testing import call
from tests.support.widgets import Widget, WidgetStatus, widget

app = Operator("offline")


@app.reconcile(Widget, owns=[V1ConfigMap], reads=[Widget])
async def reconcile(obj, ctx):
    if obj.spec.mode == "client":
        await ctx.client.list(Widget)
    await ctx.apply(V1ConfigMap(data={"a": "b"}))
    if not (others := await ctx.list(Widget, labels={"peer": "yes"})):
        raise Stalled("Lonely", "no peers")
    ctx.set_condition("Social", True, "HasPeers")
    return WidgetStatus(items=[other.metadata.name for other in others])


async def test_it_returns_the_outcome_status_and_children():
    given = [Widget(metadata={"name": "peer", "labels": {"peer": "yes"}}), widget("stranger")]
    result = await call(app, reconcile, widget(), given)
    assert (result.outcome, result.status.items) == ("ready", ["peer"])
    assert [(child.metadata.name, child.data) for child in result.children] == [("w", {"a": "b"})]
    assert {type: c.status for type, c in result.conditions.items()} == {"Ready": "True", "Social": "True"}


async def test_a_verdict_is_a_result_and_the_client_is_not_imitated():
    result = await call(app, reconcile, widget())
    assert (result.outcome, result.reason, result.message) == ("stalled", "Lonely", "no peers")
    with pytest.raises(UsageError, match="needs a server"):
        await call(app, reconcile, widget(mode="client"))
