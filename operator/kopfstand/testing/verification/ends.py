"""Where one run has ended: its state, how that differs from an undisturbed run's, and what it has left."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

from kopfstand.decide.marks import Marks
from kopfstand.model.codec.dump import dump
from kopfstand.model.data import data_in
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.model.names import RECORD_LABEL
from kopfstand.testing.verification.plan import Action
from kopfstand.testing.verification.scenario import Scenario
from kopfstand.testing.verification.states import Baseline, Difference, EndState
from kopfstand.testing.verification.tap import Tap
from kopfstand.testing.verification.upsets import is_incidental
from kopfstand.testing.verification.world import World

_OF_ONE_LIFE = re.compile(r"\.(metadata|status)\b")


class Ends:
    """Reads the end of a step, or of the whole run."""

    def __init__(self, scenario: Scenario, world: World, tap: Tap, action: Action) -> None:
        self._scenario, self._world, self._tap, self._action = scenario, world, tap, action

    async def state(self) -> EndState:
        """All that is compared between runs, as it is now."""
        tap, last = self._tap, len(self._scenario.steps)
        existing = [
            identity.labelled(obj)
            for identity, obj in (await self._world.existing()).items()
            if not is_incidental(obj)
        ]
        return EndState(
            existing + tap.ledger.objects(),
            await self.observed(),
            [obj for obj in tap.history if not is_incidental(obj)],
            frozenset(name for name, step in tap.written_in.items() if step < last),
        )

    async def observed(self) -> Any:
        """The world outside, as the author's function sees it."""
        result = self._scenario.observe() if self._scenario.observe else None
        return dump(_ordered(await result if inspect.isawaitable(result) else result))

    async def left_over(self, outside: Any) -> list[Difference]:
        """What is still there after the deletion. `outside` is what was observed before the run."""
        world, ledger = self._world, self._tap.ledger
        faults, has_kept = list(ledger.leaks()), ledger.has_orphans
        for identity, obj in (await world.existing()).items():
            has_kept |= (is_kept := _stays_on_purpose(identity.kind, obj))
            # After a restore, only an operator that adopts its children has them deleted.
            is_kept |= _is_a_copy(obj) or self._action == "restore"
            if identity in world.applied and not identity.is_permanent:
                why = self._scenario.driver.errors_of(identity)
                faults.append(Difference(world.name_of(identity), f"is never done being deleted. {why}"))
            elif world.touched[identity] and not is_kept and not identity.is_permanent:
                faults.append(Difference(world.name_of(identity), "is left behind after the deletion"))
        # An operator that orphans a child on purpose may well keep what that stands for.
        if not has_kept and await self.observed() != outside:
            faults.append(Difference("observed", "is not as it was before, although the object is deleted"))
        return faults


def unexplained(baseline: Baseline, state: EndState, action: Action) -> Iterator[Difference]:
    """The differences from an undisturbed run that the disturbance itself does not explain."""
    is_new_life = action in ("recreate", "restore")
    for fault in baseline.differences(state, "fresh" if is_new_life else action):
        # A backup has no references, a new life has another history, and a failover another primary.
        is_explained = (
            (is_new_life and _OF_ONE_LIFE.search(fault.about))
            or (action == "recreate" and fault.about.startswith(("Job/", "observed")))
            or (action.endswith("-pod") and "." in fault.about and "[Ready]" not in fault.about)
        )
        if not is_explained:
            yield fault


def _is_a_copy(obj: Json) -> bool:
    """The record is compared in the status, and its copy may stay to list what is kept."""
    return RECORD_LABEL in obj["metadata"].get("labels", {})


def _stays_on_purpose(kind: Kind, obj: Json) -> bool:
    # Data stays in spite of the annotation if its owner was deleted before it had the finalizer.
    marks = Marks.of(obj)
    return marks.is_kept or bool(marks.placement and marks.data and data_in(kind, obj, marks.data))


def _ordered(value: Any) -> Any:
    return sorted(value, key=repr) if isinstance(value, set | frozenset) else value
