"""The workloads of one run under Kubernetes' own controllers: waiting for them, and making one fail."""

import asyncio
import contextlib
import time
from collections.abc import Collection

from kopfstand.client.api import Api
from kopfstand.client.deleting import delete
from kopfstand.client.errors import Conflict, NotFound
from kopfstand.client.scope import Scope
from kopfstand.controlplane.pods import NODE_NAME
from kopfstand.model.json import Json
from kopfstand.model.kinds import CLAIM, JOB, NODE, POD, WORKLOADS, Key, Kind, key_of
from kopfstand.model.selector import selector_of
from kopfstand.testing.stand_ins import make_fail
from kopfstand.testing.verification.rest import patience_for

_TICK = 0.03


class Controllers:
    """If a workload is to fail, the node is closed to the scheduler, and we place all other pods."""

    def __init__(self, admin: Api, breaks: bool) -> None:
        self._admin, self._breaks = admin, breaks
        self._earlier_claims: set[str] = set()
        self._broken: Json | None = None
        self._versions: list[str] = []
        self._changed_at = 0.0

    async def begin(self) -> None:
        """Prepare for a run."""
        self._earlier_claims = {claim["metadata"]["uid"] for claim in await self._all(CLAIM, "")}
        await self._close_node(self._breaks)

    async def are_busy(self, namespaces: Collection[str]) -> bool:
        """Whether anything has changed since the last call, or is about to."""
        lists = await asyncio.gather(*(self._all(kind, name) for kind in WORKLOADS for name in namespaces))
        workloads = [each for items in lists for each in items]
        if (versions := [each["metadata"]["resourceVersion"] for each in workloads]) != self._versions:
            self._versions, self._changed_at = versions, time.monotonic()
        elif time.monotonic() > self._changed_at + patience_for(workloads):
            return False
        for pod in (each for each in workloads if self._breaks and each["kind"] == POD.name):
            await self._place(pod)
        await asyncio.sleep(_TICK)
        return True

    def note(self, workload: Json) -> None:
        """Take in a Job or a rollout that has begun and shall succeed, which mends one that has failed."""
        if self._broken and self._broken["metadata"]["uid"] == workload["metadata"]["uid"]:
            self._broken = None

    async def fail(self, kind: Kind, workload: Json) -> None:
        """Make a Job or a rollout fail, before any of its pods has run."""
        self._broken = workload
        if kind == JOB:
            await self._admin.write("merge", JOB, key_of(workload), {"spec": {"activeDeadlineSeconds": 1}})
        else:
            await make_fail(self._admin, kind, workload)

    async def end(self, namespaces: Collection[str]) -> None:
        """Remove the claims that the run's StatefulSets have made, and wait until its pods have gone."""
        await self._close_node(False)
        self._breaks, is_busy = False, True
        while is_busy:
            for claim in await self._all(CLAIM, ""):
                metadata = claim["metadata"]
                if metadata["namespace"] in namespaces and metadata["uid"] not in self._earlier_claims:
                    with contextlib.suppress(NotFound):
                        await delete(self._admin, CLAIM, key_of(claim), uid=None)
            is_busy = await self.are_busy(namespaces)

    async def _place(self, pod: Json) -> None:
        labels = pod["metadata"].get("labels", {})
        is_withheld = self._broken and selector_of(self._broken["spec"]["selector"]).matches(labels)
        if not is_withheld and not pod["spec"].get("nodeName"):
            binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": NODE_NAME}}
            with contextlib.suppress(NotFound, Conflict):
                await self._admin.write("create", POD, key_of(pod), binding, subresource="binding")

    async def _close_node(self, is_closed: bool) -> None:
        if self._breaks:
            await self._admin.write("merge", NODE, Key("", NODE_NAME), {"spec": {"unschedulable": is_closed}})

    async def _all(self, kind: Kind, namespace: str) -> list[Json]:
        return [item async for item in self._admin.items(Scope(kind, namespace))]
