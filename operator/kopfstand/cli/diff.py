"""The difference between two versions of an object, fit to show."""

import difflib
from collections.abc import Iterator

import click

from kopfstand.manifests.yaml import to_yaml
from kopfstand.model.json import Json
from kopfstand.model.names import INTENT_ANNOTATION, LAST_APPLIED

_NOISE = ("resourceVersion", "uid", "creationTimestamp", "generation")
# The first holds a copy of a Secret's data.
_HIDDEN = (LAST_APPLIED, INTENT_ANNOTATION)
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def diff_lines(before: Json | None, after: Json | None) -> Iterator[str]:
    """The lines of a coloured diff. None stands for an object that does not exist."""
    old, new = _shown(before, None), _shown(after, before)
    for line in list(difflib.unified_diff(old, new, lineterm=""))[2:]:
        yield click.style("..." if line.startswith("@@") else line, fg=_COLOURS.get(line[0]))


def _shown(obj: Json | None, earlier: Json | None) -> list[str]:
    if not obj:
        return []
    obj = dict(obj)
    if "metadata" in obj:
        metadata = obj["metadata"] = {
            key: value for key, value in obj["metadata"].items() if key not in _NOISE
        }
        if "annotations" in metadata:
            metadata["annotations"] = {k: v for k, v in metadata["annotations"].items() if k not in _HIDDEN}
    if obj.get("kind") == "Secret" and "data" in obj:
        known = (earlier or {}).get("data", {})
        obj["data"] = {
            k: "(masked)" if known.get(k, v) == v else "(masked, changed)" for k, v in obj["data"].items()
        }
    return to_yaml(obj).splitlines()
