"""Converting objects between the versions of a kind, so that nothing is lost. No I/O.

A converter deals with spec and status. What it cannot carry over is kept in an annotation, and put back when
the object returns to the version that it came from, unless that part was edited meanwhile.
"""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import orjson
from pydantic import ValidationError

from kopfstand.declarations.versions import ResourceClass, Versions
from kopfstand.model.codec.convert import kind_of, load
from kopfstand.model.codec.dump import dump
from kopfstand.model.errors import problems_in
from kopfstand.model.json import Json, rebase, same
from kopfstand.model.kinds import key_of
from kopfstand.model.names import CONVERSION_ANNOTATION, RECORD_FIELD
from kopfstand.model.samples import Sampler
from kopfstand.model.shape import shape_of
from kopfstand.model.status import stated
from kopfstand.telemetry.logs import on_one_line

log = logging.getLogger("kopfstand.conversion")

_HEAD = ("apiVersion", "kind", "metadata")
_CARRIED = ("conditions", "observedGeneration", RECORD_FIELD)
# The server's limit for all annotations of an object.
_MOST_ANNOTATIONS = 256 << 10
# How often the missing fields of an object are made up at most, and how many results are enough to compare.
_GUESSES, _AGREEING = 60, 12
_MOST_FAILURES_SHOWN = 5
# The fields whose loss has been logged. The keys of a map are among their paths, so there is a limit.
_logged: set[tuple[ResourceClass, ResourceClass, str]] = set()
_MOST_LOGGED = 256


class ConversionError(Exception):
    """An object could not be converted. The text names it, and quotes none of its values."""


def review(kinds: Mapping[str, Versions], resource: str, document: Json) -> Json:
    """The answer to a ConversionReview. The server takes all of its objects or none."""
    request = document["request"]
    response: Json = {"uid": request["uid"], "result": {"status": "Success"}}
    version, objects = request["desiredAPIVersion"].rpartition("/")[2], []
    failures: list[str] = []
    for obj in request["objects"]:
        try:
            objects.append(convert(kinds[resource], obj, version))
        except ConversionError as error:
            if len(failures) < _MOST_FAILURES_SHOWN:
                log.error("%s", error, exc_info=error.__cause__)
            failures.append(str(error))
    if failures:
        shown = failures[:_MOST_FAILURES_SHOWN]
        if len(failures) > len(shown):
            shown.append(f"and {len(failures) - len(shown)} more")
        response["result"] = {"status": "Failure", "message": "; ".join(shown)}
    else:
        response["convertedObjects"] = objects
    return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": response}


def convert(versions: Versions, obj: Json, version: str) -> Json:
    """An object in another version. Raises `ConversionError` if a converter fails on it."""
    group, _, current = obj["apiVersion"].rpartition("/")
    what = f"cannot convert {kind_of(versions.stored).describe(key_of(obj))} from {current} to {version}"
    source, target = versions.class_for(current), versions.class_for(version)
    if not source or not target:
        raise ConversionError(f"{what}: this release of the operator does not have both")
    route = [source] if source is target else list(dict.fromkeys([source, versions.stored, target]))
    for start, end in itertools.pairwise(route):
        try:
            obj = _step(versions, obj, start, end)
        except (Exception, SystemExit) as error:
            cause = f"raised {type(error).__name__}: see the operator's log"
            if isinstance(error, ValidationError):
                cause = "made an invalid " + ", ".join(field for field, _ in problems_in(error))
            raise ConversionError(
                f"{what}: the converter {versions.converters[start, end].__name__} {cause}"
            ) from error
    annotations = obj["metadata"].get("annotations", {})
    if sum(len(name) + len(text.encode()) for name, text in annotations.items()) > _MOST_ANNOTATIONS:
        raise ConversionError(f"{what}: what {version} cannot hold is too large for an annotation")
    return obj | {"apiVersion": f"{group}/{version}"}


def _step(versions: Versions, obj: Json, source: ResourceClass, target: ResourceClass) -> Json:
    """One converter's work, with what the target had lost put back, and what the source would lose kept."""
    metadata = dict(obj["metadata"])
    annotations = dict(metadata.pop("annotations", None) or {})
    kept = _kept_in(annotations.pop(CONVERSION_ANNOTATION, ""))
    result = _converted(versions.converters[source, target], obj, source, target)
    if lost := kept.pop(kind_of(target).version, None):
        now = content_of(result)
        became = _opened(lost["became"], lost["was"], now)
        result = _with_carried(rebase(lost["was"], became, now, sure_by=shape_of(target).keys), result)

    back: Json = {}
    # If the way back fails, everything is kept. This direction still works, and reading needs only it.
    with contextlib.suppress(Exception):
        back = _converted(
            versions.converters[target, source], result | {"metadata": obj["metadata"]}, target, source
        )
    was = _overlaid(_wire(load(source, orjson.dumps(obj), lenient=True)), obj)
    was, became = _without_shared(content_of(was), content_of(back))
    kept.pop(kind_of(source).version, None)
    if was or became:
        _log_losses(obj, source, target, was, became if back else was)
        kept[kind_of(source).version] = {"was": was, "became": became}
    if kept:
        annotations[CONVERSION_ANNOTATION] = orjson.dumps(kept, option=orjson.OPT_SORT_KEYS).decode()
    if annotations:
        metadata["annotations"] = annotations
    return result | {"kind": obj["kind"], "metadata": metadata}


