"""One run: apply the steps under one disturbance, note where that ends, and delete everything again."""

import asyncio
import contextlib
from typing import Any, NamedTuple

from kopfstand.client.errors import ApiError, Forbidden, Invalid
from kopfstand.client.target import Target
from kopfstand.decide.pods import has_ended
from kopfstand.model.json import Json, difference
from kopfstand.model.names import ORIGINAL_GONE_ANNOTATION
from kopfstand.testing.verification.driver import (
    LONGEST_STEP,
    LONGEST_STEP_WITH_PODS,
    MOST_WRITES,
    Expected,
    Restless,
    View,
)
from kopfstand.testing.verification.ends import Ends, unexplained
from kopfstand.testing.verification.plan import Disturbance
from kopfstand.testing.verification.scenario import Scenario
from kopfstand.testing.verification.states import Baseline, Difference, EndState, changes_since
from kopfstand.testing.verification.tap import Tap
from kopfstand.testing.verification.upsets import Upsets, losses_between
from kopfstand.testing.verification.watchers import Invariant, answer_of, watch_pods
from kopfstand.testing.verification.world import Identity, World

# After these, a random value may rightly be a new one.
_MAY_REGENERATE = "edit", "recreate", "restore", "delete-child", "kill-pod", "evict-pod"


class FailedPass(NamedTuple):
    """The last pass on one of a run's objects, which has ended in an error."""

    about: str
    exception: type[BaseException]
    story: str


