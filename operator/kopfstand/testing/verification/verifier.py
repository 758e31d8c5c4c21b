"""Learning the undisturbed end state, trying each disturbance within a budget, and telling what was found."""

import asyncio
import fnmatch
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kopfstand.client.api import Api
from kopfstand.client.client import Client
from kopfstand.client.target import Target
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import WORKLOADS
from kopfstand.testing.staging import Step
from kopfstand.testing.verification.driver import Driver
from kopfstand.testing.verification.plan import Course, Disturbance, Point, disturbances
from kopfstand.testing.verification.scenario import Scenario
from kopfstand.testing.verification.states import Baseline, Difference
from kopfstand.testing.verification.tap import stable_name
from kopfstand.testing.verification.trial import Trial
from kopfstand.testing.verification.upsets import targets_among
from kopfstand.testing.verification.world import HERE, Identity

_REPEATS, _REPLAYS = 3, 2
_MOST_LINES = 30


class Choices(NamedTuple):
    """What an author can choose. See `Sandbox.verify`."""

    observe: Callable[[], Any] | None = None
    accept: Sequence[str] = ()
    seed: int = 0
    budget: float = 60
    only: str | None = None
    invariant: Callable[..., Any] | None = None
    settled: Callable[..., Any] | None = None
    first: bool = False


class Verification(NamedTuple):
    """The result of `Sandbox.verify`. Its text is the whole report.

    Attributes:
        finding: The story of the first run that went wrong. It is empty if none did.
        failed: The name of that run, with which it can be replayed.
        explored: The names of the disturbed runs that were made.
        unexplored: The names of those that were not, for lack of time or after a finding that may have spoilt
            the world outside.
        remark: A reason to doubt that the runs prove much, if there is one.
        notes: What was seen and is no finding, such as a generated edit that the server refuses.
        problem: Why nothing could be verified, if that is so.
        findings: The name and the story of each run that has shown something new, the first included.
        made: What the operator has created in an undisturbed run.
    """

    finding: str
    failed: str
    explored: tuple[str, ...]
    unexplored: tuple[str, ...]
    remark: str = ""
    notes: tuple[str, ...] = ()
    problem: str = ""
    findings: tuple[tuple[str, str], ...] = ()
    made: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.problem:
            return f"Nothing was verified. {self.problem}"
        count = {0: "No finding", 1: "One finding"}.get(len(self.findings), f"{len(self.findings)} findings")
        summary = f"{count} in {len(self.explored)} disturbed runs."
        made = f"Undisturbed, the operator made: {', '.join(self.made) or 'no object'}."
        if self.unexplored:
            more = " and more" if len(self.unexplored) > 12 else ""
            summary += (
                f" {len(self.unexplored)} were left unexplored: {', '.join(self.unexplored[:12])}{more}."
            )
            if not self.finding:
                summary += " A larger budget makes them."
        parts = [made, *(story for _, story in self.findings), self.remark, "\n".join(self.notes), summary]
        return "\n\n".join(filter(None, parts))


def is_inconclusive(result: Verification, strict: bool) -> bool:
    """Whether a verification without a finding must still not pass."""
    return bool(result.problem or (strict and (result.unexplored or not result.explored)))


