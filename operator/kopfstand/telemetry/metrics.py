"""Prometheus metrics that count what happens, under controller-runtime's names where the meaning is the same.

Metrics that describe a state, such as the depth of a queue, are computed on a scrape by the runtime's census.
"""

import functools
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, get_args

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from kopfstand.client.chain import Request, Response, Send
from kopfstand.client.errors import ApiError
from kopfstand.model.calls import Call
from kopfstand.status.outcome import Outcome, State

log = logging.getLogger("kopfstand")

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_Result = Literal["success", "error", "requeue", "requeue_after"]


class _Collected(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


class Metrics:
    """One operator's registry. `host` is the API server's, which labels its requests."""

    def __init__(self, host: str = "") -> None:
        registry = self.registry = CollectorRegistry()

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
        self.wait = histogram("workqueue_queue_duration_seconds", "Time spent waiting.", "name", "controller")
        requests = counter("rest_client_requests_total", "API requests.", "code", "method", "host")
        self.leading = gauge("leader_election_master_status", "1 while we hold the Lease.", "name")
        self.writes = counter(
            "kopfstand_status_writes_total", "Status writes, sent or skipped.", "controller", "result"
        )
        self._calls = counter(
            "kopfstand_external_calls_total", "Calls to the outside.", "type", "method", "result"
        )
        self._call_time = histogram(
            "kopfstand_external_call_seconds", "Time in such a call.", "type", "method"
        )
        self._reviews = counter(
            "controller_runtime_webhook_requests_total", "Calls of a webhook.", "webhook", "code"
        )
        self._review_time = histogram("controller_runtime_webhook_latency_seconds", "Time in one.", "webhook")
        self._requests = functools.cache(
            lambda code, method: requests.labels(code or "<error>", method, host)
        )

    def exposition(self) -> bytes:
        """The page for Prometheus, with our metrics and those of the default registry."""
        families = {family.name: family for family in self.registry.collect()}
        try:
            for family in REGISTRY.collect():
                families.setdefault(family.name, family)
        except Exception:
            log.exception("A collector in prometheus_client's default registry failed.")
        return generate_latest(_Collected(families.values()))

    async def count_request(self, request: Request, send: Send) -> Response:
        """The link that counts each request by its answer."""
        try:
            response = await send(request)
        except ApiError as error:
            self._requests(error.code, request.method).inc()
            raise
        self._requests(response.code, request.method).inc()
        return response

    def expect_webhook(self, path: str) -> None:
        """Start a webhook's series at zero, so that its first call shows in a rate."""
        self._reviews.labels(path, 200)
        self._review_time.labels(path)

    def count_review(self, path: str, code: int, took: float) -> None:
        """Count one call of a webhook. A denial is an answer like any other, so its code is 200."""
        self._reviews.labels(path, code).inc()
        self._review_time.labels(path).observe(took)

    async def count_call(self, call: Call, proceed: Callable[[], Awaitable[Any]]) -> Any:
        """The link that counts and times each call to the outside."""
        # Workflows can be named after data, which would make a series for each name.
        type = call.type if call.fields else "workflow"
        started, result = time.perf_counter(), "error"
        try:
            found, result = await proceed(), "success"
            return found
        finally:
            self._calls.labels(type, call.method, result).inc()
            self._call_time.labels(type, call.method).observe(time.perf_counter() - started)


class PassMetrics:
    """One handler's metrics. Labels are bound once, as looking them up would cost more than an idle pass."""

    def __init__(self, metrics: Metrics, name: str, workers: int) -> None:
        metrics.workers.labels(name).set(workers)
        self._passes = {result: metrics.passes.labels(name, result) for result in get_args(_Result)}
        self._errors = metrics.errors.labels(name)
        self._time, self._wait = metrics.time.labels(name), metrics.wait.labels(name, name)
        self._sent = metrics.writes.labels(name, "sent")
        self._skipped = metrics.writes.labels(name, "skipped")

    def observe(self, outcome: Outcome | None, waited: float, took: float, sent: int, skipped: int) -> None:
        """Count one pass, with the status writes that it sent and skipped."""
        result = _result_of(outcome)
        self._passes[result].inc()
        if result == "error":
            self._errors.inc()
        self._time.observe(took)
        self._wait.observe(waited)
        if sent:
            self._sent.inc(sent)
        if skipped:
            self._skipped.inc(skipped)


def _result_of(outcome: Outcome | None) -> _Result:
    if not outcome or not outcome.state.is_failure:
        return "success"
    if outcome.state is State.WAITING:
        return "requeue" if outcome.after is None else "requeue_after"
    # Stalled is controller-runtime's terminal error, which it counts here too.
    return "error"
