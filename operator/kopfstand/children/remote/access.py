"""From a Secret to a site: connecting, reading through watches, and keeping that cluster's faults to itself.

What its server answers is logged, and never put into an error, since errors end up in the status. A pass that
has waited for it for a moment gives up its worker, and goes on beside the others.
"""

import asyncio
import base64
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

from kopfstand.cache.cache import Cache
from kopfstand.cache.partition import Sync
from kopfstand.cache.queries import Interest, Query, StateQuery, Tracker
from kopfstand.cache.remote import Connections, RemoteWatch, Use, User, Wanted
from kopfstand.children.objects.site import Site, cluster_called
from kopfstand.client import chain
from kopfstand.client.api import Api
from kopfstand.client.chain import Link, Request, Response, Send
from kopfstand.client.errors import ApiError, Conflict, Forbidden, LoginError, NotFound, TooMuch, is_outage
from kopfstand.client.redaction import withheld
from kopfstand.declarations.only import Narrowing
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import Key, Kind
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
    """The connections of one pass. `step_aside` gives its worker to the next object."""

    def __init__(
        self,
        scene: Scene,
        reads: Reads,
        cache: Cache,
        connections: Connections,
        links: Sequence[Link],
        step_aside: Callable[[], None],
    ) -> None:
        """Each request passes `links`."""
        self._scene, self._reads, self._cache, self._connections = scene, reads, cache, connections
        self._links, self._step_aside, self._patience = links, step_aside, _PATIENCE
        self._user = User(scene.handler, scene.owner.seen.uid)
        self._asked: set[Key] = set()
        self._uses: set[Use] = set()

    async def site_of(self, secret: Key, key: str | None) -> Site:
        """The cluster that a Secret leads to. Raises `NoKubeconfig`."""
        scene = self._scene
        assert scene.api
        self._asked.add(secret)
        try:
            use = await self._connections.connect(self._user, secret, await self._kubeconfig(secret, key))
        except LoginError as error:
            message = f"The kubeconfig in the Secret {secret.name} cannot be used: {error}."
            raise NoKubeconfig("KubeconfigInvalid", message) from None
        self._uses.add(use)
        api = use.connection.api.through(*self._links, self._fence, *[chain.dry_run] * scene.is_dry_run)
        guard = functools.partial(self._guard, secret.name)
        reads = _RemoteReads(self._reads, api, use, functools.partial(self._watch, use), guard, scene)
        has_children = scene.handler.remote.owns or scene.recorder.current.clusters
        hub = await self._connections.hub(scene.api) if has_children else ""
        return Site(api, reads, scene.handler.remote, secret.name, hub, use.connection.server, guard)

    def for_client(self, site: Site) -> Api | None:
        """The view on a cluster through which a handler makes requests of its own."""

        async def link(request: Request, send: Send) -> Response:
            with self._guard(site.name, ends_pass=False):
                return await send(request)

        return site.api and site.api.through(link, self._scene.journal.record_own_write)

    def finish(self, is_complete: bool) -> None:
        """Let go of what this pass has not used. One that has ended early may not have come to all of it."""
        earlier = () if is_complete else self._connections.uses_of(self._user)
        kept = self._uses.union(use for use in earlier if use.secret not in self._asked)
        self._connections.keep_only(self._user, kept)

    async def _kubeconfig(self, secret: Key, key: str | None) -> bytes:
        if stand_in := self._connections.stand_in:
            return await stand_in(secret.name)
        if not self._cache.kubeconfigs:
            raise NoKubeconfig("KubeconfigMissing", "This release of the operator declares no Remote kind.")
        if not (found := await self._reads.kubeconfig_secret(secret)):
            raise NoKubeconfig("KubeconfigMissing", f"The Secret {secret.name} does not exist.")
        data, keys = found.parse().get("data") or {}, [key] if key else _USUAL_KEYS
        if not (text := next(filter(None, map(data.get, keys)), None)):
            raise NoKubeconfig(
                "KubeconfigMissing", f"The Secret {secret.name} has no key {' or '.join(keys)}."
            )
        return base64.b64decode(text)

    def _watch(self, connected: Use, wanted: Wanted) -> RemoteWatch:
        self._uses.add(use := connected._replace(wanted=wanted))
        return self._connections.watch(self._user, use)

    async def _fence(self, request: Request, send: Send) -> Response:
        if request.is_write:
            self._scene.calls.require_lease("Another cluster")
        return await send(request)

    @contextlib.contextmanager
    def _guard(self, secret: str, ends_pass: bool = True) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        started, timer = loop.time(), loop.call_later(max(self._patience, 0), self._step_aside)
        try:
            yield
        except ApiError as error:
            if not isinstance(error, NotFound | Conflict) and not error._is_withheld:
                self._scene.journal.log.warning(
                    "A request to %s failed: %.2000s", cluster_called(secret), error
                )
            if ends_pass and (is_outage(error) or error.code == 401):
                raise _out_of_reach(error, secret, self._scene.journal) from None
            raise withheld(error, cluster_called(secret)) from None
        finally:
            timer.cancel()
            self._patience -= loop.time() - started


def _out_of_reach(error: ApiError, secret: str, journal: Journal) -> NotReady:
    """The verdict on a cluster that we cannot use. A handler that catches it may be leaving children out."""
    reason = _REASONS.get(type(error), "ClusterUnreachable")
    text = str(withheld(error, cluster_called(secret)))
    journal.unknowns.append(f"{cluster_called(secret)} is out of reach")
    journal.unsettled[secret, None] = reason, text[0].upper() + text[1:]
    return NotReady(*journal.unsettled[secret, None])


class _RemoteReads(Reads):
    """Each kind is watched in each namespace from its first use, since credentials may cover only one."""

    def __init__(
        self,
        at_home: Reads,
        api: Api,
        use: Use,
        watch: Callable[[Wanted], RemoteWatch],
        guard: Callable[[], contextlib.AbstractContextManager[None]],
        scene: Scene,
    ) -> None:
        super().__init__(
            scene.handler, scene.owner.seen.key, scene.journal, at_home._cache, api, at_home._track
        )
        self._kinds, self._bodies, self._name = scene.handler.remote, use.connection.bodies, use.secret.name
        self._at_home, self._watch, self._guard = at_home, watch, guard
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
            raise NotReady(
                "KindNotInstalled",
                f"{tracker.store.kind.name} is not served by {cluster_called(self._name)}.",
            )
        if watch.partition.sync is not Sync.CURRENT:
            cls, code = watch.informer.last_error
            raise _out_of_reach(cls("", code=code), self._name, self._journal)
