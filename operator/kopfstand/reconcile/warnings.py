"""What a pass only warns of: signs of another release, or of the operator that this one replaces."""

from typing import Any

from kopfstand.decide.finalizers import unnamed_finalizers
from kopfstand.decide.unknown_fields import unknown_fields
from kopfstand.pass_state.scene import Scene


def warn_of_unknown_fields(scene: Scene, obj: Any) -> None:
    """Name the fields of the spec that this release ignores."""
    seen = scene.owner.seen
    if seen.found_status is not None:
        return  # An earlier pass has been through this version.
    unknown = sorted(set(unknown_fields(obj.spec, seen.parse().get("spec"), "spec")))
    if unknown and (about := ("fields", seen.generation)) not in scene.memory.warned_of:
        scene.memory = scene.memory._replace(warned_of=(*scene.memory.warned_of[-3:], about))
        message = f"This release of the operator does not know, and so ignores: {', '.join(unknown):.900}."
        scene.journal.announce("UnknownFields", message, warning=True)


async def warn_of_unnamed_finalizers(scene: Scene) -> None:
    """Name a finalizer of the earlier operator that nobody will remove."""
    seen, operator = scene.owner.seen, scene.operator
    others = set(seen.finalizers) - {operator.finalizer, *operator.earlier_finalizers}
    about = "finalizers", frozenset(others), seen.deleting
    if not others or scene.handler.is_report or scene.handler.part or about in scene.memory.warned_of:
        return
    scene.memory = scene.memory._replace(warned_of=(*scene.memory.warned_of[-3:], about))
    for name in unnamed_finalizers(operator, await scene.effects.get(scene.owner.kind, seen.key)):
        message = (
            f"The earlier operator has put the finalizer {name} here, which will hold the object for ever. "
            f'Name it, as in Predecessor.kopf(finalizer="{name}") or Predecessor(finalizers=["{name}"]).'
        )
        scene.journal.announce("LeftByPredecessor", message, warning=True)


def warn_of_skipped_cleanup(scene: Scene) -> None:
    """Say so if the earlier operator's cleanup is owed, and this one has none."""
    seen, operator = scene.owner.seen, scene.operator
    owed = [name for name in seen.finalizers if name in operator.earlier_finalizers]
    if owed and not scene.handler.cleanup and not scene.holds_finalizer:
        kinds = ", ".join(sorted(kind.name for kind in scene.handler.owns)) or "anything"
        message = (
            f"This object was deleted under the earlier operator, whose finalizer {owed[0]} is removed "
            "without its cleanup. What that has made with no reference to the object stays: look for "
            f"{kinds} of its name."
        )
        scene.journal.announce("LeftByPredecessor", message, warning=True)
