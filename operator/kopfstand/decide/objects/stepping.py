"""A step of a workflow has no options, and must not take away what the handler's options protect.

The handler states its children after the workflow, so its options are read from the marks on the live child.
"""

from typing import Any

from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.generated import paths_in
from kopfstand.decide.objects.initial import Place, item_name, resolved
from kopfstand.decide.objects.intent import Child, Options
from kopfstand.decide.pods import POD_MAKERS
from kopfstand.model.data import ADOPTED, GENERATED
from kopfstand.model.json import Json
from kopfstand.model.kinds import SECRET
from kopfstand.model.secrets import fold_string_data
from kopfstand.model.shape import value_at, with_value
from kopfstand.model.snapshot import Snapshot

_REPLICAS = "spec.replicas"
_WHEN_SCALED = "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled"


def protected_as_before(
    body: Json, child: Snapshot, options: Options, protect_data: bool
) -> tuple[Json, Options]:
    """What a step writes onto a child, with the initial values that it lacks, and the options for that."""
    live = child.parse()
    marks = Marks.of(live)
    if placement := child.placement:
        options = options._replace(keep=marks.is_kept, orphan=None)
        if placement.orphan:
            options = options._replace(orphan=True)
        elif placement.goes:
            options = options._replace(orphan=False)
    elif marks.is_kept:
        options = options._replace(keep=True, orphan=None if child.owner else True)
    # Kubernetes would delete the claims of each pod that the step stops.
    if protect_data and "Delete" in (value_at(each, _WHEN_SCALED) for each in (body, live)):
        body = with_value(body, _WHEN_SCALED, "Retain")
    if not (noted := marks.paths) and marks.data == GENERATED:
        return body, options._replace(update="never")
    if not noted and body["kind"] == SECRET.name and _is_of_unknown_origin(marks, protect_data):
        noted = '{"initial":["data.*"],"shared":[]}'
    initial, shared = paths_in(Marks(paths=noted))
    scaled = _replicas_before(body, live, _REPLICAS in initial)
    body = Marks(paths=noted or None, scaled=scaled or None).onto(body)
    if body["kind"] == SECRET.name:
        fold_string_data(body)
    # Stopping a workload is what steps are for, so this one initial value gives way until the handler's turn.
    kept = [path for path in initial if not (path == _REPLICAS and scaled)]
    for path in initial:
        for place in resolved(live, path):
            _fill_in(body, place, live)
    return body, options._replace(
        initial=[path for path in kept if any(resolved(body, path))],
        shared=[path for path in shared if "." not in path or any(resolved(body, path.rpartition(".")[0]))],
    )


def marked_as_stopped(child: Child, body: Json, exists: bool) -> Json | None:
    """A step's `body` with the mark of a stop, if the workload has had no replicas to note in that."""
    is_stopped = child.kind.resource in POD_MAKERS and value_at(body, ("spec", "replicas")) == 0
    if not is_stopped or Marks.of(child.body).scaled:
        return None
    return Marks(scaled="0" if exists else "1").onto(body)


def _is_of_unknown_origin(secret: Marks, protect_data: bool) -> bool:
    """Whether nothing shows that the handler states a Secret's values, so that all of them must stay."""
    if secret.data:
        return secret.data == ADOPTED
    return protect_data or not secret.intent


def _replicas_before(body: Json, live: Json, is_initial: bool) -> str | None:
    """The count that a workload had before the steps, unless the step's count is to outlast them.

    That of a stop never is, since an autoscaler does not scale up from none.
    """
    stated, noted = value_at(body, ("spec", "replicas")), Marks.of(live).scaled
    if stated is None:
        return noted
    count = value_at(live, ("spec", "replicas"))
    return (noted or str(count)) if is_initial or (stated == 0 and (noted or count)) else None


def _fill_in(stated: Any, place: Place, live: Any) -> None:
    """Give a stated value the live one at a place where it has none.

    An item that holds the place, and that is left out, stays whole if it has a name.
    """
    step, rest = place[0], place[1:]
    if isinstance(step, int) and isinstance(stated, list):
        name = item_name(live[step])
        same = [item for at, item in enumerate(stated) if item_name(item) == name and (name or at == step)]
        if name and not same:
            stated.append(live[step])
        if rest:
            for item in same:
                _fill_in(item, rest, live[step])
    elif isinstance(step, str) and isinstance(stated, dict):
        if stated.get(step) is None:
            is_in_list = bool(rest) and isinstance(rest[0], int)
            stated[step] = {} if rest and not is_in_list else live[step]
        if rest:
            _fill_in(stated.get(step), rest, live[step])
