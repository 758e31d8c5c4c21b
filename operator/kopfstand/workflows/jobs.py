"""The step `run.job`: a Job that runs at most once, by the moves that `decide/runs.py` explains."""

import contextlib
import re
from typing import Any

from kopfstand.children.objects.home import ClusterHome
from kopfstand.children.objects.jobs import patch_job, removal_of, suspension
from kopfstand.client.errors import ApiError, Invalid, NotFound
from kopfstand.client.scope import Scope
from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.intent import Options
from kopfstand.decide.pods import still_running
from kopfstand.decide.runs import JobMove, held_back, next_job_move
from kopfstand.effects.protocol import NotYet, fetch
from kopfstand.model.codec.convert import body_of
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import JOB, POD, Key
from kopfstand.model.names import STEP_LABEL, UNRECORDED_ANNOTATION, digest
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.result import ChildChange
from kopfstand.pass_state.scene import Scene
from kopfstand.status.record import StepEntry
from kopfstand.workflows.steps import StepAction, StepFailed, Steps, Turn

# A Job that has lost its label or its owner wakes nobody, so it is looked at this often.
_POLL = 10.0
_JOB_LABEL = "batch.kubernetes.io/controller-uid"


class JobAction(StepAction):
    """Runs one Job. With `job=None` it only follows a Job that the record has."""

    name = "job"

    def __init__(self, steps: Steps, home: ClusterHome, job: Any) -> None:
        self._steps, self._scene, self._home, self._job = steps, steps.scene, home, job
        self._created: Snapshot | None = None

    def prepare(self, step: StepEntry) -> StepEntry:
        """Name the Job. Raises `UsageError` if it could not be stated."""
        owner, run = self._scene.owner.seen, self._steps.run
        # A Job that was created and never recorded must not be taken up after other results.
        before = [[each.name, each.result, each.failure] for each in run.steps if each.ended]
        unique = serialised([owner.uid, self._steps.workflow.name, run.number, run.input, step.name, before])
        readable = re.sub("[^a-z0-9]+", "-", f"{owner.key.name[:28]}-{step.name[:20]}".lower()).strip("-")
        step = step.but(job=f"{readable}-{digest(unique)}")
        key = self._home.child_of_step(self._body(step)).key
        return step if key.namespace == owner.key.namespace else step.but(job_namespace=key.namespace)

    async def begin(self, step: StepEntry) -> StepEntry:
        """Create the Job, which cannot run yet. If that fails, `advance` meets the error again."""
        # The first write of the record has to show that the CRD has room for one.
        with contextlib.suppress(ApiError):
            self._created = await self._create(step) if self._scene.recorder.exists else None
        return step.but(job_uid=self._created.uid) if self._created else step

    async def advance(self, turn: Turn) -> None:
        """Take the Job through its states as far as it goes, and return if it has completed."""
        scene, step, time_left = self._scene, turn.step, turn.time_left
        key = key_of_job(step, scene)
        subject, job = JOB.describe(key), self._created
        if not job and step.job_uid:
            job = await self._read(key, is_late=time_left <= 0)
        made = {JobMove.CREATE} if self._created else set()
        while True:
            move, why = next_job_move(step, job, subject, time_left, scene.effects.now())
            if move in (JobMove.DONE, JobMove.FAIL):
                await self._require_ended(step, job)
                if move is JobMove.FAIL:
                    raise StepFailed(why)
                return
            if move is JobMove.WAIT or move in made:
                break
            made.add(move)
            if not job:
                await self._steps.confirm(turn)
                job = await self._create(step)
                step = step.but(job_uid=job.uid)
                await self._steps.record(step)
            elif move is JobMove.RESUME:
                job = await self._resume(job)
            else:
                job = await patch_job(self._home.site, job, [suspension(True)])
        assert job
        if JobMove.CREATE in made:
            scene.journal.note_child(ChildChange(JOB, key, None, job))
            scene.effects.rely_on_write(f"{subject} would be created")
        elif not await self._is_watched(job):
            scene.journal.run_after(_POLL)
        raise NotYet(why or f"a change of {subject} has been undone, perhaps by a webhook")

    async def has_started(self, step: StepEntry) -> bool:
        """Whether the Job of a step may have run, by what the server says."""
        if not step.job_uid:
            return False
        job = await self._read(key_of_job(step, self._scene), is_late=True)
        return not (job and Marks.of(job.parse()).unrecorded)

    async def _require_ended(self, step: StepEntry, job: Snapshot | None) -> None:
        """Raise `NotYet` while a pod of the Job runs. They can outlast it."""
        if uids := ",".join(sorted({each for each in (step.job_uid, job and job.uid) if each})):
            scope = Scope(POD, key_of_job(step, self._scene).namespace, f"{_JOB_LABEL} in ({uids})")
            if running := still_running([pod async for pod in self._scene.effects.list(scope)]):
                raise self._steps.polling(step, running)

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

    async def _create(self, step: StepEntry) -> Snapshot:
        body = held_back(self._body(step), step.name)
        return (await self._home.apply_for_step(body, Options(update="never"))).stored

    async def _read(self, key: Key, is_late: bool) -> Snapshot | None:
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
        edits = [removal_of(UNRECORDED_ANNOTATION), suspension(False)]
        try:
            return await patch_job(self._home.site, job, edits)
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
