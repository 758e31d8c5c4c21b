"""What wakes an object, and when it is retried: the real controller, on virtual time."""

import asyncio
import itertools

import pytest
from kubernetes_asyncio.client import V1Pod, V1Service

from kopfstand import NotReady, Operator, Stalled, Unavailable
from kopfstand.controller.cause import Trigger
from kopfstand.model.shards import shard_of
from tests.support.in_memory import InMemory
from tests.support.virtual_time import on_virtual_time


def running(function, share=None, settings=None, **options):
    (app := Operator("woken")).reconcile(V1Service, **options)(function)
    return InMemory(app, share, **settings or {})


async def nothing(obj, ctx):
    pass


def gaps(operator):
    return [after[0] - before[0] for before, after in itertools.pairwise(operator.passes)]


@on_virtual_time
async def test_spec_labels_and_annotations_wake_an_object_and_status_does_not():
    operator = running(nothing)
    operator.put("Service", "a")
    assert await operator.woken() == ["a"]
    operator.put("Service", "a", status={"conditions": []})
    assert await operator.woken(3600) == []
    for change in ({"spec": {"type": "NodePort"}}, {"labels": {"a": "b"}}, {"annotations": {"a": "b"}}):
        operator.put("Service", "a", **change)
        assert await operator.woken() == ["a"]


@on_virtual_time
async def test_any_number_of_changes_during_a_pass_give_one_more():
    async def slow(obj, ctx):
        await asyncio.sleep(10)

    operator = running(slow)
    for number in range(9):
        operator.put("Service", "a", labels={"n": str(number)})
        await asyncio.sleep(1)
    assert await operator.woken(100) == ["a", "a"]


@on_virtual_time
async def test_a_pod_wakes_those_whose_last_pass_listed_it_before_or_after_its_change():
    async def count(obj, ctx):
        if not obj.metadata.labels:
            await ctx.list(V1Pod, labels={"tier": "web", "of": obj.metadata.name})

    operator = running(count, reads=[V1Pod])
    for name in "abc":
        operator.put("Service", name)
    await operator.woken()
    for labels, woken in (
        ({"of": "a"}, []),
        ({"of": "a", "tier": "web"}, ["a"]),
        ({"of": "b", "tier": "web"}, ["a", "b"]),
    ):
        operator.put("Pod", "p", labels=labels)
        assert await operator.woken() == woken
    operator.put("Service", "b", labels={"reads": "no"})
    await operator.woken()
    operator.put("Pod", "p", "DELETED")
    assert await operator.woken() == []


@on_virtual_time
async def test_failures_back_off_to_the_limit_and_an_edit_starts_over():
    async def wait(obj, ctx):
        raise NotReady("Waiting")

    operator = running(wait, settings={"backoff_min": 1, "backoff_max": 60})
    operator.put("Service", "a", generation=1)
    await asyncio.sleep(400)
    assert gaps(operator)[:8] == pytest.approx([1, 2, 4, 8, 16, 32, 60, 60], rel=0.21)
    operator.passes.clear()
    operator.put("Service", "a", generation=2)
    await asyncio.sleep(3.1)
    assert gaps(operator) == pytest.approx([1, 2], rel=0.21)
    operator.put("Service", "a", "DELETED")
    operator.passes.clear()
    assert await operator.woken(3600) == []


@on_virtual_time
async def test_a_stalled_object_runs_only_on_its_timer():
    async def stall(obj, ctx):
        raise Stalled("Never")

    operator = running(stall, every=600)
    operator.put("Service", "a")
    await asyncio.sleep(3600)
    assert len(operator.passes) >= 6 and all(540 <= gap <= 661 for gap in gaps(operator))


@on_virtual_time
async def test_after_an_outage_one_object_finds_the_server_and_all_follow_at_once():
    is_down = True

    async def ask(obj, ctx):
        if is_down:
            raise Unavailable("down", code=503)

    operator, names = running(ask), [f"s{number:02}" for number in range(50)]
    for name in names:
        operator.put("Service", name)
    await operator.woken(2000)
    assert len(await operator.woken(100)) < 60
    is_down = False
    assert sorted(set(await operator.woken(4.1))) == names


@on_virtual_time
async def test_an_object_on_which_when_fails_is_retried_and_says_why():
    faults = [RuntimeError("not now")] * 3

    def when(obj):
        if faults:
            raise faults.pop()
        return True

    async def note(obj, ctx):
        handled.append(obj.metadata.name)

    operator, handled = running(note, when=when), []
    operator.put("Service", "a")
    await asyncio.sleep(10)
    assert handled == ["a"] and [trigger for _, _, trigger in operator.passes[1:]] == [Trigger.RETRY] * 3
    assert (operator.events[0].type, operator.events[0].reason) == ("Warning", "FilterFailed")


@on_virtual_time
async def test_a_shard_is_queued_and_forgotten_alone():
    class Share:
        served = ()
        may_work = includes = lambda self, uid: shard_of(uid, 4) in self.served
        fences = lambda self, uid: ()  # noqa: E731

    operator = running(nothing, share := Share(), {"shards": 4}, every=100)
    names = [f"{number * 7919}-{number}" for number in range(200)]
    first, second = (sorted(name for name in names if shard_of(name, 4) == shard) for shard in (0, 1))
    for name in names:
        operator.put("Service", name)
    assert first and second and await operator.woken() == []
    for shard, expected in enumerate((first, second)):
        share.served += (shard,)
        operator.controller.queue_shard(shard)
        assert await operator.woken() == expected
    await operator.controller.forget_shard(0)
    assert await operator.woken(120) == second
