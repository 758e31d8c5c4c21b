"""When an object runs next, and how a fight is slowed."""

import pytest

from kopfstand import Unavailable
from kopfstand.controller.cause import Trigger
from kopfstand.controller.fights import next_round
from kopfstand.controller.schedule import Timing, next_run
from kopfstand.status.outcome import Outcome, State, outcome_of_error

READY, WAITING, STALLED = (Outcome(state, "Why") for state in (State.READY, State.WAITING, State.STALLED))
RETRY, TIMER = Trigger.RETRY, Trigger.TIMER


@pytest.mark.parametrize(
    ("outcome", "failures", "every", "expected"),
    [
        (READY, 0, None, None),
        (READY, 0, 100, (110, TIMER)),
        (WAITING, 1, None, (1, RETRY)),
        (WAITING, 4, None, (8, RETRY)),
        (WAITING, 99, None, (300, RETRY)),
        (WAITING, 99, 100, (110, TIMER)),
        (WAITING._replace(after=7), 99, None, (7, RETRY)),
        (WAITING._replace(after=0), 1, None, (0.05, RETRY)),
        (WAITING._replace(after=-3), 1, None, (0.05, RETRY)),
        (STALLED, 1, None, None),
        (STALLED, 1, 100, (110, TIMER)),
        (STALLED._replace(after=60), 1, None, (60, RETRY)),
        (outcome_of_error(KeyError()), 2, None, (2, RETRY)),
        (outcome_of_error(Unavailable("busy", retry_after=30)), 1, 10, (30, RETRY)),
    ],
)
def test_the_next_run(outcome, failures, every, expected):
    run = next_run(outcome, failures, Timing(every, 1, 300), luck=1)
    assert (run and (round(run.delay, 6), run.trigger)) == expected


@pytest.mark.parametrize(
    ("state", "keywords", "expected"),
    [
        (State.UNREADY, {}, None),
        (State.PAUSED, {}, None),
        (State.UNREADY, {"child_failed": True}, (4, RETRY)),
        (State.UNDER_WAY, {"child_failed": True}, (4, RETRY)),
        (State.STALLED, {"child_failed": True}, None),
        (State.STALLED, {"asked": 9}, (9, TIMER)),
        (State.WAITING, {"asked": 9}, (4, RETRY)),
        (State.WAITING, {"asked": 2}, (2, TIMER)),
    ],
)
def test_waiting_and_pausing_do_not_poll_and_the_earliest_request_wins(state, keywords, expected):
    assert next_run(Outcome(state, "Why"), 3, Timing(None, 1, 300), luck=1, **keywords) == expected


def delays(rounds):
    """Each round is what was rewritten, and how long after the last wait it came."""
    fight, found = None, []
    for stake, gap in rounds:
        fight = next_round(fight, {stake: 3}, (fight.not_before if fight else 0) + gap, Timing(None, 1, 4))
        found.append(fight.delay)
    return found


def test_a_fight_has_free_rounds_then_doubles_and_ends_with_a_truce():
    assert delays([("a", 0.1)] * 7 + [("a", 5), ("a", 0.1)]) == [0, 0, 0, 1, 2, 4, 4, 0, 0]


def test_repairs_of_different_things_are_no_fight():
    assert delays([(stake, 0.1) for stake in "abcabcabcabc"]) == [0] * 12
