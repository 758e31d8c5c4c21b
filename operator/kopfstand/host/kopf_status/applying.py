"""The middleware in kopf's session that sends each patch of a status as an apply."""

import re
from http import HTTPStatus
from typing import Any, cast

import aiohttp
import jsonpatch
import kopf
import orjson

from kopfstand.client.api import PATCH_TYPES, Api
from kopfstand.client.openapi import Schema
from kopfstand.client.scope import Scope
from kopfstand.host.kopf_status.statuses import status_to_apply, still_to_remove
from kopfstand.host.kopf_status.storage import DiffBase, Progress, prefix_of
from kopfstand.model.json import Json, difference
from kopfstand.model.kinds import Key, Kind, key_of
from kopfstand.status.conditions import timestamp

_PATH = re.compile(r".*/apis/([^/]+)/([^/]+)(?:/namespaces/([^/]+))?/([^/]+)/([^/]+)(/status)?")
_MOST_REMEMBERED, _MOST_ATTEMPTS = 1000, 20


class StatusApplier:
    """Applies for the kinds in `schemas`. An apply carries the version from which it was worked out."""

    def __init__(self, api: Api, manager: str, schemas: dict[Kind, Schema]) -> None:
        self._api, self._manager, self._schemas = api, manager, schemas
        self._by_name = {(kind.api_version, kind.name): kind for kind in schemas}
        self._by_path = {(kind.group, kind.version, kind.plural): kind for kind in schemas}
        # The objects that kopf is about to patch, so that no read is needed.
        self._expected: dict[tuple[Kind, Key], Json] = {}

    def install(self, settings: kopf.OperatorSettings) -> None:
        """Put our storages in front of those that the operator's own start-up has chosen."""
        persistence = settings.persistence
        prefix = prefix_of(persistence.diffbase_storage)
        persistence.progress_storage = Progress(
            persistence.progress_storage, self._is_ours, self._expect, prefix
        )
        persistence.diffbase_storage = DiffBase(persistence.diffbase_storage, self._is_ours, prefix)

    async def middleware(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Pass each request on, as an apply if it patches one of our statuses."""
        found = _PATH.fullmatch(request.url.path) if request.method == "PATCH" else None
        if not found or not (kind := self._by_path.get((found[1], found[2], found[4]))):
            return await send(request)
        key = Key(found[3] or "", found[5])
        if found[6]:
            return await self._apply(request, send, kind, key)
        # A patch of the status may follow, and must start from this version.
        response = await send(request)
        if response.ok and (kind, key) in self._expected:
            self._expected[kind, key] = orjson.loads(await response.read())
        return response

    def _is_ours(self, body: kopf.Body) -> bool:
        return (body.get("apiVersion"), body.get("kind")) in self._by_name

    def _expect(self, body: kopf.Body) -> None:
        live = dict(body)
        self._expected[self._by_name[live["apiVersion"], live["kind"]], key_of(live)] = live
        if len(self._expected) > _MOST_REMEMBERED:
            del self._expected[next(iter(self._expected))]

    async def _apply(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType, kind: Kind, key: Key
    ) -> aiohttp.ClientResponse:
        assert isinstance(request.body, aiohttp.Payload)
        sent = orjson.loads(await request.body.as_bytes())
        url, content_type = request.url, request.headers["Content-Type"]

        async def send_as(content_type: str, body: Any, **query: str) -> aiohttp.ClientResponse:
            request.url = url.with_query(fieldManager=self._manager, **query)
            await request.update_body(orjson.dumps(body))
            request.headers["Content-Type"] = content_type
            return await send(request)

        live = self._expected.pop((kind, key), None) or await self._read(kind, key)
        for attempt in range(_MOST_ATTEMPTS):
            if not live or (patch := _as_merge_patch(sent, live)) is None:
                # The server gives kopf the answer that it expects: the object is gone, or has changed.
                return await send_as(content_type, sent)
            status = status_to_apply(
                live, patch, self._manager, self._schemas[kind], timestamp(self._api.now())
            )
            body = kind.stub(key) | {"status": status}
            body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
            response = await send_as(PATCH_TYPES["apply"], body, force="true")
            if response.status != HTTPStatus.CONFLICT or attempt == _MOST_ATTEMPTS - 1:
                break
            await response.read()
            newer = await self._read(kind, key)
            if newer and newer["metadata"]["uid"] != live["metadata"]["uid"]:
                break  # The result is about an earlier object of this name.
            live = newer
        assert patch is not None
        if response.ok:
            stored = orjson.loads(await response.read()).get("status", {})
            if left := still_to_remove(patch, stored):
                return await send_as(PATCH_TYPES["merge"], {"status": left})
        return response

    async def _read(self, kind: Kind, key: Key) -> Json | None:
        # A kopf operator has the right to list its kinds, but often not the right to get them.
        scope = Scope(kind, key.namespace, fields=f"metadata.name={key.name}")
        found = [item async for item in self._api.items(scope)]
        return found[0] if found else None


def _as_merge_patch(sent: Any, live: Json) -> Json | None:
    """None for a JSON patch that was made for another version."""
    if isinstance(sent, dict):
        return cast(Json, sent["status"])
    try:
        return difference(live.get("status", {}), jsonpatch.apply_patch(live, sent).get("status", {}))
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException):
        return None
