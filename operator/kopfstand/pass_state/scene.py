"""What all parts of one pass work with."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kopfstand.cache.cache import Cache
from kopfstand.cache.queries import Dependency
from kopfstand.client.deadlines import Deadline, Deadlines
from kopfstand.decide.finalizers import release_command
from kopfstand.declarations.lifespans import Values
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.declarations.settings import Settings
from kopfstand.effects.protocol import Effects
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.journal import Journal
from kopfstand.pass_state.owner import Memory, Owner
from kopfstand.pass_state.reads import Reads
from kopfstand.pass_state.recorder import Recorder
from kopfstand.pass_state.siblings import Siblings
from kopfstand.pass_state.status import PassStatus
from kopfstand.status.intent import Writer


class Setup(NamedTuple):
    """What all passes of one handler have in common. `values` are those of the open lifespans."""

    operator: Declarations
    handler: Handler
    writer: Writer
    cache: Cache
    settings: Settings
    values: Values
    deadlines: Deadlines

    @classmethod
    def of(
        cls, operator: Declarations, handler: Handler, cache: Cache, settings: Settings, values: Values
    ) -> "Setup":
        """The setup for a handler's first pass."""
        deadlines = Deadlines(settings.pass_timeout)
        return cls(operator, handler, operator.writer_of(handler), cache, settings, values, deadlines)


class Supervision(NamedTuple):
    """How the controller follows one pass. The defaults are for a pass that has no controller."""

    # Whether a change has woken the pass, and not a timer.
    prompted: bool = False
    # Hears of each read before it is answered.
    track: Callable[[Dependency], None] = lambda _: None
    # Whether the runtime is cancelling the pass.
    is_ending: Callable[[], bool] = lambda: False
    # Gives the pass's worker to the next object, while the pass waits for another cluster.
    step_aside: Callable[[], None] = lambda: None
    # Says whether the pass is in a call that must not be cancelled for the handover of a shard.
    pin: Callable[[bool], None] = lambda _: None


class Scene:
    """The object of one pass, its handler, its effects, and what it has noted so far."""

    def __init__(
        self, setup: Setup, effects: Effects, obj: Snapshot, memory: Memory, supervision: Supervision
    ) -> None:
        self.operator, self.handler, _, self.cache, self.settings, self.values, self.deadlines = setup
        self.effects, self.memory, self.supervision = effects, memory, supervision
        self.owner = Owner(setup.cache.handled[self.handler.kind], obj, effects)
        self.journal = Journal(self.handler, obj, effects)
        self.reads = Reads(self.handler, obj.key, self.journal, setup.cache, effects, supervision.track)
        self.siblings = Siblings(self.handler, obj, self.journal, setup.cache.statements)
        self.recorder = Recorder(self.owner, self.journal, effects)
        self.status = PassStatus(setup.writer, self.owner, self.journal, effects, supervision.prompted)
        # The timeout of the author's code, while that runs.
        self.deadline: Deadline | None = None
        self._calls = 0

    @property
    def holds_finalizer(self) -> bool:
        """Whether the object has our finalizer. Without it, what the record lists is not ours to delete."""
        return not self.handler.is_report and self.operator.finalizer in self.owner.latest.finalizers

    @contextlib.contextmanager
    def outlasting(self) -> Iterator[None]:
        """Suspend the pass's timeout for a call. If that takes longer, the pass gives up its worker."""
        loop, deadline, limit = asyncio.get_running_loop(), self.deadline, self.settings.pass_timeout

        def note(change: int) -> None:
            self._calls += change
            self.supervision.pin(bool(self._calls))
            if deadline and self._calls:
                deadline.suspend()
            elif deadline:
                deadline.restart()

        timer = loop.call_later(limit, self.supervision.step_aside)
        note(+1)
        try:
            yield
        finally:
            timer.cancel()
            note(-1)

    def release_command(self) -> str:
        """The shell command that frees this object without its cleanup."""
        return release_command(self.operator.name, self.owner.kind, *self.owner.seen.key)
