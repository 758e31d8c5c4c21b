"""Our labels and annotations on a child. `model/names.py` says what each of them is."""

import itertools
from typing import NamedTuple

from kopfstand.model import names
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot

# The member of a Job's spec that the mark `ttl` holds back.
TTL = "ttlSecondsAfterFinished"
# Both are in the order of the fields of `Marks`.
MARK_LABELS = names.OPERATOR_LABEL, names.PLACED_LABEL, names.RECONCILER_LABEL
MARK_ANNOTATIONS = (
    names.OWNER_ANNOTATION,
    names.INTENT_ANNOTATION,
    names.KEEP_ANNOTATION,
    names.DATA_ANNOTATION,
    names.PLACEMENT_ANNOTATION,
    names.PATHS_ANNOTATION,
    names.SHARED_ANNOTATION,
    names.SCALED_ANNOTATION,
    names.UNRECORDED_ANNOTATION,
    names.TTL_ANNOTATION,
    names.HELD_KEYS_ANNOTATION,
    names.NEEDS_ANNOTATION,
)
_PLACES = [*(("labels", name) for name in MARK_LABELS), *(("annotations", name) for name in MARK_ANNOTATIONS)]


class Marks(NamedTuple):
    """The text of each mark, or None if it is absent. Nothing else in a pass reads or writes them."""

    operator: str | None = None
    placed_by: str | None = None
    reconciler: str | None = None
    owner: str | None = None
    intent: str | None = None
    keep: str | None = None
    data: str | None = None
    placement: str | None = None
    paths: str | None = None
    shared: str | None = None
    scaled: str | None = None
    unrecorded: str | None = None
    ttl: str | None = None
    held_keys: str | None = None
    needs: str | None = None

    @classmethod
    def of(cls, obj: Json) -> "Marks":
        """The marks on an object in its wire form."""
        metadata = obj.get("metadata") or {}
        labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
        return cls._make([*map(labels.get, MARK_LABELS), *map(annotations.get, MARK_ANNOTATIONS)])

    @property
    def is_kept(self) -> bool:
        """Whether the child was applied with `keep=True`, or is no data and has `orphan=True`."""
        return self.keep == "true"

    def are_plainly_on(self, child: Snapshot) -> bool:
        """Whether a child has our label and this digest, and needs no mark about its fate."""
        return (
            not (self.keep or self.placement)
            and (child.labels or {}).get(names.OPERATOR_LABEL) == self.operator
            and f'"{names.INTENT_ANNOTATION}":"{self.intent}"'.encode() in child.body
        )

    def onto(self, obj: Json) -> Json:
        """A copy of an object that has these marks too."""
        metadata = dict(obj.get("metadata") or {})
        for at in itertools.compress(range(len(self)), self):
            section, name = _PLACES[at]
            metadata[section] = {**(metadata.get(section) or {}), name: self[at]}
        return {**obj, "metadata": metadata}

    def patch_to(self, wanted: "Marks") -> Json:
        """The merge patch of `metadata` that turns these marks into the wanted ones."""
        patch: Json = {}
        for (section, name), present, text in zip(_PLACES, self, wanted, strict=True):
            if text != present:
                patch.setdefault(section, {})[name] = text
        return patch


def annotation_of(owner: Snapshot, name: str) -> str | None:
    """An annotation by which a user speaks to the operator."""
    if name.encode() not in owner.body:
        return None
    text: str | None = owner.parse()["metadata"].get("annotations", {}).get(name)
    return text


def reconciler_of(child: Snapshot) -> str:
    """The name of the reconciler that has last stated a child, which is empty for the unnamed one."""
    return (child.labels or {}).get(names.RECONCILER_LABEL, "")
