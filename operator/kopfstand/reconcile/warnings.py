"""What a pass only warns of: signs of another release or of a predecessor, and a risky annotation."""

from typing import Any

from kopfstand.children.deletions import has_consent
from kopfstand.decide.finalizers import unnamed_finalizers
from kopfstand.decide.unknown_fields import unknown_fields
from kopfstand.model.names import LET_GO_ANNOTATION
from kopfstand.pass_state.scene import Scene


def warn_of_unknown_fields(scene: Scene, obj: Any) -> None:
    """Name the fields of the spec that this release ignores."""
    seen = scene.owner.seen
    if seen.found_status is not None:
        return  # An earlier pass has been through this version.
    unknown = sorted(set(unknown_fields(obj.spec, seen.parse().get("spec"), "spec")))
    about = "fields", seen.generation
    if unknown and about not in scene.memory.warned_of:
        scene.memory = scene.memory.having_warned_of(about)
        message = f"This release of the operator does not know, and so ignores: {', '.join(unknown):.900}."
        scene.journal.announce("UnknownFields", message, warning=True)


def warn_of_left_consent(scene: Scene) -> None:
    """Name an annotation that has outlasted the letting go that it was meant for."""
    if not scene.settings.protect_data or scene.handler.is_report or scene.status.is_settled:
        return
    if has_consent(scene):
        message = (
            f"This object is selected, and has the annotation {LET_GO_ANNOTATION}. A slip in a filter "
            "would therefore delete its data: remove the annotation, unless you are about to let it go."
        )
        scene.journal.announce("LetGoAllowed", message, warning=True)


async def warn_of_unnamed_finalizers(scene: Scene) -> None:
    """Name a finalizer of the earlier operator that nobody will remove."""
    seen, operator = scene.owner.seen, scene.operator
    others = set(seen.finalizers) - {operator.finalizer, *operator.earlier_finalizers}
    about = "finalizers", frozenset(others), seen.deleting
    if not others or scene.handler.is_report or scene.handler.part or about in scene.memory.warned_of:
        return
    scene.memory = scene.memory.having_warned_of(about)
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
