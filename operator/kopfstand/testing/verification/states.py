"""End states, and how two of them differ once what is random has been set aside. Pure."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from kopfstand.model.json import Json
from kopfstand.model.kinds import WORKLOADS
from kopfstand.model.names import (
    INTENT_ANNOTATION,
    KEEP_ANNOTATION,
    KOPF_FINALIZER,
    KOPF_PREFIX,
    LAST_APPLIED,
    OWNER_ANNOTATION,
    RECORD_FIELD,
)
from kopfstand.model.placement import placement_of
from kopfstand.model.snapshot import conditions_in
from kopfstand.status.conditions import DELETION_HELD
from kopfstand.testing.verification.plan import Action

_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[-+.:\dZ]*")
_ABSENT = "(absent)"
# The member that names the cluster of an object, if that is not the operator's own.
CLUSTER = "(cluster)"
_COUNTERS = "deprecated.daemonset.template.generation", "deployment.kubernetes.io/revision"
_BOOKKEEPING = INTENT_ANNOTATION, OWNER_ANNOTATION, LAST_APPLIED, *_COUNTERS
# Whether Kubernetes puts the last three on a claim depends on who comes first, its controller or the driver.
_OTHERS_BOOKKEEPING = KOPF_PREFIX, "pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/"
# Shorter values can be equal by chance.
_SHORTEST_RANDOM = 6


class Place(NamedTuple):
    """One value's place: an object like `ConfigMap/name`, or `observed`, and a path in it."""

    subject: str
    path: str

    def __str__(self) -> str:
        return f"{self.subject}{self.path}"

    @property
    def is_secret(self) -> bool:
        """Whether the value is a Secret's, and so must not be shown."""
        return self.subject.startswith("Secret/") and self.path.startswith((".data", ".metadata.annotations"))


class Difference(NamedTuple):
    """One thing that is wrong. `about` is what an author names to accept it."""

    about: str
    text: str


class EndState(NamedTuple):
    """What a run ended with, and each version of an object that the operator wrote on the way."""

    objects: list[Json]
    observed: Any
    history: list[Json]
    # The names of the objects that were last written before the last step.
    earlier: frozenset[str] = frozenset()


