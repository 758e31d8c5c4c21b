"""Changing a Job that exists."""

import contextlib

from kopfstand.children.objects.site import Site
from kopfstand.client.errors import Invalid, NotFound
from kopfstand.decide.marks import TTL, Marks
from kopfstand.model.json import Json
from kopfstand.model.kinds import JOB
from kopfstand.model.names import TTL_ANNOTATION
from kopfstand.model.snapshot import Snapshot


async def patch_job(site: Site, job: Snapshot, edits: list[Json]) -> Snapshot:
    """Patch a Job. Its controller writes to it all the time, so the uid guards this and not the version."""
    patch = [{"op": "test", "path": "/metadata/uid", "value": job.uid}, *edits]
    after = Snapshot(await site.effects.write("json", JOB, job.key, patch))
    site.scene.journal.note_echo(after)
    return after


async def retire_job(site: Site, job: Snapshot, suspend: bool) -> None:
    """Give a Job that is no longer needed the TTL that was held back.

    A restore drops a Job's status, so only one that is suspended is sure not to run again.
    """
    live = job.parse()
    edits = [suspension(True)] if suspend and not live["spec"].get("suspend") else []
    if (ttl := Marks.of(live).ttl) and ttl.isdecimal():
        edits += [removal_of(TTL_ANNOTATION), {"op": "add", "path": f"/spec/{TTL}", "value": int(ttl)}]
    if edits and not job.deleting:
        with contextlib.suppress(NotFound, Invalid):  # Our version of it is behind, and it needs nothing.
            await patch_job(site, job, edits)


def suspension(is_suspended: bool) -> Json:
    """The edit that suspends or resumes a Job."""
    return {"op": "add", "path": "/spec/suspend", "value": is_suspended}


def removal_of(annotation: str) -> Json:
    """The edit that removes an annotation."""
    return {"op": "remove", "path": f"/metadata/annotations/{annotation.replace('/', '~1')}"}
