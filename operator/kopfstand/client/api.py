"""The API's verbs on plain JSON. The typed client, the reporter and the runtime are all built on these."""

import contextlib
import datetime
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Mapping, Sequence
from typing import Any, Self

import orjson

from kopfstand.client.chain import JSON, Link, Request, Response, chained, dry_run
from kopfstand.client.credentials import Credentials
from kopfstand.client.discovery import ApiResource, Discovery, kind_for
from kopfstand.client.errors import (
    ApiError,
    Forbidden,
    Invalid,
    NoSuchKind,
    NoSuchSubresource,
    NotFound,
    Unavailable,
    error_for,
)
from kopfstand.client.redaction import redacted
from kopfstand.client.retry import Retry
from kopfstand.client.scope import Scope
from kopfstand.client.transport import Transport
from kopfstand.model.json import Json
from kopfstand.model.kinds import SECRET, Key, Kind

PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}
_METHODS = {"create": "POST", "update": "PUT"}

_PAGE_BYTES = 1 << 20
_FIRST_PAGE, _SMALLEST_PAGE, _LARGEST_PAGE = 25, 10, 500


class Api:
    """Turns each verb into a request, and sends it through a chain of links."""

    def __init__(self, transport: Transport, links: Sequence[Link] = (), patient: bool = False) -> None:
        """A `patient` one waits whenever the server says to come back, as kubectl does."""
        self.transport, self._retry = transport, Retry(transport.credentials, patient)
        self._chain = chained(links, transport.send)
        # Whether every write of this view is a dry run.
        self.dry_run = dry_run in links
        self.discovery = Discovery(self._send)

    @classmethod
    async def connect(cls, credentials: Credentials, timeout: float) -> Self:
        """Log in, and open connections that the caller must close through `transport`."""
        await credentials.refresh()
        return cls(Transport(credentials, timeout), patient=True)

    def through(self, *links: Link) -> "Api":
        """A view on the same connections, whose requests pass `links` before those of this one."""
        view = Api.__new__(Api)
        view.transport, view._retry, view.discovery = self.transport, self._retry, self.discovery
        view._chain, view.dry_run = chained(links, self._chain), self.dry_run or dry_run in links
        return view

    def now(self) -> datetime.datetime:
        """The present on the server's clock. Any time that another replica may read comes from here."""
        return self.transport.clock.now()

    async def get(self, kind: Kind, key: Key, subresource: str | None = None) -> Json:
        """One object, or one of its subresources."""
        path = kind.path(*key, subresource)
        return await self.ask(Request("GET", path, kind=kind, key=key, subresource=subresource), kind)

    async def document(self, path: str) -> Json:
        """Any JSON document that the server serves."""
        return (await self._send(Request("GET", path))).body

    async def get_same(self, kind: Kind, key: Key, uid: str) -> Json:
        """The object with this uid. Another one under its name is as good as none."""
        obj = await self.get(kind, key)
        if uid and obj["metadata"]["uid"] != uid:
            raise NotFound(f"{kind.describe(key)} was deleted, and its name now belongs to another", code=404)
        return obj

    async def write(
        self,
        how: str,
        kind: Kind,
        key: Key,
        body: Any,
        *,
        subresource: str | None = None,
        manager: str | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Json:
        """`how` is "create", "update" or one of `PATCH_TYPES`."""
        params: dict[str, str] = {"fieldManager": manager} if manager else {}
        if force:
            params["force"] = "true"
        is_new = how == "create" and not subresource
        path = kind.path(key.namespace) if is_new else kind.path(*key, subresource)
        method, content_type = _METHODS.get(how, "PATCH"), PATCH_TYPES.get(how, JSON)
        request = Request(method, path, params, body, content_type, JSON, kind, key, subresource, dry_run)
        try:
            return await self.ask(request, kind)
        except (Invalid, Forbidden) as error:
            if kind != SECRET:
                raise
            sent = body if isinstance(body, dict) else {"patch": [step.get("value") for step in body]}
            raise redacted(error, "a Secret", {**sent, "kind": kind.name}) from None

    async def revision(self, scope: Scope) -> int:
        """How far the server's storage has come. A list of one item is the cheapest way to ask."""
        response = await self._list(scope._replace(metadata_only=True, labels="", fields=""), {"limit": 1})
        return int(response.body["metadata"].get("resourceVersion") or 0)

    async def pages(self, scope: Scope) -> AsyncIterator[tuple[list[Json], str]]:
        """Each page of one consistent list, with the list's resourceVersion."""
        kind, params = scope.kind, {"limit": _FIRST_PAGE}
        while True:
            response = await self._list(scope, params)
            items, metadata = response.body.get("items") or [], response.body["metadata"]
            for item in items:
                # Items of a built-in list do not say what they are.
                item["apiVersion"], item["kind"] = kind.api_version, kind.name
            yield items, metadata.get("resourceVersion", "")
            if not metadata.get("continue"):
                return
            # Sized in bytes, so that large objects do not raise the peak of memory.
            limit = min(max(_PAGE_BYTES * len(items) // response.size, _SMALLEST_PAGE), _LARGEST_PAGE)
            params = {"continue": metadata["continue"], "limit": limit}

    async def items(self, scope: Scope) -> AsyncIterator[Json]:
        """Each object of one consistent list."""
        async for page, _ in self.pages(scope):
            for item in page:
                yield item

    async def recent(self, scope: Scope) -> list[Json]:
        """The objects as the server's own cache has them. A selector is then far cheaper than in `pages`."""
        items = (await self._list(scope, {"resourceVersion": "0"})).body.get("items") or []
        return [item | {"apiVersion": scope.kind.api_version, "kind": scope.kind.name} for item in items]

    async def watch(self, scope: Scope, version: str, seconds: float) -> AsyncGenerator[list[Json]]:
        """Batches of events after `version`, until the server ends the watch after `seconds`.

        The first batch is empty, and shows that the watch is open.
        """
        params: dict[str, str | int] = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": max(1, round(seconds)),
        }
        # A watch that outlasts its own timeout in silence is dead, although nothing closed it.
        request = _collection(scope, params, "PartialObjectMetadata")._replace(max_silence=seconds * 1.1 + 1)
        try:
            stream = (await self._send(request)).events
        except NoSuchKind as error:
            raise await self._explain(error, scope.kind, None) from None
        assert stream
        with contextlib.closing(stream):
            yield []
            async for events in stream:
                if events and events[-1]["type"] == "ERROR":
                    status = events.pop()["object"]
                    if events:
                        yield events
                    raise error_for(status.get("code", 500), orjson.dumps(status))
                yield events

    async def require(self, kind: Kind, subresource: str) -> None:
        """Raise `NoSuchSubresource` unless the kind has it."""
        if subresource in (await self.discovery.find(kind.api_version, kind.name, subresource)).subresources:
            return
        fix = ""
        if "." in kind.group and not kind.group.endswith(".k8s.io") and subresource in ("status", "scale"):
            value = "{}" if subresource == "status" else "{...}"
            fix = f': add "subresources: {{{subresource}: {value}}}" to version {kind.version} of its CRD'
        raise NoSuchSubresource(f"{kind.resource} has no {subresource} subresource{fix}", code=404)

    async def require_as_declared(self, kind: Kind) -> None:
        """Raise `NoSuchKind` unless the server has the kind, with the plural and the scope that we think."""
        served = await self.discovery.find(kind.api_version, kind.name)
        if kind_for(served) != kind:
            raise _misdeclared(kind, served)

    async def ask(self, request: Request, kind: Kind) -> Json:
        """The answer to a request about one object. A 404 is raised as what it really means."""
        try:
            return (await self._send(request)).body
        except (NotFound, NoSuchKind) as error:
            raise await self._explain(error, kind, request.subresource) from None

    def _send(self, request: Request) -> Awaitable[Response]:
        return self._retry.send(request, self._chain)

    async def _list(self, scope: Scope, params: Mapping[str, str | int]) -> Response:
        try:
            return await self._send(_collection(scope, params, "PartialObjectMetadataList"))
        except NoSuchKind as error:
            raise await self._explain(error, scope.kind, None) from None

    async def _explain(self, error: ApiError, kind: Kind, subresource: str | None) -> ApiError:
        """A missing object, subresource and kind are all 404s, the first two word for word the same.

        A proxy that has lost the server answers just as the server does for a missing kind. So a kind is
        absent only if discovery says so, and any other such answer is an outage.
        """
        if isinstance(error, NotFound) and not subresource:
            return error
        served = next((r for r in await self.discovery.group(kind.api_version) if r.kind == kind.name), None)
        if served and kind_for(served) != kind:
            return _misdeclared(kind, served)
        if served:
            if subresource and subresource not in served.subresources:
                await self.require(kind, subresource)
            problem = f"the server has {kind.resource}, but a request for them was answered with {error}"
            return error if subresource and isinstance(error, NotFound) else Unavailable(problem, code=404)
        fix = "install its CRD (`kopfstand crds FILE | kubectl apply -f -`)"
        return NoSuchKind(f"the server does not serve {kind.resource} at {kind.version}: {fix}", code=404)


def _misdeclared(kind: Kind, served: ApiResource) -> NoSuchKind:
    scope = "Namespaced" if served.namespaced else "Cluster"
    fix = f"declare it with plural={served.plural!r}, scope={scope!r}, as keywords of a Resource class"
    return NoSuchKind(f"{kind.name} is not served as {kind.resource}: {fix}", code=404)


def _collection(scope: Scope, params: Mapping[str, str | int], form: str) -> Request:
    kind, key = scope.kind, Key(scope.namespace, "")
    query = {**scope.params(), **params}
    return Request("GET", kind.path(scope.namespace), query, accept=scope.accept(form), kind=kind, key=key)
