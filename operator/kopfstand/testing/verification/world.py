"""The objects of one run, and the controllers that act on them, be those real or played."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from kopfstand.client.api import Api
from kopfstand.client.deleting import delete
from kopfstand.client.errors import NotFound
from kopfstand.client.scope import Scope
from kopfstand.model.codec.builtin import is_custom
from kopfstand.model.json import Json
from kopfstand.model.kinds import CRD, DEPLOYMENT, JOB, NAMESPACE, POD, Key, Kind
from kopfstand.model.names import DELETE_DATA_ANNOTATION, operator_of_finalizer
from kopfstand.testing.install import MANAGER
from kopfstand.testing.stand_ins import finish_deleting, make_fail, make_ready
from kopfstand.testing.verification.controllers import Controllers
from kopfstand.testing.verification.states import CLUSTER, name_of

# Marks the line of a run's story at which it was disturbed.
HERE = "  <-- here"


class Identity(NamedTuple):
    """Which object. The operator's own cluster is ""."""

    kind: Kind
    key: Key
    cluster: str = ""

    @property
    def is_permanent(self) -> bool:
        """Whether it stays from run to run, since it could not be deleted in time."""
        return self.kind in (NAMESPACE, CRD)

    def labelled(self, obj: Json) -> Json:
        """An object in the form in which states hold it."""
        return {**obj, CLUSTER: self.cluster} if self.cluster else obj


class World:
    """`admins` has an administrator's view of each cluster, and `home` is the namespace that goes unsaid."""

    def __init__(
        self, admins: Mapping[str, Api], home: str, story: list[str], failing: int, runs_pods: bool
    ) -> None:
        """`failing` is the number of the Job or rollout that is made to fail, or 0."""
        self._real = Controllers(admins[""], breaks=bool(failing)) if runs_pods else None
        self._admins, self._home, self._story, self._failing = admins, home, story, failing
        # Each object that was applied or written, in order, and whether the operator created it.
        self.touched: dict[Identity, bool] = {}
        # The author's objects, each as it was last applied.
        self.applied: dict[Identity, Json] = {}
        self.has_deleted = False
        # The uid and generation of each Job and rollout that has been brought to an end, in order.
        self.workloads: list[tuple[str, int]] = []

    async def begin(self) -> None:
        """Prepare for the run."""
        if self._real:
            await self._real.begin()

    def name_of(self, identity: Identity) -> str:
        """How the report names an object."""
        return name_of(identity.labelled(identity.kind.stub(identity.key)), self._home)

    async def apply(self, identity: Identity, body: Json) -> Json:
        """Apply one of the author's objects, as `kubectl apply` would.

        For a custom resource, that is a merge patch which removes only what the last body had.
        """
        last, self.applied[identity] = self.applied.get(identity), body
        self.touched.setdefault(identity, False)
        if last and is_custom(identity.kind):
            with contextlib.suppress(NotFound):
                return await self.patch(identity, _with_removals(body, last))
        return await self._admins[""].write("apply", *identity[:2], body, manager=MANAGER, force=True)

    async def patch(self, identity: Identity, patch: Json) -> Json:
        """Change one of the author's objects by a merge patch."""
        return await self._admins[""].write("merge", *identity[:2], patch, manager=MANAGER)

    async def delete(self, identity: Identity, with_data: bool = True) -> bool:
        """Delete one of the author's objects, and return whether it was there.

        The next run must not meet its data.
        """
        with contextlib.suppress(NotFound):
            finalizers = (await self._admins[""].get(*identity[:2]))["metadata"].get("finalizers", ())
            if with_data and any(map(operator_of_finalizer, finalizers)):
                consent = {"metadata": {"annotations": {DELETE_DATA_ANNOTATION: "true"}}}
                await self._admins[""].write("merge", *identity[:2], consent)
            await delete(self._admins[""], *identity[:2], uid=None)
            self.has_deleted = True
            self._story.append(f"{self.name_of(identity)} is deleted.")
            return True
        return False

    async def revision(self) -> int:
        """How far the storage of the operator's own cluster has come."""
        return await self._admins[""].revision(Scope(NAMESPACE))

    async def existing(self) -> dict[Identity, Json]:
        """Those of the touched objects that exist."""
        found = {}
        for identity in list(self.touched):
            with contextlib.suppress(NotFound):
                found[identity] = await self._admins[identity.cluster].get(*identity[:2])
        return found

    async def listed(self, kind: Kind) -> list[Json]:
        """What Kubernetes' own controllers may have made in the run's namespaces."""
        namespaces = self._namespaces() if self._real else ()
        return [item for each in namespaces async for item in self._admins[""].items(Scope(kind, each))]

    async def pods(self) -> list[Json]:
        """The run's pods, if they are real."""
        return await self.listed(POD)

    async def stand_in(self) -> bool:
        """Give the controllers and the garbage collector a turn, and return whether they had work."""
        existing, acted = await self.existing(), False
        alive = {obj["metadata"]["uid"] for obj in existing.values()}
        ours = {(kind.name, key.name) for kind, key, _ in self.touched}
        for (kind, key, cluster), obj in existing.items():
            api, owners = self._admins[cluster], obj["metadata"].get("ownerReferences", ())
            is_garbage = owners and all(
                (o["kind"], o["name"]) in ours and o["uid"] not in alive for o in owners
            )
            if is_garbage and "deletionTimestamp" not in obj["metadata"]:
                acted = True
                with contextlib.suppress(NotFound):
                    await delete(api, kind, key, uid=None)
            elif (cluster or not self._real) and await finish_deleting(api, kind, obj):
                acted = True
            else:
                acted |= await self._run(Identity(kind, key, cluster), obj)
        return bool(self._real and await self._real.are_busy(self._namespaces())) or acted

    async def wipe(self) -> None:
        """Remove all that the run has made, whatever holds it."""
        for identity in await self.existing():
            if not identity.is_permanent and (self.touched[identity] or identity in self.applied):
                api = self._admins[identity.cluster]
                with contextlib.suppress(NotFound):
                    await delete(api, *identity[:2], uid=None)
                    await api.write("merge", *identity[:2], {"metadata": {"finalizers": None}})
        if self._real:
            await self._real.end(self._namespaces())

    def _namespaces(self) -> set[str]:
        return {each.key.namespace for each in self.touched if each.key.namespace and not each.cluster}

    async def _run(self, identity: Identity, obj: Json) -> bool:
        api, kind, metadata = self._admins[identity.cluster], identity.kind, obj["metadata"]
        real = None if identity.cluster else self._real
        if kind not in (JOB, DEPLOYMENT):
            return not real and await make_ready(api, kind, obj)
        if obj["spec"].get("suspend") or "deletionTimestamp" in metadata:
            return False
        if (version := (metadata["uid"], 0 if kind == JOB else metadata["generation"])) in self.workloads:
            return False
        self.workloads.append(version)
        if len(self.workloads) == self._failing:
            self._story.append(f"  {self.name_of(identity)} fails.{HERE}")
            with contextlib.suppress(NotFound):
                await (real.fail(kind, obj) if real else make_fail(api, kind, obj))
        elif real:
            real.note(obj)
        else:
            return await make_ready(api, kind, obj)
        return True


def _with_removals(body: Json, last: Json) -> Json:
    """`body` with a null for each field that only `last` has."""
    patch = dict.fromkeys(last) | body
    for name, value in body.items():
        if isinstance(value, dict) and isinstance(last.get(name), dict):
            patch[name] = _with_removals(value, last[name])
    return patch
