"""The notes that a pass keeps while it runs, and from which its result is made."""

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

from kopfstand.decide.gate import Decision, Motive
from kopfstand.decide.objects.intent import Child
from kopfstand.decide.problems import Problem, Trouble
from kopfstand.declarations.external import External
from kopfstand.declarations.operator import Handler
from kopfstand.effects.protocol import Effects
from kopfstand.model.calls import Call
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.result import ChildChange, ExternalChange
from kopfstand.telemetry.events import Event
from kopfstand.telemetry.logs import ObjectLog

# A time that has passed, asked for on every pass, must not make a busy loop.
SOONEST = 0.05


class Applied(NamedTuple):
    """A child that was applied, in the class in which it was stated, and the object that was there before."""

    child: Child | External[Any]
    cls: type
    cluster: str = ""
    onto: Snapshot | None = None


class Journal:
    """What the handler has said, what has been done, and what has gone wrong so far."""

    def __init__(self, handler: Handler, obj: Snapshot, effects: Effects) -> None:
        self.handler, self._obj, self._effects = handler, obj, effects
        self.problems: list[Problem] = []
        self.conditions: dict[str, Json] = {}
        # What the handler has stated of each child, in whatever home. None is one that it has deleted.
        self.stated: dict[Hashable, object] = {}
        # The uids of the objects among those. One object may be reached through several homes.
        self.stated_uids: set[str] = set()
        self.applied: list[Applied] = []
        self.children: dict[tuple[str, Kind, Key], ChildChange] = {}
        self.externals: list[ExternalChange] = []
        # The members of each roll that is not over.
        self.rolling: dict[str, list[Snapshot]] = {}
        self.echoes: set[tuple[str, int | None]] = set()
        # Whether the pass has begun to undo our work on an object that is no longer selected.
        self.is_letting_go = False
        # The API version and name of each custom kind that the pass has met, and that has a status.
        self.kinds_with_status: set[tuple[str, str]] = set()
        self.step: str | None = None
        self.awaits_outside = False
        # While this holds, no record may be begun, as a later pass would take that for the whole past.
        self.is_past_unknown = False
        # The errors that calls to the outside have raised, and the secrets that those errors may quote.
        self.failed_calls: list[tuple[BaseException, Call]] = []
        self.secrets: set[str] = set()
        self.secrets_read: list[Snapshot] = []
        self._run_after: list[float] = []
        self._run_at: list[float] = []

    @functools.cached_property
    def log(self) -> ObjectLog:
        """The logger for lines about this object."""
        return ObjectLog(self.handler.kind, self._obj, self.handler.status_manager)

    def announce(self, reason: str, message: str, warning: bool = False, is_deletion: bool = False) -> None:
        """Leave both a log line and an Event, as every deletion must."""
        event = Event.about(self.handler.kind, self._obj, reason, message, warning, is_deletion)
        self._effects.announce(event, message, self.log)

    def not_ready(self, reason: str, message: str, stalled: bool = False) -> None:
        """Note why the object is not ready."""
        self.problems.append(Problem(Trouble.STALLED if stalled else Trouble.WAITING, reason, message))

    def note_gap(self, why: str) -> None:
        """Note that the pass may not have seen all that it asked about, so that it prunes nothing."""
        self.problems.append(Problem(Trouble.UNSEEN, gap=why))

    def note_child(self, change: ChildChange) -> None:
        """Record what became of a child. If it is applied twice, the first `before` stands."""
        if earlier := self.children.get((change.cluster, change.kind, change.key)):
            change = earlier._replace(after=change.after)
        self.children[change.cluster, change.kind, change.key] = change

    def note_decision(self, decision: Decision) -> None:
        """Record what the gate has said of something that stays."""
        if decision.is_held and decision.motive is not Motive.OWNER_DELETED:
            self.problems.append(Problem(Trouble.HELD, decision=decision))

    def note_echo(self, written: Snapshot) -> None:
        """Note a version that a write of ours has made, so that it wakes nothing."""
        self.echoes.add((written.uid, written.version))

    def forget_stated(self) -> None:
        """Count no child as stated any more. Whatever a cleanup handler has stated goes with the rest."""
        self.stated.clear()
        self.stated_uids.clear()

    def run_after(self, seconds: float) -> None:
        """Ask for another pass, this long after the present one ends."""
        self._run_after.append(seconds)

    def run_in(self, seconds: float) -> None:
        """Ask for another pass, this long from now."""
        self._run_at.append(self._effects.now().timestamp() + seconds)

    def run_again_in(self) -> float | None:
        """In how many seconds the earliest pass that was asked for is due."""
        due = [*self._run_after, *(at - self._effects.now().timestamp() for at in self._run_at)]
        return max(min(due), SOONEST) if due else None
