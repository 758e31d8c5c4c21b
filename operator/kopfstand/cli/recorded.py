"""What `kopfstand why` says of an object's record. Pure."""

import datetime
from collections.abc import Iterator

import orjson

from kopfstand.decide.fates import FATES, fate_of, fate_of_entry, says_delete_data
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.record import (
    ExternalEntry,
    RunEntry,
    StepEntry,
    UnreadableRecord,
    WorkflowEntry,
    record_of,
)


def report_on_record(obj: Json, now: datetime.datetime) -> Json:
    """The members of the report that come from the record."""
    try:
        record = record_of(Snapshot(obj))
    except UnreadableRecord as error:
        return {"claims": [], "workflows": [], "externals": [], "clusters": [], "recordProblem": str(error)}
    return {
        "claims": [
            {
                "prefix": each.prefix,
                "onDeletion": fate_of(True, each.orphan or each.copied, each.goes, says_delete_data(obj)),
            }
            for each in record.claims
        ],
        "workflows": [_workflow(each, now) for each in record.workflows],
        "externals": [_external(each, says_delete_data(obj)) for each in record.externals],
        "clusters": [
            {"secret": each.secret.name, "children": [str(child) for child in each.children]}
            for each in record.clusters
        ],
        "recordProblem": None,
    }


def workflow_lines(workflow: Json) -> Iterator[str]:
    """A line about a workflow of the report, and then one for each step of its run."""
    reached = (
        f"has reached {_shown(workflow['reached'])}" if workflow["hasReached"] else "has reached nothing yet"
    )
    if not (run := workflow["run"]):
        yield f"{workflow['name']} {reached}."
        return
    yield f"{workflow['name']} {reached}. Run {run['number']}, to {_shown(run['input'])}: {_progress(run)}"
    for step in run["steps"]:
        yield f"{step['name']} ({'Job ' + step['job'] if step['job'] else step['action']}): {_progress(step)}"


def external_line(external: Json) -> str:
    """A line about an outside resource of the report."""
    options = "".join(f", {option}" for option in ("keep", "orphan") if external[option])
    failure = f". The last call failed: {external['failure']}" if external["failure"] else ""
    name = f"{external['type']} {external['name']}".strip()
    return f"{name} ({external['state']}{options}, {FATES[external['onDeletion']]}){failure}"


def _workflow(workflow: WorkflowEntry, now: datetime.datetime) -> Json:
    return {
        "name": workflow.name,
        "hasReached": workflow.reached is not None,
        "reached": orjson.loads(workflow.reached or "null"),
        "run": _run(workflow.run, now) if workflow.run else None,
    }


def _run(run: RunEntry, now: datetime.datetime) -> Json:
    return {
        "number": run.number,
        "input": orjson.loads(run.input),
        **_timed(run, now),
        "steps": [
            {"name": step.name, "action": step.action, "job": step.job, **_timed(step, now)}
            for step in run.steps
        ],
    }


def _timed(entry: RunEntry | StepEntry, now: datetime.datetime) -> Json:
    ending = "done" if entry.failure is None else "failed"
    return {
        "state": ending if entry.ended else "running",
        "started": entry.started.isoformat(timespec="seconds"),
        "seconds": round(((entry.ended or now) - entry.started).total_seconds(), 3),
        "failure": entry.failure,
    }


def _external(entry: ExternalEntry, may_delete_data: bool) -> Json:
    if entry.deletion:
        state = "being deleted"
    elif entry.superseded:
        state = "superseded"
    else:
        state = {"create": "being created", "update": "being updated", None: "recorded"}[entry.calling]
    return {
        "type": entry.type,
        "name": entry.name,
        "fields": orjson.loads(entry.fields),
        "state": state,
        "keep": entry.keep,
        "orphan": entry.orphan,
        "onDeletion": fate_of_entry(entry, may_delete_data),
        "failure": entry.failure and entry.failure.message,
    }


def _progress(entry: Json) -> str:
    word = {"running": "running for", "done": "done in", "failed": "failed after"}[entry["state"]]
    seconds = entry["seconds"]
    took = f"{seconds:.1f} s" if seconds < 120 else str(datetime.timedelta(seconds=round(seconds)))
    return f"{word} {took}" + (f": {entry['failure']}" if entry["failure"] else "")


def _shown(value: object) -> str:
    text = orjson.dumps(value).decode()
    return text if len(text) <= 80 else f"{text[:77]}..."
