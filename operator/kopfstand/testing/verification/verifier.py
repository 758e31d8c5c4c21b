"""Learning the undisturbed end state, trying each disturbance within a budget, and telling what was found."""

import asyncio
import fnmatch
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from kopfstand.client.api import Api
from kopfstand.client.target import Target
from kopfstand.model.errors import UsageError
from kopfstand.testing.running import Running
from kopfstand.testing.verification.plan import Disturbance, Step, disturbances, generated_edits
from kopfstand.testing.verification.states import Baseline, Difference
from kopfstand.testing.verification.trial import Trial

_REPEATS = 3
_MOST_LINES = 30


class Options(NamedTuple):
    """What an author can choose. See `Sandbox.verify`."""

    observe: Callable[[], Any] | None = None
    accept: Sequence[str] = ()
    seed: int = 0
    budget: float = 60
    only: str | None = None


class Verification(NamedTuple):
    """The result of `Sandbox.verify`. Its text is the whole report.

    Attributes:
        finding: The story of the first run that went wrong. It is empty if none did.
        failed: The name of that run, with which it can be replayed.
        explored: The names of the disturbed runs that were made.
        unexplored: The names of those that were not, for lack of time or after a finding.
        remark: A reason to doubt that the runs prove much, if there is one.
    """

    finding: str
    failed: str
    explored: tuple[str, ...]
    unexplored: tuple[str, ...]
    remark: str = ""

    def __str__(self) -> str:
        summary = f"{'One finding' if self.finding else 'No finding'} in {len(self.explored)} disturbed runs."
        more = " and more" * (len(self.unexplored) > 12)
        left = f" {len(self.unexplored)} were left unexplored: {', '.join(self.unexplored[:12])}{more}."
        return "\n\n".join(filter(None, [self.finding, self.remark, summary + left * bool(self.unexplored)]))


class Verifier:
    """Verifies one operator, which is installed and stopped, on one series of steps."""

    def __init__(
        self, admin: Api, running: Running, home: str, steps: Sequence[Step], options: Options
    ) -> None:
        self._admin, self._running, self._home, self._steps, self._options = (
            admin,
            running,
            home,
            steps,
            options,
        )
        self._subject, self._cls = self._find_subject()

    async def run(self, progress: Callable[[int, int], None]) -> Verification:
        """Stop at the first finding, since a faulty run may have spoilt the outside world for the next."""
        options, started, repeats = self._options, time.monotonic(), []
        for number in range(_REPEATS):
            if number == _REPEATS - 1:
                # A time in whole seconds shows itself to be random only if a second passes.
                await asyncio.sleep(max(0, started + 1.5 - time.monotonic()))
            repeats.append(trial := await self._try(Disturbance()))
            if (finding := self._finding(Disturbance(), trial, trial.faults)) or not trial.state:
                return Verification(
                    finding, "none", (), (), "No disturbance was tried, as an undisturbed run fails."
                )
        baseline = Baseline([each.state for each in repeats if each.state], self._home)
        remark = trial.unready and f"The object is not Ready even when undisturbed: {trial.unready}"
        edits = generated_edits(self._cls, self._subject.body, options.seed)
        plan = disturbances(len(self._steps), trial.writes, trial.writes_before_deletion, edits, trial.calls)
        names = tuple(each.name for each in plan)
        if finding := self._finding(Disturbance(), trial, baseline.regenerated_undisturbed()):
            return Verification(finding, "none", (), names, remark)
        if options.only:
            if options.only not in (*names, "none"):
                raise UsageError(f"there is no run {options.only!r}. These steps have: {', '.join(names)}")
            plan = [each for each in plan if each.name == options.only]
            names = tuple(each.name for each in plan)
        for done, disturbance in enumerate(plan):
            progress(done, len(plan))
            if time.monotonic() > started + options.budget and not options.only:
                return Verification("", "", names[:done], names[done:], remark)
            trial = await self._try(disturbance)
            faults = [*baseline.differences(trial.state)] if trial.state else []
            if trial.state and disturbance.action != "edit":
                faults += baseline.regenerated(trial.state)
            if finding := self._finding(disturbance, trial, faults + trial.faults):
                return Verification(finding, disturbance.name, names[: done + 1], names[done + 1 :], remark)
        return Verification("", "", names, (), remark)

    async def _try(self, disturbance: Disturbance) -> Trial:
        trial = Trial(
            self._admin, self._running, self._home, self._subject, disturbance, self._options.observe
        )
        await trial.run(self._steps)
        return trial

    def _find_subject(self) -> tuple[Target[Any], type[Any]]:
        """The handled object that the most steps have, or the last of those, and its handler's class."""
        classes = {handler.kind: handler.cls for handler in self._running.declared.handlers}
        handled = [each for step in self._steps for each in step if each.kind in classes]
        if not handled:
            raise UsageError(f"no step has an object that {self._running.declared.name} handles")
        identities = [(each.kind, each.key) for each in handled]
        subject = max(reversed(handled), key=lambda each: identities.count((each.kind, each.key)))
        return subject, classes[subject.kind]

    def _finding(self, disturbance: Disturbance, trial: Trial, faults: Iterable[Difference]) -> str:
        lines = [f"{about}: {text}" for about, text in faults if not self._is_accepted(about)]
        if not lines:
            return ""
        parts = [disturbance.story, _section("What happened", trial.story), _section("What is wrong", lines)]
        return "\n\n".join(parts)

    def _is_accepted(self, about: str) -> bool:
        """A pattern covers all that lies below it. Only `*` is special, since paths have brackets."""
        patterns = (pattern.replace("[", "[[]") for pattern in self._options.accept)
        return any(
            fnmatch.fnmatchcase(about, pattern + below)
            for pattern in patterns
            for below in ("", ".*", "[[]*")
        )


def _section(title: str, lines: list[str]) -> str:
    more = [f"... and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
    here = [line for line in lines[_MOST_LINES:] if line.endswith("<-- here")]
    return f"{title}:" + "".join(f"\n  {line}" for line in lines[:_MOST_LINES] + more + here)
