"""A roll's pods go only by eviction, so that their disruption budget holds."""

from kubernetes_asyncio.client import V1Pod

from kopfstand import Operator
from kopfstand.client.errors import Conflict, EvictionRefused
from kopfstand.model.names import ROLL_LABEL
from kopfstand.testing import call
from kopfstand.testing.given import Given
from tests.support.widgets import Widget, widget


async def test_a_pod_is_not_deleted_past_its_budget_after_its_eviction_has_met_a_conflict(monkeypatch):
    answers = [Conflict("the budget was written meanwhile", code=409), EvictionRefused("no room", code=429)]
    deleted = []

    async def evict(self, pod):
        raise answers.pop(0)

    async def delete(self, kind, obj, propagation):
        deleted.append(obj.key.name)

    monkeypatch.setattr(Given, "evict", evict)
    monkeypatch.setattr(Given, "delete", delete)
    app = Operator("evicting")

    @app.reconcile(Widget, owns=[V1Pod])
    async def reconcile(obj, ctx):
        await ctx.roll("pods", [])

    await call(app, reconcile, widget(), [V1Pod(metadata={"name": "old", "labels": {ROLL_LABEL: "pods"}})])
    assert deleted == []
    assert answers == []
