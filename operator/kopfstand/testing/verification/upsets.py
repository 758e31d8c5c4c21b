"""The disturbances that strike the world once the operator is at rest, and what they must not change."""

import contextlib
from collections.abc import Iterator, Mapping

from kopfstand.client.api import Api
from kopfstand.client.deleting import delete
from kopfstand.client.errors import EvictionRefused, NotFound
from kopfstand.client.pods import evict
from kopfstand.decide.marks import Marks
from kopfstand.decide.pods import has_ended
from kopfstand.model.data import data_in
from kopfstand.model.json import Json
from kopfstand.model.kinds import CLAIM, CONFIG_MAP, JOB, POD, SECRET, key_of
from kopfstand.model.names import RECORD_LABEL, STEP_LABEL
from kopfstand.model.shape import with_value
from kopfstand.testing.staging import OF_THE_SERVER
from kopfstand.testing.verification.driver import LONGEST_STEP_WITH_PODS
from kopfstand.testing.verification.plan import Action, Disturbance
from kopfstand.testing.verification.states import Difference
from kopfstand.testing.verification.world import HERE, Identity, World
from kopfstand.testing.waiting import until

_NOT_IN_A_BACKUP = *OF_THE_SERVER, "ownerReferences"
# Their deletion is a loss of data, or repeats something that should happen once.
_NOT_RESTORED = SECRET, JOB


def targets_among(created: Mapping[Identity, Json], is_foreign: bool) -> dict[Action, list[str]]:
    """Those of an operator's children that it must put right, if they are edited or deleted.

    One of our own operators chooses what is a child, and whether that is repaired, which no object shows.
    """
    children = {
        identity: obj
        for identity, obj in created.items()
        if not (
            identity.cluster or identity.is_permanent or identity.kind in _NOT_RESTORED or is_incidental(obj)
        )
        and not data_in(identity.kind, obj, Marks.of(obj).data)
        and not Marks.of(obj).is_kept
        and (is_foreign or Marks.of(obj).operator)
    }
    edited = [
        each for each, obj in children.items() if is_foreign and each.kind == CONFIG_MAP and obj.get("data")
    ]
    return {"delete-child": [*map(_name, children)], "edit-child": [*map(_name, edited)]}


def is_incidental(obj: Json) -> bool:
    """Whether an object is a step's Job or a record's copy, which depend on the way that a run has taken."""
    return not {STEP_LABEL, RECORD_LABEL}.isdisjoint(obj["metadata"].get("labels", {}))


class Upsets:
    """Makes those disturbances in one run."""

    def __init__(self, world: World, admin: Api, story: list[str]) -> None:
        self._world, self._admin, self._story = world, admin, story

    async def strike(self, disturbance: Disturbance) -> None:
        """Edit or delete one child, or end one pod."""
        action, admin = disturbance.action, self._admin
        if action.endswith("-pod"):
            pods = sorted((each for each in await self._world.pods() if not has_ended(each)), key=key_of)
            for pod in pods[disturbance.at - 1 : disturbance.at]:
                self._story.append(
                    f"Pod/{key_of(pod).name} is {'killed' if action == 'kill-pod' else 'evicted'}.{HERE}"
                )
                with contextlib.suppress(NotFound, EvictionRefused):
                    await (
                        delete(admin, POD, key_of(pod), uid=None, grace_period=0)
                        if action == "kill-pod"
                        else evict(admin, key_of(pod), "")
                    )
            return
        for identity, obj in (await self._world.existing()).items():
            if _name(identity) == disturbance.edit:
                self._story.append(
                    f"{disturbance.edit} is {'edited' if action == 'edit-child' else 'deleted'}.{HERE}"
                )
                if action == "edit-child":
                    await admin.write(
                        "merge",
                        *identity[:2],
                        {"data": {min(obj["data"]): "edited by hand"}},
                        manager="kubectl-edit",
                    )
                else:
                    await delete(admin, *identity[:2], uid=None)

    async def restore(self) -> None:
        """Make each object anew as Velero does: with another uid, and no status or reference.

        Volumes stay.
        """
        saved = {
            each: obj
            for each, obj in (await self._world.existing()).items()
            if not (each.cluster or each.is_permanent or "deletionTimestamp" in obj["metadata"])
        }
        for identity in saved:
            with contextlib.suppress(NotFound):
                await self._admin.write("merge", *identity[:2], {"metadata": {"ownerReferences": None}})
        saved = {each: obj for each, obj in saved.items() if each.kind != CLAIM}
        for identity in saved:
            with contextlib.suppress(NotFound):
                await delete(self._admin, *identity[:2], uid=None)
                await self._admin.write("merge", *identity[:2], {"metadata": {"finalizers": None}})

        async def is_empty() -> bool:
            is_ending = any("deletionTimestamp" in pod["metadata"] for pod in await self._world.pods())
            return not is_ending and saved.keys().isdisjoint(await self._world.existing())

        await until(is_empty, lambda: "the namespace cannot be emptied for a restore", LONGEST_STEP_WITH_PODS)
        for identity, obj in saved.items():
            # Velero leaves out a Job that has completed. A Pod is placed anew.
            if identity.kind != JOB:
                await self._admin.write("create", *identity[:2], _as_restored(obj), manager="velero")
        self._story.append(f"The namespace is restored from a backup, without any status.{HERE}")

    async def secrets_and_claims(self) -> tuple[dict[str, Json], set[str]]:
        """The data of each Secret by its name, and the uids of the claims."""
        existing = await self._world.existing()
        secrets = {
            self._world.name_of(each): obj.get("data", {})
            for each, obj in existing.items()
            if each.kind == SECRET
        }
        claims = [obj for each, obj in existing.items() if each.kind == CLAIM] + await self._world.listed(
            CLAIM
        )
        return secrets, {
            each["metadata"]["uid"] for each in claims if "deletionTimestamp" not in each["metadata"]
        }


def losses_between(
    before: tuple[dict[str, Json], set[str]], after: tuple[dict[str, Json], set[str]], action: Action
) -> Iterator[Difference]:
    """An owner may take all its data with it, and begin anew.

    It must not keep a volume, and lose its password.
    """
    if action == "recreate" and not before[1] & after[1]:
        return
    if before[1] - after[1]:
        yield Difference("claims", "a volume was deleted, or replaced by an empty one")
    for name, data in before[0].items():
        for key in sorted(key for key, value in data.items() if after[0].get(name, {}).get(key) != value):
            yield Difference(
                f"{name}.data.{key}", "was made anew, though the data that it belongs to has stayed"
            )


def _name(identity: Identity) -> str:
    return f"{identity.kind.name}/{identity.key.name}"


def _as_restored(obj: Json) -> Json:
    metadata = {name: value for name, value in obj["metadata"].items() if name not in _NOT_IN_A_BACKUP}
    metadata["labels"] = metadata.get("labels", {}) | {"velero.io/restore-name": "verify"}
    body = {name: value for name, value in obj.items() if name != "status"} | {"metadata": metadata}
    return with_value(body, ("spec", "nodeName"), None) if obj["kind"] == POD.name else body
