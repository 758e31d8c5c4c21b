"""The generated keys of a Secret or a ConfigMap, each of which is data by itself."""

import contextlib

import orjson

from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.initial import resolved
from kopfstand.model.data import GENERATED
from kopfstand.model.json import Json
from kopfstand.model.kinds import CONFIG_MAP, SECRET, Kind
from kopfstand.model.shape import with_value

_SECTIONS = "data", "binaryData"


def paths_in(marks: Marks) -> tuple[list[str], list[str]]:
    """The paths of `initial=` and of `shared=`. An annotation that a user has garbled has none."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        noted = orjson.loads(marks.paths or "")
        return [*map(str, noted["initial"])], [*map(str, noted["shared"])]
    return [], []


def generated_keys(kind: Kind, obj: Json) -> list[str]:
    """The keys that an object has under `initial=`, as its own marks say."""
    if kind not in (SECRET, CONFIG_MAP) or not (marks := Marks.of(obj)).paths:
        return []
    places = [place for path in paths_in(marks)[0] for place in resolved(obj, path) if place[0] in _SECTIONS]
    return sorted({str(key) for section, *keys in places for key in keys[:1] or obj[str(section)]})


def keys_of(obj: Json) -> dict[str, str]:
    """The section that has each key."""
    return {key: section for section in _SECTIONS for key in obj.get(section) or ()}


def with_left_out_keys(kind: Kind, body: Json, live: Json, owned: Json) -> Json:
    """A body that still has the generated keys of ours which it leaves out, and a mark that names them."""
    marks = Marks.of(live)
    earlier = {*generated_keys(kind, live), *(marks.held_keys or "").split(",")}
    # All that `update="never"` has made may be generated. Such a Secret has no digest.
    if marks.data == GENERATED and not (marks.paths or marks.intent):
        earlier.update(keys_of(live))
    stated = keys_of(body)
    left_out = {
        key: section
        for key, section in keys_of(live).items()
        if key in earlier and key not in stated and f"f:{key}" in owned.get(f"f:{section}", ())
    }
    for key, section in left_out.items():
        body = with_value(body, (section, key), live[section][key])
    return Marks(held_keys=",".join(sorted(left_out))).onto(body) if left_out else body
