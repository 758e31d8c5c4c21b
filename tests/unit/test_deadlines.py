"""Timeouts that share a timer behave as asyncio's own do."""

import asyncio
import contextlib
import socket
import time

import pytest

from kopfstand.client.deadlines import Deadline, Deadlines


async def hang(deadlines):
    with Deadline(deadlines):
        await asyncio.Future()


async def test_each_block_that_hangs_times_out_and_its_task_goes_on():
    deadlines = Deadlines(0.01)
    with Deadline(deadlines) as quick:
        pass
    other = asyncio.create_task(hang(deadlines))
    for _ in range(2):
        with pytest.raises(TimeoutError):
            await hang(deadlines)
    assert isinstance(other.exception(), TimeoutError)
    assert not quick.has_expired and not asyncio.current_task().cancelling()


@pytest.mark.parametrize("has_expired", [False, True])
async def test_a_cancellation_by_someone_else_is_no_timeout(has_expired):
    async def work():
        with Deadline(Deadlines(60)) as deadline:
            if has_expired:
                deadline.expire()
            asyncio.current_task().cancel()
            await asyncio.Future()

    await asyncio.wait([task := asyncio.create_task(work())])
    assert task.cancelled()


async def test_a_suspended_one_expires_only_after_its_restart():
    with pytest.raises(TimeoutError), Deadline(Deadlines(0.01)) as deadline:
        deadline.suspend()
        await asyncio.sleep(0.03)
        deadline.restart()
        has_come_through = True
        await asyncio.Future()
    assert has_come_through


async def test_a_restart_after_the_block_cancels_nothing():
    with Deadline(Deadlines(0.01)) as deadline:
        deadline.suspend()
    deadline.restart()
    await asyncio.sleep(0.03)
    assert not deadline.has_expired


async def test_an_answer_that_came_while_the_loop_was_blocked_is_in_time():
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=ours)

    def answer_and_block():
        theirs.send(b"x")
        time.sleep(0.03)

    with theirs, contextlib.closing(writer), Deadline(Deadlines(0.01)):
        asyncio.get_running_loop().call_soon(answer_and_block)
        assert await reader.read(1) == b"x"
