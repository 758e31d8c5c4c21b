"""The API server's clock, as the dates of its answers show it."""

import email.utils
import random
import time

import pytest

from kopfstand.client.clock import ServerClock


def answer(clock, skew, latency=0.0):
    now = time.monotonic()
    clock.observe(email.utils.formatdate(time.time() + skew, usegmt=True), now - latency, time.monotonic())


@pytest.mark.parametrize("skew", [-3600, -40, 0.3, 600])
def test_one_answer_makes_it_right_to_a_second(skew):
    answer(clock := ServerClock(), skew)
    before = time.time()
    assert before - 1.1 < clock.now().timestamp() - skew < time.time() + 1.1


def test_a_clock_that_is_right_is_not_moved_by_slow_answers_or_by_ones_without_a_date():
    clock, chance = ServerClock(), random.Random(0)
    offset = clock._offset
    for _ in range(100):
        answer(clock, -(latency := chance.uniform(0, 30)) / 2, latency + 1)
    for date in ("", "soon"):
        clock.observe(date, 0, 0)
    assert clock._offset == offset
