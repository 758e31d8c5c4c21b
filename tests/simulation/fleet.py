"""A seeded history of faults, and the three things that must hold throughout.

- No shard ever has two holders at work. A process that was paused cannot have ended its passes, so for those
  the rule is that they write nothing once another has started.
- When the faults are over, each shard is served again within `SERVED_WITHIN` seconds.
- Shares are even within `EVEN_WITHIN` seconds, and a replica that is blind beside others has none.
"""

import contextlib
import itertools
import random
from collections import defaultdict

from kopfstand import Settings
from tests.simulation.process import Process
from tests.simulation.server import Server
from tests.support.virtual_time import Timeline

# A replica that dies just after its renewal is struck off after 15 s. One that has only just joined may need
# as long again to be sure of an earlier death. The rest is for requests to time out, and for a drain.
SERVED_WITHIN, EVEN_WITHIN = 45, 70
_STUBBORN = 25


class Fleet:
    """The replicas of one install, with the default Lease times."""

    def __init__(self, seed, replicas=None, shards=None):
        self.chance = chance = random.Random(seed)
        is_large = seed % 20 == 0
        self.size = replicas or (chance.randint(8, 16) if is_large else chance.randint(1, 4))
        shards = shards or chance.choice([64, 128] if is_large else [1, 2, 3, 4, 7, 12])
        self.settings = Settings(shards=shards, leader_election=True, drain_timeout=3)
        # Passes that outlast their Lease leave the process a quarter of a second to end, so clocks must be
        # good.
        self.drift = chance.choice([0.1, 0.002])
        self.timeline, self.story = Timeline(), []
        self.server, self._processes, self._names = Server(self.timeline), [], itertools.count(1)
        self._at_work, self._last_to_start = defaultdict(dict), {}

    @property
    def living(self):
        return [process for process in self._processes if not (process.has_ended or process.is_stopping)]

    def start(self):
        self._processes.append(process := Process(self, f"replica-{next(self._names)}"))
        return process

    def time_to_unwind(self):
        is_stubborn = self.drift < 0.01 and self.chance.random() < 0.02
        return _STUBBORN if is_stubborn else self.chance.choice([0, 0, 0.3, 1])

    @contextlib.contextmanager
    def at_work(self, process, shard):
        """The span of a pass. It yields what a write does once it is past the fences."""
        for other, since in self._at_work[shard].items():
            is_excused = other.loop.is_paused or other.last_paused >= since
            self._require(
                is_excused, f"{process.name} starts in shard {shard} while {other.name} works there"
            )
        self._at_work[shard][process], self._last_to_start[shard] = self.timeline.now, process

        async def write(request):
            last = self._last_to_start[shard]
            self._require(
                last is process, f"{process.name} writes in shard {shard} after {last.name} took it"
            )

        try:
            yield write
        finally:
            del self._at_work[shard][process]

    def settle(self):
        """Run until the shards are served and shared evenly. Return how long the first of those took."""
        started, served_after = self.timeline.now, None
        while True:
            self.timeline.run(0.5)
            waited, shares = self.timeline.now - started, {each: each.served for each in self.living}
            is_served = sorted(itertools.chain(*shares.values())) == [*range(self.settings.shards)]
            served_after = served_after or (waited if is_served else None)
            able = [each for each in shares if not each.is_blind] or [*shares]
            counts = [len(shares[each]) for each in able]
            if is_served and sum(counts) == self.settings.shards and max(counts) - min(counts) <= 1:
                return served_after
            told = {each.name: len(shards) for each, shards in shares.items()}
            self._require(served_after or waited < SERVED_WITHIN, f"not every shard is served: {told}")
            self._require(waited < EVEN_WITHIN, f"the shares are not even: {told}")

    def live_through_faults(self, episodes=3):
        for _ in range(self.size):
            self.start()
        self.settle()
        for _ in range(episodes):
            for _ in range(self.chance.randint(1, 3)):
                self.chance.choice(_FAULTS)(self, self.chance.choice(self.living or [self.start()]))
                self.timeline.run(self.chance.choice([0.1, 2, 9, 14, 20, 40]) * self.chance.uniform(0.8, 1.2))
            self._tell("the faults are over")
            for process in self._processes:
                process.resume()
                process.connection.heal()
            while len(self.living) < self.chance.randint(1, self.size):
                self.start()
            self.settle()

    def _tell(self, what):
        self.story.append(f"{self.timeline.now:7.1f} s: {what}")

    def _require(self, holds, otherwise):
        if not holds:
            self._tell(otherwise)
            self.timeline.errors.append(error := AssertionError(otherwise))
            raise error

    def _crash(self, process):
        self._tell(f"{process.name} crashes")
        process.crash()

    def _crash_all(self, _):
        for process in self.living:
            self._crash(process)

    def _pause(self, process):
        self._tell(f"{process.name} is paused")
        process.pause()

    def _join(self, _):
        if len(self.living) < 16:
            self._tell(f"{self.start().name} starts")

    def _roll_out(self, _):
        for process in self.living:
            self._tell(f"{self.start().name} replaces {process.name}")
            self.timeline.run(self.chance.uniform(0, 3))
            process.stop()

    def _cut_off(self, process):
        self._tell(f"{process.name} is cut off")
        process.connection.lost = 1

    def _lose_shard_requests(self, process):
        self._tell(f"most requests of {process.name} about shards are lost")
        process.connection.lost, process.connection.only_shards = 0.6, True

    def _spoil_network(self, _):
        self._tell("requests are refused, and messages are lost and late")
        for process in self.living:
            connection = process.connection
            connection.refused, connection.lost, connection.late = (
                self.chance.random() / 3 for _ in range(3)
            )

    def _blind(self, process):
        if self.settings.shards > 1:
            process.is_blind = not process.is_blind
            self._tell(f"{process.name} {'loses' if process.is_blind else 'regains'} a watch")


_FAULTS = (
    *(
        Fleet._crash,
        Fleet._crash_all,
        Fleet._pause,
        Fleet._pause,
        Fleet._join,
        Fleet._roll_out,
        Fleet._cut_off,
    ),
    *(Fleet._lose_shard_requests, Fleet._spoil_network, Fleet._spoil_network, Fleet._blind),
)


def simulate(seed):
    """Live through the history of one seed, and return its story. A failure names the seed."""
    fleet = Fleet(seed)
    try:
        fleet.live_through_faults()
    except Exception as error:
        heading = (
            f"Seed {seed} fails, with {fleet.size} replicas and {fleet.settings.shards} shards: {error!r}"
        )
        repeat = f"Repeat it with `python -m tests.simulation.run --first {seed} --seeds 1`."
        raise AssertionError("\n".join([heading, *fleet.story, repeat])) from error
    finally:
        fleet.timeline.close()
    return fleet.story
