"""The metrics that describe a state. They are computed on each scrape, so they cost a pass nothing."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kopfstand.cache.cache import Cache
from kopfstand.cache.partition import Sync
from kopfstand.controller.controller import Controller
from kopfstand.declarations.operator import Declarations
from kopfstand.model.kinds import Key
from kopfstand.model.snapshot import conditions_in
from kopfstand.runtime.kept import count_kept

# A pass is named in a label only from this age on, which keeps the number of series small.
_SLOW = 5.0
# A handler can make its reasons from data, so the rarer ones share a series.
_MOST_REASONS = 50


class Census(Collector):
    """Counts objects, watches and queues."""

    def __init__(
        self,
        operator: Declarations,
        cache: Cache,
        controllers: Callable[[], Sequence[Controller]],
        clusters: Callable[[], Mapping[Key, bool]] = dict,
    ) -> None:
        """`clusters` says for each Secret with a kubeconfig whether its cluster is up."""
        self._clusters = clusters
        self._cache, self._operator, self._controllers = cache, operator, controllers

    def collect(self) -> Iterator[Metric]:
        """Called by prometheus_client."""
        yield self._objects()
        yield self._stalled()
        yield self._watches()
        yield self._other_clusters()
        yield from self._queues()
        held = sum(each.held_deletions for each in self._controllers())
        kept = count_kept(self._operator, self._cache) + held
        yield GaugeMetricFamily(
            "kopfstand_kept_data", "Data that has outlived its owner, or is held.", value=kept
        )

    def _other_clusters(self) -> Metric:
        text = "1 while another cluster answers, and takes our credentials."
        clusters = GaugeMetricFamily("kopfstand_remote_cluster_up", text, labels=("secret",))
        for secret, is_up in sorted(self._clusters().items()):
            clusters.add_metric(("/".join(secret),), is_up)
        return clusters

    def _objects(self) -> Metric:
        objects = GaugeMetricFamily(
            "kopfstand_objects", "Objects by their Ready condition.", labels=("kind", "ready")
        )
        for kind, store in self._cache.handled.items():
            counts = {"True": 0, "False": 0, "Unknown": 0}
            for obj in store.objects.values():
                counts[obj.ready.status if obj.ready and obj.ready.status in counts else "Unknown"] += 1
            for ready, count in counts.items():
                objects.add_metric((kind.resource, ready), count)
        return objects

    def _stalled(self) -> Metric:
        text = "Objects that are not retried until something changes."
        stalled = GaugeMetricFamily("kopfstand_stalled_objects", text, labels=("kind", "reason"))
        for kind, store in self._cache.handled.items():
            # The search spares us the parsing of nearly all objects.
            suspects = (obj for obj in store.objects.values() if b'"Stalled"' in obj.body)
            reasons = Counter(
                str(condition.get("reason", ""))
                for obj in suspects
                for condition in conditions_in(obj.parse().get("status"))
                if (condition["type"], condition.get("status")) == ("Stalled", "True")
            )
            shown = Counter(dict(reasons.most_common(_MOST_REASONS)))
            if others := reasons.total() - shown.total():
                shown["Other"] += others
            for reason, count in sorted(shown.items()):
                stalled.add_metric((kind.resource, reason), count)
        return stalled

    def _watches(self) -> Metric:
        watches = GaugeMetricFamily(
            "kopfstand_watch_up", "1 while every watch of a kind is healthy.", labels=("kind",)
        )
        down = {store.kind for store in self._cache if any(p.problem for p in store.partitions.values())}
        # An optional kind that the cluster lacks has no watch, and that is nothing to raise an alarm about.
        lacking = {
            s.kind
            for s in self._cache
            if s.is_optional and any(p.sync is Sync.ABSENT for p in s.partitions.values())
        }
        for kind in sorted({store.kind for store in self._cache} - lacking):
            watches.add_metric((kind.resource,), kind not in down)
        return watches

    def _queues(self) -> Iterator[Metric]:
        labels = ("name", "controller")
        depth = GaugeMetricFamily("workqueue_depth", "Objects waiting for a worker.", labels=labels)
        longest = GaugeMetricFamily(
            "workqueue_longest_running_processor_seconds",
            "The age of the oldest running pass.",
            labels=labels,
        )
        slow = GaugeMetricFamily(
            "kopfstand_oldest_pass_seconds",
            "The same, with the object, once that pass is slow.",
            labels=("controller", "object"),
        )
        held = GaugeMetricFamily(
            "kopfstand_held_deletions", "Deletions that wait for a person to decide.", labels=("controller",)
        )
        running = {controller.handler.name: controller for controller in self._controllers()}
        for name in dict.fromkeys(handler.name for handler in self._operator.handlers):
            controller = running.get(name)
            oldest = controller.workers.oldest if controller else None
            depth.add_metric((name, name), len(controller.queue) if controller else 0)
            longest.add_metric((name, name), oldest.age if oldest else 0)
            held.add_metric((name,), controller.held_deletions if controller else 0)
            if oldest and oldest.age >= _SLOW:
                slow.add_metric((name, "/".join(filter(None, oldest.key))), oldest.age)
        yield from (depth, longest, slow, held)
