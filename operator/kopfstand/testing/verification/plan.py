"""The author's steps, and the disturbances to try on them. Pure."""

import copy
import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from kopfstand.model.codec.convert import from_dict
from kopfstand.model.errors import InvalidObject
from kopfstand.model.json import Json
from kopfstand.model.resource import Resource
from kopfstand.model.samples import Sampler

Action = Literal[
    "none", "crash", "crash-delete", "fail", "lose", "delete", "down", "fresh", "edit", "break", "stale",
    "crash-call", "fail-call", "lose-call", "delete-child", "edit-child", "kill-pod", "evict-pod", "recreate",
    "restore",
]  # fmt: skip
_STORIES = {
    "none": "Nothing was disturbed.",
    "crash": "The operator crashed just after {write}, and was started again.",
    "crash-delete": "The operator crashed just after {write}. The object was deleted while it was down.",
    "fail": "The operator's {write} failed before it reached the server.",
    "lose": "The operator's {write} reached the server, but its answer was lost.",
    "crash-call": "The operator crashed just after call {} to the outside, and was started again.",
    "fail-call": "Call {} to the outside failed before it was made.",
    "lose-call": "Call {} to the outside was made, but its answer was lost.",
    "delete": "The object was deleted just after {write}.",
    "down": "The operator was down from step {} on, and saw only the last step.",
    "fresh": "The last step was applied to a fresh object, without the edits before it.",
    "edit": "After the last step, {edit}. Then that was taken back.",
    "break": "Job or rollout number {} failed.",
    "delete-child": "At the end, someone deleted {edit}.",
    "edit-child": "At the end, someone edited {edit}.",
    "kill-pod": "At the end, pod number {} was killed.",
    "evict-pod": "At the end, pod number {} was evicted.",
    "recreate": "At the end, the object was deleted and made again.",
    "restore": "The namespace was restored from a backup, and then the last step was applied.",
    "stale": "The operator's view of {lagging} lagged, and it started again on that view.",
}


class Point(NamedTuple):
    """One write, by what is written. The order of writes varies between runs, so a number would not do."""

    method: str
    # Like `Secret/main`, or `Job/*` if the name differs from run to run.
    subject: str
    subresource: str
    # In which step it comes, and which of the writes like it in that step it is. Both count from 1.
    step: int
    occurrence: int


class Disturbance(NamedTuple):
    """What is done to one run. `at` counts writes, calls, steps, workloads or edits, from 1."""

    action: Action = "none"
    at: int = 0
    # For an edit: the edited object, and what was changed in words. For a child, its name.
    edited: Json | None = None
    edit: str = ""
    point: Point | None = None

    @property
    def name(self) -> str:
        """What the run is called."""
        return f"{self.action}-{self.at}" if self.at else self.action

    @property
    def address(self) -> str:
        """What replays this run alone, even if the writes come in another order."""
        if not (point := self.point):
            return self.name
        return ":".join(filter(None, (self.action, *point[:3], f"{point.step}.{point.occurrence}")))

    @property
    def story(self) -> str:
        """The disturbance in a sentence."""
        write = f"write {self.at}"
        if point := self.point:
            write += f" ({point.method} {with_subresource(point.subject, point.subresource)})"
        lagging = "the object" if self.at == 1 else "all but the object"
        return _STORIES[self.action].format(self.at, edit=self.edit, write=write, lagging=lagging)


def with_subresource(name: str, subresource: str) -> str:
    """How the report names what was written."""
    return f"{name}, its {subresource}" if subresource else name


class Course(NamedTuple):
    """What an undisturbed run did, and so what there is to disturb."""

    steps: int
    writes: Sequence[Point]
    calls: int
    workloads: int
    # The pods at its end, and the children that each disturbance of one can strike.
    pods: int = 0
    children: Mapping[Action, Sequence[str]] = MappingProxyType({})


def disturbances(course: Course, edits: Iterable[Disturbance]) -> list[Disturbance]:
    """All that there is to try.

    The kinds take turns, with those that find most first, so that a short budget tries some of each.
    """

    def at_writes(action: Action, in_deletion: bool = True) -> list[Disturbance]:
        numbered = enumerate(course.writes, 1)
        return [
            Disturbance(action, at, point=each)
            for at, each in numbered
            if in_deletion or each.step <= course.steps
        ]

    def counted(action: Action, last: int, first: int = 1) -> list[Disturbance]:
        return [Disturbance(action, at) for at in range(first, last + 1)]

    kinds = [
        counted("crash-call", course.calls),
        at_writes("crash"),
        [Disturbance("fresh"), *counted("down", course.steps, first=2)] if course.steps > 1 else [],
        at_writes("crash-delete", in_deletion=False),
        counted("break", course.workloads),
        [Disturbance("restore"), Disturbance("recreate")],
        [
            Disturbance(action, at, edit=name)
            for action, names in course.children.items()
            for at, name in enumerate(names, 1)
        ],
        counted("kill-pod", course.pods) + counted("evict-pod", course.pods),
        counted("lose-call", course.calls),
        at_writes("lose"),
        at_writes("fail"),
        counted("fail-call", course.calls),
        at_writes("delete", in_deletion=False),
        list(edits),
        counted("stale", 2),
    ]
    return [each for turn in itertools.zip_longest(*kinds) for each in turn if each]


def edits_by_model(cls: type[Any], sample: Json, seed: int) -> Iterator[Disturbance]:
    """Up to twelve valid objects that differ from the sample in one field of its spec."""

    def is_valid(edited: Json) -> bool:
        try:
            from_dict(cls, edited)
        except InvalidObject:
            return False
        return True

    return (
        _edits(Sampler(cls, seed), sample, seed, is_valid, 12, 4) if issubclass(cls, Resource) else iter(())
    )


def edits_by_schema(schema: Json, sample: Json, seed: int) -> Iterator[Disturbance]:
    """The same from a CRD's schema. Such runs are slow, so they are fewer, and their values are plain."""
    return _edits(Sampler(schema, seed + 1, plain=True), sample, seed, lambda _: True, 6, 1)


def _edits(
    sampler: Sampler, sample: Json, seed: int, is_valid: Callable[[Json], bool], most: int, most_a_field: int
) -> Iterator[Disturbance]:
    seen, tries = [sample.get("spec") or {}], Counter[tuple[str, ...]]()
    fields = list(_fields(sampler, sampler.root.get("properties", {}).get("spec", {}), seen[0], ("spec",)))
    random.Random(seed).shuffle(fields)
    for path, schema in itertools.islice(itertools.cycle(fields), 20 * most):
        edited = node = copy.deepcopy({**sample, "spec": seen[0]})
        for name in path[:-1]:
            node = node[name]
        node[path[-1]] = value = sampler.value(schema)
        if (
            edited["spec"] not in seen
            and len(seen) <= most
            and tries[path] < most_a_field
            and is_valid(edited)
        ):
            seen.append(edited["spec"])
            tries[path] += 1
            yield Disturbance("edit", len(seen) - 1, edited, f"{'.'.join(path)} was set to {value!r}")


def _fields(
    sampler: Sampler, schema: Json, value: Json, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Json]]:
    for name, field in sampler.resolved(schema).get("properties", {}).items():
        if isinstance(value.get(name), dict) and "properties" in sampler.resolved(field):
            yield from _fields(sampler, field, value[name], (*path, name))
        else:
            yield (*path, name), field
