"""The next call for an outside resource, and the next move of a workflow."""

import datetime

import pytest

from kopfstand.decide.external import Goal, Life, entered, life_of, next_call
from kopfstand.decide.runs import due, held_back, next_job_move
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.record import ExternalEntry, RunEntry, StepEntry, WorkflowEntry

NOW = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)


def ago(seconds):
    return NOW - datetime.timedelta(seconds=seconds)


def entry(**fields):
    return ExternalEntry(type="Thing", fields="{}", **fields)


@pytest.mark.parametrize(
    ("fields", "life"),
    [
        ({}, "AT_REST"),
        ({"making": "asked"}, "UNMADE"),
        ({"making": "asked", "attempted": ago(5)}, "SETTLING"),
        ({"making": "returned", "attempted": ago(9999)}, "LATE"),
        ({"calling": "create", "attempted": ago(999)}, "CREATING"),
        ({"attempted": ago(29)}, "SETTLING"),
        ({"attempted": ago(30)}, "AT_REST"),
        ({"attempted": ago(5), "deletion": "asked"}, "DELETING"),
        ({"calling": "update"}, "UPDATING"),
        ({"deletion": "asked"}, "DELETING"),
        ({"deletion": "accepted", "calling": "update"}, "GOING"),
    ],
)
def test_the_state_of_a_stored_entry(fields, life):
    assert life_of(entry(**fields), 30, NOW).name == life


@pytest.mark.parametrize("life", [each for each in Life if each is not Life.UNMADE])
def test_an_entry_is_in_the_state_that_it_has_entered(life):
    assert life_of(entered(entry(), life, NOW), 30, NOW) is life


@pytest.mark.parametrize("life", Life)
@pytest.mark.parametrize(
    ("goal", "is_found", "differs", "has_update", "call"),
    [
        (Goal.AS_STATED, False, False, True, "CREATE"),
        (Goal.EXISTING, False, False, True, "CREATE"),
        (Goal.GONE, False, False, True, "NOTHING"),
        (Goal.AS_STATED, True, False, True, "NOTHING"),
        (Goal.AS_STATED, True, True, True, "UPDATE"),
        (Goal.AS_STATED, True, True, False, "STALL"),
        (Goal.EXISTING, True, True, True, "NOTHING"),
        (Goal.GONE, True, False, True, "DELETE"),
    ],
)
def test_the_next_call_and_that_absence_is_not_believed_after_an_attempt(
    life, goal, is_found, differs, has_update, call
):
    is_in_doubt = not is_found and life in (Life.CREATING, Life.SETTLING, Life.LATE)
    call = "REPLACE" if call == "CREATE" and life in (Life.AT_REST, Life.UPDATING) else call
    assert next_call(life, goal, is_found, differs, has_update).name == ("WAIT" if is_in_doubt else call)


def run(**fields):
    return RunEntry(**{"number": 1, "input": "2", "started": NOW, "ended": NOW, **fields})


@pytest.mark.parametrize(
    ("workflow", "retry", "need"),
    [
        ({}, None, "STARTING"),
        ({"reached": "2"}, "new", "NOTHING"),
        ({"reached": "2", "run": run(input="3", ended=None)}, None, "RESUMING"),
        ({"reached": "1", "settled": False}, None, "SETTLING"),
        ({"reached": "1", "settled": False, "run": run(input="1")}, "new", "STARTING"),
        ({"run": run(failure="no")}, None, "A_PERSON"),
        ({"run": run(failure="no", retry="old")}, "old", "A_PERSON"),
        ({"run": run(failure="no", retry="old")}, None, "A_PERSON"),
        ({"run": run(failure="no", retry="old")}, "new", "STARTING"),
        ({"run": run(failure="no", input="3")}, None, "STARTING"),
        ({"run": run(failure="no", dismissed=True)}, None, "STARTING"),
    ],
)
def test_what_a_workflow_needs_to_reach_2(workflow, retry, need):
    assert due(WorkflowEntry(name="up", **workflow), "2".__eq__, retry).name == need


@pytest.mark.parametrize(
    ("workflow", "need"),
    [
        ({"reached": "1"}, "QUEUING"),
        ({"reached": "2"}, "NOTHING"),
        ({"reached": "1", "run": run(ended=None)}, "RESUMING"),
        ({}, "STARTING"),
    ],
)
def test_what_it_needs_while_another_is_running(workflow, need):
    assert due(WorkflowEntry(name="up", **workflow), "2".__eq__, None, is_another_running=True).name == need


def job(condition=None, since=None, uid="j", unstarted=False, suspend=False, deleting=False, **status):
    conditions = [
        {"type": condition, "status": "True", "lastTransitionTime": since and ago(since).isoformat()}
    ]
    metadata = {"name": "j", "uid": uid} | ({"deletionTimestamp": "now"} if deleting else {})
    body = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"suspend": suspend}}
    body["status"] = status | ({"conditions": conditions} if condition else {})
    return Snapshot(held_back(body, "step") if unstarted else body)


@pytest.mark.parametrize(
    ("uid", "live", "time_left", "move", "words"),
    [
        (None, None, 5, "CREATE", ""),
        (None, None, 0, "FAIL", "could be created"),
        ("j", None, 5, "FAIL", "has gone"),
        ("j", job(unstarted=True), 5, "RESUME", ""),
        ("j", job(unstarted=True), 0, "FAIL", "could be started"),
        ("j", job(unstarted=True, uid="another"), 5, "FAIL", "has gone"),
        ("j", job(), 5, "WAIT", "not completed"),
        ("j", job(suspend=True), 5, "WAIT", "not completed"),
        ("j", job("Complete"), -5, "DONE", ""),
        ("j", job("Complete", deleting=True), 5, "DONE", ""),
        ("j", job("Failed"), 5, "FAIL", "has failed"),
        ("j", job(active=1), 0, "SUSPEND", ""),
        ("j", job(suspend=True, terminating=1), -5, "WAIT", "being stopped"),
        ("j", job("Suspended", since=5, suspend=True, active=1), -999, "WAIT", "being stopped"),
        ("j", job("Suspended", since=200, suspend=True, active=1), -999, "WAIT", "being stopped"),
        ("restored", job(active=1), 99, "SUSPEND", ""),
        ("j", job(suspend=True), -5, "FAIL", "was suspended"),
    ],
)
def test_the_next_move_of_a_job(uid, live, time_left, move, words):
    step = StepEntry(name="step", action="job", started=NOW, job_uid=uid)
    decided = next_job_move(step, live, "Job j", time_left, NOW)
    assert decided.move.name == move and words in decided.why
