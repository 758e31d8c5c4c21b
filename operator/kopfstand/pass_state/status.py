"""The status writes of one pass: progress on the way, and the outcome at the end."""

import asyncio
import contextlib
import functools

from kopfstand.client.conflicts import retry_on_conflict
from kopfstand.client.errors import ApiError, Invalid, NotFound
from kopfstand.decide.holds import stored_hold
from kopfstand.effects.protocol import Effects
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.journal import Journal
from kopfstand.pass_state.owner import Owner
from kopfstand.pass_state.progress import DeferredProgress
from kopfstand.status.conditions import DELETION_HELD
from kopfstand.status.intent import Intent, Stored, Writer, intent_for
from kopfstand.status.outcome import Outcome, Outdated, State, outcome_of_error
from kopfstand.status.parts import reported
from kopfstand.status.refusals import AtomicConditions, Overtaken

# No event tells us that a CRD or a Role was put right, so what it refused is tried again after this long.
RECHECK = 60.0


class PassStatus:
    """Turns outcomes into statuses. `prompted` says that a change woke the pass, and not a timer."""

    def __init__(
        self, writer: Writer, owner: Owner, journal: Journal, effects: Effects, prompted: bool
    ) -> None:
        self._writer, self._owner, self._journal = writer, owner, journal
        self._effects, self._prompted = effects, prompted
        self.sent = self.skipped = 0
        self._deferred: DeferredProgress | None = None
        # The version that has our part of the status as this pass knows it.
        self._known = owner.seen

    @property
    def is_settled(self) -> bool:
        """Whether an earlier pass has reported on this generation."""
        seen = self._owner.seen
        if self._writer.gives_verdict:
            return seen.ready is not None and seen.ready.generation == seen.generation
        return reported(self._writer.part, seen) is not None if self._writer.part else self.is_written

    @property
    def is_written(self) -> bool:
        """Whether our field manager owns any of the object's status."""
        return bool(self._owner.seen.applied_by(self._writer.field_manager, "status"))

    async def release(self) -> None:
        """Remove all of our status."""
        writer = self._writer
        if self.is_written or writer.shape.shared:
            await self._send(Intent({}, [], shape=writer.shape, is_sole_writer=writer.is_sole_writer))

    async def show_only(self, condition: Json) -> None:
        """Add one condition to what we still own of the status, and take back nothing that we have lost."""
        writer, generation = self._writer, self._owner.seen.generation
        conditions = [{**condition, "observedGeneration": generation}]
        await self._send(Intent({}, conditions, keep=True, from_pass=True, shape=writer.shape))

    async def withdraw(self, manager: str) -> None:
        """Remove the status that another field manager of ours has left."""
        owner = self._owner
        owner.latest = await retry_on_conflict(
            lambda onto: self._effects.withdraw(onto, manager), owner.newest(), owner.reread
        )
        self._journal.note_echo(owner.latest)

    async def progress(self, outcome: Outcome, always: bool, is_conditional: bool = False) -> None:
        """Show that work is under way, unless that would only make Ready flap.

        If it `is_conditional`, raise `Outdated` unless the server still has our part as this pass read it.
        """
        # The last write of the pass meets the same list, and has the pass run again.
        with contextlib.suppress(Overtaken):
            if always or not self.is_settled:
                await self.end_progress()
                await self._show(outcome, is_conditional)
            elif self._deferred:
                await self._deferred.update(outcome)
            elif self._prompted:
                self._deferred = DeferredProgress(self._show, outcome)

    @functools.cached_property
    def _turn(self) -> asyncio.Lock:
        """Tasks that show progress together must not take each other for another writer."""
        return asyncio.Lock()

    async def _show(self, outcome: Outcome, is_conditional: bool = False) -> None:
        async with self._turn:
            sent_before = self.sent
            expects = self._our_part(self._known) if is_conditional else None
            await self._write(outcome, expects=expects)
            # With nothing sent, the server has not vouched for it.
            is_unconfirmed = is_conditional and self.sent == sent_before
            if is_unconfirmed and self._our_part(await self._owner.reread()) != expects:
                raise Outdated("StatusChanged", "The status has changed since this pass read it.")

    def _our_part(self, obj: Snapshot) -> Json:
        return Stored.of(obj, self._writer.field_manager).owned()

    async def end_progress(self) -> None:
        """Make sure that no progress is written after this point."""
        deferred, self._deferred = self._deferred, None
        if deferred:
            await deferred.end()

    async def report(self, outcome: Outcome) -> Outcome:
        """Write the status, and return the pass's outcome, which is another if the status was refused."""
        try:
            try:
                await self._write(outcome, is_last=True)
            except AtomicConditions as error:
                await self._write(outcome, conditions=False)
                return Outcome(State.STALLED, "AtomicConditions", str(error), after=outcome.after or RECHECK)
            except (Invalid, UsageError) as error:
                self._log_unreported(outcome)
                self._journal.conditions.clear()
                outcome = Outcome(State.STALLED, "StatusRejected", str(error), after=RECHECK)
                await self._write(outcome)
        except NotFound:
            raise
        except Overtaken as error:
            self._log_unreported(outcome)
            return Outcome(State.OVERTAKEN, "StatusOvertaken", str(error))
        except ApiError as error:
            # If the handler failed on a request too, it met the same outage, and there is nothing to add.
            if not isinstance(outcome.error, ApiError):
                self._log_unreported(outcome)
            return outcome_of_error(error)
        return outcome

    def _log_unreported(self, outcome: Outcome) -> None:
        if outcome.state.is_failure:
            self._journal.log.warning("%s: %s", outcome.reason, outcome.message, exc_info=outcome.raised)

    async def _write(
        self, outcome: Outcome, conditions: bool = True, is_last: bool = False, expects: Json | None = None
    ) -> None:
        intent = intent_for(outcome, self._journal.conditions.values(), self._owner.seen, self._writer)
        if expects is not None:
            intent = intent._replace(expects=expects)
        if is_last and intent.keep and self._writer.gives_verdict and stored_hold(self._owner.seen):
            # Even a pass that ends early has worked out what is still held.
            intent = intent._replace(dropped=(DELETION_HELD,))
        await self._send(intent if conditions else intent._replace(conditions=[], gives_verdict=False))

    async def _send(self, intent: Intent) -> None:
        self._owner.latest, was_sent = await self._effects.report(self._owner.newest(), intent)
        if was_sent:
            self.sent, self._known = self.sent + 1, self._owner.latest
            self._journal.note_echo(self._owner.latest)
        else:
            self.skipped += 1
