"""A step of a workflow has no options, and must not take away what the handler's options protect. Pure.

The handler states its children after the workflow, so its options are read from the marks on the live child.
"""

import contextlib
from typing import Any

import orjson

from kopfstand.children.objects.initial import Place, resolved
from kopfstand.children.objects.intent import Options, annotation_of, is_kept
from kopfstand.model.data import GENERATED, mark_of
from kopfstand.model.json import Json
from kopfstand.model.kinds import SECRET
from kopfstand.model.names import PATHS_ANNOTATION, SCALED_ANNOTATION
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
        return options._replace(update="never") if mark_of(live) == GENERATED else options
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


def _fill_in(body: Any, place: Place, live: Any) -> None:
    """Give the body the live value at a place where it has none. An item of a list is not made up."""
    if all(isinstance(step, str) for step in place):
        for step in place[:-1]:
            body[step] = body.get(step) or {}
            body, live = body[step], live[step]
        if body.get(place[-1]) is None:
            body[place[-1]] = live[place[-1]]
