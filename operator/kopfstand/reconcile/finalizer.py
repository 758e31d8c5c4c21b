"""Adding and removing one finalizer, and never another."""

import shlex

from kopfstand.client.api import Api
from kopfstand.client.errors import Conflict
from kopfstand.model.kinds import Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.reconcile.scene import Scene

_ATTEMPTS = 20


class Finalizer:
    """The operator's finalizer on the object of one pass."""

    def __init__(self, scene: Scene) -> None:
        self._operator, self._subject, self._journal, self._api = (
            scene.operator,
            scene.owner,
            scene.journal,
            scene.api,
        )

    @property
    def is_held(self) -> bool:
        """Whether the version that the handler sees has the finalizer."""
        return self._operator.finalizer in self._subject.seen.finalizers

    async def set(self, present: bool) -> None:
        """Add or remove the finalizer. Raises `NotFound` if the object is gone or was replaced."""
        subject, operator = self._subject, self._operator
        assert self._api
        subject.latest = await set_finalizer(
            self._api, subject.kind, subject.newest(), operator.finalizer, present, operator.name
        )
        self._journal.echoes.add((subject.latest.uid, subject.latest.version))

    def advice(self) -> str:
        """What a user can do when RBAC does not let us remove the finalizer."""
        command = release_command(self._operator.name, self._subject.kind, self._subject.seen.key.namespace)
        return f"The operator may not remove its finalizer {self._operator.finalizer}: run `{command}`."


def release_command(operator: str, kind: Kind, namespace: str, name: str = "") -> str:
    """The shell command that takes an operator's finalizer off one object, or off all in a namespace."""
    words = ["kopfstand", "release", f"{kind.resource}/{name}".rstrip("/"), "--operator", operator]
    return shlex.join(words + (["-n", namespace] if namespace else []))


async def set_finalizer(
    api: Api, kind: Kind, obj: Snapshot, finalizer: str, present: bool, field_manager: str
) -> Snapshot:
    """Add or remove a finalizer, and return the object. Raises `NotFound` if it is gone or was replaced."""
    attempt = 0
    # An object that is being deleted takes no new finalizer.
    while (finalizer in obj.finalizers) != present and not (present and obj.deleting):
        attempt += 1
        finalizers = [name for name in obj.finalizers if name != finalizer] + [finalizer] * present
        # An apply would recreate a deleted object, so this is a patch. The version guards the other names.
        patch = {"metadata": {"resourceVersion": str(obj.version), "finalizers": finalizers}}
        try:
            return Snapshot(await api.write("merge", kind, obj.key, patch, manager=field_manager))
        except Conflict:
            if attempt >= _ATTEMPTS:
                raise
            obj = Snapshot(await api.get_same(kind, obj.key, obj.uid))
    return obj
