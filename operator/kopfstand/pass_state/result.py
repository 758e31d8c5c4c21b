"""What a pass leaves behind. Scheduling, telemetry, `plan` and the test kit all read this, and only this."""

from typing import NamedTuple

from kopfstand.cache.queries import Dependency
from kopfstand.declarations.operator import Handler
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.gate import Decision, Motive
from kopfstand.status.outcome import Outcome
from kopfstand.status.record import ExternalEntry
from kopfstand.telemetry.events import Event


class Write(NamedTuple):
    """A write that the server took, through `ctx` or `ctx.client`."""

    method: str
    path: str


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
    # Whether the apply of some child failed, even if the handler went on.
    child_failed: bool
    seconds: float
    writes: tuple[Write, ...]
    children: tuple[ChildChange, ...]
    events: tuple[Event, ...]
    reads: frozenset[Dependency]
    # The uid and version that each of the framework's own writes left. A version of None is a deletion.
    echoes: frozenset[tuple[str, int | None]]
    statuses_sent: int
    statuses_skipped: int
    # The deletions that the gate keeps back until a person decides.
    held: tuple[Decision, ...]
    # Whether the object was no longer selected, and the pass began to let it go.
    let_go: bool
    externals: tuple[ExternalChange, ...] = ()
    # The workflow and the step at which the pass ended, like "upgrade/migrate".
    step: str | None = None
    # Whether it waits for an outside resource to show or to go, of which no watch will tell.
    awaits_outside: bool = False
    # The object as the write of its finalizers left it, which the later writes of a plan do not show.
    refinalized: Snapshot | None = None
    # In a plan: what the handler has written through `ctx.client`, like "POST ConfigMap default/note".
    own_writes: tuple[str, ...] = ()
