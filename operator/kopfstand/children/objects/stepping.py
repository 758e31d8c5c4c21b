"""A step of a workflow has no options, and must not take away what the handler's options protect. Pure.

The handler states its children after the workflow, so its options are read from the marks on the live child.
"""

import contextlib
from typing import Any

import orjson

from kopfstand.children.objects.initial import Place, item_name, resolved
from kopfstand.children.objects.intent import Options, annotation_of, is_kept
from kopfstand.model.data import ADOPTED, GENERATED, mark_of
from kopfstand.model.json import Json
from kopfstand.model.kinds import SECRET
from kopfstand.model.names import OWNER_ANNOTATION, PATHS_ANNOTATION, SCALED_ANNOTATION
from kopfstand.model.secrets import fold_string_data
from kopfstand.model.snapshot import Snapshot

_REPLICAS = "spec.replicas"


def protected_as_before(body: Json, child: Snapshot, options: Options) -> Options:
    """The options with which a step writes `body` onto a child.

    Initial values that it lacks are added to it.
    """
    live = child.parse()
    if is_kept(live):
        options = options._replace(
            keep=True, orphan=child.placement.orphan if child.placement else not child.owner
        )
    if not (noted := annotation_of(live, PATHS_ANNOTATION)):
        if mark_of(live) == GENERATED:
            return options._replace(update="never")
        is_anothers = mark_of(live) == ADOPTED or not annotation_of(live, OWNER_ANNOTATION)
        if body["kind"] != SECRET.name or not is_anothers:
            return options
        # Nothing shows how the handler states a Secret that another has made, so all its values stay.
        noted = '{"initial":["data.*"],"shared":[]}'
    initial, shared = _paths_in(noted)
    if body["kind"] == SECRET.name:
        fold_string_data(body)
    marks = {PATHS_ANNOTATION: noted}
    # Stopping a workload is what steps are for, so this one initial value gives way until the handler's turn.
    is_scaling = any(resolved(body, _REPLICAS)) or annotation_of(live, SCALED_ANNOTATION)
    if is_scaling and _REPLICAS in initial:
        marks[SCALED_ANNOTATION] = "true"
    metadata = body["metadata"] = body.get("metadata") or {}
    metadata["annotations"] = {**(metadata.get("annotations") or {}), **marks}
    for path in initial:
        for place in resolved(live, path):
            _fill_in(body, place, live)
    return options._replace(
        initial=[
            path for path in initial if any(resolved(body, path)) and not (is_scaling and path == _REPLICAS)
        ],
        shared=[path for path in shared if "." not in path or any(resolved(body, path.rpartition(".")[0]))],
    )


def _paths_in(annotation: str) -> tuple[list[str], list[str]]:
    """An annotation that a user has garbled has none."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        noted = orjson.loads(annotation)
        return [*map(str, noted["initial"])], [*map(str, noted["shared"])]
    return [], []


def _fill_in(stated: Any, place: Place, live: Any) -> None:
    """Give a stated value the live one at a place where it has none. An item of a list is not made up."""
    step, rest = place[0], place[1:]
    if isinstance(step, int):
        for at, item in enumerate(stated if isinstance(stated, list) and rest else ()):
            name = item_name(item)
            if name == item_name(live[step]) and (name or at == step):
                _fill_in(item, rest, live[step])
    elif isinstance(stated, dict):
        if stated.get(step) is None and (not rest or isinstance(rest[0], str)):
            stated[step] = {} if rest else live[step]
        if rest:
            _fill_in(stated.get(step), rest, live[step])
