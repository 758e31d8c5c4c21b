"""An operator inside the test's own process."""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from kopfstand.cache.informer import Informer
from kopfstand.cache.partition import Sync
from kopfstand.cache.remote import StandIn
from kopfstand.client.chain import Link, Request, Response, Send
from kopfstand.client.credentials import Credentials
from kopfstand.client.errors import Forbidden, NoSuchKind, Unavailable
from kopfstand.client.transport import Transport
from kopfstand.controller.cause import Cause, Trigger
from kopfstand.controller.schedule import NextRun
from kopfstand.declarations.lifespans import Values
from kopfstand.declarations.namespaces import Namespaces
from kopfstand.declarations.operator import Declarations
from kopfstand.declarations.settings import Settings
from kopfstand.effects.calls import CallOptions
from kopfstand.model.kinds import EVENT, LEASE, Key, Kind, key_of
from kopfstand.pass_state.result import PassResult
from kopfstand.runtime.manager import Manager
from kopfstand.runtime.threads import provide_threads
from kopfstand.status.outcome import State
from kopfstand.testing.waiting import until


class Running:
    """Can be stopped and started again. Each request passes `links`, which is how a test injects faults."""

    def __init__(
        self,
        declared: Declarations,
        settings: Settings,
        kubeconfig: Path,
        namespaces: Sequence[str],
        links: Sequence[Link] = (),
        using: Values | None = None,
    ) -> None:
        self.declared, self.kubeconfig = declared, kubeconfig
        # Each write that was sent, but for Events and the Lease.
        self.writes: list[str] = []
        self.manager: Manager | None = None
        self._settings, self._namespaces = settings, namespaces
        # A change to these takes effect at the next start.
        self.links = list(links)
        # By object, the field managers whose handlers will run on it again by a timer or a retry.
        self.due: dict[tuple[Kind, Key], set[str]] = {}
        self.calls = CallOptions()
        # The objects whose last pass waits for an outside resource to show or to go.
        self.awaiting_outside: set[tuple[Kind, Key]] = set()
        # The objects on which a pass has ever ended with an outcome.
        self.handled: set[tuple[Kind, Key]] = set()
        self._using = using
        # Each of these is called with the result of every pass.
        self.listeners: list[Callable[[PassResult], None]] = []
        # Counts the passes that were more than an idle tick of a timer.
        self._passes = 0
        # By object and field manager, the class of the error that has failed the last pass.
        self.exceptions: dict[tuple[Kind, Key], dict[str, type[BaseException]]] = {}
        # Given the name of a Secret, returns the kubeconfig to use in place of its own.
        self.kubeconfigs: StandIn | None = None
        # For each object and field manager, what its last pass ran into.
        self._errors: dict[tuple[Kind, Key], dict[str, str]] = {}

    async def start(self) -> None:
        """Start the operator, and wait until it is ready."""
        __tracebackhide__ = True
        credentials = Credentials(self.kubeconfig)
        await credentials.refresh()
        transport = Transport(credentials, self._settings.request_timeout, f"kopfstand/{self.declared.slug}")
        self._errors.clear()
        self.exceptions.clear()
        self.due.clear()
        self.awaiting_outside.clear()
        manager = self.manager = Manager(
            self.declared,
            self._settings,
            transport,
            Namespaces.of(self._namespaces, self._settings.namespace_selector),
            using=self._using,
            links=[self._record_write, *self.links],
            observers=[self._record_pass],
            calls=self.calls,
        )
        manager.connections.stand_in = self.kubeconfigs
        provide_threads(self.declared, self._settings)
        await manager.start()
        manager.begin()

        def problems() -> list[str]:
            listing = [i.subject for i in manager.informers if i.partition.sync is Sync.LISTING]
            return manager.problems() or listing

        await until(lambda: not problems(), lambda: f"the operator is not ready: {problems()}")

    async def stop(self) -> None:
        """Stop the operator, and fail the test if it had failed."""
        manager, self.manager = self.manager, None
        if manager:
            await manager.stop()
            assert not manager.supervisor.failure, manager.supervisor.failure.reason

    async def idle(self, timeout: float) -> None:
        """Wait until every cache equals the server, and no pass is queued or running."""
        __tracebackhide__ = True
        manager = self.manager
        assert manager, "the operator is stopped"

        def busy() -> list[str]:
            if not (term := manager.leadership.term):
                return ["it does not lead"]
            if term.balancer and not term.balancer.is_balanced:
                return ["it does not hold its share of the shards"]
            if manager.inbox.busy:
                return ["app.wake"]
            return [
                controller.handler.name for controller in manager.leadership.controllers if controller.busy
            ]

        async def settled() -> bool:
            passes = self._passes
            if busy():
                return False
            for informer in [*manager.informers, *manager.connections.informers()]:
                if not await _is_caught_up(informer):
                    return False
            # A pass that ran meanwhile may have changed what was compared before it.
            return not busy() and passes == self._passes

        await until(
            settled, lambda: f"the operator does not come to rest: {busy()} {self.writes[-5:]}", timeout
        )

    def wake(self, kind: Kind, key: Key) -> None:
        """Give an object another pass, as a timer would."""
        for controller in self.manager.leadership.controllers if self.manager else ():
            if controller.handler.kind == kind:
                controller.queue.add(key, Cause(Trigger.TIMER))

    def errors_of(self, kind: Kind, key: Key) -> str:
        """What the last pass of each handler ran into. A status would show only an exception's type."""
        lines = [*self._errors.get((kind, key), {}).values()]
        return "\n".join(lines + (self.manager.problems() if self.manager else ["the operator is stopped"]))

    async def _record_write(self, request: Request, send: Send) -> Response:
        if request.changes_an_object and request.kind not in (EVENT, LEASE):
            self.writes.append(f"{request.method} {request.path}")
        return await send(request)

    def _record_pass(self, cause: Cause, result: PassResult, upcoming: NextRun | None) -> None:
        handler, outcome = result.handler, result.outcome
        if result.writes or cause.trigger not in (Trigger.TIMER, Trigger.RETRY):
            self._passes += 1
        for listener in self.listeners:
            listener(result)
        identity = handler.kind, result.first.key
        if outcome:
            self.handled.add(identity)
        if not handler.is_report:
            if result.awaits_outside:
                self.awaiting_outside.add(identity)
            elif not handler.part:
                self.awaiting_outside.discard(identity)
        manager = handler.status_manager
        due = self.due.pop(identity, set()) - {manager}
        if upcoming:
            due.add(manager)
        if due:
            self.due[identity] = due
        errors, exceptions = self._errors.setdefault(identity, {}), self.exceptions.setdefault(identity, {})
        errors.pop(manager, None)
        exceptions.pop(manager, None)
        if outcome and outcome.error:
            exceptions[manager] = type(outcome.error)
        if outcome and outcome.state is not State.READY:
            detail = (
                "".join(traceback.format_exception(outcome.raised)) if outcome.raised else outcome.message
            )
            errors[manager] = f"{manager} ended with {outcome.reason}: {detail}"


async def _is_caught_up(informer: Informer) -> bool:
    store, partition = informer.store, informer.partition
    if informer.is_remote and informer.broken_for > 0:
        return True
    if partition.sync is Sync.LISTING:
        return False
    try:
        listed = {
            key_of(item): int(item["metadata"]["resourceVersion"])
            async for item in informer.api.items(informer.scope._replace(metadata_only=True))
        }
    except (Forbidden, NoSuchKind):
        # There is nothing to catch up with, once the informer has found that out too.
        return bool(partition.problem)
    except (Unavailable, RuntimeError):
        # Another cluster may be down, and its connection may have been closed meanwhile.
        if not informer.is_remote:
            raise
        return False
    cached = {key: store.objects[key].version for key in store.keys_in(partition.namespace)}
    return partition.sync is Sync.CURRENT and listed == cached