class Trial:
    """Call `run` once. `story` then has the steps and writes, `state` the end, and `faults` the findings."""

    def __init__(
        self, scenario: Scenario, disturbance: Disturbance, baseline: Baseline | None, is_patient: bool = True
    ) -> None:
        """Without a `baseline`, no end is expected yet."""
        self._scenario, self._driver, self._disturbance = scenario, scenario.driver, disturbance
        self._baseline, self._is_patient = baseline, is_patient
        self._subject = Identity(scenario.subject.kind, scenario.subject.key)
        self.story: list[str] = []
        self.world = World(
            scenario.admins,
            scenario.home,
            self.story,
            disturbance.at if disturbance.action == "break" else 0,
            scenario.runs_pods,
        )
        stable = baseline.stable if baseline else ()
        self.faults: list[Difference] = []
        self._invariant = Invariant(scenario.invariant, scenario.client, self.faults)
        self.tap = Tap(
            self.world,
            self.story,
            disturbance,
            self._subject,
            stable,
            self._driver.essence,
            self._invariant.check,
        )
        self._ends = Ends(scenario, self.world, self.tap, disturbance.action)
        self.state: EndState | None = None
        # Without a baseline: where each step but the last has ended.
        self.waypoints: list[EndState] = []
        # Why the object was not Ready at the end, if it was not, and the passes that failed then.
        self.unready = ""
        self.failures: list[FailedPass] = []
        # What the operator had created by the end, and how many pods were running then.
        self.created: dict[Identity, Json] = {}
        self.pods = 0
        self._held: tuple[dict[str, Json], set[str]] = {}, set()
        self._upsets = Upsets(self.world, scenario.admins[""], self.story)
        self._is_running, self._first_write, self._view = False, 0, View()
        if disturbance.action == "stale":
            self._view = View(lambda kind: (kind == self._subject.kind) == (disturbance.at == 1))

    async def run(self, restarts: bool = False) -> None:
        """Whatever happens, the operator is stopped afterwards, and what the run made is gone.

        With `restarts`, it also checks that a restart at the end writes nothing.
        """
        scenario, watchers = self._scenario, []
        try:
            await self.world.begin()
            if scenario.invariant:
                watchers.append(asyncio.create_task(self._invariant.watch()))
            if scenario.runs_pods:
                watchers.append(asyncio.create_task(watch_pods(self.world, self.tap, self.faults)))
            await self._start()
            outside = await self._ends.observed()
            await self._take_steps()
            if not self.world.has_deleted:
                await self._note_end()
            if restarts:
                await self._restart_at_rest()
            await self._delete_all(outside)
        except Restless:
            self.faults.append(Difference("restless", "the operator never goes quiet"))
        finally:
            for watcher in watchers:
                watcher.cancel()
            await asyncio.gather(*watchers, return_exceptions=True)
            await self._stop()
            self.faults += self.tap.faults + self.tap.ledger.duplicates
            await self.world.wipe()
        for watcher in watchers:
            if not watcher.cancelled():
                watcher.result()  # A check that has broken down must not pass for one that found nothing.

    @property
    def longest_step(self) -> float:
        """After how many seconds in one step the operator counts as never going quiet."""
        return LONGEST_STEP_WITH_PODS if self._scenario.runs_pods else LONGEST_STEP

    @property
    def has_programs(self) -> bool:
        """Whether pods run, and none has been made to fail."""
        return self._scenario.runs_pods and self._disturbance.action != "break"

    async def revive(self) -> bool:
        """Start the operator again if it has crashed, and return whether it had. Raises `Restless`."""
        if len(self.tap.points) - self._first_write > MOST_WRITES:
            raise Restless
        if not self.tap.crashed.is_set():
            return False
        await self._start_again(deletes=self._disturbance.action == "crash-delete")
        return True

    async def stand_in(self) -> bool:
        """Give the cluster's controllers a turn, and return whether they had work.

        Until the application has settled, that counts as work too.
        """
        if await self.world.stand_in():
            return True
        if (
            not (settled := self._scenario.settled)
            or self.world.has_deleted
            or self._disturbance.action == "break"
        ):
            return False
        if is_busy := not await answer_of(settled, self._scenario.client):
            await asyncio.sleep(0.05)
        return is_busy

    async def _take_steps(self) -> None:
        action, at, steps = self._disturbance.action, self._disturbance.at, self._scenario.steps
        if action == "fresh":
            steps = [list({(each.kind, each.key): each for step in steps for each in step}.values())]
        past = 0
        for number, step in enumerate(steps, 1):
            if (action, at) == ("down", number):
                await self._stop()
                self.story.append("The operator stops.")
            if action == "restore" and number == len(steps) > 1:
                await self._restore()
            self.tap.begin_step()
            self.story.append(f"Step {number} is applied.")
            # The object itself comes last, so that a deletion at its first write is not undone.
            for each in sorted(step, key=lambda each: Identity(each.kind, each.key) == self._subject):
                await self._apply(each)
            past = past or await self.world.revision()
            if self._is_running:
                await (
                    self._settle(self._expected_end) if number == len(steps) else self._pass_waypoint(number)
                )
            if self.world.has_deleted:
                return
        if action.endswith(("-child", "-pod")):
            self.tap.begin_step()
            await self._upsets.strike(self._disturbance)
            await self._settle(self._expected_end)
        elif action in ("recreate", "restore"):
            await self._live_again()
        if action in ("down", "stale"):
            self._view = self._view._replace(past=past)
            await self._settle(self._expected_end, restarts=True)
        if edited := self._disturbance.edited:
            # The server has rules that the model lacks, and an edit that it refuses proves nothing.
            with contextlib.suppress(Invalid, Forbidden):
                await self._edit_and_take_back(edited)

    async def _edit_and_take_back(self, edited: Json) -> None:
        """Change one field, and then put back what it had, which may be a default that the operator wrote."""
        subject, admin = self._subject, self._scenario.admins[""]
        before = await admin.get(subject.kind, subject.key)
        self.tap.begin_step()
        after = await self.world.patch(subject, difference(self._scenario.subject.body, edited))
        self.tap.note_applied(subject, after)
        self.story.append("The edit is made.")
        await self._settle(None)
        self.tap.begin_step()
        self.story.append("The edit is taken back.")
        back = difference({"spec": after.get("spec")}, {"spec": before.get("spec")})
        self.tap.note_applied(subject, await self.world.patch(subject, back))
        await self._settle(self._expected_end)

    async def _restore(self) -> None:
        """Leave the operator stopped."""
        await self._stop()
        self._held = await self._upsets.secrets_and_claims()
        await self._upsets.restore()
        if not self._driver.guesses:
            # Without this word, the restored object would delete nothing outside the cluster.
            gone = {"metadata": {"annotations": {ORIGINAL_GONE_ANNOTATION: "true"}}}
            await self._scenario.admins[""].write("merge", *self._subject[:2], gone)

    async def _live_again(self) -> None:
        """Take the object into its next life, and note the data that has not come along."""
        action, subject = self._disturbance.action, self._scenario.subject
        self.tap.begin_step()
        if action == "recreate":
            self._held = await self._upsets.secrets_and_claims()
            await self.world.delete(self._subject, with_data=False)
            await self._settle(self._is_subject_gone)
            if not await self._is_subject_gone():
                return
            self.world.has_deleted = False
            self.tap.begin_step()
            self.story.append("It is made again.")
            await self._apply(subject)
        elif self._is_running:
            await self._restore()
        await self._settle(self._expected_end, restarts=action == "restore")
        # A Secret that the last step changes anyway shows nothing.
        losses = losses_between(self._held, await self._upsets.secrets_and_claims(), action)
        self.faults += (
            each
            for each in losses
            if not (self._baseline and self._baseline.changes_in_last_step(each.about))
        )

    async def _is_subject_gone(self) -> bool:
        return self._subject not in await self.world.existing()

    async def _pass_waypoint(self, number: int) -> None:
        """End a step that is not the last. The next edit may heal a fault, but a user may never make one."""
        baseline = self._baseline

        async def differences() -> list[Difference]:
            assert baseline
            return list(baseline.waypoints[number - 1].differences(await self._ends.state()))

        async def is_reached() -> bool:
            return all(map(self._scenario.is_accepted, await differences()))

        is_compared = baseline and self._disturbance.action.removesuffix("-call") in ("crash", "fail", "lose")
        await self._settle(is_reached if is_compared else None)
        if not baseline:
            self.waypoints.append(await self._ends.state())
        elif is_compared:
            self.faults += (
                fault._replace(text=f"{fault.text}, after step {number}") for fault in await differences()
            )

    async def _note_end(self) -> None:
        self.state = await self._ends.state()
        self.unready = self._driver.errors_of(self._subject)
        existing = await self.world.existing()
        self.created = {identity: obj for identity, obj in existing.items() if self.world.touched[identity]}
        self.pods = sum(not has_ended(pod) for pod in await self.world.pods())
        if self._subject in existing and self._driver.is_failing(existing[self._subject]):
            self.failures.append(FailedPass(self.world.name_of(self._subject), OSError, self.unready))
        for identity in existing:
            if not identity.cluster and (exception := self._driver.exception_of(identity)):
                self.failures.append(
                    FailedPass(self.world.name_of(identity), exception, self._driver.errors_of(identity))
                )
        if self._disturbance.action == "break":
            advice = "To report a failure, raise Stalled or call ctx.not_ready."
            self.faults += (
                Difference(about, f"has a pass that dies of {exception.__name__}. {advice}\n{story}")
                for about, exception, story in self.failures
                if not issubclass(exception, ApiError | OSError)
            )
        elif self._baseline:
            self.faults += unexplained(self._baseline, self.state, self._disturbance.action)
            if self._disturbance.action not in _MAY_REGENERATE:
                self.faults += self._baseline.regenerated(self.state)

    @property
    def _expected_end(self) -> Expected | None:
        """No end is known before the baseline, or for a run in which a workload fails."""
        return self._is_at_end if self._baseline and self._disturbance.action != "break" else None

    async def _is_at_end(self) -> bool:
        assert self._baseline
        if self.world.has_deleted:
            return True
        differences = unexplained(self._baseline, await self._ends.state(), self._disturbance.action)
        return all(map(self._scenario.is_accepted, differences))

    async def _restart_at_rest(self) -> None:
        def count() -> int:
            return self.tap.changes if self._driver.guesses else self.tap.sent

        before, written = count(), len(self.tap.history)
        await self._settle(None, restarts=True)
        if count() > before:
            changed = ", ".join(changes_since(self.tap.history, written, self._scenario.home)[:5])
            text = "the operator writes on a restart, with nothing changed"
            if changed:
                text += f". It replaces {changed}"
            self.faults.append(Difference("restart", text))

    async def _delete_all(self, outside: Any) -> None:
        async def is_all_gone() -> bool:
            return all(map(self._scenario.is_accepted, await self._ends.left_over(outside)))

        self.tap.begin_step()
        doomed = [
            each
            for each in dict.fromkeys([self._subject, *reversed(self.world.applied)])
            if not each.is_permanent
        ]
        for identity in doomed:
            is_last = identity is doomed[-1]
            if await self.world.delete(identity) or (is_last and not await is_all_gone()):
                await self._settle(is_all_gone if is_last else None)
        self.faults += await self._ends.left_over(outside)

    async def _settle(self, expected: Expected | None, restarts: bool = False) -> None:
        self._first_write = len(self.tap.points)
        if restarts:
            self.tap.crashed.set()
        await self._driver.settle(self.tap, self, expected, self._is_patient)

    async def _start(self) -> None:
        await self._driver.start(self.tap, self._subject, self._view)
        self._is_running = True

    async def _stop(self) -> None:
        self.tap.crashed.set()
        if self.tap.in_flight:
            await asyncio.wait(self.tap.in_flight, timeout=5)
        self._is_running = False
        await self._driver.stop()

    async def _start_again(self, deletes: bool) -> None:
        await self._stop()
        if deletes and not self.world.has_deleted:
            await self.world.delete(self._subject)
        self.tap.crashed.clear()
        self.story.append("The operator starts again.")
        await self._start()

    async def _apply(self, target: Target[Any]) -> None:
        if not self.world.has_deleted:
            identity = Identity(target.kind, target.key)
            self.tap.note_applied(identity, await self.world.apply(identity, target.body))
