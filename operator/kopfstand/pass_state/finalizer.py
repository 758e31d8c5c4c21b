"""Adding and removing our finalizer. No other is touched, except those of an operator that we replace."""

import functools
import math
import shlex
import time
from collections.abc import Callable

from kopfstand.client.api import Api
from kopfstand.client.errors import Conflict
from kopfstand.declarations.operator import Declarations
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.model.names import KOPF_PREFIX
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.scene import Scene

_ATTEMPTS = 20
_TRUCE = 10.0


class Finalizer:
    """The operator's finalizer on the object of one pass."""

    def __init__(self, scene: Scene) -> None:
        self._operator, self._owner, self._journal, self._api = (
            scene.operator,
            scene.owner,
            scene.journal,
            scene.api,
        )

    @property
    def is_present(self) -> bool:
        """Whether the version that the handler sees has our finalizer, or one that we stand in for."""
        return self._operator.finalizer in self._owner.seen.finalizers or self.is_inherited

    @property
    def is_inherited(self) -> bool:
        """Whether that version has a finalizer of the operator that we replace."""
        return any(name in self._owner.seen.finalizers for name in self._operator.earlier_finalizers)

    def is_settled(self, present: bool) -> bool:
        """Whether `set` has nothing to do."""
        seen = self._owner.seen
        if (self._operator.finalizer in seen.finalizers) != present:
            return False
        return not self._operator.replaces or not _inheritance(self._operator, seen) or self._is_contested()

    def _is_contested(self) -> bool:
        """Whether the predecessor has put its marks back. Removing them again at once would start a fight."""
        removed = self._owner.store.notes.get(self._owner.seen.key, -math.inf)
        if (wait := removed + _TRUCE - time.monotonic()) <= 0:
            return False
        message = (
            "The operator that this one replaces has put its marks back, so it is still running: stop it."
        )
        self._journal.announce("PredecessorRunning", message, warning=True)
        self._journal.run_after(wait)
        return True

    async def set(self, present: bool) -> None:
        """Add or remove ours, and remove the predecessor's marks. Raises `NotFound` if the object is gone."""
        owner, operator = self._owner, self._operator
        assert self._api
        owner.latest = self._journal.refinalized = await set_finalizer(
            self._api,
            owner.kind,
            owner.newest(),
            operator.finalizer,
            present,
            operator.name,
            functools.partial(_inheritance, operator),
        )
        if _inheritance(operator, owner.seen):
            owner.store.notes[owner.seen.key] = time.monotonic()
        self._journal.echoes.add((owner.latest.uid, owner.latest.version))

    def advice(self) -> str:
        """What a user can do when RBAC does not let us remove the finalizer."""
        command = release_command(self._operator.name, self._owner.kind, self._owner.seen.key.namespace)
        return f"The operator may not remove its finalizer {self._operator.finalizer}: run `{command}`."


def _inheritance(operator: Declarations, obj: Snapshot) -> list[str]:
    """The finalizers and the annotations that the operator which we replace has left on an object."""
    if not operator.replaces:
        return []
    annotations = obj.parse()["metadata"].get("annotations", ())
    of_kopf = [name for name in annotations if name.startswith(KOPF_PREFIX) and not obj.deleting]
    return [*(name for name in obj.finalizers if name in operator.earlier_finalizers), *of_kopf]


def release_command(operator: str, kind: Kind, namespace: str, name: str = "") -> str:
    """The shell command that takes an operator's finalizer off one object, or off all in a namespace."""
    words = ["kopfstand", "release", f"{kind.resource}/{name}".rstrip("/"), "--operator", operator]
    return shlex.join(words + (["-n", namespace] if namespace else []))


async def set_finalizer(
    api: Api,
    kind: Kind,
    obj: Snapshot,
    finalizer: str,
    present: bool,
    field_manager: str,
    also_remove: Callable[[Snapshot], list[str]] = lambda _: [],
) -> Snapshot:
    """Add or remove a finalizer, and return the object. Raises `NotFound` if it is gone or was replaced.

    `also_remove` names further finalizers and annotations that go in the same write.
    """
    attempt = 0
    # An object that is being deleted takes no new finalizer.
    while ((more := also_remove(obj)) or (finalizer in obj.finalizers) != present) and not (
        present and obj.deleting
    ):
        attempt += 1
        finalizers = [name for name in obj.finalizers if name not in (finalizer, *more)] + [
            finalizer
        ] * present
        # An apply would recreate a deleted object, so this is a patch. The version guards the other names.
        patch: Json = {"metadata": {"resourceVersion": str(obj.version), "finalizers": finalizers}}
        if annotations := [name for name in more if name not in obj.finalizers]:
            patch["metadata"]["annotations"] = dict.fromkeys(annotations)
        try:
            return Snapshot(await api.write("merge", kind, obj.key, patch, manager=field_manager))
        except Conflict:
            if attempt >= _ATTEMPTS:
                raise
            obj = Snapshot(await api.get_same(kind, obj.key, obj.uid))
    return obj
