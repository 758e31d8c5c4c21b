"""Under a backlog, quick passes start in bursts. No worker waits for slow ones."""

import asyncio

import pytest

from kopfstand.controller import workers as module
from kopfstand.controller.workers import Workers
from kopfstand.model.kinds import Key
from kopfstand.testing import until


async def turns():
    for _ in range(50):
        await asyncio.sleep(0)


@pytest.fixture
async def backlog(monkeypatch):
    """The future that ends each pass which eight workers have started."""
    monkeypatch.setattr(module, "_LONGEST_GATHERING", 60)
    monkeypatch.setattr(module, "_SLOW_TURN", 60)
    workers, endings = Workers(8, lambda key, task: None), []

    async def work(ending):
        await ending

    async def feed():
        while True:
            await workers.wait_for_room()
            endings.append(ending := asyncio.Future())
            workers.start(Key("", str(len(endings))), "uid", "a pass", work(ending))

    feeding = asyncio.create_task(feed())
    await turns()
    yield endings
    feeding.cancel()
    await asyncio.wait([feeding, *workers.cancel(lambda _: True)])


@pytest.mark.parametrize(
    ("quick_pass", "started"),
    [(60, [8, 8, 8, 8, 8, 14]), (0, [9, 10, 11, 12, 13, 14])],
    ids=["quick", "slow"],
)
async def test_how_many_have_started_as_each_pass_ends(backlog, monkeypatch, quick_pass, started):
    monkeypatch.setattr(module, "_QUICK_PASS", quick_pass)
    seen = []
    for ending in backlog[:6]:
        ending.set_result(None)
        await turns()
        seen.append(len(backlog))
    assert seen == started


async def test_passes_that_hang_hold_up_a_burst_only_for_a_moment(backlog, monkeypatch):
    monkeypatch.setattr(module, "_QUICK_PASS", 60)
    monkeypatch.setattr(module, "_LONGEST_GATHERING", 0.001)
    backlog[0].set_result(None)
    await until(lambda: len(backlog) == 9)
