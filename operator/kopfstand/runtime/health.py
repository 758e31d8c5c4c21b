"""What the probes say. Each function lists what is wrong, and an empty list is good news."""

from collections.abc import Iterator, Sequence

from kopfstand.cache.cache import Cache
from kopfstand.cache.informers import Informers
from kopfstand.cache.partition import Sync
from kopfstand.cache.store import Store
from kopfstand.declarations.settings import Settings
from kopfstand.leases.tenure import Tenure
from kopfstand.runtime.leadership import Leadership
from kopfstand.runtime.lifespans import Lifespans
from kopfstand.runtime.supervisor import Supervisor


class Health:
    """Judges one replica by the state of its parts."""

    def __init__(
        self,
        cache: Cache,
        informers: Informers,
        leases: Sequence[Tenure],
        leadership: Leadership,
        supervisor: Supervisor,
        settings: Settings,
        lifespans: Lifespans,
    ) -> None:
        self._lifespans = lifespans
        self.serves_webhooks = self.converts = False
        self._cache, self._informers, self._leases = cache, informers, leases
        self._leadership, self._supervisor, self._settings = leadership, supervisor, settings

    def dead(self) -> list[str]:
        """What only a restart can mend. An outage is not among it."""
        problems = [failure.reason] if (failure := self._supervisor.failure) else []
        problems += [
            f"the watch of {informer.subject} is stuck" for informer in self._informers if informer.stuck
        ]
        return problems + [
            f"every worker of {controller.handler.name} is held by a pass that ignores its timeout"
            for controller in self._leadership.controllers
            if controller.workers.all_older_than(2 * self._settings.pass_timeout + 60)
        ]

    def unready(self) -> list[str]:
        """What should take this replica out of service.

        Readiness decides where the API server's calls go. A replica that serves webhooks therefore stays
        ready while it can answer them, whatever is wrong with its watches.
        """
        problems = self.dead()
        # A lifespan may itself be waiting for a conversion, which needs a ready replica.
        if self._lifespans.problem and not self.converts:
            problems.append(self._lifespans.problem)
        return problems if self.serves_webhooks else problems + self.hindered()

    def hindered(self) -> list[str]:
        """What keeps it from all of some work: the Lease, or a kind that it needs and can watch nowhere."""
        problems = list(self._watch_problems(total=True))
        if self._lifespans.problem and self.converts:
            problems.append(self._lifespans.problem)
        if problem := next(filter(None, (lease.record.problem for lease in self._leases)), None):
            problems.append(f"the Lease: {problem}")
        return problems

    def degraded(self) -> list[str]:
        """What is wrong and leaves it ready, such as one namespace that is denied."""
        return [*(self.hindered() if self.serves_webhooks else ()), *self._watch_problems(total=False)]

    def _watch_problems(self, total: bool) -> Iterator[str]:
        lost = {store for store in self._cache if self._is_lost(store)}
        for informer in self._informers:
            if informer.partition.problem and (informer.store in lost) == total:
                yield f"{informer.subject}: {informer.partition.problem}"

    def _is_lost(self, store: Store) -> bool:
        return all(
            p.problem and not (store.is_optional and p.sync is Sync.ABSENT) for p in store.partitions.values()
        )
