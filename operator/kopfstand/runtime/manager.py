"""The manager builds one running operator from its parts, starts them, and stops them in the right order."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from kopfstand.cache.cache import Cache
from kopfstand.cache.informers import Informers
from kopfstand.cache.namespaces import serve_namespaces
from kopfstand.cache.partition import Sync
from kopfstand.cache.remote import Connections
from kopfstand.client.api import Api
from kopfstand.client.chain import Link
from kopfstand.client.transport import Transport
from kopfstand.controller.announcements import Announcer
from kopfstand.controller.cause import Cause
from kopfstand.controller.controller import Controller, Observer
from kopfstand.controller.inbox import WakeInbox
from kopfstand.controller.schedule import NextRun
from kopfstand.controller.share import Everything
from kopfstand.declarations.lifespans import Values
from kopfstand.declarations.namespaces import Namespaces
from kopfstand.declarations.operator import Declarations
from kopfstand.declarations.settings import Settings
from kopfstand.effects.calls import CallOptions
from kopfstand.leases.election import Election
from kopfstand.leases.record import kinds_annotation, lease_key, this_replica
from kopfstand.leases.rivals import Rivals
from kopfstand.leases.shards import Shards
from kopfstand.leases.tenure import Tenure
from kopfstand.model.errors import UsageError
from kopfstand.pass_state.result import PassResult
from kopfstand.reconcile.containment import containing_exits
from kopfstand.reconcile.reconciler import Reconciler
from kopfstand.runtime.background import BackgroundTask
from kopfstand.runtime.census import Census
from kopfstand.runtime.health import Health
from kopfstand.runtime.kept import remove_spent_copies
from kopfstand.runtime.leadership import Leadership
from kopfstand.runtime.lifespans import Lifespans
from kopfstand.runtime.supervisor import Failure, Supervisor
from kopfstand.runtime.term import Term
from kopfstand.telemetry.events import Events
from kopfstand.telemetry.metrics import Metrics
from kopfstand.telemetry.outages import OutageLog
from kopfstand.telemetry.probes import serve_probes
from kopfstand.telemetry.traces import Tracing, start_tracing
from kopfstand.webhooks.server import WebhookServer

log = logging.getLogger("kopfstand")

# This is short because a standby is waiting for the Lease meanwhile.
_LAST_EVENTS = 0.4


class Manager:
    """`start` fills the caches and opens the ports, `begin` lets handlers run, and `stop` ends it all."""

    def __init__(
        self,
        operator: Declarations,
        settings: Settings,
        transport: Transport,
        namespaces: Namespaces,
        *,
        using: Values | None = None,
        links: Sequence[Link] = (),
        observers: Sequence[Observer] = (),
        calls: CallOptions = CallOptions(),  # noqa: B008
        on_failure: Callable[[Failure], None] = lambda _: None,
        on_lease_lost: Callable[[], None] = lambda: None,
    ) -> None:
        """`links` see every request last, and `observers` every pass. `using` has stand-ins for lifespans."""
        self._operator, self._settings, self._observers = operator, settings, observers
        self._namespaces, self._calls = namespaces, calls
        self._lifespans = Lifespans(operator.lifespans, using or {}, settings.pass_timeout)
        self._tracing: Tracing | None = None
        self._metrics = Metrics(urlsplit(transport.credentials.server).netloc)
        self._servers = contextlib.AsyncExitStack()
        self._begun = self._stopping = self._timed_out = False
        outages = OutageLog()

        # For watches, the Lease and admission, which every replica has.
        self.api = Api(transport, [self._metrics.count_request, *links])
        self.supervisor = Supervisor(on_failure)
        # Lifespans outlast every other task, since a webhook may use them until its server has stopped.
        self._lifespan_tasks = Supervisor(self.supervisor.fail)
        self.cache = Cache(
            operator,
            settings.label_selector,
            namespaces.is_dynamic,
            settings.shards,
            transport.credentials.namespace,
        )
        self.informers = Informers(self.cache, self.api, settings, outages, self.supervisor.spawn)
        self.connections = Connections(operator, settings, links)
        key = lease_key(operator, settings, transport.credentials.namespace)
        replica = this_replica(self.api, settings, outages)
        rivals = Rivals(replica, key, operator.slug, namespaces)
        annotations = kinds_annotation(self.cache.handled) | rivals.annotation
        self.shards: Shards | None = None
        # This replica's part in the main Lease.
        elector: Election | None = None
        leases: list[Tenure] = []
        if settings.shards > 1:
            self.shards = Shards(replica, key, annotations, self.informers.blind_spots)
            elector = self.shards.membership
            leases = [elector, *self.shards.claims]
        elif settings.leader_election:
            elector = Election(replica, key, annotations, self._cannot_list_its_objects)
            leases = [elector]
        if elector:
            elector.rivals = rivals
        self._elector = elector
        for each in leases:
            self._metrics.leading.labels(each.record.key.name).set_function(functools.partial(_is_held, each))
        # Each of these names its links in the order in which a request meets them. Those of `api` follow.
        fence = [elector.fence] if elector else []
        first_only = [elector.fence_of_first] if self.shards and elector else []
        echo, recheck = self.cache.echo, self.informers.recheck_on_refusal
        # For all that is done on behalf of an object, which only the leader may do.
        self.handler_api = self.api.through(echo, recheck, *fence)
        # For what plain kopf handlers report. With shards, that takes more than being a member.
        self.plain_handler_api = self.api.through(*first_only, echo, recheck, *fence)
        self._events = Events(self.api.through(*fence), operator.name, settings.events)
        self.leadership = Leadership(
            elector, self._make_term, self.informers, self.supervisor, settings, on_lease_lost
        )
        self._health = Health(
            self.cache, self.informers, leases, self.leadership, self.supervisor, settings, self._lifespans
        )
        self.inbox = WakeInbox(self.cache, lambda: self.leadership.controllers)
        self._metrics.registry.register(
            Census(operator, self.cache, lambda: self.leadership.controllers, self.connections.states)
        )

    async def start(self) -> None:
        """Start all that a standby does too. Raises `UsageError` if a port or a certificate is unusable."""
        settings = self._settings
        self._operator.check()
        self._servers.enter_context(containing_exits())
        serve_namespaces(self._namespaces, self.cache.namespaces, self.informers)
        self._operator.wake_listeners.append(self.inbox.post)
        self._servers.callback(self._operator.wake_listeners.remove, self.inbox.post)
        self.supervisor.spawn("the Event sender", self._events.run())
        if settings.webhook_port and (self._operator.webhooks or self._operator.converters):
            server = WebhookServer(
                self._operator,
                self.api,
                settings.webhook_cert_dir,
                self._lifespans.opened,
                self._lifespans.values,
                self._metrics,
            )
            with _naming_port("webhooks", settings.bind_address, settings.webhook_port):
                await server.start(settings.bind_address, settings.webhook_port)
            self._servers.push_async_callback(server.stop)
            self._health.serves_webhooks = True
            self._health.converts = bool(self._operator.converters)
            self.supervisor.spawn("the reload of the webhook's certificate", server.follow_certificate())
        # The probes come last, so a replica that answers them has its webhooks listening.
        if settings.http_port:
            serve = functools.partial(serve_probes, settings.bind_address, settings.http_port)
            with _naming_port("probes", settings.bind_address, settings.http_port):
                probes = await serve(
                    self._health.dead, self.unready, self._health.degraded, self._metrics.exposition
                )
            self._servers.push_async_callback(probes.cleanup)

    def begin(self) -> None:
        """Let handlers run, as soon as this replica leads."""
        if not self._begun:
            self._begun = True
            # Both come after kopf's start-up handlers, in which an author may set up what they need.
            self._tracing = start_tracing(self._operator.name)
            self._lifespan_tasks.spawn("the lifespans", self._lifespans.run())
            self.supervisor.spawn("leader election", self._lead())
            if self.cache.copies:
                tidying = remove_spent_copies(
                    self._operator, self.cache, self.handler_api, lambda: _is_held(self._elector)
                )
                self.supervisor.spawn("the removal of spent copies of records", tidying)

    def unready(self) -> list[str]:
        """Why /readyz fails. It is empty if the replica is ready."""
        problems = self._health.unready()
        return [*problems, "shutting down"] if self._stopping else problems

    def problems(self) -> list[str]:
        """All that keeps the replica from some of its work altogether, whether or not it is ready."""
        return list(dict.fromkeys(self.unready() + self._health.hindered()))

    @property
    def has_cancelled_passes(self) -> bool:
        """Whether any pass was ever cancelled, and so may have left a thread or a task running."""
        return self._timed_out or self.leadership.has_cancelled_passes

    async def stop(self) -> None:
        """Drain the passes, give up the Lease, and close the transport."""
        self._stopping = True
        if self.shards:
            self.shards.membership.is_leaving = True
        all_ended = await self.leadership.finish()
        await self._events.flush(_LAST_EVENTS)
        await self.supervisor.stop()
        if self._elector:
            # While a pass is still running, a standby must not start. The Lease then runs out by itself.
            await self._elector.resign(release=all_ended)
        await self.connections.close()
        await self._servers.aclose()
        await self._lifespans.close()
        await self._lifespan_tasks.stop()
        if self._tracing:
            await self._tracing.flush()
        await self.api.transport.close()

    def _cannot_list_its_objects(self) -> bool:
        states = {part.sync for store in self.cache.handled.values() for part in store.partitions.values()}
        return bool(states) and states <= {Sync.DENIED, Sync.FAILED, Sync.STALE}

    def _note_pass(self, cause: Cause, result: PassResult, upcoming: NextRun | None) -> None:
        self.leadership.forgive(result.handler, result.first.key)
        self._timed_out |= bool(result.outcome and isinstance(result.outcome.error, TimeoutError))

    async def _lead(self) -> None:
        # A replica that cannot open its lifespans must not take the Lease from one that can.
        await self._lifespans.opened.wait()
        await self.leadership.run()

    def _make_term(self, held_back: Mapping[str, float]) -> Term:
        operator, settings, post = self._operator, self._settings, self._events.record
        values, tracing = self._lifespans.values, self._tracing
        api = self.handler_api.through(tracing.trace_request) if tracing else self.handler_api
        call_links = [self._metrics.count_call, *self._calls.links]
        if tracing:
            call_links.insert(0, tracing.trace_call)
        calls = self._calls._replace(links=call_links)
        controllers = [
            Controller(
                Reconciler(
                    operator, handler, api, self.cache, post, settings, values, calls, self.connections
                ),
                self.cache,
                settings,
                Announcer(handler, post),
                self._metrics,
                share=self.shards or Everything(lambda: _is_held(self._elector)),
                held_back=held_back,
                observers=[self._note_pass, *self._observers],
                tracing=tracing,
            )
            for handler in operator.handlers
        ]
        background = [BackgroundTask(task, api, values) for task in operator.background]
        return Term(controllers, background, self.supervisor, self.shards, self.informers)


def _is_held(lease: Tenure | None) -> bool:
    return not lease or lease.is_held


@contextlib.contextmanager
def _naming_port(what: str, address: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot serve {what} on {address}:{port}: {error.strerror}") from None
