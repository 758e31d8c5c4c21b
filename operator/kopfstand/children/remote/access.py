"""From a Secret to a site: connecting, reading through watches, and keeping that cluster's faults to itself.

What its server answers is logged, and never put into an error, since errors end up in the status. A pass that
has waited for it for a moment gives up its worker, and goes on beside the others.
"""

import asyncio
import base64
import contextlib
import functools
from collections.abc import Callable, Iterator

from kopfstand.cache.partition import Sync
from kopfstand.cache.queries import Interest, Query, StateQuery, Tracker
from kopfstand.cache.remote import RemoteWatch, Wanted
from kopfstand.children.objects.site import Site
from kopfstand.client.chain import Request, Response, Send
from kopfstand.client.client import Client
from kopfstand.client.errors import ApiError, Conflict, Forbidden, LoginError, NotFound, TooMuch, is_outage
from kopfstand.client.redaction import withheld
from kopfstand.decide.objects import refusals
from kopfstand.decide.objects.parent import cluster_called
from kopfstand.decide.problems import Problem, Trouble
from kopfstand.declarations.only import Narrowing
from kopfstand.effects.protocol import Connected
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import CONFIG_MAP, Key, Kind
from kopfstand.model.names import DNS_LABEL, OPERATOR_LABEL
from kopfstand.model.selector import selector_of
from kopfstand.pass_state.journal import Journal
from kopfstand.pass_state.reads import Reads
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import NotReady

_USUAL_KEYS = "kubeconfig", "value"
# For how many seconds in all a pass holds its worker while it waits for other clusters.
_PATIENCE = 0.05
_REASONS: dict[type[ApiError], str] = {Forbidden: "ClusterRefused", TooMuch: "ClusterTooLarge"}


class NoKubeconfig(NotReady):
    """The Secret is missing, or holds nothing that we may use."""


class Access:
    """The way from one pass to other clusters."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._patience = scene, _PATIENCE

    async def site_of(self, secret: Key, key: str | None) -> Site:
        """The cluster that a Secret leads to. Raises `NoKubeconfig`."""
        scene = self._scene
        has_children = bool(scene.handler.remote.owns or scene.recorder.current.clusters)
        try:
            there = await scene.effects.connect(secret, lambda: self._kubeconfig(secret, key), has_children)
        except LoginError as error:
            message = f"The kubeconfig in the Secret {secret.name} cannot be used: {error}."
            raise NoKubeconfig("KubeconfigInvalid", message) from None
        guard = functools.partial(self._guard, secret.name)
        reads = _RemoteReads(scene, there, secret.name, guard)
        return Site(scene, there.effects, reads, secret.name, there.hub, there.via, guard)

    def client_of(self, site: Site) -> Client:
        """The client through which a handler makes requests of its own to a cluster."""

        async def link(request: Request, send: Send) -> Response:
            with self._guard(site.name, ends_pass=False):
                return await send(request)

        return site.effects.client(link)

    async def _kubeconfig(self, secret: Key, key: str | None) -> bytes:
        if not self._scene.cache.kubeconfigs:
            raise NoKubeconfig("KubeconfigMissing", "This release of the operator declares no Remote kind.")
        if not (found := await self._scene.reads.kubeconfig_secret(secret)):
            last = self._scene.memory.kubeconfigs.get(secret)
            if last and await self._is_namespace_going(secret):
                return last
            raise NoKubeconfig("KubeconfigMissing", f"The Secret {secret.name} does not exist.")
        data, keys = found.parse().get("data") or {}, [key] if key else _USUAL_KEYS
        if not (text := next(filter(None, map(data.get, keys)), None)):
            message = f"The Secret {secret.name} has no key {' or '.join(keys)}."
            raise NoKubeconfig("KubeconfigMissing", message)
        kubeconfig, memory = base64.b64decode(text), self._scene.memory
        if self._scene.handler.remote.owns and memory.kubeconfigs.get(secret) != kubeconfig:
            self._scene.memory = memory._replace(kubeconfigs={**memory.kubeconfigs, secret: kubeconfig})
        return kubeconfig

    async def _is_namespace_going(self, secret: Key) -> bool:
        """Whether the Secret has gone with the owner's namespace, and was not withdrawn by a person."""
        try:
            if self._scene.owner.seen.deleting:
                await self._scene.effects.preview("create", CONFIG_MAP, secret, CONFIG_MAP.stub(secret))
        except ApiError as error:
            return refusals.is_namespace_terminating(error)
        return False

    @contextlib.contextmanager
    def _guard(self, secret: str, ends_pass: bool = True) -> Iterator[None]:
        loop, cluster = asyncio.get_running_loop(), cluster_called(secret)
        started = loop.time()
        timer = loop.call_later(max(self._patience, 0), self._scene.supervision.step_aside)
        try:
            yield
        except ApiError as error:
            if not isinstance(error, NotFound | Conflict) and not error._is_withheld:
                self._scene.journal.log.warning("A request to %s failed: %.2000s", cluster, error)
            if ends_pass and (is_outage(error) or error.code == 401):
                raise _out_of_reach(error, secret, self._scene.journal) from None
            raise withheld(error, cluster) from None
        finally:
            timer.cancel()
            self._patience -= loop.time() - started


