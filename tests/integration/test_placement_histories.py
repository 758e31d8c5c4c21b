"""Seeded histories of crashes, outages and deletions leave nothing behind, and touch nothing of another's."""

import contextlib
import random

import pytest
from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import Anywhere, NotFound, Operator, Remote, Settings
from kopfstand.testing import until
from kopfstand.testing.sandbox import opened
from tests.support.effort import one_quick
from tests.support.killing import Crashes
from tests.support.spokes import contents
from tests.support.widgets import Widget, widget


@pytest.mark.parametrize("seed", one_quick(*range(3)))
async def test_a_seeded_history(box, spoke, tmp_path, seed):
    chance, stated = random.Random(seed), {}
    async with opened(box.cluster, tmp_path) as shared:
        app = Operator("spreader", settings=Settings(protect_data=False, backoff_max=0.5))

        @app.reconcile(
            Widget, owns=[Remote(V1ConfigMap), Anywhere(V1ConfigMap, namespaces=[shared.namespace])]
        )
        async def reconcile(obj, ctx):
            for name in obj.spec.names:
                data = {"mode": obj.metadata.name}
                await ctx.apply(
                    V1ConfigMap(metadata={"name": name, "namespace": shared.namespace}, data=data)
                )
                await (await ctx.cluster("spoke")).apply(V1ConfigMap(metadata={"name": name}, data=data))

        async def change():
            owner = chance.choice("pqr")
            with contextlib.suppress(NotFound):
                if (await box.client.get(Widget, owner)).metadata.deletion_timestamp:
                    return
                if chance.random() < 0.4:
                    del stated[owner]
                    await box.client.delete(widget(owner))
                    return
            # Each owner also wants a name that is a user's, and one that the others want too.
            stated[owner] = chance.sample([f"{owner}1", f"{owner}2", "contested", "theirs"], 2)
            await box.apply(widget(owner, names=stated[owner]))

        async def let_it_work(requests):
            for _ in range(requests):
                await crashes.revive()
                await box.client.list(Widget, box.namespace)

        async def are_gone():
            await crashes.revive()
            return not await box.client.list(Widget, box.namespace)

        theirs = V1ConfigMap(metadata={"name": "theirs"}, data={"mode": "a user"})
        before = [await place.apply(theirs) for place in (shared, spoke)]
        await box.run(app, drain_timeout=0)
        crashes = Crashes(box._running, lambda *_: chance.random() < 0.04)
        await crashes.stop()
        await box._running.start()
        outage = chance.randrange(5, 20)
        try:
            for step in range(30):
                if step == outage:
                    spoke.cluster.stop()
                if step == outage + 5:
                    spoke.cluster.restart()
                await change()
                await let_it_work(chance.randrange(60))
        except BaseException:
            spoke.cluster.restart()
            raise
        for owner in stated:
            await box.client.delete(widget(owner))
        await until(are_gone, timeout=90)
        assert [await contents(place) for place in (shared, spoke)] == [{"theirs": "a user"}] * 2
        assert [await place.wait(theirs) for place in (shared, spoke)] == before
        assert len(crashes.points) >= 5
