"""The step `run.job`: a Job that runs at most once, by the moves that `decide/runs.py` explains."""

import contextlib
import re
from typing import Any, Literal

from kopfstand.children.objects.home import ClusterHome
from kopfstand.client.errors import Invalid, NotFound
from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.intent import Options
from kopfstand.decide.runs import TTL, JobMove, held_back, next_job_move
from kopfstand.effects.protocol import NotYet, fetch
from kopfstand.model.codec.convert import body_of
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import JOB, Key
from kopfstand.model.names import STEP_LABEL, TTL_ANNOTATION, UNRECORDED_ANNOTATION, digest
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.result import ChildChange
from kopfstand.pass_state.scene import Scene
from kopfstand.status.record import StepEntry
from kopfstand.workflows.steps import StepFailed, Steps, Turn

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
        scene, step, time_left = self._scene, turn.step, turn.time_left
        subject = JOB.describe(key := key_of_job(step, scene))
        job = await self._read(key, is_late=time_left <= 0) if step.job_uid else None
        made: set[JobMove] = set()
        while True:
            move, why, after = next_job_move(step, job, subject, time_left, scene.effects.now())
            if move is JobMove.DONE:
                return
            if move is JobMove.FAIL:
                raise StepFailed(why)
            if move is JobMove.WAIT or move in made:
                break
            made.add(move)
            if not job:
                job = await self._create(turn)
                await self._steps.record(step := step.but(job_uid=job.uid))
            elif move is JobMove.RESUME:
                job = await self._resume(job)
            else:
                job, time_left = await _patch(scene, job, [_suspension(True)]), 0
        assert job
        if JobMove.CREATE in made:
            scene.journal.note_child(ChildChange(JOB, key, None, job))
            scene.effects.rely_on_write(f"{subject} would be created")
        elif after or not await self._is_watched(job):
            scene.journal.run_after(after or _POLL)
        raise NotYet(why or f"a change of {subject} has been undone, perhaps by a webhook")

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
        body = held_back(self._body(turn.step), turn.step.name)
        return (await self._home.apply_for_step(body, Options(update="never"))).stored

    async def _read(self, key: Key, is_late: bool = False) -> Snapshot | None:
        if JOB in self._scene.handler.placed_kinds:
            self._home.site.reads.track_child(JOB, key)  # It may have no reference to wake its owner by.
        # The cache may lag, so only the server can say that the Job has gone, or has not started in time.
        if not is_late and (cached := await self._home.cached(JOB, key)):
            return cached
        found = await fetch(self._scene.effects, JOB, key)
        return Snapshot(found) if found else None

    async def _is_watched(self, job: Snapshot) -> bool:
        owner = job.owner.uid if job.owner else job.placement and job.claimant
        return owner == self._scene.owner.seen.uid and bool(await self._home.cached(JOB, job.key))

    async def _resume(self, job: Snapshot) -> Snapshot | None:
        try:
            return await _patch(self._scene, job, [_removal_of(UNRECORDED_ANNOTATION), _suspension(False)])
        except NotFound:
            return None
        except Invalid:
            # The mark has gone since our version, or the name now belongs to another Job.
            newer = await fetch(self._scene.effects, JOB, job.key, job.uid)
            if newer and Marks.of(newer).unrecorded:
                raise
            return Snapshot(newer) if newer else None


def key_of_job(step: StepEntry, scene: Scene) -> Key:
    """Where the Job of a step is."""
    return Key(step.job_namespace or scene.owner.seen.key.namespace, step.job or "")


async def give_ttl(step: StepEntry, scene: Scene, home: ClusterHome) -> None:
    """Give the Job of a step that is done the TTL that it was stated with, unless it has it."""
    job = await home.cached(JOB, key_of_job(step, scene))
    if job and (ttl := Marks.of(job.parse()).ttl) and ttl.isdecimal():
        edits = [_removal_of(TTL_ANNOTATION), {"op": "add", "path": f"/spec/{TTL}", "value": int(ttl)}]
        with contextlib.suppress(NotFound, Invalid):  # Our version of it is behind, and it needs nothing.
            await _patch(scene, job, edits)


async def _patch(scene: Scene, job: Snapshot, edits: list[Json]) -> Snapshot:
    """Change a Job that its controller writes to all the time, so the uid guards this and not the version."""
    patch = [{"op": "test", "path": "/metadata/uid", "value": job.uid}, *edits]
    scene.journal.note_echo(after := Snapshot(await scene.effects.write("json", JOB, job.key, patch)))
    return after


def _suspension(is_suspended: bool) -> Json:
    return {"op": "add", "path": "/spec/suspend", "value": is_suspended}


def _removal_of(annotation: str) -> Json:
    return {"op": "remove", "path": f"/metadata/annotations/{annotation.replace('/', '~1')}"}
