"""Whether a workflow needs a run, and the next move of a step's Job.

A Job that is missing may never have been created, or may have run and been deleted. No single write can tell
the two apart, since the operator can stop between the Job and the record. So a Job goes through four states:

1. It is created, but suspended. It may be created again, as it cannot have run.
2. Its uid is recorded, and only then is it resumed. From here on it is never created again.
3. Its result counts once its pods have ended.
4. Its result is recorded, and only then is it suspended again and gets its `ttlSecondsAfterFinished`.
"""

import datetime
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from kopfstand.decide.marks import TTL, Marks
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.readiness import unreadiness
from kopfstand.status.record import StepEntry, WorkflowEntry


class Due(Enum):
    """What a workflow needs, when its handler asks for an input."""

    # That input was reached.
    NOTHING = auto()
    # A run has not ended. It goes on with its own input.
    RESUMING = auto()
    # The last run failed on that input, and nobody has asked for another.
    A_PERSON = auto()
    # A run is needed, but first the handler must state its children for what the last one reached.
    SETTLING = auto()
    # A run is needed, but first the handler must go on to another workflow, whose run has not ended.
    QUEUING = auto()
    STARTING = auto()


def due(
    workflow: WorkflowEntry,
    is_wanted: Callable[[str], bool],
    retry: str | None,
    is_another_running: bool = False,
) -> Due:
    """`is_wanted` says whether a recorded input is the one that is asked for. `retry` is the annotation."""
    run = workflow.run
    if run and not run.ended:
        return Due.RESUMING
    if workflow.reached is not None and is_wanted(workflow.reached):
        return Due.NOTHING
    is_failed = run and run.failure is not None and not run.dismissed
    is_asked = run and run.is_asked_anew(retry)
    if run and is_failed and is_wanted(run.input) and not is_asked:
        return Due.A_PERSON
    if not (workflow.settled or is_asked):
        return Due.SETTLING
    # With nothing reached, the handler could not go on to the other.
    must_wait = is_another_running and workflow.reached is not None
    is_let_past = workflow.queued is not None and retry not in (None, workflow.queued)
    return Due.QUEUING if must_wait and not is_let_past else Due.STARTING


class JobMove(Enum):
    """What the step of a Job does next."""

    CREATE = auto()
    RESUME = auto()
    # It has passed its timeout, or has come from a backup. Suspending it ends its pods.
    SUSPEND = auto()
    WAIT = auto()
    DONE = auto()
    FAIL = auto()


class NextMove(NamedTuple):
    """A move, and what a wait or a failure says."""

    move: JobMove
    why: str = ""


def next_job_move(
    step: StepEntry, job: Snapshot | None, subject: str, time_left: float, now: datetime.datetime
) -> NextMove:
    """The next move for a step whose Job is as given. `time_left` is below zero after its timeout."""
    is_late, live = time_left <= 0, job.parse() if job else {}
    if not step.job_uid:
        never = f"its timeout has passed before {subject} could be created"
        return NextMove(JobMove.FAIL, never) if is_late else NextMove(JobMove.CREATE)
    is_unstarted = Marks.of(live).unrecorded
    # An unstarted Job with another uid was created by a replica that was behind, after the real one had gone.
    if not job or (is_unstarted and job.uid != step.job_uid):
        return NextMove(JobMove.FAIL, f"{subject} has gone before its result was seen")
    if is_unstarted:
        never = f"its timeout has passed before {subject} could be started"
        return NextMove(JobMove.FAIL, never) if is_late else NextMove(JobMove.RESUME)
    # A Job that has ended has its result, even if it is being deleted.
    live["metadata"].pop("deletionTimestamp", None)
    if not (unready := unreadiness(live, now)):
        return NextMove(JobMove.DONE)
    if unready.failed:
        return NextMove(JobMove.FAIL, f"{subject} has failed: {unready.why}")
    is_restored = job.uid != step.job_uid
    if not (is_late or is_restored):
        return NextMove(JobMove.WAIT, f"{subject} has not completed yet")
    if not live["spec"].get("suspend"):
        return NextMove(JobMove.SUSPEND)
    cause = "it was restored from a backup in mid-run" if is_restored else "its timeout has passed"
    status = live.get("status") or {}
    if status.get("active") or status.get("terminating"):
        return NextMove(JobMove.WAIT, f"{cause}, and the pods of {subject} are being stopped")
    return NextMove(JobMove.FAIL, f"{cause}, so {subject} was suspended")


def held_back(job: Json, step: str) -> Json:
    """A stated Job as it is created: suspended, and with its TTL in a mark. Raises `UsageError`."""
    spec = dict(job.get("spec") or {})
    if (ttl := spec.pop(TTL, None)) is not None and (type(ttl) is not int or ttl < 0):
        raise UsageError(f"the {TTL} of the step {step} must be a whole number of seconds")
    # By default, Kubernetes tries a failed pod again, and starts another beside one that is being deleted.
    once: Json = {"podReplacementPolicy": "Failed"}
    if spec.get("backoffLimitPerIndex") is None:
        once["backoffLimit"] = 0
    spec |= {name: value for name, value in once.items() if spec.get(name) is None}
    marks = Marks(unrecorded=None if spec.get("suspend") else "true", ttl=None if ttl is None else str(ttl))
    return marks.onto({**job, "spec": {**spec, "suspend": True}})
