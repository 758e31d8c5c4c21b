import asyncio
import random
import uuid
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kopfstand.controller.workers import Workers
from kopfstand.model.kinds import Key
from kopfstand.model.shards import fair_share, fnv1a, group_holder, shard_of, shards_of_holder


@pytest.mark.parametrize(
    ("data", "expected"),
    [(b"", 0xCBF29CE484222325), (b"a", 0xAF63DC4C8601EC8C), (b"foobar", 0x85944171F73967E8)],
)
def test_the_hash_is_fnv_1a(data, expected):
    assert fnv1a(data) == expected


def test_shards_are_ranges_of_the_hash_and_of_about_one_size():
    rng = random.Random(0)
    uids = [str(uuid.UUID(int=rng.getrandbits(128), version=4)) for _ in range(12_000)]
    shards = [shard_of(uid, 12) for uid in sorted(uids, key=lambda uid: fnv1a(uid.encode()))]
    assert shards == sorted(shards)
    assert sorted(Counter(shards)) == list(range(12))
    assert all(900 < count < 1100 for count in Counter(shards).values())


@given(st.integers(1, 128), st.integers(1, 20))
def test_shares_cover_every_shard_and_differ_by_one_at_most(shards, replicas):
    members = [f"replica-{number}" for number in range(replicas)]
    shares = [fair_share(member, members, shards) for member in members]
    assert sum(shares) == shards and max(shares) - min(shares) <= 1
    assert fair_share("a stranger", members, shards) == 0


def test_the_groups_name_tells_the_number_of_shards():
    assert shards_of_holder(group_holder(12)) == 12
    assert shards_of_holder("pod-1_abc") is None


async def test_a_pass_is_cancelled_once_so_that_its_finally_block_can_finish():
    steps = []

    async def work():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            steps.append("unwound")

    workers = Workers(1, lambda key, task: None)
    workers.start(Key("default", "w"), "uid", "the pass", work())
    await asyncio.sleep(0)
    tasks = workers.cancel(lambda uid: True)
    await asyncio.sleep(0)
    assert workers.cancel(lambda uid: True) == tasks
    await asyncio.wait(tasks)
    assert steps == ["unwound"]
