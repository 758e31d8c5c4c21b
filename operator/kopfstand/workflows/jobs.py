"""The step `run.job`: a Job that runs at most once.

A Job that is missing may never have been created, or may have run and been deleted. No single write can tell
the two apart, since the operator can stop between the Job and the record. So the Job goes through four
states:

1. Its name is recorded. If it is missing now, it has never run, and is created.
2. It exists, but is suspended. It may be created again, as it cannot have run.
3. Its uid is recorded, and only then is it resumed. From here on it is never created again.
4. Its result is recorded, and only then does it get its `ttlSecondsAfterFinished`.
"""

import contextlib
import datetime
import re
from typing import Any, Literal

from kopfstand.cache.bodies import fetch
from kopfstand.children.objects.home import ClusterHome
from kopfstand.children.objects.intent import Options, annotation_of
from kopfstand.client.errors import Invalid, NotFound
from kopfstand.model.codec.convert import body_of
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import JOB, Key
from kopfstand.model.names import STEP_LABEL, TTL_ANNOTATION, UNRECORDED_ANNOTATION, digest
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.scene import Scene
from kopfstand.status.readiness import unreadiness
from kopfstand.status.record import StepEntry, now
from kopfstand.workflows.steps import NotYet, StepFailed, Steps, Turn

_TTL = "ttlSecondsAfterFinished"
# After a timeout, how long the Job's pods get to end before the workflow goes on without them.
_LONGEST_STOP = 120.0
# A Job that has lost its label or its owner wakes nobody, so it is looked at this often.
_POLL = 10.0


class JobAction:
    """Runs one Job. With `job=None` it only follows a Job that the record has."""

    name: Literal["job"] = "job"

    def __init__(self, steps: Steps, home: ClusterHome, job: Any) -> None:
        self._steps, self._scene, self._home, self._job = steps, steps.scene, home, job

    def prepare(self, step: StepEntry) -> StepEntry:
        """Name the Job. Raises `UsageError` if it could not be stated."""
        owner, run = self._scene.owner.seen, self._steps.run
        unique = serialised([owner.uid, self._steps.workflow.name, run.number, run.input, step.name])
        readable = re.sub("[^a-z0-9]+", "-", f"{owner.key.name[:28]}-{step.name[:20]}".lower()).strip("-")
        step = step.but(job=f"{readable}-{digest(unique)}")
        key = self._home.child_of_step(self._body(step)).key
        return step if key.namespace == owner.key.namespace else step.but(job_namespace=key.namespace)

    async def advance(self, turn: Turn) -> None:
        """Take the Job through its states as far as it goes, and return if it has completed."""
        step, key = turn.step, key_of_job(turn.step, self._scene)
        subject = JOB.describe(key)
        if not step.job_uid:
            if turn.time_left <= 0:
                raise StepFailed(f"its timeout has passed before {subject} could be created")
            job: Snapshot | None = await self._create(turn)
            if not self._scene.api or self._scene.is_dry_run:
                raise NotYet(f"{subject} would be created")
            await self._steps.record(step := step.but(job_uid=job and job.uid))
        else:
            job = await self._read(key)
        if job and annotation_of(job.parse(), UNRECORDED_ANNOTATION):
            if turn.time_left <= 0 and job.uid == step.job_uid and await self._is_unstarted(job):
                raise StepFailed(f"its timeout has passed before {subject} could be started")
            # One with another uid was created by a replica that was behind, after the real one had gone.
            job = await self._resume(job) if job.uid == step.job_uid else None
        if not job:
            raise StepFailed(f"{subject} has gone before its result was seen")
        live = job.parse()
        # A Job that has ended has its result, even if it is being deleted.
        live["metadata"].pop("deletionTimestamp", None)
        if not (unready := unreadiness(live, now())):
            return
        if unready.failed:
            raise StepFailed(f"{subject} has failed: {unready.why}")
        if turn.time_left <= 0:
            await self._stop(job, overdue=-turn.time_left)
            raise StepFailed(f"its timeout has passed, so {subject} was suspended")
        owner = job.owner.uid if job.owner else job.placement and job.claimant
        if owner != self._scene.owner.seen.uid or not await self._home.cached(JOB, key):
            self._scene.journal.run_after(_POLL)
        raise NotYet(f"{subject} has not completed yet")

    def result_of(self, step: StepEntry) -> None:
        """Such a step has no result."""

    def _body(self, step: StepEntry) -> Json:
        body = body_of(self._job, "stated")
        if (body.get("apiVersion"), body.get("kind")) != (JOB.api_version, JOB.name):
            raise UsageError(
                f"the step {step.name} needs a V1Job, or a dict with apiVersion batch/v1 and kind Job"
            )
        metadata = body["metadata"] = body.get("metadata") or {}
        metadata.pop("generateName", None)
        metadata |= {"name": step.job, "labels": {**(metadata.get("labels") or {}), STEP_LABEL: step.name}}
        return body

    async def _create(self, turn: Turn) -> Snapshot:
        await self._steps.confirm(turn)
        body = self._body(turn.step)
        if self._scene.api and not self._scene.is_dry_run:
            spec, marks = body.setdefault("spec", {}), dict(body["metadata"].get("annotations") or {})
            if not spec.get("suspend"):
                spec["suspend"], marks[UNRECORDED_ANNOTATION] = True, "true"
            if (ttl := spec.pop(_TTL, None)) is not None:
                if type(ttl) is not int or ttl < 0:
                    raise UsageError(
                        f"the {_TTL} of the step {turn.step.name} must be a whole number of seconds"
                    )
                marks[TTL_ANNOTATION] = str(ttl)
            body["metadata"]["annotations"] = marks
        change = await self._home.apply_for_step(body, Options(update="never"))
        assert change.after
        return change.after

    async def _read(self, key: Key) -> Snapshot | None:
        # The cache may lag, so only the server can say that the Job has gone.
        api = self._scene.api
        if JOB in self._scene.handler.placed_kinds:
            self._home.site.reads.track_child(JOB, key)  # It may have no reference to wake its owner by.
        return await self._home.cached(JOB, key) or (await fetch(api, JOB, key) if api else None)

    async def _is_unstarted(self, job: Snapshot) -> bool:
        # The cache may not have heard that an earlier pass has resumed it.
        newest = await fetch(self._scene.api, JOB, job.key) if self._scene.api else job
        return bool(newest and annotation_of(newest.parse(), UNRECORDED_ANNOTATION))

    async def _resume(self, job: Snapshot) -> Snapshot | None:
        mark = _path_of(UNRECORDED_ANNOTATION)
        edits = [{"op": "remove", "path": mark}, {"op": "add", "path": "/spec/suspend", "value": False}]
        try:
            return await _patch(self._scene, job, edits)
        except NotFound:
            return None
        except Invalid:
            # The mark has gone since our version, or the name now belongs to another Job.
            assert self._scene.api
            newer = await fetch(self._scene.api, JOB, job.key)
            if newer and newer.uid == job.uid and annotation_of(newer.parse(), UNRECORDED_ANNOTATION):
                raise
            return newer if newer and newer.uid == job.uid else None

    async def _stop(self, job: Snapshot, overdue: float) -> None:
        """Suspend a Job, which ends its pods. Raises `NotYet` while they run, so no rollback meets them."""
        if not job.parse()["spec"].get("suspend"):
            job = await _patch(self._scene, job, [{"op": "add", "path": "/spec/suspend", "value": True}])
            overdue = 0
        live = job.parse()
        status = live.get("status") or {}
        since = next((c for c in status.get("conditions", ()) if c.get("type") == "Suspended"), None)
        if since and since.get("status") == "True" and since.get("lastTransitionTime"):
            overdue = min(overdue, now().timestamp() - _timestamp(since["lastTransitionTime"]))
        if (status.get("active") or status.get("terminating")) and overdue < _LONGEST_STOP:
            self._scene.journal.run_after(_LONGEST_STOP - overdue)
            raise NotYet(f"its timeout has passed, and the pods of {JOB.describe(job.key)} are being stopped")


