import asyncio

import pytest

from kopfstand.client.backoff import backoff
from kopfstand.controller.cause import Cause, Trigger
from kopfstand.controller.queue import Queue
from tests.support.virtual_time import on_virtual_time

CHANGE, TIMER = Cause(Trigger.OBJECT), Cause(Trigger.TIMER)


async def drained(queue):
    keys = []
    while len(queue):
        keys.append((await queue.get()).key)
        queue.done(keys[-1])
    return keys


async def test_a_key_is_held_once_and_waits_for_its_own_pass():
    queue = Queue()
    for key in "aba":
        queue.add(key, CHANGE)
    assert (await queue.get()).key == "a"
    queue.add("a", CHANGE)
    assert await drained(queue) == ["b"]
    queue.done("a")
    assert await drained(queue) == ["a"]


async def test_changes_go_first_but_cannot_starve_the_backlog():
    queue = Queue()
    queue.add("old", TIMER)
    for number in range(20):
        queue.add(number, CHANGE)
    assert (await drained(queue)).index("old") == 7


@on_virtual_time
async def test_the_shortest_delay_counts_and_a_pass_cancels_it():
    queue, loop = Queue(), asyncio.get_running_loop()
    for delay in (300, 60, 100):
        queue.add("a", TIMER, delay)
    queue.add("b", TIMER, 10)
    queue.add("b", CHANGE)
    assert await drained(queue) == ["b"]
    started = loop.time()
    assert (await queue.get()).key == "a"
    assert loop.time() - started == pytest.approx(60)


@pytest.mark.parametrize(("failures", "most"), [(1, 0.5), (2, 1), (5, 8), (11, 300), (10**6, 300)])
def test_backoff_doubles_to_a_limit_with_jitter(failures, most):
    delays = {backoff(failures, 0.5, 300) for _ in range(50)}
    assert len(delays) > 1 and all(0.8 * most <= delay <= most for delay in delays)


async def test_a_wake_up_keeps_its_cause_also_when_it_comes_during_a_pass():
    queue, child = Queue(), Cause(Trigger.CHILD)
    for cause in (TIMER, child, CHANGE):
        queue.add("a", cause)
    assert (await queue.get()).cause == child
    for cause in (CHANGE, TIMER):
        queue.add("a", cause)
    queue.done("a")
    assert (await queue.get()).cause == CHANGE


async def test_an_edit_overtakes_the_readers_of_one_secret_but_cannot_starve_them():
    queue = Queue()
    for number in range(2000):
        queue.add(number, Cause(Trigger.READ))
    for key in ("edited", 1999):
        queue.add(key, CHANGE)
    order = await drained(queue)
    assert order[:2] == ["edited", 1999] and len(order) == 2001
    queue.add("reader", Cause(Trigger.READ))
    for number in range(20):
        queue.add(number, CHANGE)
    assert (await drained(queue)).index("reader") < 8
