"""The effects of a pass under `plan`, which change nothing.

Each write is a dry run on the server, and no call that changes something is made. The server forgets a dry
run at once, but the pass must be able to go on from it. So this remembers what it has pretended, and shows
that to later reads and writes.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Any, Self

import jsonpatch

from kopfstand.cache.store import Store
from kopfstand.client import chain
from kopfstand.client.api import Api
from kopfstand.client.chain import Link, Request, Response, Send
from kopfstand.client.client import Client
from kopfstand.client.errors import NotFound
from kopfstand.client.scope import Scope
from kopfstand.decide.external_fields import recorded_fields
from kopfstand.decide.objects.merge import Merge
from kopfstand.declarations.external import External
from kopfstand.effects.live import Live, Wiring
from kopfstand.effects.protocol import NotYet
from kopfstand.effects.unknown import UNKNOWN
from kopfstand.model.calls import Call
from kopfstand.model.json import Json, difference
from kopfstand.model.kinds import Key, Kind, key_of
from kopfstand.model.names import RECORD_FIELD
from kopfstand.model.shape import value_at, with_value
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.applying import Destination
from kopfstand.telemetry.events import Event
from kopfstand.telemetry.logs import ObjectLog

_RECORD = "status", RECORD_FIELD


class DryRun(Live):
    """It keeps the handler's `events`, and its `own_writes` through a client, like "POST ConfigMap a/b"."""

    dry_run = True

    def __init__(self, wiring: Wiring, uid: str) -> None:
        super().__init__(wiring, uid, [chain.dry_run])
        self.events: list[Event] = []
        self.own_writes: list[str] = []
        # Each object that was written, as it would now be. None is one that would be gone.
        self._objects: dict[tuple[str, Key], Json | None] = {}
        self._deleted_outside: set[tuple[Hashable, str | None]] = set()

    def post(self, event: Event) -> None:
        self.events.append(event)

    def announce(self, event: Event, message: str, log: ObjectLog) -> None:
        return None

    async def get(self, kind: Kind, key: Key, uid: str = "") -> Json:
        stored = await super().get(kind, key, uid)
        if not (pretended := self._objects.get((kind.resource, key), stored)):
            raise NotFound(f"{kind.describe(key)} would have been deleted", code=404)
        return pretended if _version_of(pretended) == _version_of(stored) else stored

    def list(self, scope: Scope) -> AsyncIterator[Json]:
        listed = super().list(scope)
        return (item async for item in listed if self._objects.get((scope.kind.resource, key_of(item)), item))

    async def write(self, how: str, kind: Kind, key: Key, body: Any) -> Json:
        earlier = self._objects.get((kind.resource, key), {})
        if earlier is None:
            # The server still has the object that would have made room for this one.
            answer = {**body, "metadata": {**body["metadata"], "resourceVersion": None}}
        elif earlier and how == "json":
            answer = jsonpatch.apply_patch(earlier, body)
        elif earlier and how == "apply" and _version_of(earlier):
            # The apply may count on fields that would have become ours, so we work out what it would remove.
            forecast = Merge(earlier, body, self._wiring.handler.field_manager).result()
            patch = difference(await super().get(kind, key), forecast)
            answer = await super().write("merge", kind, key, patch)
        else:
            answer = await super().write(how, kind, key, body)
        if earlier:
            answer = with_value(answer, ("status",), earlier.get("status"))
        self._objects[kind.resource, key] = answer
        return answer

    def snapshot_of(self, answer: Json, store: Store) -> Snapshot:
        # A dry run answers with the old version, for which the store would hand back what it has.
        return Snapshot(answer, self._wiring.handler.field_manager)

    async def delete(self, kind: Kind, obj: Snapshot, propagation: str) -> None:
        await super().delete(kind, obj, propagation)
        self._objects[kind.resource, obj.key] = None

    async def call_external(self, call: Call, external: External[Any], *arguments: Any) -> Any:
        if call.method == "delete":
            self._deleted_outside.add((call.about, call.fields))
        if (call.about, call.fields) in self._deleted_outside and call.method != "create":
            return None
        if call.changes:
            return arguments[-1] if call.method == "update" else UNKNOWN
        if UNKNOWN in recorded_fields(external):
            # It depends on a resource that is yet to be created, so the method could only fail. It exists if
            # it was recorded with other fields.
            return None if UNKNOWN in (call.fields or "") else UNKNOWN
        return await super().call_external(call, external, *arguments)

    async def call_step(self, call: Call, function: Callable[[], Any]) -> Any:
        raise NotYet("its function would be called")

    async def prepare_member(self, before: Callable[[], Awaitable[object]]) -> bool:
        return False

    def rely_on_write(self, what_would_happen: str) -> None:
        raise NotYet(what_would_happen)

    def client(self, *links: Link) -> Client:
        return super().client(*links, self._note_own_write)

    def _elsewhere(self, api: Api) -> Self:
        there = super()._elsewhere(api.through(chain.dry_run))
        there._objects = {}
        return there

    def _destination(self, is_record: bool) -> Destination:
        kind = self._wiring.handler.kind

        def remember(answer: Json) -> Snapshot:
            # The answer has this one write, and lacks those that were pretended before it.
            earlier = self._objects.get((kind.resource, key_of(answer))) or answer
            of_record, of_rest = (answer, earlier) if is_record else (earlier, answer)
            versioned = {
                name: answer["metadata"].get(name, ()) for name in ("resourceVersion", "managedFields")
            }
            owner = {**of_rest, "metadata": earlier["metadata"] | versioned}
            owner = with_value(owner, _RECORD, value_at(of_record, _RECORD))
            self._objects[kind.resource, key_of(answer)] = owner
            return Snapshot(owner)

        return Destination(self._api, kind, remember)

    async def _note_own_write(self, request: Request, send: Send) -> Response:
        response = await send(request)
        if request.is_write and not request.dry_run and request.kind:
            name = request.key.name or response.body.get("metadata", {}).get("name", "")
            part = f", its {request.subresource}" if request.subresource else ""
            subject = request.kind.describe(request.key._replace(name=name))
            self.own_writes.append(f"{request.method} {subject}{part}")
        return response


def _version_of(obj: Json) -> object:
    return obj["metadata"].get("resourceVersion")