class Baseline:
    """What repeated undisturbed runs agree on, and what they show to be random."""

    def __init__(self, states: Sequence[EndState], home: str, waypoints: Sequence["Baseline"] = ()) -> None:
        """`home` is the namespace that goes without saying. `waypoints` are for the steps before the last."""
        self._home, self.waypoints = home, waypoints
        names = [{self._name(obj) for obj in state.objects + state.history} for state in states]
        self._last = states[-1]
        # The names that every run has. Any other is generated.
        self.stable = set.intersection(*names)
        self._generated_kinds = {name.partition("/")[0] for name in set.union(*names) - self.stable}
        runs = [self._values(state) for state in states]
        self._expected = runs[-1]
        places = {place for run in runs for place in run}
        self._random = {p for p in places if any(run.get(p) != runs[0].get(p) for run in runs)}
        self._optional = {p for p in places if any(p not in run for run in runs)}
        copies: defaultdict[str, list[Place]] = defaultdict(list)
        for place in sorted(self._random - self._optional):
            if len(str(self._expected[place])) >= _SHORTEST_RANDOM:
                copies[repr([run[place] for run in runs])].append(place)
        self._copies = [group for group in copies.values() if len(group) > 1]
        self._usual = [self._versions(state) for state in states]
        self._secrets = {str(value) for run in runs for place, value in run.items() if place.is_secret}

    def differences(self, state: EndState, action: Action = "none") -> Iterator[Difference]:
        """How a run's end differs from the undisturbed ones'."""
        expected, got = self._expected, self._values(state)
        secrets = self._secrets | {str(value) for place, value in got.items() if place.is_secret}
        wanted, present = ({place.subject for place in values} for values in (expected, got))
        lasting = {*self._lasting(self._last, action), *self._lasting(state, action)}
        for subject in sorted((wanted ^ present) - lasting):
            yield Difference(subject, "is missing" if subject in wanted else "should not exist")
        for place in sorted((expected.keys() | got.keys()) - self._optional):
            a, b = expected.get(place, _ABSENT), got.get(place, _ABSENT)
            if place.subject in wanted & present and a != b and (place not in self._random or b is _ABSENT):
                yield Difference(
                    str(place), f"is {_shown(place, b, secrets)}, and not {_shown(place, a, secrets)}"
                )
        for first, *others in self._copies:
            for place in others:
                if first in got and place in got and got[place] != got[first]:
                    yield Difference(str(place), f"no longer has the same random value as {first}")

    def regenerated(self, state: EndState) -> Iterator[Difference]:
        """The random values that were stored, and then replaced more often than in any undisturbed run."""
        for place, values in sorted(self._versions(state).items()):
            if _draws(place, values) > max(
                1, *(_draws(place, usual.get(place, [])) for usual in self._usual)
            ):
                yield Difference(str(place), "held a random value, which was then replaced by another")

    def changes_in_last_step(self, about: str) -> bool:
        """Whether an undisturbed run's last step changes the value at a place."""
        before = self.waypoints[-1]._expected if self.waypoints else self._expected
        return any(
            str(place) == about and value != self._expected.get(place) for place, value in before.items()
        )

    def regenerated_undisturbed(self) -> Iterator[Difference]:
        """The random values in Secrets that do not even last through the steps."""
        versions = self._usual[-1]
        lasting = [values[0] for place, values in versions.items() if place.is_secret and len(values) == 1]
        for place, values in sorted(versions.items()):
            # One that holds a lasting value, as a URL holds a password, changes for another reason.
            if place.is_secret and len(values) > 1 and not any(kept in values[-1] for kept in lasting):
                yield Difference(str(place), "held a random value, which was then replaced by another")

    def _lasting(self, state: EndState, action: Action) -> Iterator[str]:
        """What stays on purpose, and so depends on the way that a run has taken."""
        if action not in ("fresh", "down", "edit", "stale"):
            return
        labels = self._labels(state.objects)
        holds = [
            c for obj in state.objects for c in conditions_in(obj.get("status")) if c["type"] == DELETION_HELD
        ]
        for obj in state.objects:
            metadata, name = obj["metadata"], self._name(obj)
            placement = placement_of(metadata)
            is_kept = KEEP_ANNOTATION in metadata.get("annotations", {}) or (placement and placement.orphan)
            is_from_earlier = obj["kind"] == "Job" or (action != "edit" and name in state.earlier)
            described = (
                f"{obj['kind']} {'/'.join(filter(None, (metadata.get('namespace'), metadata['name'])))}"
            )
            if (is_kept and is_from_earlier) or any(f" {described.strip()} " in str(hold) for hold in holds):
                yield labels[name]

    def _versions(self, state: EndState) -> dict[Place, list[str]]:
        versions: defaultdict[Place, list[str]] = defaultdict(list)
        labels = self._labels(state.objects)
        for obj in state.history:
            for path, value in _leaves(_comparable(obj), ""):
                place = Place(labels.get(self._name(obj), self._name(obj)), path)
                is_content = path.startswith((".data", ".status")) and isinstance(value, str)
                if is_content and place in self._random and value not in versions[place]:
                    versions[place].append(value)
        return versions

    def _values(self, state: EndState) -> dict[Place, Any]:
        labels = self._labels(state.objects)
        values = {Place("observed", path): value for path, value in _leaves(state.observed, "")}
        for obj in state.objects:
            label = labels[self._name(obj)]
            values |= {Place(label, path): value for path, value in _leaves(_comparable(obj), "")}
        return values | {Place("observed", "/"): True}

    def _labels(self, objects: Iterable[Json]) -> dict[str, str]:
        """Each object's name, or its number among the objects of its kind whose names are random."""
        labels, counts = {}, defaultdict[str, int](int)
        for obj in objects:
            name, kind = self._name(obj), obj["kind"]
            is_generated = name not in self.stable and kind in self._generated_kinds
            counts[kind] += is_generated
            labels[name] = f"{kind}/(generated {counts[kind]})" if is_generated else name
        return labels

    def _name(self, obj: Json) -> str:
        return name_of(obj, self._home)