def _log_losses(obj: Json, source: ResourceClass, target: ResourceClass, was: Json, became: Json) -> None:
    """Name each field that does not survive the way there and back, the first time that it is seen."""
    news = {(source, target, path) for path in _differences(was, became)} - _logged
    if not news or len(_logged) > _MOST_LOGGED or _is_partial(obj, source):
        return
    _logged.update(news)
    log.warning(
        "%s of %s %s does not come back from %s through the converters, so it is kept in the annotation %s. "
        "That is right if %s has no such field. If a converter forgets it, see 'When a converter forgets a "
        "field' in the manual.",
        on_one_line(", ".join(sorted(path for _, _, path in news))),
        kind_of(source).name,
        kind_of(source).version,
        kind_of(target).version,
        CONVERSION_ANNOTATION,
        kind_of(target).version,
    )


def _differences(was: Any, became: Any, path: str = "") -> Iterator[str]:
    if isinstance(was, dict) and isinstance(became, dict):
        for key, value in was.items():
            yield from _differences(value, became.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(was, list) and isinstance(became, list) and len(was) == len(became):
        for pair in zip(was, became, strict=True):
            yield from _differences(*pair, f"{path}.*")
    elif not same(was, became):
        yield path


def _is_partial(obj: Json, cls: ResourceClass) -> bool:
    """Whether the server has taken required fields from the object."""
    return _guess(obj, cls, 0) != {"spec": {}, **obj}


def _guess(obj: Json, cls: ResourceClass, seed: int) -> Json:
    """The object, with made-up values for the required fields that it lacks."""
    sampler = Sampler(cls, seed, plain=seed % 2 == 0)
    whole: Json = sampler.completed({"spec": {}, **obj}, sampler.root)
    return whole


def _converted(
    function: Callable[[Any], Any], obj: Json, source: ResourceClass, target: ResourceClass
) -> Json:
    """What a converter makes of an object's spec and status, with the conditions carried over.

    To settle who owns which field, the server also converts objects from which it has taken required
    fields. Those are made up several times over, and only what does not depend on them is returned.
    """

    def run(whole: Json) -> Json:
        result = function(load(source, orjson.dumps(whole), lenient=True))
        if not isinstance(result, target):
            raise TypeError(f"{function.__name__} returned {type(result).__name__}, not {target.__name__}")
        return _with_carried(_wire(result), obj)

    if not _is_partial(obj, source):
        return run(obj)
    results: list[Json] = []
    for seed in range(_GUESSES):
        with contextlib.suppress(Exception):
            results.append(run(_guess(obj, source, seed)))
        if len(results) == _AGREEING:
            break
    common: Json = _common(results or [run(obj)])
    return common


def content_of(obj: Json) -> Json:
    """The part of an object that converters are responsible for."""
    content = {key: value for key, value in obj.items() if key not in (*_HEAD, "status")}
    status = {key: value for key, value in (obj.get("status") or {}).items() if key not in _CARRIED}
    return content | ({"status": status} if status else {})


def _wire(model: Any) -> Json:
    fields = {key: value for key, value in dump(model).items() if key not in (*_HEAD, "status")}
    if status := stated(model.status):
        fields["status"] = status
    return fields


def _with_carried(result: Json, source: Json) -> Json:
    """`result` with the source's `observedGeneration`, record and conditions, unless it has its own."""
    theirs, status = source.get("status") or {}, dict(result.get("status") or {})
    status |= {key: theirs[key] for key in _CARRIED if key in theirs and key not in status}
    if status.get("conditions") is not theirs.get("conditions"):
        by_type = {c.get("type"): c for c in (*theirs.get("conditions", ()), *status["conditions"])}
        status["conditions"] = list(by_type.values())
    return result | ({"status": status} if status else {})


def _opened(became: Json, was: Json, now: Json) -> Json:
    """`became`, with an empty object wherever one was started anew, so that it merges with `was`."""
    inner = {
        key: _opened(became.get(key, {}), value, now[key])
        for key, value in was.items()
        if all(isinstance(side, dict) for side in (value, now.get(key), became.get(key, {})))
    }
    return became | inner


def _kept_in(annotation: str) -> Json:
    """The annotation's content. One that a user has garbled counts as none."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        kept = orjson.loads(annotation).items()
        return {version: {"was": {**lost["was"]}, "became": {**lost["became"]}} for version, lost in kept}
    return {}


def _overlaid(seen: Any, stored: Any) -> Any:
    """What a model saw, with the stored fields that it does not know."""
    if isinstance(seen, dict) and isinstance(stored, dict):
        both = stored | {key: _overlaid(value, stored.get(key)) for key, value in seen.items()}
        return {key: value for key, value in both.items() if value is not None or key in stored}
    if isinstance(seen, list) and isinstance(stored, list) and len(seen) == len(stored):
        return list(map(_overlaid, seen, stored))
    return seen


def _without_shared(a: Json, b: Json) -> tuple[Json, Json]:
    """Both objects, less the fields that they agree on."""
    shared = {key for key in a.keys() & b.keys() if same(a[key], b[key])}
    a, b = ({key: value for key, value in side.items() if key not in shared} for side in (a, b))
    for key in a.keys() & b.keys():
        if isinstance(a[key], dict) and isinstance(b[key], dict):
            a[key], b[key] = _without_shared(a[key], b[key])
    return a, b


def _common(values: list[Any]) -> Any:
    """What all values agree on, or None."""
    first = values[0]
    if all(same(first, value) for value in values):
        return first
    if all(isinstance(value, dict) for value in values):
        parts = {key: _common([value.get(key) for value in values]) for key in first}
        return {key: part for key, part in parts.items() if part is not None}
    if all(isinstance(value, list) and len(value) == len(first) for value in values):
        return [
            part for items in zip(*values, strict=True) if (part := _common(list(items))) not in (None, {})
        ]
    return None