def key_of_job(step: StepEntry, scene: Scene) -> Key:
    """Where the Job of a step is."""
    return Key(step.job_namespace or scene.owner.seen.key.namespace, step.job or "")


async def give_ttl(step: StepEntry, scene: Scene, home: ClusterHome) -> None:
    """Give the Job of a step that is done the TTL that it was stated with, unless it has it."""
    job = await home.cached(JOB, key_of_job(step, scene))
    if job and (ttl := annotation_of(job.parse(), TTL_ANNOTATION)) and ttl.isdecimal():
        edits = [
            {"op": "remove", "path": _path_of(TTL_ANNOTATION)},
            {"op": "add", "path": f"/spec/{_TTL}", "value": int(ttl)},
        ]
        with contextlib.suppress(NotFound, Invalid):  # Our version of it is behind, and it needs nothing.
            await _patch(scene, job, edits)


async def _patch(scene: Scene, job: Snapshot, edits: list[Any]) -> Snapshot:
    """Change a Job that its controller writes to all the time, so the uid guards this and not the version."""
    if not scene.api:
        return job
    patch = [{"op": "test", "path": "/metadata/uid", "value": job.uid}, *edits]
    after = Snapshot(await scene.api.write("json", JOB, job.key, patch, manager=scene.handler.field_manager))
    scene.journal.echoes.add((after.uid, after.version))
    return after


def _path_of(annotation: str) -> str:
    return f"/metadata/annotations/{annotation.replace('/', '~1')}"


def _timestamp(text: str) -> float:
    return datetime.datetime.fromisoformat(text).timestamp()