def name_of(obj: Json, home: str) -> str:
    """Like `ConfigMap/name`, with any namespace but `home` in between, and any other cluster last."""
    namespace = obj["metadata"].get("namespace", home)
    between = "" if namespace in (home, "") else f"{namespace}/"
    name = f"{obj['kind']}/{between}{obj['metadata']['name']}"
    return f"{name}@{obj[CLUSTER]}" if CLUSTER in obj else name


def essence_of(obj: Json) -> Json:
    """The values of an object that an end state has, by their paths."""
    return dict(_leaves(_comparable(obj), ""))


def changes_since(history: Sequence[Json], start: int, home: str) -> list[str]:
    """The places that the writes from number `start` on have given other values."""
    before, after = ({name_of(obj, home): obj for obj in part} for part in (history[:start], history[start:]))
    return [
        f"{name}{path}"
        for name in sorted(before.keys() & after.keys())
        for path, _ in sorted(essence_of(after[name]).items() - essence_of(before[name]).items(), key=str)
    ]


def _draws(place: Place, values: list[str]) -> int:
    """How many of a place's values look like draws of its last one, as judged by their length.

    A text that merely quotes something random, such as an address, may have had an earlier form without it.
    """
    # The length of a key or a certificate varies a little.
    slack = 0.1 if place.is_secret else 0
    return sum(abs(len(value) - len(values[-1])) <= slack * len(value) for value in values)


def _shown(place: Place, value: Any, secrets: set[str]) -> str:
    if value is _ABSENT:
        return "absent"
    if place.is_secret or any(len(secret) > 3 and secret in str(value) for secret in secrets):
        return "(a secret value)"
    return text if len(text := repr(value)) <= 200 else f"{text[:200]}..."


def _comparable(obj: Json) -> Json:
    """An object without what depends on how many writes it took to get there."""
    metadata, result = obj["metadata"], dict(obj)
    annotations = metadata.get("annotations", {})
    result["metadata"] = {
        "labels": metadata.get("labels", {}),
        "annotations": {
            k: v
            for k, v in annotations.items()
            if k not in _BOOKKEEPING and not k.startswith(_OTHERS_BOOKKEEPING)
        },
        "finalizers": sorted(set(metadata.get("finalizers", ())) - {KOPF_FINALIZER}),
        "owners": sorted(owner["kind"] for owner in metadata.get("ownerReferences", ())),
        "deleting": "deletionTimestamp" in metadata,
    }
    if any((kind.api_version, kind.name) == (obj["apiVersion"], obj["kind"]) for kind in WORKLOADS):
        result.pop("status", None)
    elif "status" in obj:
        result["status"] = _with_currency(obj["status"], metadata.get("generation"))
        if isinstance(result["status"], dict):
            result["status"].pop("kopf", None)
        if isinstance(result["status"], dict) and (record := result["status"].pop(RECORD_FIELD, None)):
            # The runs that led there differ with the way taken, but what they reached must not.
            reached = {each["name"]: each.get("reached") for each in record.get("workflows", ())}
            result["status"][RECORD_FIELD] = {"reached": reached}
    if obj["kind"] == "Secret":
        result["data"] = {k: base64.b64decode(v).decode("latin-1") for k, v in obj.get("data", {}).items()}
    return result


def _with_currency(value: Any, generation: int | None) -> Any:
    if isinstance(value, list):
        # What is held depends on the way that a run has taken.
        items = (item for item in value if not (isinstance(item, dict) and item.get("type") == DELETION_HELD))
        return [_with_currency(item, generation) for item in items]
    if not isinstance(value, dict):
        return value
    result = {key: _with_currency(item, generation) for key, item in value.items()}
    if "observedGeneration" in result:
        result["observedGeneration"] = "current" if result["observedGeneration"] == generation else "outdated"
    return result


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for at, item in enumerate(value):
            is_condition = path.endswith(".conditions") and isinstance(item, dict)
            yield from _leaves(item, f"{path}[{item.get('type', at) if is_condition else at}]")
    elif value is not None:
        # Runs are too quick for every time to differ between them.
        yield path, _TIME.sub("(a time)", value) if isinstance(value, str) else value