class Verifier:
    """Verifies one operator, which is installed and stopped, on one series of steps."""

    def __init__(
        self,
        driver: Driver,
        client: Client,
        admins: Mapping[str, Api],
        home: str,
        steps: Sequence[Step],
        options: Choices,
        runs_pods: bool,
    ) -> None:
        """`admins` has a view of each cluster.

        The operator's own is "", and others may join in the first runs.
        """
        self._driver, self._options, self._notes = driver, options, list[str]()
        subject = _subject_of(steps, driver)
        self._scenario = Scenario(
            driver,
            admins,
            home,
            steps,
            subject,
            options.observe,
            self._is_accepted,
            runs_pods,
            options.invariant,
            options.settled,
            client,
        )
        self.baseline: Baseline | None = None
        self._findings: list[tuple[str, str]] = []
        # What those are about. A later run neither waits for it nor reports it again.
        self._known: set[tuple[str, str]] = set()
        self._made: tuple[str, ...] = ()

    async def run(self, progress: Callable[[int, int], None]) -> Verification:
        """Make the undisturbed runs, and then as many others as the budget allows."""
        options, started, repeats = self._options, time.monotonic(), []
        for number in range(_REPEATS):
            if number == _REPEATS - 1:
                # A time in whole seconds shows itself to be random only if a second passes.
                await asyncio.sleep(max(0, started + 1.5 - time.monotonic()))
            repeats.append(trial := Trial(self._scenario, Disturbance(), None))
            await trial.run(restarts=number == 0)
            if problem := self._problem_of(trial):
                return Verification("", "", (), (), problem=problem)
            self._made = tuple(map(trial.world.name_of, trial.created))
            must_stop = await self._note(Disturbance(), trial)
            if not trial.state:
                return self._result((), (), "No disturbance was tried, as the operator never goes quiet.")
            if must_stop:
                return self._result((), (), "No disturbance was tried, as an undisturbed run fails.")
        home, steps = self._scenario.home, zip(*(each.waypoints for each in repeats), strict=True)
        waypoints = [Baseline(states, home) for states in steps]
        baseline = self.baseline = Baseline([each.state for each in repeats if each.state], home, waypoints)
        is_unready = trial.unready and not self._driver.guesses
        remark = f"The object is not Ready even when undisturbed: {trial.unready}" if is_unready else ""
        plan = self._plan_from(trial, baseline)
        names = tuple(each.name for each in plan)
        regenerated = [*baseline.regenerated_undisturbed()]
        must_stop = self._keep("none", self._told(Disturbance(), trial, regenerated), regenerated)
        for done, disturbance in enumerate(plan):
            progress(done, len(plan))
            if must_stop or (time.monotonic() > started + options.budget and not options.only):
                return self._result(names[:done], names[done:], remark)
            await (trial := Trial(self._scenario, disturbance, baseline)).run()
            must_stop = await self._note(disturbance, trial)
            if disturbance.edited and trial.tap.refusals:
                self._notes.append(
                    f"Note: when {disturbance.edit}, the server refused {trial.tap.refusals[0]}"
                )
        return self._result(names, (), remark)

    def _result(self, explored: tuple[str, ...], unexplored: tuple[str, ...], remark: str) -> Verification:
        failed, finding = self._findings[0] if self._findings else ("", "")
        return Verification(
            finding,
            failed,
            explored,
            unexplored,
            remark,
            tuple(self._notes),
            "",
            tuple(self._findings),
            self._made,
        )

    async def _note(self, disturbance: Disturbance, trial: Trial) -> bool:
        """Keep what is new in a run, and return whether no other may follow."""
        name = disturbance.address if self._driver.guesses else disturbance.name
        must_stop = self._keep(name, await self._finding(disturbance, trial), trial.faults)
        # Nothing removes what a faulty run has left outside the cluster.
        return must_stop or (
            bool(self._findings) and any(each.about.startswith("observed") for each in trial.faults)
        )

    def _keep(self, run: str, story: str, faults: Iterable[Difference]) -> bool:
        if story:
            self._findings.append((run, story))
            self._known.update(map(_essence_of, faults))
        return bool(story) and self._options.first

    def _problem_of(self, trial: Trial) -> str:
        for about, _, story in trial.failures:
            return f"A pass on {about} still fails at the end of an undisturbed run:\n{story}"
        subject = Identity(self._scenario.subject.kind, self._scenario.subject.key)
        is_failing = not trial.state or any(each.about != "restart" for each in trial.faults)
        if (
            is_failing
            and self._driver.guesses
            and not self._scenario.runs_pods
            and any(each.kind in WORKLOADS for each in trial.world.touched)
        ):
            first = ": ".join(trial.faults[0])
            return (
                f"An undisturbed run fails ({first}), perhaps because the operator's pods did not run: pass "
                "--image."
            )
        if not trial.state or self._driver.has_handled(subject, trial.tap):
            return ""
        if self._driver.guesses:
            refusals = "".join(f"The server refused {each}\n" for each in trial.tap.refusals[:3])
            return f"The command has changed nothing for the samples. {refusals}{trial.unready}"
        return (
            f"The operator has never handled {trial.world.name_of(subject)}. Does the sample match labels= "
            "and when=, and is its namespace served?"
        )

    def _plan_from(self, trial: Trial, baseline: Baseline) -> list[Disturbance]:
        options, scenario, counts, points = self._options, self._scenario, Counter[Point](), []
        for point in trial.tap.points:
            # Only now do we know which names are generated.
            point = point._replace(subject=stable_name(point.subject, baseline.stable), occurrence=0)
            counts[point] += 1
            points.append(point._replace(occurrence=counts[point]))
        stable = {
            each: obj for each, obj in trial.created.items() if trial.world.name_of(each) in baseline.stable
        }
        children = targets_among(stable, is_foreign=self._driver.guesses)
        course = Course(
            len(scenario.steps), points, trial.tap.calls, len(trial.world.workloads), trial.pods, children
        )
        plan = disturbances(course, self._driver.edits_of(scenario.subject, options.seed))
        chosen = [each for each in plan if options.only in (None, each.name, each.address)]
        if not chosen and options.only != "none":
            names = ", ".join(each.name for each in plan)
            raise UsageError(f"there is no run {options.only!r}. These steps have: {names}")
        return chosen

    async def _finding(self, disturbance: Disturbance, trial: Trial) -> str:
        """The story of a run that went wrong. If that may be chance, a replay must go wrong too."""
        if not (finding := self._told(disturbance, trial, trial.faults)) or not self._driver.guesses:
            return finding
        for _ in range(_REPLAYS):
            await (replay := Trial(self._scenario, disturbance, self.baseline, is_patient=False)).run(
                restarts=disturbance.action == "none"
            )
            if self._told(disturbance, replay, replay.faults):
                return finding
        first = next(fault for fault in trial.faults if not self._is_accepted(fault))
        self._notes.append(
            f"Note: {disturbance.address} went wrong once, and not when replayed: {': '.join(first)}"
        )
        return ""

    def _told(self, disturbance: Disturbance, trial: Trial, faults: Iterable[Difference]) -> str:
        if not (lines := [": ".join(fault) for fault in faults if not self._is_accepted(fault)]):
            return ""
        parts = [disturbance.story, _section("What happened", trial.story), _section("What is wrong", lines)]
        return "\n\n".join(parts)

    def _is_accepted(self, fault: Difference) -> bool:
        """A pattern covers all that lies below it. Only `*` is special, since paths have brackets."""
        patterns = (pattern.replace("[", "[[]") for pattern in self._options.accept)
        return _essence_of(fault) in self._known or any(
            fnmatch.fnmatchcase(fault.about, pattern + below)
            for pattern in patterns
            for below in ("", ".*", "[[]*")
        )


def _essence_of(fault: Difference) -> tuple[str, str]:
    """What two sightings of one fault have in common, whatever the values and the step."""
    return fault.about, " ".join(re.split(r"[,.:'\"\d]", fault.text)[0].split()[:3])


def _subject_of(steps: Sequence[Step], driver: Driver) -> Target[Any]:
    """The likeliest object to be handled that the most steps have, or the last of those."""
    handled = [each for step in steps for each in step if driver.rank(each.kind)]
    if not handled:
        raise UsageError("no step has an object that the operator handles")
    counts = Counter((each.kind, each.key) for each in handled)
    return max(reversed(handled), key=lambda each: (driver.rank(each.kind), counts[each.kind, each.key]))


def _section(title: str, lines: list[str]) -> str:
    more = [f"... and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    here = [line for line in lines[_MOST_LINES:] if line.endswith(HERE)]
    return f"{title}:" + "".join(f"\n  {line}" for line in lines[:_MOST_LINES] + more + here)
