"""Telling of what an earlier operator has left, when ours takes over a child of it without `replaces=`."""

import contextlib

from kopfstand.children.objects.obstacles import Obstacles
from kopfstand.children.objects.site import Site
from kopfstand.client.errors import ApiError
from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.intent import Child
from kopfstand.decide.objects.merge import Merge, is_apply_of
from kopfstand.decide.objects.takeover import makers_of, surplus_of, taken_over
from kopfstand.model.json import Json
from kopfstand.model.names import KOPF_FINALIZER

_MOST_NAMED = 10


class Leftovers:
    """What is left of one owner's children. This changes nothing, and a failure only leaves it unsaid."""

    def __init__(self, site: Site) -> None:
        self._scene, self._effects = site.scene, site.effects
        self._managers: set[str] = set()
        self._names: list[str] = []

    async def look_at(self, child: Child, live: Json) -> None:
        """Note what another's child would keep, just before our first write to it."""
        scene = self._scene
        uid, manager = scene.owner.seen.uid, scene.handler.field_manager
        makers = makers_of(live, uid) - {manager, *scene.operator.earlier_managers}
        # A child that was restored from a backup has our label, whoever created it.
        if not makers or Marks.of(live).operator:
            return
        self._managers |= makers
        taken = taken_over(live, makers, manager, uid)
        [theirs] = [
            each["fieldsV1"] for each in taken["metadata"]["managedFields"] if is_apply_of(each, manager)
        ]
        with contextlib.suppress(ApiError):
            without = await Obstacles(self._effects, child, Merge(taken, child.body, manager)).preview(())
            subject = child.kind.describe(child.key)
            self._names += [f"{path} of {subject}" for path in surplus_of(live, without, theirs)]

    async def announce(self) -> None:
        """At the end of a pass that has stated everything, post one Event with all that is left."""
        scene = self._scene
        if not self._managers:
            return
        for kind in scene.handler.owns:
            with contextlib.suppress(ApiError):
                keys = await scene.cache.unlabelled.children_of(self._effects.list, kind, scene.owner.seen)
                self._names += [
                    kind.describe(key) for key in keys if ("", kind, key) not in scene.journal.children
                ]
        if KOPF_FINALIZER in scene.owner.latest.finalizers:
            self._names.insert(0, "kopf's finalizer and annotations")
        if names := self._names:
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            message = (
                f"An earlier operator has left {', '.join(names[:_MOST_NAMED])}{more}. To have that removed, "
                f"give the Operator replaces=Predecessor(managers={sorted(self._managers)}, "
                "finalizers=[...])."
            )
            scene.journal.announce("LeftByPredecessor", message, warning=True)
