"""Which phase an object is in, and how a pass ends."""

import pytest

from kopfstand import Operator, Predecessor
from kopfstand.controller.schedule import streaks_after
from kopfstand.decide.gate import Candidate, Knowledge, Motive, decide
from kopfstand.decide.holds import condition_for, hold_after, still_held
from kopfstand.decide.phase import phase_of
from kopfstand.decide.problems import Problem, Trouble, problem_of, verdict
from kopfstand.decide.selection import Selection
from kopfstand.host.operator import declarations_of
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.outcome import Outcome, State, UnderWay, outcome_of_error
from tests.support.widgets import Widget

KOPF, OURS, OLD = "kopf.zalando.org/KopfFinalizerMarker", "kopfstand.dev/phases", "old.example.com/finalizer"
YES, NO, INVALID, FAILED = Selection


def phase(selection, has_our_work, finalizers=None, reason=None, is_report=False):
    """With `finalizers`, the object is being deleted."""
    app = Operator("phases", replaces=Predecessor(managers=["old"], finalizers=[OLD]))

    async def handle(obj, ctx): ...

    (app.report(Widget, manager="report") if is_report else app.reconcile(Widget))(handle)
    metadata = {"name": "w"} | ({"deletionTimestamp": "now", "finalizers": finalizers} if finalizers else {})
    status = {"conditions": [{"type": "Ready", "status": "False", "reason": reason}] if reason else []}
    operator, obj = declarations_of(app), Snapshot({"metadata": metadata, "status": status})
    return phase_of(obj, selection, has_our_work, operator, operator.handlers[0]).name


@pytest.mark.parametrize(
    ("selection", "finalizers", "without_our_work", "with_our_work"),
    [
        (YES, None, "RECONCILE", "RECONCILE"),
        (NO, None, "RELEASE", "LET_GO"),
        (INVALID, None, "UNJUDGED", "RECONCILE"),
        (FAILED, None, "UNJUDGED", "FILTER_FAILED"),
        *((selection, [OURS, KOPF], "FINALIZE", "FINALIZE") for selection in Selection),
        *((selection, ["another"], "IGNORE", "IGNORE") for selection in Selection),
        (YES, [OLD], "FINALIZE", "FINALIZE"),
        (NO, [OLD], "IGNORE", "IGNORE"),
        (INVALID, [OLD], "FINALIZE", "FINALIZE"),
        (FAILED, [OLD], "UNJUDGED", "FILTER_FAILED"),
        (YES, [KOPF], "STUCK", "STUCK"),
        (NO, [KOPF], "IGNORE", "IGNORE"),
        (INVALID, [KOPF], "UNJUDGED", "STUCK"),
        (FAILED, [KOPF], "UNJUDGED", "FILTER_FAILED"),
    ],
)
def test_the_phase(selection, finalizers, without_our_work, with_our_work):
    assert [phase(selection, has, finalizers) for has in (False, True)] == [without_our_work, with_our_work]


def test_a_finished_cleanup_is_not_called_stuck_and_a_report_has_none():
    assert phase(YES, True, [KOPF], reason="CleanedUp") == "IGNORE"
    assert phase(YES, True, [OURS], is_report=True) == "IGNORE"


@pytest.mark.parametrize(
    ("troubles", "is_cleanup", "state", "reason"),
    [
        ("", False, "READY", "Reconciled"),
        ("UNSEEN HELD", False, "READY", "Reconciled"),
        ("WAITING WAITING", False, "UNREADY", "0"),
        ("FAILED WAITING", False, "UNREADY", "1"),
        ("UNDER_WAY FAILED", False, "UNREADY", "0"),
        ("WAITING STALLED STALLED", False, "STALLED", "1"),
        ("FAILED UNDER_WAY", True, "READY", "Reconciled"),
        ("FAILED WAITING", True, "UNREADY", "1"),
    ],
)
def test_the_first_problem_of_the_gravest_sort_is_the_verdict(troubles, is_cleanup, state, reason):
    problems = [Problem(Trouble[name], str(at)) for at, name in enumerate(troubles.split())]
    outcome = verdict(Outcome(State.READY, "Reconciled", fields={"a": 1}), problems, is_cleanup)
    assert (outcome.state.name, outcome.reason, outcome.fields) == (state, reason, {"a": 1})


def test_a_wait_that_the_handler_has_caught_is_no_failure_and_keeps_its_time():
    wait, error = (problem_of(outcome_of_error(each)) for each in (UnderWay("Soon", after=3), KeyError()))
    assert (wait.trouble, error.trouble) == (Trouble.UNDER_WAY, Trouble.FAILED)
    assert verdict(Outcome(State.READY, "Reconciled"), [wait], False).after == 3


ENDINGS = {
    "error": Outcome(State.FAILED, "Error"),
    "step": Outcome(State.UNDER_WAY, "WorkflowRunning"),
    "wait": Outcome(State.WAITING, "NotYet"),
    "poll": Outcome(State.WAITING, "NotYet", after=5),
    "stall": Outcome(State.STALLED, "Stuck"),
    "overtaken": Outcome(State.OVERTAKEN, "Overtaken"),
}


@pytest.mark.parametrize(
    ("earlier", "last", "streak"),
    [
        *(([name] * 10, "error", 1) for name in ENDINGS if name != "error"),
        (["error"] * 10, "error", 11),
        (["error", "poll"] * 3, "error", 4),
        (["error", "error", "step"], "error", 1),
        (["poll"] * 10, "wait", 1),
        (["wait", "error"] * 3, "wait", 4),
        (["wait"] * 10, "overtaken", 1),
    ],
)
def test_only_passes_that_ended_alike_lengthen_the_backoff(earlier, last, streak):
    streaks = {}
    for name in (*earlier, last):
        streaks = streaks_after(streaks, ENDINGS[name], child_failed=False)
    assert streaks[ENDINGS[last].state] == streak


def held(*names):
    claims = [Candidate(name, name, data="it is precious") for name in names]
    return [decide(each, Motive.PRUNE, Knowledge(protect_data=True)) for each in claims]


@pytest.mark.parametrize(
    ("known", "unstated", "named", "count"),
    [
        ("ab", "abc", "ab", 2),
        ("ab", "bc", "b", 1),
        ("ab", "c", None, 0),
        ("", "abc", None, 0),
        # After a restart, and when the children cannot be listed, the condition stays as it is.
        (None, "bc", "ab", 2),
        (None, "", None, 0),
        ("ab", None, "ab", 2),
        (None, None, "ab", 1),
    ],
)
def test_what_is_still_held_after_a_pass_that_has_ended_early(known, unstated, named, count):
    obj = Snapshot({"metadata": {"name": "w"}, "status": {"conditions": [condition_for(held(*"ab"), "op")]}})
    candidates = None if unstated is None else [each.candidate for each in held(*unstated)]
    hold = hold_after(obj, *still_held(None if known is None else held(*known), candidates, True), "op")
    assert hold == (named and (condition_for(held(*named), "op"), count))
