"""What a pass does when there is data of an earlier owner, and no record of how far that had come."""

from kopfstand.decide.inheritance import as_reached
from kopfstand.decide.marks import annotation_of
from kopfstand.model.names import REACHED_ANNOTATION
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import Stalled


async def require_known_past(scene: Scene, data: str) -> None:
    """Raise `Stalled` before a workflow could take old data for new, unless a person has said what it is."""
    if scene.recorder.exists or not (scene.handler.keeps_record and scene.handler.has_workflows):
        return
    try:
        workflows = as_reached(annotation_of(scene.owner.seen, REACHED_ANNOTATION) or "")
    except ValueError:
        scene.journal.is_past_unknown = True
        raise Stalled(
            "RecordMissing",
            f"{data} is from an earlier object, and nothing says how far its workflows had come. Restore "
            "the status, or the ConfigMap with the copy of the record. Or write what each workflow had "
            f'reached into the annotation {REACHED_ANNOTATION}, like {{"upgrade": "1"}}. With {{}}, all '
            "start as for a new object.",
        ) from None
    await scene.recorder.change(lambda record: record.but(workflows=workflows))
