"""Whose an object is, and whether a pass may take it for its child.

An object with a controller belongs to that controller. One without belongs to the owner that our
annotation names, for as long as that owner exists. A restore or an orphaning delete leaves children whose
owner is gone, and those are free for the next owner that states them. Anything else needs `adopt=True`.

A child away from its owner has a placement, which counts as a controller does. It passes to a later owner of
the same name, and to no other while there is one of that name, or while we cannot tell.
"""

import contextlib
from collections.abc import Iterator

from kopfstand.cache.bodies import fetch
from kopfstand.cache.cache import Cache
from kopfstand.cache.facets import By, Facet
from kopfstand.children.objects.intent import Child, annotation_of
from kopfstand.children.objects.site import Site
from kopfstand.children.objects.takeover import makers_of
from kopfstand.client.errors import Forbidden
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.names import (
    DATA_ANNOTATION,
    INTENT_ANNOTATION,
    KEEP_ANNOTATION,
    OPERATOR_LABEL,
    OWNER_ANNOTATION,
    PLACED_LABEL,
    PLACEMENT_ANNOTATION,
)
from kopfstand.model.placement import Placement, is_copy, placement_of
from kopfstand.model.snapshot import Snapshot, controller_of
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import ChildNotOwned


class Ownership:
    """Answers for the owner of one pass."""

    def __init__(self, scene: Scene, site: Site, cache: Cache) -> None:
        self._site = site
        self._operator, self._owner, self._cache, self._api = scene.operator, scene.owner, cache, scene.api

    def earlier_owner(self, live: Json) -> str | None:
        """The uid of the owner for which this operator made an object, if it made the object at all."""
        made_by_us = live["metadata"].get("labels", {}).get(OPERATOR_LABEL) == self._operator.slug
        return annotation_of(live, OWNER_ANNOTATION) if made_by_us and not is_copy(live["metadata"]) else None

    def is_ours(self, live: Json) -> bool:
        """Whether an object already belongs to this owner."""
        if controller := controller_of(live["metadata"]):
            return controller.uid == self._owner.seen.uid
        return annotation_of(live, OWNER_ANNOTATION) == self._owner.seen.uid and not is_copy(live["metadata"])

    async def require_free(self, child: Child, live: Json) -> None:
        """Raise `ChildNotOwned` unless this owner may take an object that is not yet its own."""
        subject = f"{self._site.describe(child.kind, child.key)} exists and"
        rename = "give the child another name"
        if controller := controller_of(live["metadata"]):
            same_name = (controller.kind, controller.name) == (
                self._owner.kind.name,
                self._owner.seen.key.name,
            )
            whose = f"{'an earlier ' * same_name}{controller.kind} {controller.name}"
            whose = "another controller" if self._site.hub else whose
            raise ChildNotOwned(f"{subject} belongs to {whose}, so it is left alone: {rename}")
        earlier, placement = self.earlier_owner(live), placement_of(live["metadata"])
        if placement:
            if holder := await self._holder_of(placement, is_by_us=bool(earlier)):
                raise ChildNotOwned(
                    f"{subject} belongs to {holder}, so it is left alone: {rename}. If that owner is gone "
                    f"for good, make the child's annotation {PLACEMENT_ANNOTATION} empty."
                )
            # What one tenant has left behind does not pass to another by a mere name.
            is_heir = placement.owner.split("/")[1] == self._owner.seen.key.namespace
        elif annotation_of(live, PLACEMENT_ANNOTATION) == "":
            is_heir = bool(earlier)
        elif earlier and not self._site.hub and (living := await self._find_owner(child, earlier)):
            raise ChildNotOwned(f"{subject} belongs to {living}, so it is left alone: {rename}")
        else:
            # A predecessor may have referred to the owner without calling it the controller.
            is_inherited = makers_of(live, self._owner.seen.uid).intersection(self._operator.earlier_managers)
            is_heir = bool(earlier or is_inherited) and not child.is_placed
        if not is_heir and not child.options.adopt:
            origin = "was left by an owner elsewhere" if earlier else "was not made by this operator"
            raise ChildNotOwned(
                f"{subject} {origin}, so it is left alone: {rename}, or take it over "
                "with ctx.apply(..., adopt=True)"
            )

    async def _holder_of(self, placement: Placement, is_by_us: bool) -> str | None:
        """Who a placement gives its child to, unless that is this owner, or one that is surely gone."""
        resource, namespace, name = placement.owner.split("/")
        kinds = [each.kind for each in self._operator.handlers if each.kind.resource == resource]
        if not is_by_us or not kinds:
            return "another operator"
        if placement.hub != self._site.hub:
            return "an owner in another cluster"
        if (kinds[0].resource, namespace, name) == (self._owner.kind.resource, *self._owner.seen.key):
            return None
        # An install that may not look at the owner is not the one that serves it.
        with contextlib.suppress(Forbidden):
            if self._api and not await fetch(self._api, kinds[0], Key(namespace, name)):
                return None
        return f"another {kinds[0].name}" if self._site.hub else kinds[0].describe(Key(namespace, name))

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
        ("labels", PLACED_LABEL),
        ("annotations", OWNER_ANNOTATION),
        ("annotations", PLACEMENT_ANNOTATION),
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


def lost_mark(
    child: Child, stored: Snapshot, is_owner_deleting: bool, live: Json | None = None
) -> str | None:
    """The first of the marks that we rely on which a child lacks after our write, if there is one.

    `live` is the stored object, if that has been parsed already.
    """
    wanted = child.body["metadata"]
    if (stored.labels or {}).get(OPERATOR_LABEL) != (operator := wanted["labels"][OPERATOR_LABEL]):
        return f"the label {OPERATOR_LABEL}={operator}"
    if not (stored.owner or child.options.orphan or child.is_placed or is_owner_deleting):
        return "its owner reference"
    if stored.found_current == child.digest:
        return None  # That spares the parsing.
    names = [PLACEMENT_ANNOTATION, KEEP_ANNOTATION] + [OWNER_ANNOTATION] * (not stored.owner)
    names += [INTENT_ANNOTATION] * (child.options.update != "never")
    present = (live or stored.parse())["metadata"].get("annotations", {})
    lacking = (name for name in names if name in wanted["annotations"] and name not in present)
    return next((f"the annotation {name}" for name in lacking), None)
