"""What a run needs of the operator that it verifies."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple, Protocol

from kopfstand.client.target import Target
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.testing.verification.plan import Disturbance
from kopfstand.testing.verification.tap import Tap
from kopfstand.testing.verification.world import Identity

# An operator counts as never going quiet after this many seconds or writes for one step.
LONGEST_STEP, LONGEST_STEP_WITH_PODS, MOST_WRITES = 30.0, 180.0, 300


class Restless(Exception):
    """The operator never goes quiet."""


class View(NamedTuple):
    """How far behind the operator is kept. The default is not at all."""

    # Whether the watches of a kind lag.
    lags: Callable[[Kind], bool] | None = None
    # The revision from which a list is answered if it allows an old answer.
    past: int = 0


class Tending(Protocol):
    """What a driver has done for it while it waits for the operator."""

    @property
    def longest_step(self) -> float:
        """After how many seconds in one step the operator counts as never going quiet."""

    @property
    def has_programs(self) -> bool:
        """Whether pods run, for whose programs an object may be waiting with no sign at the API server."""

    async def revive(self) -> bool:
        """Start the operator again if it has crashed, and return whether it had. Raises `Restless`."""

    async def stand_in(self) -> bool:
        """Give the cluster's controllers a turn, and return whether they had work."""


# Whether the state that is due has been reached.
Expected = Callable[[], Awaitable[bool]]


class Driver(Protocol):
    """Starts, stops and waits for one operator."""

    # Whether it can only guess that the operator is quiet, so that a finding must be confirmed.
    guesses: bool

    def rank(self, kind: Kind) -> int:
        """How likely an object of this kind is to be the one to verify. With 0, it cannot be."""

    def edits_of(self, subject: Target[Any], seed: int) -> Iterator[Disturbance]:
        """The generated edits of the object."""

    def essence(self, obj: Json) -> object:
        """What must differ in an object for a write to count."""

    async def start(self, tap: Tap, subject: Identity, view: View) -> None:
        """Start the operator, with its writes and calls going through `tap`."""

    async def stop(self) -> None:
        """End the operator at once, if it runs."""

    async def settle(self, tap: Tap, tending: Tending, expected: Expected | None, is_patient: bool) -> None:
        """Return when the operator has nothing more to do.

        If that is a guess, one that `is_patient` waits long for the state that is `expected`.
        """

    def has_handled(self, subject: Identity, tap: Tap) -> bool:
        """Whether the operator has shown, in the run of this `tap`, that it works on the object."""

    def errors_of(self, identity: Identity) -> str:
        """What is known of why an object is not as it should be."""

    def is_failing(self, obj: Json) -> bool:
        """Whether an object or the log shows that its handler fails, where no pass can be asked."""

    def exception_of(self, identity: Identity) -> type[BaseException] | None:
        """The class of the error that has failed the last pass on an object, if that is known."""
