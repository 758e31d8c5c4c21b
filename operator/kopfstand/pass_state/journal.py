"""The notes that a pass keeps while it runs, and from which its result is made."""

import functools
import logging
import time
from collections.abc import Callable, Hashable
from typing import Any

from kopfstand.client.chain import Request, Response, Send
from kopfstand.declarations.operator import Handler
from kopfstand.model.calls import Call
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.gate import Decision
from kopfstand.pass_state.result import ChildChange, ExternalChange, Write
from kopfstand.status.outcome import Outcome, State, outcome_of_return
from kopfstand.telemetry.events import Event
from kopfstand.telemetry.logs import ObjectLog

_SOONEST = 0.05


class Journal:
    """What the handler has said, and what has been done, so far. `post` sends an Event on its way."""

    def __init__(
        self, handler: Handler, obj: Snapshot, post: Callable[[Event], None], dry_run: bool = False
    ) -> None:
        self.handler, self._obj, self._post, self._dry_run = handler, obj, post, dry_run
        self.conditions: dict[str, Json] = {}
        self.events: list[Event] = []
        self.writes: list[Write] = []
        self.own_writes: list[str] = []
        self.children: dict[tuple[str, Kind, Key], ChildChange] = {}
        # The uids of the children that are stated. One object may be reached through several homes.
        self.stated_uids: set[str] = set()
        self.echoes: set[tuple[str, int | None]] = set()
        self.statuses_sent = self.statuses_skipped = 0
        # Each reason why the pass may not have seen all that it asked about. With any, nothing is pruned.
        self.unknowns: list[str] = []
        # The children that are not as stated, or not watched, so that only a retry can put them right.
        # Each has the reason and the message, since the handler may have caught the failure.
        self.unsettled: dict[Hashable, tuple[str, str]] = {}
        # By uid, the deletions that are kept back until a person decides.
        self.held: dict[str, Decision] = {}
        # Whether the pass has begun to undo our work on an object that is no longer selected.
        self.is_letting_go = False
        # The API version and name of each custom kind that the pass has met, and that has a status to wait
        # for.
        self.kinds_with_status: set[tuple[str, str]] = set()
        self.externals: list[ExternalChange] = []
        self.step: str | None = None
        self.awaits_outside = False
        self.refinalized: Snapshot | None = None
        # The errors that calls to the outside have raised, and the secrets that those errors may quote.
        self.failed_calls: list[tuple[BaseException, Call]] = []
        self.secrets: set[str] = set()
        self._unready: Outcome | None = None
        self._run_after: list[float] = []
        self._run_at: list[float] = []
        self._open = True

    @functools.cached_property
    def log(self) -> ObjectLog:
        """The logger for lines about this object."""
        return ObjectLog(self.handler.kind, self._obj, self.handler.field_manager)

    def event(self, reason: str, message: str, warning: bool = False) -> None:
        """Post an Event about this object at once, since the pass may go on for long."""
        event = Event.about(self.handler.kind, self._obj, reason, message, warning)
        self._post(event)
        if self._open:
            self.events.append(event)

    def announce(self, reason: str, message: str, warning: bool = False) -> None:
        """Leave both a log line and an Event, as every deletion must. A plan has nothing to announce."""
        if not self._dry_run:
            self.log.log(logging.WARNING if warning else logging.INFO, "%s", message)
            self.event(reason, message, warning)

    def not_ready(self, reason: str, message: str, stalled: bool = False) -> None:
        """Note why the object is not ready. The first reason stands, unless a later one stalls the pass."""
        if not self._unready or (stalled and self._unready.state is not State.STALLED):
            self._unready = Outcome(State.STALLED if stalled else State.UNREADY, reason, message)

    def note_unstatable(self, error: UsageError) -> None:
        """If the handler catches this error, it lacks a child, and we cannot tell which one it wants."""
        self.unknowns.append(f"a child could not be stated: {error}")
        self.unsettled[str(error)] = "ChildNotApplied", f"A child could not be stated: {error}"

    def outcome_of_return(self, status: Any) -> Outcome:
        """How the pass ends now that its handler has returned `status`."""
        outcome = outcome_of_return(status)
        unready = self._unready
        # A cleanup that goes on past a child does so on purpose, and must be able to finish.
        if not unready and self.unsettled and not (self._obj.deleting or self.is_letting_go):
            unready = Outcome(State.UNREADY, *next(iter(self.unsettled.values())))
        return unready._replace(fields=outcome.fields, shape=outcome.shape) if unready else outcome

    def run_after(self, seconds: float) -> None:
        """Ask for another pass, this long after the present one ends."""
        self._run_after.append(seconds)

    def run_at(self, timestamp: float) -> None:
        """Ask for another pass at a time on the wall clock."""
        self._run_at.append(timestamp)

    def run_again_in(self) -> float | None:
        """In how many seconds the earliest pass that was asked for is due."""
        # A time that has passed, asked for on every pass, must not make a busy loop.
        due = [*self._run_after, *(at - time.time() for at in self._run_at)]
        return max(min(due), _SOONEST) if due else None

    def note_child(self, change: ChildChange) -> None:
        """Record what became of a child. If it is applied twice, the first `before` stands."""
        if earlier := self.children.get((change.cluster, change.kind, change.key)):
            change = earlier._replace(after=change.after)
        self.children[change.cluster, change.kind, change.key] = change

    def note_decision(self, decision: Decision) -> None:
        """Record what the gate has said of something that stays."""
        if decision.is_held:
            self.held[decision.candidate.uid] = decision

    async def record_write(self, request: Request, send: Send) -> Response:
        """The link that notes each write of this pass."""
        response = await send(request)
        if request.is_write and not request.dry_run and self._open:
            self.writes.append(Write(request.method, request.path))
        return response

    async def record_own_write(self, request: Request, send: Send) -> Response:
        """The link that notes what the handler itself writes through a client, for a plan."""
        response = await send(request)
        if request.is_write and not request.dry_run and self._dry_run and request.kind:
            name = request.key.name or response.body.get("metadata", {}).get("name", "")
            subject = request.kind.describe(request.key._replace(name=name))
            self.own_writes.append(
                f"{request.method} {subject}" + f", its {request.subresource}" * bool(request.subresource)
            )
        return response

    def close(self) -> None:
        """Stop recording. A handler may have kept its client, and use it long after the pass."""
        self._open = False
        self.failed_calls.clear()