def _out_of_reach(error: ApiError, secret: str, journal: Journal) -> NotReady:
    """The verdict on a cluster that we cannot use. A handler that catches it may be leaving children out."""
    reason = _REASONS.get(type(error), "ClusterUnreachable")
    text = str(withheld(error, cluster_called(secret)))
    message, gap = text[0].upper() + text[1:], f"{cluster_called(secret)} is out of reach"
    journal.problems.append(Problem(Trouble.FAILED, reason, message, gap=gap))
    return NotReady(reason, message)


class _RemoteReads(Reads):
    """Each kind is watched in each namespace from its first use, since credentials may cover only one."""

    def __init__(
        self,
        scene: Scene,
        there: Connected,
        name: str,
        guard: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        super().__init__(
            scene.handler, scene.owner.seen.key, scene.journal, scene.cache, there.effects, lambda _: None
        )
        self._kinds, self._bodies, self._name = scene.handler.remote, there.bodies, name
        self._at_home, self._watch, self._guard = scene.reads, there.watch, guard
        self._ours = Narrowing(selector_of({OPERATOR_LABEL: scene.operator.slug}))
        self._watches: dict[Tracker, RemoteWatch] = {}

    def _depend(self, tracker: Tracker, query: Query | StateQuery) -> None:
        self._at_home._depend(tracker, query)

    def _tracker_for(self, kind: Kind, namespace: str | None) -> Tracker:
        if kind not in self._kinds.reads:
            return self._owned(kind, namespace or "")
        is_guessed = self._kinds.reads[kind] is dict
        return self._watched(Wanted(kind, self._kinds.narrowings[kind], namespace or "", False, is_guessed))

    def _owned(self, kind: Kind, namespace: str) -> Tracker:
        return self._watched(Wanted(kind, self._ours, namespace, True, self._kinds.owns[kind] is dict))

    def _watched(self, wanted: Wanted) -> Tracker:
        if wanted.namespace and not DNS_LABEL.fullmatch(wanted.namespace):
            raise UsageError(f"{wanted.namespace!r:.80} cannot name a namespace")
        watch = self._watch(wanted)
        self._watches[watch.tracker] = watch
        return watch.tracker

    def _why_invalid(self, kind: Kind, problem: object) -> str:
        self._journal.log.warning("In %s: %s", cluster_called(self._name), problem)
        return f"a {kind.name} in {cluster_called(self._name)} cannot be read: see the operator's log"

    async def _require_list(self, tracker: Tracker, namespace: str | None) -> None:
        watch = self._watches[tracker]
        with self._guard():
            await watch.settled()
        # Even if all is well, since the owner must say so when this watch breaks.
        self._depend(tracker, StateQuery(None, Interest.RECOVERY))
        if watch.partition.sync is Sync.ABSENT:
            message = f"{tracker.store.kind.name} is not served by {cluster_called(self._name)}."
            raise NotReady("KindNotInstalled", message)
        if watch.partition.sync is not Sync.CURRENT:
            cls, code = watch.informer.last_error
            raise _out_of_reach(cls("", code=code), self._name, self._journal)
