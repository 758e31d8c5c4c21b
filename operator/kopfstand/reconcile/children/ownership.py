"""Whose an object is, and whether a pass may take it for its child.

An object with a controller belongs to that controller. One without belongs to the owner that our
annotation names, for as long as that owner exists. A restore or an orphaning delete leaves children whose
owner is gone, and those are free for the next owner that states them. Anything else needs `adopt=True`.
"""

from kopfstand.cache.cache import Cache
from kopfstand.cache.partition import Sync
from kopfstand.client.api import Api, Scope
from kopfstand.declarations.operator import Declarations
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind, key_of
from kopfstand.model.names import KEEP_ANNOTATION, OPERATOR_LABEL, OWNER_ANNOTATION
from kopfstand.model.snapshot import Snapshot, controller_of
from kopfstand.reconcile.children.intent import Child, annotation_of
from kopfstand.reconcile.subject import Subject
from kopfstand.status.outcome import ChildNotOwned, NotReady


class Ownership:
    """Answers for the owner of one pass. `api` is None in a unit test, where the cache has all there is."""

    def __init__(self, operator: Declarations, owner: Subject, cache: Cache, api: Api | None) -> None:
        self._operator, self._owner, self._cache, self._api = operator, owner, cache, api

    def is_ours(self, live: Json) -> bool:
        """Whether an object already belongs to this owner."""
        controller = controller_of(live["metadata"])
        return (
            controller.uid if controller else annotation_of(live, OWNER_ANNOTATION)
        ) == self._owner.seen.uid

    async def require_free(self, child: Child, live: Json) -> None:
        """Raise `ChildNotOwned` unless this owner may take an object that is not yet its own."""
        subject = f"{child.kind.describe(child.key)} exists and"
        rename = "give the child another name"
        if controller := controller_of(live["metadata"]):
            same_name = (controller.kind, controller.name) == (
                self._owner.kind.name,
                self._owner.seen.key.name,
            )
            whose = f"{'an earlier ' * same_name}{controller.kind} {controller.name}"
            raise ChildNotOwned(f"{subject} belongs to {whose}, so it is left alone: {rename}")
        made_by_us = live["metadata"].get("labels", {}).get(OPERATOR_LABEL) == self._operator.slug
        earlier = annotation_of(live, OWNER_ANNOTATION) if made_by_us else None
        if earlier and (living := await self._find_owner(child, earlier)):
            raise ChildNotOwned(f"{subject} belongs to {living}, so it is left alone: {rename}")
        if not earlier and not child.options.adopt:
            raise ChildNotOwned(
                f"{subject} was not made by this operator, so it is left alone: {rename}, or take it over "
                "with ctx.apply(..., adopt=True)"
            )

    async def require_owner(self, ask_server: bool = False) -> Snapshot:
        """The owner as it is now. Raises if it was deleted during this pass, perhaps orphaning on purpose."""
        owner = self._owner
        now = owner.store.objects.get(owner.seen.key)
        if ask_server and self._api:
            now = Snapshot(await self._api.get(owner.kind, owner.seen.key))
        if not now or now.uid != owner.seen.uid or (now.deleting and not owner.seen.deleting):
            raise NotReady("Deleting", f"{owner} is being deleted")
        return now

    async def _find_owner(self, child: Child, uid: str) -> str | None:
        """The description of the object with this uid, among all that could own the child."""
        for kind in {handler.kind for handler in self._operator.handlers if child.kind in handler.owns}:
            # A restore into another namespace leaves the original owner alive, but it cannot own this copy.
            if key := await self._find_uid(kind, child.key.namespace if kind.namespaced else "", uid):
                return kind.describe(key)
        return None

    async def _find_uid(self, kind: Kind, namespace: str, uid: str) -> Key | None:
        store = self._cache.handled[kind]
        partition = store.partition_of(namespace)
        if not self._api or (partition and partition.sync is Sync.CURRENT and not store.selector.text):
            return next(
                (key for key, obj in store.objects.items() if obj.uid == uid and key.namespace == namespace),
                None,
            )
        # The owner may be another install's, and so not in our cache.
        async for items, _ in self._api.pages(Scope(kind, namespace, metadata_only=True)):
            for item in items:
                if item["metadata"]["uid"] == uid:
                    return key_of(item)
        return None


def marks_patch(child: Child, live: Json, owner_uid: str) -> Json:
    """The merge patch of `metadata` that gives an object the child's marks, and changes nothing else."""
    wanted, present = child.body["metadata"], live["metadata"]
    patch: Json = {}
    for section, name in (
        ("labels", OPERATOR_LABEL),
        ("annotations", OWNER_ANNOTATION),
        ("annotations", KEEP_ANNOTATION),
    ):
        if (value := wanted[section].get(name)) != present.get(section, {}).get(name):
            patch.setdefault(section, {})[name] = value
    ours = [ref for ref in wanted.get("ownerReferences", ()) if ref.get("uid") == owner_uid]
    references = present.get("ownerReferences", [])
    if ours != [ref for ref in references if ref["uid"] == owner_uid]:
        patch["ownerReferences"] = [ref for ref in references if ref["uid"] != owner_uid] + ours
    return patch
