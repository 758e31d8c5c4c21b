"""The effects of a pass that really happen. `protocol` says what each of them is."""

import copy
import datetime
import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self

from kopfstand.cache.remote import Connections, RemoteWatch, Use, User, Wanted
from kopfstand.cache.store import Store
from kopfstand.client.api import Api
from kopfstand.client.chain import Link, Request, Response, Send
from kopfstand.client.client import Client, client_on
from kopfstand.client.deleting import delete
from kopfstand.client.pods import evict
from kopfstand.client.scope import Scope
from kopfstand.declarations.external import External
from kopfstand.declarations.operator import Handler
from kopfstand.effects.calls import CallOptions, Calls, wait_for_earlier
from kopfstand.effects.protocol import Connected, Effects
from kopfstand.model.calls import Call
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.applying import Destination, Reported
from kopfstand.status.intent import Intent
from kopfstand.status.record import StepEntry
from kopfstand.status.reporter import StatusReporter, report_intent, report_record, withdraw
from kopfstand.telemetry.events import Event
from kopfstand.telemetry.logs import ObjectLog


class Wiring(NamedTuple):
    """What connects a handler's passes to the world. `store` has its objects, and `post` sends an Event."""

    handler: Handler
    api: Api
    store: Store
    reporter: StatusReporter
    connections: Connections
    post: Callable[[Event], None]
    calls: CallOptions = CallOptions()


class Live(Effects):
    """Each request meets `fences`. `may_work` says whether the Leases that cover the owner are held."""

    dry_run = False

    def __init__(
        self,
        wiring: Wiring,
        uid: str,
        fences: Sequence[Link] = (),
        may_work: Callable[[], bool] = lambda: True,
    ) -> None:
        self.writes: list[str] = []
        self.longest_settling = wiring.calls.longest_settling
        self._wiring, self._user = wiring, User(wiring.handler, uid)
        self._calls = Calls(wiring.calls, may_work)
        # As a method, it would make a cycle that leaves each pass to the garbage collector.
        self._note_write = functools.partial(_note_write, self.writes, self._calls)
        self._api = wiring.api.through(self._note_write, *fences)
        # The Secrets that this pass has asked for, and what it has used of their clusters.
        self._asked: set[Key] = set()
        self._uses: set[Use] = set()

    def close(self, is_complete: bool) -> None:
        """End the pass. If it has come to all that it needs, let go of the clusters that it has not used."""
        self._calls.is_closed = True
        connections = self._wiring.connections
        if not is_complete:
            self._uses.update(
                [use for use in connections.uses_of(self._user) if use.secret not in self._asked]
            )
        connections.keep_only(self._user, self._uses)

    def now(self) -> datetime.datetime:
        return self._wiring.api.now()

    def post(self, event: Event) -> None:
        self._wiring.post(event)

    def announce(self, event: Event, message: str, log: ObjectLog) -> None:
        log.log(logging.WARNING if event.type == "Warning" else logging.INFO, "%s", message)
        self.post(event)

    async def get(self, kind: Kind, key: Key, uid: str = "") -> Json:
        return await self._api.get_same(kind, key, uid)

    def list(self, scope: Scope) -> AsyncIterator[Json]:
        return self._api.items(scope)

    async def can_scale(self, kind: Kind) -> bool:
        return "scale" in (await self._api.discovery.find(kind.api_version, kind.name)).subresources

    async def write(self, how: str, kind: Kind, key: Key, body: Any) -> Json:
        self._calls.require_open(kind.name)
        manager = self._wiring.handler.field_manager
        return await self._api.write(how, kind, key, body, manager=manager, force=how == "apply")

    async def preview(self, how: str, kind: Kind, key: Key, body: Any) -> Json:
        manager = self._wiring.handler.field_manager
        return await self._api.write(
            how, kind, key, body, manager=manager, force=how == "apply", dry_run=True
        )

    def snapshot_of(self, answer: Json, store: Store) -> Snapshot:
        return store.snapshot_of(answer)  # The echo has made it already.

    async def delete(self, kind: Kind, obj: Snapshot, propagation: str) -> None:
        self._calls.require_open(kind.name)
        await delete(self._api, kind, obj.key, uid=obj.uid, version=obj.version, propagation=propagation)

    async def report(self, onto: Snapshot, intent: Intent) -> Reported:
        return await report_intent(self._wiring.reporter, self._destination(is_record=False), onto, intent)

    async def withdraw(self, onto: Snapshot, manager: str) -> Snapshot:
        return await withdraw(self._destination(is_record=True), onto, manager)

    async def evict(self, pod: Snapshot) -> None:
        self._calls.require_open("A pod")
        await evict(self._api, pod.key, pod.uid)

    async def record(self, onto: Snapshot, record: Json) -> Snapshot:
        return await report_record(self._destination(is_record=True), onto, record)

    async def call_external(self, call: Call, external: External[Any], *arguments: Any) -> Any:
        return await self._calls.make(call, functools.partial(getattr(external, call.method), *arguments))

    async def call_step(self, call: Call, function: Callable[[], Any]) -> Any:
        return await self._calls.make(call, function)

    async def wait_for_call(self, about: Hashable, subject: str) -> None:
        await wait_for_earlier(about, subject)

    def presume(self, step: StepEntry) -> StepEntry | None:
        return None

    def rely_on_write(self, what_would_happen: str) -> None:
        return None

    async def connect(
        self, secret: Key, kubeconfig: Callable[[], Awaitable[bytes]], has_children: bool
    ) -> Connected:
        connections = self._wiring.connections
        self._asked.add(secret)
        text = await (connections.stand_in(secret.name) if connections.stand_in else kubeconfig())
        use = await connections.connect(self._user, secret, text)
        self._uses.add(use)

        def watch(wanted: Wanted) -> RemoteWatch:
            watching = use._replace(wanted=wanted)
            self._uses.add(watching)
            return connections.watch(self._user, watching)

        there = self._elsewhere(use.connection.api.through(self._note_write, self._calls.fence))
        # An operator that only reads other clusters has no right to the object that identifies its own.
        hub = await connections.hub(self._api) if has_children else ""
        return Connected(there, watch, use.connection.bodies, hub, use.connection.server)

    def client(self, *links: Link) -> Client:
        return client_on(self._api.through(*links))

    def _elsewhere(self, api: Api) -> Self:
        there = copy.copy(self)
        there._api = api
        return there

    def _destination(self, is_record: bool) -> Destination:
        self._calls.require_open("The status")
        return Destination(self._api, self._wiring.handler.kind, self._wiring.store.snapshot_of)


async def _note_write(writes: list[str], calls: Calls, request: Request, send: Send) -> Response:
    response = await send(request)
    # A handler may have kept its client, and use it long after the pass.
    if request.changes_an_object and not calls.is_closed:
        writes.append(f"{request.method} {request.path}")
    return response
