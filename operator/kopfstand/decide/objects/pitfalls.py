"""Children that can be stated, but that will hardly do what their author means."""

from collections.abc import Iterator, Mapping

from kopfstand.decide.objects.intent import Child
from kopfstand.decide.objects.tidying import selects_by_marks_alone
from kopfstand.model.names import OPERATOR_LABEL


def pitfalls_of(child: Child, owner_labels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The reason of a Warning for each pitfall, and the end of a sentence about the child."""
    if OPERATOR_LABEL in owner_labels and selects_by_marks_alone(child.body, owner_labels):
        problem = (
            f"selects by the owner's label {OPERATOR_LABEL} alone. That is taken out wherever it is copied "
            "beside other labels, so this may select nothing. Give the selector a label of your own."
        )
        yield "SelectorTooVague", problem
