"""Prometheus metrics, under controller-runtime's names where the meaning is the same."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kopfstand.runtime.cache import Cache
from kopfstand.runtime.informer import Informer
from kopfstand.status.outcome import Outcome, State

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_RESULTS = ("success", "error", "requeue", "requeue_after")


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, registry=registry)

        def histogram(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(name, text, labels, registry=registry, buckets=_SECONDS)

        self.passes = counter("controller_runtime_reconcile_total", "Passes.", "controller", "result")
        self.errors = counter("controller_runtime_reconcile_errors_total", "Failed passes.", "controller")
        self.time = histogram("controller_runtime_reconcile_time_seconds", "Time in a pass.", "controller")
        self.workers = gauge("controller_runtime_max_concurrent_reconciles", "Workers.", "controller")
        self.depth = gauge("workqueue_depth", "Objects waiting for a worker.", "name", "controller")
        self.wait = histogram("workqueue_queue_duration_seconds", "Time spent waiting.", "name", "controller")
        self.requests = counter("rest_client_requests_total", "API requests.", "code", "method", "host")
        self.leading = gauge("leader_election_master_status", "1 while we hold the Lease.", "name")
        self.writes = counter(
            "kopfstand_status_writes_total", "Status writes, sent or skipped.", "controller", "result"
        )

    def for_controller(self, name: str, depth: Callable[[], float], workers: int) -> "ControllerMetrics":
        self.depth.labels(name, name).set_function(depth)
        self.workers.labels(name).set(workers)
        return ControllerMetrics(self, name)


class ControllerMetrics:
    """Labels are bound once: looking them up would cost more than an idle pass does."""

    def __init__(self, metrics: Metrics, name: str) -> None:
        self._passes = {result: metrics.passes.labels(name, result) for result in _RESULTS}
        self._errors = metrics.errors.labels(name)
        self._time, self._wait = metrics.time.labels(name), metrics.wait.labels(name, name)
        self._sent, self._skipped = (
            metrics.writes.labels(name, "sent"),
            metrics.writes.labels(name, "skipped"),
        )

    def observe(self, outcome: Outcome | None, waited: float, took: float, sent: int, skipped: int) -> None:
        if not outcome or outcome.state is State.READY:
            result = "success"
        elif outcome.state is State.WAITING:
            result = "requeue" if outcome.after is None else "requeue_after"
        else:
            # Stalled is controller-runtime's terminal error, which it counts here too.
            result = "error"
            self._errors.inc()
        self._passes[result].inc()
        self._time.observe(took)
        self._wait.observe(waited)
        if sent:
            self._sent.inc(sent)
        if skipped:
            self._skipped.inc(skipped)


class Census(Collector):
    """Counted when scraped, so that it costs a pass nothing."""

    def __init__(self, handled: Iterable[Cache], informers: Iterable[Informer]) -> None:
        self._handled, self._informers = list(handled), list(informers)

    def collect(self) -> Iterator[Metric]:
        objects = GaugeMetricFamily(
            "kopfstand_objects", "Objects by their Ready condition.", labels=("kind", "ready")
        )
        for cache in self._handled:
            counts = {"True": 0, "False": 0, "Unknown": 0}
            for obj in cache.objects.values():
                counts[obj.ready.status if obj.ready and obj.ready.status in counts else "Unknown"] += 1
            for ready, count in counts.items():
                objects.add_metric((cache.kind.resource, ready), count)
        yield objects
        watches = GaugeMetricFamily(
            "kopfstand_watch_up", "1 while every watch of a kind is healthy.", labels=("kind",)
        )
        down = {informer.cache.kind for informer in self._informers if informer.problem}
        for kind in sorted({informer.cache.kind for informer in self._informers}):
            watches.add_metric((kind.resource,), kind not in down)
        yield watches
