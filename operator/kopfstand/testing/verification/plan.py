"""The author's steps, and the disturbances to try on them. Pure."""

import copy
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from kopfstand.client.target import Target
from kopfstand.model.codec.convert import from_dict
from kopfstand.model.errors import InvalidObject
from kopfstand.model.json import Json
from kopfstand.model.resource import Resource
from kopfstand.model.samples import Sampler

# Objects that are applied together.
Step = Sequence[Target[Any]]
Action = Literal[
    "none", "crash", "fail", "lose", "delete", "down", "fresh", "edit", "crash-call", "fail-call", "lose-call"
]

_EDITS = 12
_STORIES = {
    "none": "Nothing was disturbed.",
    "crash": "The operator crashed just after write {}, and was started again.",
    "fail": "Write {} failed before it reached the server.",
    "lose": "Write {} reached the server, but its answer was lost.",
    "crash-call": "The operator crashed just after call {} to the outside, and was started again.",
    "fail-call": "Call {} to the outside failed before it was made.",
    "lose-call": "Call {} to the outside was made, but its answer was lost.",
    "delete": "The object was deleted just after write {}.",
    "down": "The operator was down from step {} on, and saw only the last step.",
    "fresh": "The last step was applied to a fresh object, without the edits before it.",
    "edit": "After the last step, {edit}. Then the sample was applied again.",
}


class Disturbance(NamedTuple):
    """What is done to one run. `at` counts writes, calls, steps or edits, from 1."""

    action: Action = "none"
    at: int = 0
    # For an edit: the edited object, and what was changed in words.
    edited: Json | None = None
    edit: str = ""

    @property
    def name(self) -> str:
        """What replays this run alone."""
        return f"{self.action}-{self.at}" if self.at else self.action

    @property
    def story(self) -> str:
        """The disturbance in a sentence."""
        return _STORIES[self.action].format(self.at, edit=self.edit)


def disturbances(
    steps: int, writes: int, writes_before_deletion: int, edits: Iterator[Disturbance], calls: int = 0
) -> list[Disturbance]:
    """All that there is to try. The kinds take turns, so that a short budget tries some of each."""
    at_writes: tuple[Action, ...] = "crash", "lose", "fail"
    at_calls: tuple[Action, ...] = "crash-call", "lose-call", "fail-call"
    kinds = [
        *([Disturbance(action, at) for at in range(1, calls + 1)] for action in at_calls),
        [Disturbance("fresh")] * (steps > 1) + [Disturbance("down", at) for at in range(2, steps + 1)],
        *([Disturbance(action, at) for at in range(1, writes + 1)] for action in at_writes),
        [Disturbance("delete", at) for at in range(1, writes_before_deletion + 1)],
        list(edits),
    ]
    return [each for turn in itertools.zip_longest(*kinds) for each in turn if each]


def generated_edits(cls: type[Any], sample: Json, seed: int) -> Iterator[Disturbance]:
    """Valid objects that differ from the sample in one field of its spec, a different field each time."""
    if not issubclass(cls, Resource):
        return
    sampler, seen = Sampler(cls, seed), [sample.get("spec") or {}]
    fields = list(_fields(sampler, sampler.root["properties"]["spec"], seen[0], ("spec",)))
    random.Random(seed).shuffle(fields)
    for path, schema in itertools.islice(itertools.cycle(fields), 20 * _EDITS):
        edited = node = copy.deepcopy({**sample, "spec": seen[0]})
        for name in path[:-1]:
            node = node[name]
        node[path[-1]] = value = sampler.value(schema)
        try:
            from_dict(cls, edited)
        except InvalidObject:
            continue
        if edited["spec"] not in seen and len(seen) <= _EDITS:
            seen.append(edited["spec"])
            yield Disturbance("edit", len(seen) - 1, edited, f"{'.'.join(path)} was set to {value!r}")


def _fields(
    sampler: Sampler, schema: Json, value: Json, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Json]]:
    for name, field in sampler.resolved(schema).get("properties", {}).items():
        if isinstance(value.get(name), dict) and "properties" in sampler.resolved(field):
            yield from _fields(sampler, field, value[name], (*path, name))
        else:
            yield (*path, name), field
