"""Whose an object is, and whether a pass may take it for its child.

An object with a controller belongs to that controller. One without belongs to the owner that our
annotation names, for as long as that owner exists. A restore or an orphaning delete leaves children whose
owner is gone, and those are free for the next owner that states them. Anything else needs `adopt=True`.
"""

from collections.abc import Iterator

from kopfstand.cache.cache import Cache
from kopfstand.cache.facets import By, Facet
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.names import DATA_ANNOTATION, KEEP_ANNOTATION, OPERATOR_LABEL, OWNER_ANNOTATION
from kopfstand.model.snapshot import controller_of
from kopfstand.reconcile.children.intent import Child, annotation_of
from kopfstand.reconcile.scene import Scene
from kopfstand.status.outcome import ChildNotOwned


class Ownership:
    """Answers for the owner of one pass."""

    def __init__(self, scene: Scene, cache: Cache) -> None:
        self._operator, self._owner, self._cache, self._api = scene.operator, scene.owner, cache, scene.api

    def earlier_owner(self, live: Json) -> str | None:
        """The uid of the owner for which this operator made an object, if it made the object at all."""
        made_by_us = live["metadata"].get("labels", {}).get(OPERATOR_LABEL) == self._operator.slug
        return annotation_of(live, OWNER_ANNOTATION) if made_by_us else None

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
        earlier = self.earlier_owner(live)
        if earlier and (living := await self._find_owner(child, earlier)):
            raise ChildNotOwned(f"{subject} belongs to {living}, so it is left alone: {rename}")
        if not earlier and not child.options.adopt:
            raise ChildNotOwned(
                f"{subject} was not made by this operator, so it is left alone: {rename}, or take it over "
                "with ctx.apply(..., adopt=True)"
            )

    async def _find_owner(self, child: Child, uid: str) -> str | None:
        """The description of the object with this uid, among all that could own the child."""
        handlers, resource = self._operator.handlers, child.kind.resource
        for kind in {
            each.kind for each in handlers if any(owned.resource == resource for owned in each.owns)
        }:
            # A restore into another namespace leaves the original owner alive, but it cannot own this copy.
            if key := await self._find_uid(kind, child.key.namespace if kind.namespaced else "", uid):
                return kind.describe(key)
        return None

    async def _find_uid(self, kind: Kind, namespace: str, uid: str) -> Key | None:
        cache = self._cache
        for obj in cache.handled[kind].find(Facet(By.UID, uid)):
            if obj.key.namespace == namespace:
                return obj.key

        def claimants() -> Iterator[str]:
            for tracker in cache.owned.values():
                yield from (child.claimant for child in tracker.store.objects.values() if child.claimant)

        return await cache.departures.find(self._api, kind, namespace, uid, claimants) if self._api else None


def marks_patch(child: Child, live: Json, owner_uid: str) -> Json:
    """The merge patch of `metadata` that gives an object the child's marks, and changes nothing else."""
    wanted, present = child.body["metadata"], live["metadata"]
    patch: Json = {}
    for section, name in (
        ("labels", OPERATOR_LABEL),
        ("annotations", OWNER_ANNOTATION),
        ("annotations", KEEP_ANNOTATION),
        ("annotations", DATA_ANNOTATION),
    ):
        if (value := wanted[section].get(name)) != present.get(section, {}).get(name):
            patch.setdefault(section, {})[name] = value
    ours = [ref for ref in wanted.get("ownerReferences", ()) if ref.get("uid") == owner_uid]
    references = present.get("ownerReferences", [])
    if ours != [ref for ref in references if ref["uid"] == owner_uid]:
        patch["ownerReferences"] = [ref for ref in references if ref["uid"] != owner_uid] + ours
    return patch
