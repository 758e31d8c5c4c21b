"""Putting a pass together from its parts, and its result from what they recorded."""

import time
from collections.abc import Callable, Sequence

from kopfstand.cache.cache import Cache
from kopfstand.cache.queries import Dependency
from kopfstand.cache.remote import Connections, User
from kopfstand.children.objects.home import ClusterHome
from kopfstand.children.objects.site import Site
from kopfstand.children.outside.home import OutsideHome
from kopfstand.children.remote.access import Access
from kopfstand.children.remote.homes import RemoteHomes
from kopfstand.client.api import Api
from kopfstand.client.chain import Link
from kopfstand.client.client import client_on
from kopfstand.declarations.lifespans import Values
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.declarations.settings import Settings
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.calls import CallOptions, Calls
from kopfstand.pass_state.journal import Journal
from kopfstand.pass_state.owner import Owner, is_orphaning
from kopfstand.pass_state.reads import Reads
from kopfstand.pass_state.recorder import Recorder
from kopfstand.pass_state.result import PassResult
from kopfstand.pass_state.scene import Scene
from kopfstand.pass_state.status import PassStatus
from kopfstand.reconcile.passes import Pass
from kopfstand.status.reporter import StatusReporter, forget_object, our_part
from kopfstand.telemetry.events import Event


class Reconciler:
    """Runs the passes of one handler. It does not know when or why: that is the controller's job."""

    def __init__(
        self,
        operator: Declarations,
        handler: Handler,
        api: Api,
        cache: Cache,
        post: Callable[[Event], None],
        settings: Settings,
        values: Values,
        calls: CallOptions = CallOptions(),  # noqa: B008
        connections: Connections | None = None,
    ) -> None:
        """`post` sends an Event, `values` are for `ctx.use`, and `connections` lead to other clusters."""
        self._connections = connections or Connections(operator, settings)
        self._orphaning: set[str] = set()
        self._values, self._calls = values, calls
        self.operator, self.handler = operator, handler
        self._api, self._cache, self._post, self._settings = api, cache, post, settings
        self._store = cache.handled[handler.kind]
        self._writer = operator.writer_of(handler)
        self._reporter = StatusReporter(
            client_on(api), handler.field_manager, migrate_from=operator.legacy_of(handler)
        )

    async def run(
        self,
        obj: Snapshot,
        *,
        prompted: bool = False,
        track: Callable[[Dependency], None] = lambda _: None,
        is_ending: Callable[[], bool] = lambda: False,
        fences: Sequence[Link] = (),
        may_work: Callable[[], bool] = lambda: True,
        step_aside: Callable[[], None] = lambda: None,
    ) -> PassResult:
        """Run one pass. `track` hears of each read before it is answered, and each request meets `fences`.

        `may_work` is asked before each call that changes something outside the cluster, and `step_aside` is
        called if the pass has to wait for another cluster.
        """
        operator, handler, started = self.operator, self.handler, time.perf_counter()
        owner = Owner(self._store, obj, obj.uid in self._orphaning)
        journal = Journal(handler, obj, self._post, self._api.dry_run)
        api = self._api.through(journal.record_write, *fences)
        reads = Reads(handler, obj.key, journal, self._cache, api, track)
        recorder = Recorder(owner, journal, api, operator.finalizer)
        calls, protect_data = Calls(self._calls, may_work), bool(self._settings.protect_data)
        scene = Scene(operator, handler, owner, journal, api, protect_data, recorder, calls, self._values)
        access = Access(scene, reads, self._cache, self._connections, [journal.record_write], step_aside)
        current = Pass(
            scene,
            home=ClusterHome(scene, Site(api, reads, handler.here), self._cache),
            outside=OutsideHome(scene),
            remote=RemoteHomes(scene, access, self._cache),
            status=PassStatus(self._writer, owner, journal, self._reporter, api, prompted),
            timeout=self._settings.pass_timeout,
            is_ending=is_ending,
        )
        try:
            outcome = await current.run()
        finally:
            calls.is_closed = True
            journal.close()
            reads.close()
        access.finish(is_complete=not outcome or outcome.state.is_complete)
        return PassResult(
            handler,
            first=obj,
            latest=owner.latest,
            outcome=outcome,
            run_again=journal.run_again_in(),
            child_failed=bool(journal.unsettled),
            seconds=time.perf_counter() - started,
            writes=tuple(journal.writes),
            children=tuple(journal.children.values()),
            events=tuple(journal.events),
            reads=frozenset(reads.dependencies),
            echoes=frozenset(journal.echoes),
            statuses_sent=journal.statuses_sent,
            statuses_skipped=journal.statuses_skipped,
            held=tuple(journal.held.values()),
            let_go=journal.is_letting_go,
            externals=tuple(journal.externals),
            step=journal.step,
            awaits_outside=journal.awaits_outside,
            refinalized=journal.refinalized,
            own_writes=tuple(journal.own_writes),
        )

    def our_part(self, obj: Snapshot) -> Json:
        """The part of an object's status that this handler is responsible for."""
        return our_part(self._reporter, self.handler.kind, obj)

    def forget(self, uid: str) -> None:
        """Drop what is remembered of an object that is gone."""
        forget_object(self._reporter, uid)
        self._orphaning.discard(uid)
        self._connections.keep_only(User(self.handler, uid))

    def notice(self, obj: Snapshot) -> None:
        """Take note of a version that may be gone again before a pass sees it."""
        if is_orphaning(obj):
            self._orphaning.add(obj.uid)

    def close(self) -> None:
        """Let go of the other clusters that this handler's passes have used."""
        self._connections.release(self.handler)
