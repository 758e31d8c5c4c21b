"""Telling of what an earlier operator has left, when ours takes over a child of it without `replaces=`."""

import contextlib
import time
from collections import defaultdict

from kopfstand.children.objects.intent import Child
from kopfstand.children.objects.merge import Merge, is_apply_of
from kopfstand.children.objects.obstacles import Obstacles
from kopfstand.children.objects.site import Site
from kopfstand.children.objects.takeover import makers_of, surplus_of, taken_over
from kopfstand.client.api import Scope
from kopfstand.client.errors import ApiError
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, key_of
from kopfstand.model.names import KOPF_FINALIZER, OPERATOR_LABEL
from kopfstand.model.snapshot import controller_of
from kopfstand.pass_state.scene import Scene

_MOST_NAMED = 10
# All owners are taken over at about the same time, so one list serves them for this many seconds.
_FRESH = 60.0


class Leftovers:
    """Those of one owner, during one pass. This changes nothing, and a failure only leaves it unsaid."""

    def __init__(self, scene: Scene, site: Site) -> None:
        self._scene, self._site = scene, site
        self._managers: set[str] = set()
        self._names: list[str] = []

    async def look_at(self, child: Child, live: Json) -> None:
        """Note what another's child would keep, just before our first write to it."""
        scene, api = self._scene, self._site.api
        uid, manager = scene.owner.seen.uid, scene.handler.field_manager
        makers = makers_of(live, uid) - {manager, *scene.operator.earlier_managers}
        # A child that was restored from a backup has our label, whoever created it.
        if not api or not makers or OPERATOR_LABEL in live["metadata"].get("labels", {}):
            return
        self._managers |= makers
        taken = taken_over(live, makers, manager, uid)
        [theirs] = [
            each["fieldsV1"] for each in taken["metadata"]["managedFields"] if is_apply_of(each, manager)
        ]
        with contextlib.suppress(ApiError):
            without = await Obstacles(api, child, Merge(taken, child.body, manager), manager).preview(())
            subject = child.kind.describe(child.key)
            self._names += [f"{path} of {subject}" for path in surplus_of(live, without, theirs)]

    async def announce(self) -> None:
        """At the end of a pass that has stated everything, post one Event with all that is left."""
        scene = self._scene
        if not self._managers:
            return
        for kind in scene.handler.owns:
            with contextlib.suppress(ApiError):
                self._names += [
                    kind.describe(key)
                    for key in await self._unlabelled_children(Scope(kind, scene.owner.seen.key.namespace))
                    if ("", kind, key) not in scene.journal.children
                ]
        if KOPF_FINALIZER in scene.owner.latest.finalizers:
            self._names.insert(0, "kopf's finalizer and annotations")
        if names := self._names:
            more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
            message = (
                f"An earlier operator has left {', '.join(names[:_MOST_NAMED])}{more}. To have that removed, "
                f"give the Operator replaces=Predecessor(managers={sorted(self._managers)}, "
                "finalizers=[...])."
            )
            scene.journal.announce("LeftByPredecessor", message, warning=True)

    async def _unlabelled_children(self, scope: Scope) -> list[Key]:
        assert self._site.api
        notes, place = (
            self._site.reads.notes_on_children(scope.kind, scope.namespace),
            Key(scope.namespace, ""),
        )
        if time.monotonic() > notes.get(place, (0, None))[0]:
            by_owner = defaultdict(list)
            unlabelled = scope._replace(labels=f"!{OPERATOR_LABEL}", metadata_only=True)
            async for items, _ in self._site.api.pages(unlabelled):
                for item in items:
                    if owner := controller_of(item["metadata"]):
                        by_owner[owner.uid].append(key_of(item))
            notes[place] = time.monotonic() + _FRESH, by_owner
        found: list[Key] = notes[place][1].pop(self._scene.owner.seen.uid, [])
        return found
