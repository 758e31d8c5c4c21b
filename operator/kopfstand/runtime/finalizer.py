"""Adding and removing one finalizer, and never another."""

from kopfstand.client.api import Api
from kopfstand.client.errors import Conflict
from kopfstand.model.kinds import Kind
from kopfstand.model.snapshot import Snapshot

_ATTEMPTS = 20


async def set_finalizer(
    api: Api, kind: Kind, obj: Snapshot, finalizer: str, present: bool, manager: str
) -> Snapshot:
    """The object afterwards. `NotFound` if it is gone or was replaced."""
    attempt = 0
    # An object that is being deleted takes no new finalizer.
    while (finalizer in obj.finalizers) != present and not (present and obj.deleting):
        attempt += 1
        finalizers = [name for name in obj.finalizers if name != finalizer] + [finalizer] * present
        # Not an apply, which would recreate a deleted object. The version guards the rest of the list.
        patch = {"metadata": {"resourceVersion": str(obj.version), "finalizers": finalizers}}
        try:
            answer = await api.write("merge", kind, obj.key, patch, manager=manager)
        except Conflict:
            if attempt >= _ATTEMPTS:
                raise
            obj = Snapshot(await api.get_same(kind, obj.key, obj.uid))
        else:
            # Removing the last finalizer deletes the object, but answers with an unchanged version.
            if obj.deleting and int(answer["metadata"]["resourceVersion"]) == obj.version and not api.dry_run:
                api.report_gone(kind, obj.key, obj.uid)
            return Snapshot(answer)
    return obj
