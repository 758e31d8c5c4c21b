"""Through seeded histories of crashes, edits and restores, the cloud ends with exactly what is stated."""

import asyncio
import random

import pytest

from kopfstand import NotFound
from kopfstand.model.kinds import Key
from kopfstand.testing import until
from tests.support.backups import annotated
from tests.support.cloud import Cloud, stating
from tests.support.effort import one_quick
from tests.support.killing import Crashes
from tests.support.widgets import Widget, widget

SETTLES_IN = 0.4
POINTS = [
    (what, moment)
    for what in ("write", "find", "create", "update", "delete")
    for moment in ("before", "after")
]


class History:
    def __init__(self, box, running, cloud, is_fatal):
        self.box, self.running, self.cloud = box, running, cloud
        self.crashes, self.spec = Crashes(running, is_fatal), None

    async def edit(self, names, mode):
        self.spec = {"names": names, "mode": mode}
        await self.box.apply(widget(**self.spec))

    async def delete_while_down(self):
        await self.crashes.stop()
        await self.box.client.delete(widget())
        self.spec = None
        await self.running.start()

    async def restore_without_status(self):
        # What only the copy lists is kept, unless a pass finds it while it is stated. So it must be showing.
        await asyncio.sleep(SETTLES_IN)
        await self.crashes.stop()
        live = await self.box.client.get(Widget, "w")
        await self.box.client.delete(await self.box.client.patch(live, {"metadata": {"finalizers": None}}))
        metadata = {
            "name": "w",
            "finalizers": live.metadata.finalizers,
            **annotated("original-gone", "true")["metadata"],
        }
        await self.box.client.create(Widget(metadata=metadata, spec=self.spec))
        await self.running.start()

    async def settle(self):
        async def is_settled():
            await self.crashes.revive()
            self.running.wake(self.running.declared.handlers[0].kind, Key(self.box.namespace, "w"))
            try:
                live = await self.box.client.get(Widget, "w")
            except NotFound:
                return True
            ready = live.status and live.status.condition("Ready")
            now = ("True", live.metadata.generation)
            return self.spec and ready and (ready.status, ready.observed_generation) == now

        await until(is_settled, lambda: f"{self.spec} after {self.crashes.points}", 60)
        stated = sorted((name, self.spec["mode"]) for name in self.spec["names"]) if self.spec else []
        copies = await self.box.client.list("configmaps", self.box.namespace)
        assert self.cloud.contents == stated, f"{self.cloud.things} {[each['data'] for each in copies]}"


@pytest.fixture
def begin(box, run_behind):
    async def start(cloud, is_fatal):
        running = await run_behind(stating(cloud.external(SETTLES_IN)), events=False, protect_data=False)
        history = History(box, running, cloud, is_fatal)
        await history.crashes.stop()
        await running.start()
        return history

    return start


@pytest.mark.parametrize("point", POINTS, ids="-".join)
async def test_a_crash_at_every_other_time_that_one_point_is_reached(begin, point):
    cloud, reached = Cloud(), []
    cloud.delay = lambda: SETTLES_IN * 0.75
    period = 4 if point[0] in ("write", "find") else 2

    def is_fatal(*here):
        reached.extend([here] * (here == point))
        return here == point and len(reached) % period == 1

    history = await begin(cloud, is_fatal)
    for names, mode in [(["a"], "x"), (["a"], "y"), (["b"], "y")]:
        await history.edit(names, mode)
        await history.settle()
    await history.delete_while_down()
    await history.settle()
    assert point in history.crashes.points


@pytest.mark.parametrize("seed", one_quick(*range(6)))
async def test_a_seeded_history(begin, seed):
    chance, cloud = random.Random(seed), Cloud()
    cloud.delay = lambda: chance.uniform(0, SETTLES_IN * 0.75)

    def lose_some(method):
        if chance.random() < (0.03 if method == "find" else 0.2):
            raise ConnectionError

    async def edit():
        await history.edit(chance.sample("abc", chance.randint(1, 3)), chance.choice("xy"))

    cloud.after = lose_some
    history = await begin(cloud, lambda what, _: chance.random() < (0.02 if what in "write find" else 0.2))
    for _ in range(2):
        await edit()
        await history.settle()
        await history.restore_without_status()
        await history.settle()
        for _ in range(3):
            # The next change comes while the last is still being worked on.
            await edit()
            for _ in range(chance.randint(0, 8)):
                await history.crashes.revive()
                await history.box.client.get(Widget, "w")
        if chance.random() < 0.5:
            await history.settle()
        await history.delete_while_down()
        await history.settle()
    assert history.crashes.points
