"""The upgrade ends in the same state, with each Job created once, if SIGKILL meets each of its writes."""

import signal
from collections import Counter

import pytest

from kopfstand.client.client import api_of
from kopfstand.manifests.crd.definition import crd_of
from kopfstand.model.kinds import JOB, WORKLOADS
from kopfstand.testing import until
from kopfstand.testing.stand_ins import has_ended, make_fail, make_ready
from tests.support import databases
from tests.support.audit import deleted, writes
from tests.support.databases import Database, database
from tests.support.effort import one_quick
from tests.support.killing import killed_at_every_write

STORIES = {
    "a failing migration": ("WorkflowFailed", "db:1", ["backup 1", "migrate 1 2", "restore 1"]),
    "a change in mid-run": ("Reconciled", "db:3", ["backup 1", "migrate 1 2", "backup 2", "migrate 2 3"]),
}


@pytest.mark.parametrize("story", one_quick(*STORIES))
async def test_it_ends_as_if_it_had_never_been_killed(sandbox, story):
    box, api, ran = sandbox, api_of(sandbox.client), []
    reason, image, jobs = STORIES[story]
    await box.install(crd_of(Database, judged=True))

    async def play_the_cluster():
        for job in await box.client.list("jobs", box.namespace):
            if not job["spec"]["suspend"] and not has_ended(job):
                ran.append(" ".join(job["spec"]["template"]["spec"]["containers"][0]["args"]))
                if story == "a change in mid-run" and len(ran) == 1:
                    await box.apply(database("3"))
                fails = story == "a failing migration" and ran[-1].startswith("migrate")
                await (make_fail if fails else make_ready)(api, JOB, job)
        for each in await box.client.list("deployments", box.namespace):
            await make_ready(api, WORKLOADS[0], each)

    async def has_ended_with(reason):
        await play_the_cluster()
        live = await box.client.get(Database, "db")
        ready = live.status and live.status.condition("Ready")
        return ready and (ready.reason, ready.observed_generation) == (reason, live.metadata.generation)

    async with killed_at_every_write(databases.__name__, box) as deaths:
        await box.apply(database("1"))
        await until(lambda: has_ended_with("Reconciled"), timeout=120)
        await box.apply(database("2"))
        await until(lambda: has_ended_with(reason), lambda: str(ran), timeout=240)

    assert set(deaths) == {-signal.SIGKILL} and len(deaths) > 40
    assert ran == jobs
    server = (await box.client.get("deployments", "db"))["spec"]
    assert (server["template"]["spec"]["containers"][0]["image"], server["replicas"]) == (image, 1)
    sent = writes(box.cluster, box.namespace, "jobs")
    created = Counter(each["objectRef"]["name"] for each in sent if each["responseStatus"]["code"] == 201)
    assert list(created.values()) == [1] * len(jobs)
    assert set(deleted(box)) <= set(created)
