"""What is taken out of a stated child: marks that were copied from its owner, and placeholders."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kopfstand.decide.marks import MARK_ANNOTATIONS, MARK_LABELS
from kopfstand.decide.objects.initial import Place
from kopfstand.model import names
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import Kind
from kopfstand.model.shape import value_at
from kopfstand.model.snapshot import Snapshot

_ANNOTATIONS = (*MARK_ANNOTATIONS, names.CONVERSION_ANNOTATION, names.REVISION_ANNOTATION)
# On a child, these would let a tool take it for its own and prune it, or would pass on a word about the
# owner that was not meant for the child.
_ABOUT_THE_OWNER = (
    names.DELETE_DATA_ANNOTATION,
    names.ORIGINAL_GONE_ANNOTATION,
    names.REACHED_ANNOTATION,
    names.LAST_APPLIED,
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/",
    "config.k8s.io/owning-inventory",
    "helm.toolkit.fluxcd.io/",
    "kapp.k14s.io/",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "objectset.rio.cattle.io/",
    "velero.io/backup-name",
    "velero.io/restore-name",
)
_ANY_MARK = re.compile(
    b'"(?:kopfstand\\.dev/|%b)' % b"|".join(re.escape(each).encode() for each in _ABOUT_THE_OWNER)
)
# kubebuilder's scaffolds have long used the second, which is a line break.
_NO_CERTIFICATE = "", "Cg=="
_CA_HOLDERS = {
    "customresourcedefinitions.apiextensions.k8s.io": ("spec", "conversion", "webhook", "clientConfig"),
    "apiservices.apiregistration.k8s.io": ("spec",),
}


def drop_copied_marks(body: Json, owner: Snapshot) -> list[Place]:
    """Remove the marks that a handler has handed down with some object's labels or annotations.

    Return where they were in the spec of a workload, a Pod or a claim. If the live one has them there, it
    must keep them, since its selectors cannot change and its pods should not roll.
    """
    if b"/" not in (text := serialised(body)) or not _ANY_MARK.search(text):
        return []
    found = list(_marks_in(body, (), (owner.labels or {}) | owner.parse()["metadata"].get("annotations", {})))
    # A selector that has nothing but our labels would select everything without them.
    needs_labels = any(_is_vague_selector(*each) for each in found)
    dropped = [(holder, place) for holder, place in found if not (needs_labels and _is_label(place))]
    for holder, place in dropped:
        holder.pop(place[-1], None)
    return [place for _, place in dropped if place[0] == "spec" and _has_fixed_selectors(body)]


def selects_by_marks_alone(body: Json, owner_labels: Mapping[str, str]) -> bool:
    """Whether a child looks for others by our labels alone, which those lose if they have any more."""
    return not _has_fixed_selectors(body) and any(
        _is_vague_selector(*each) for each in _marks_in(body, (), owner_labels)
    )


def _is_label(place: Place) -> bool:
    return place[-1] in MARK_LABELS or (len(place) > 1 and place[-2] in ("labels", "matchLabels", "selector"))


def _is_vague_selector(holder: Json, place: Place) -> bool:
    return bool({"selector", "matchLabels"}.intersection(place)) and all(
        name in MARK_LABELS or name.startswith(_ABOUT_THE_OWNER) for name in holder
    )


def _has_fixed_selectors(body: Json) -> bool:
    spec = body.get("spec")
    return isinstance(spec, dict) and (
        "template" in spec or "jobTemplate" in spec or body.get("kind") in ("Pod", "PersistentVolumeClaim")
    )


def _marks_in(value: Any, place: Place, owner_labels: Mapping[str, str]) -> Iterator[tuple[Any, Place]]:
    if isinstance(value, dict):
        # A lone annotation of ours, or our label with a value that the owner lacks, was written on purpose.
        is_copied = any(name in value for name in (names.OWNER_ANNOTATION, names.CONVERSION_ANNOTATION))
        for name, item in value.items():
            if (is_copied and name in _ANNOTATIONS) or (
                (name in MARK_LABELS or str(name).startswith(_ABOUT_THE_OWNER))
                and item == owner_labels.get(name)
            ):
                yield value, (*place, name)
            else:
                yield from _marks_in(item, (*place, name), owner_labels)
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from _marks_in(item, (*place, at), owner_labels)


def with_live_marks(stated: Any, places: Sequence[Place], live: Any) -> Any:
    """A copy of a stated value that has what the live one has at these places."""
    result = stated.copy()
    for step in dict.fromkeys(place[0] for place in places):
        try:
            present, below = live[step], [place[1:] for place in places if place[0] == step]
            result[step] = with_live_marks(stated[step], below, present) if below[0] else present
        except (LookupError, TypeError):
            continue
    return result


def drop_placeholders(body: Json, kind: Kind) -> None:
    """Remove the empty values that Kubernetes itself defines as left for another controller to fill."""
    if not kind.group.endswith(".k8s.io"):
        return
    if kind.plural == "clusterroles" and body.get("aggregationRule") and body.get("rules") == []:
        del body["rules"]
    holders = [value_at(body, _CA_HOLDERS[kind.resource])] if kind.resource in _CA_HOLDERS else []
    if kind.group == "admissionregistration.k8s.io":
        holders = [value_at(webhook, ("clientConfig",)) for webhook in body.get("webhooks") or ()]
    for holder in holders:
        if isinstance(holder, dict) and holder.get("caBundle") in _NO_CERTIFICATE:
            del holder["caBundle"]
