"""Children that can be stated, but that will hardly do what their author means. Each is warned of once."""

from kopfstand.children.objects.intent import Child
from kopfstand.children.objects.tidying import selects_by_marks_alone
from kopfstand.model.kinds import JOB
from kopfstand.model.names import OPERATOR_LABEL
from kopfstand.pass_state.scene import Scene


def warn_of_pitfalls(child: Child, scene: Scene) -> None:
    """Post a Warning for each pitfall of which this handler has not been told since the start."""
    body, labels = child.body, scene.owner.seen.labels or {}
    if child.kind == JOB and (body.get("spec") or {}).get("ttlSecondsAfterFinished") is not None:
        problem = (
            "has ttlSecondsAfterFinished, so it will be deleted, made anew and run again for as long as it "
            "is stated. To run a Job once, use run.job in a workflow."
        )
        _warn_once(child, scene, "JobMayRunAgain", problem)
    if OPERATOR_LABEL in labels and selects_by_marks_alone(body, labels):
        problem = (
            f"selects by the owner's label {OPERATOR_LABEL} alone. That is taken out wherever it is copied "
            "beside other labels, so this may select nothing. Give the selector a label of your own."
        )
        _warn_once(child, scene, "SelectorTooVague", problem)


def _warn_once(child: Child, scene: Scene, reason: str, problem: str) -> None:
    if reason not in scene.handler.warned_of:
        scene.handler.warned_of.add(reason)
        scene.journal.announce(reason, f"{child.kind.describe(child.key)} {problem}", warning=True)
