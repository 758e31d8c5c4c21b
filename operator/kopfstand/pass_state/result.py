"""What a pass leaves behind. Scheduling, telemetry, `plan` and the test kit all read this, and only this."""

from collections.abc import Sequence
from typing import NamedTuple

from kopfstand.cache.queries import Dependency
from kopfstand.decide.gate import Motive
from kopfstand.decide.holds import Hold
from kopfstand.decide.problems import Problem, Trouble
from kopfstand.declarations.operator import Handler
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.outcome import Outcome
from kopfstand.status.record import ExternalEntry


class Rival(NamedTuple):
    """Another field manager, and a field of ours that it had taken."""

    manager: str
    field: str


class ChildChange(NamedTuple):
    """A child that the pass applied or pruned, as it was before and after. None is absent."""

    kind: Kind
    key: Key
    before: Snapshot | None
    after: Snapshot | None
    # The digest of what was stated, if that had to be written.
    written: str | None = None
    rivals: tuple[Rival, ...] = ()
    # Whether it was applied with update="never" or initial=, so that its content may exist nowhere else.
    created_once: bool = False
    # Why it was deleted, if it was.
    motive: Motive | None = None
    # For a child in another cluster: the name of the Secret that has its kubeconfig.
    cluster: str = ""

    @property
    def stored(self) -> Snapshot:
        """The object that an apply has left."""
        assert self.after
        return self.after


class ExternalChange(NamedTuple):
    """An outside resource that the pass set out to change, with its fields before and after."""

    entry: ExternalEntry
    before: str | None
    after: str | None
    # Why it was deleted, if it was.
    motive: Motive | None = None


class PassResult(NamedTuple):
    """Everything that one pass did."""

    handler: Handler
    # The object as the pass found it, and the newest version that the pass knew of.
    first: Snapshot
    latest: Snapshot
    # None if there was nothing to do, or the object went away.
    outcome: Outcome | None
    # In how many seconds the handler asked to run again.
    run_again: float | None
    problems: Sequence[Problem]
    children: tuple[ChildChange, ...]
    reads: frozenset[Dependency]
    # The uid and version that each of the framework's own writes left. A version of None is a deletion.
    echoes: frozenset[tuple[str, int | None]]
    statuses_sent: int
    statuses_skipped: int
    # What the object shows of the deletions that the gate keeps back until a person decides.
    hold: Hold | None
    # Whether the object was no longer selected, and the pass began to let it go.
    let_go: bool
    externals: tuple[ExternalChange, ...]
    # The workflow and the step at which the pass ended, like "upgrade/migrate".
    step: str | None
    # Whether it waits for an outside resource to show or to go, of which no watch will tell.
    awaits_outside: bool
    # The writes that the server took, like "PATCH /apis/...".
    writes: Sequence[str]

    @property
    def child_failed(self) -> bool:
        """Whether only a retry can put some child right, even if the handler went on."""
        return bool(self.problems) and any(each.trouble is Trouble.FAILED for each in self.problems)
