"""The server that a verified command talks to: a proxy on loopback, in front of our own control plane.

Whatever a request's URL or headers say, it goes to that control plane and nowhere else.
"""

import asyncio
import contextlib
import math
import re
import ssl
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import aiohttp
import orjson
import yaml
from aiohttp import web
from yarl import URL

from kopfstand.client.api import Api
from kopfstand.client.discovery import kind_for
from kopfstand.client.errors import error_for
from kopfstand.model.kinds import Key, Kind
from kopfstand.testing.verification.driver import View
from kopfstand.testing.verification.tap import Answer, Injected, Tap, TappedWrite, is_bookkeeping
from kopfstand.testing.verification.world import Identity

_ROUTE = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)(?:/namespaces/(?P<namespace>[^/]+)(?=/(?!status$|finalize$)))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>.+))?)?"
)
_ASKED = "Authorization", "Accept", "Content-Type", "User-Agent"
_ANSWERED = "Content-Type", "Retry-After"
_PROTOBUF = b"k8s\0"
_DRY_RUN = re.compile(rb'"dryRun":\s*\[\s*"All"|\x2a\x03All')
_LARGEST_BODY = 8 << 20
LAG = 1.0


class Proxy:
    """Sends each write through the tap of the present run. Use it with `async with`."""

    def __init__(self, admin: Api, certificate: Path, key: Path) -> None:
        self._admin, self._certificate, self._key = admin, certificate, key
        self._kinds: dict[tuple[str, str, str], Kind] = {}
        self._tap: Tap | None = None
        self._view = View()
        # Each method and path that the present process has used, and when it last used a new one.
        self._used: set[tuple[str, str]] = set()
        self.last_new = 0.0
        self.kinds_used: set[str] = set()
        # The Leases that it has written, which would hold up the next process.
        self.leases: set[Identity] = set()
        # When a view that lags catches up.
        self.lags_until = math.inf

    async def __aenter__(self) -> "Proxy":
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self._certificate, self._key)
        connector = aiohttp.TCPConnector(limit=0, ssl=self._admin.transport.credentials.tls)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()
        await self._session.close()

    def expect(self, tap: Tap, view: View) -> None:
        """Get ready for a new process."""
        self._tap, self._view, self._used, self.kinds_used = tap, view, set(), set()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        request = request.clone(client_max_size=_LARGEST_BODY)
        body, route = await request.read(), _ROUTE.fullmatch(request.path.rstrip("/"))
        kind = await self._kind_at(route) if route else None
        is_work = bool(kind and not is_bookkeeping(kind))
        if is_first := is_work and (request.method, request.path) not in self._used:
            self._used.add((request.method, request.path))
            self.last_new = time.monotonic()
        if kind and route:
            self.kinds_used.add(kind.resource)
            if request.method not in ("GET", "HEAD") and not _is_dry_run(request, body):
                key = Key(route["namespace"] or "", route["name"] or _name_in(body))
                write = TappedWrite(request.method, Identity(kind, key), route["subresource"] or "")
                if is_work:
                    return await self._write(request, body, write)
                self.leases |= {write.identity} if kind.name != "Event" and key.name else set()
        lags = bool(is_work and kind and self._view.lags and self._view.lags(kind))
        url, is_watch = self._upstream(request), request.query.get("watch", "0").lower() not in ("false", "0")
        # Kubernetes may answer such a list from any time in the past.
        if (
            lags
            and is_first
            and self._view.past
            and not is_watch
            and request.query.get("resourceVersion") == "0"
        ):
            url = url.update_query(resourceVersion=self._view.past, resourceVersionMatch="Exact")
        async with self._send(request, url, body) as upstream:
            response = web.StreamResponse(status=upstream.status, headers=_some(upstream.headers, _ANSWERED))
            with contextlib.suppress(ConnectionError, aiohttp.ClientError):
                await response.prepare(request)
                pieces = upstream.content.iter_any()
                async for piece in _late(pieces, lambda: self.lags_until) if lags and is_watch else pieces:
                    await response.write(piece)
            return response

    async def _write(self, request: web.BaseRequest, body: bytes, write: TappedWrite) -> web.Response:
        answered = web.Response()

        async def send() -> Answer:
            # Every client takes JSON for an answer, so only the names in requests are read from protobuf.
            async with self._send(
                request, self._upstream(request), body, Accept="application/json"
            ) as upstream:
                answered.body = content = await upstream.read()
            answered.set_status(upstream.status)
            answered.headers.update(_some(upstream.headers, _ANSWERED))
            if upstream.status >= 300:
                return Answer(upstream.status, {}, error_for(upstream.status, content))
            return Answer(upstream.status, orjson.loads(content) if content.startswith(b"{") else {})

        assert self._tap
        try:
            await self._tap.write(write, send)
        except Injected as fault:
            status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "InternalError"}
            return web.json_response(status | {"code": 500, "message": str(fault)}, status=500)
        return answered

    def _upstream(self, request: web.BaseRequest) -> URL:
        server = URL(self._admin.transport.credentials.server)
        path, query = request.rel_url.raw_path, request.rel_url.raw_query_string
        return URL.build(
            scheme="https",
            authority=server.raw_authority,
            path=f"/{path.lstrip('/')}",
            query_string=query,
            encoded=True,
        )

    def _send(self, request: web.BaseRequest, url: URL, body: bytes, **more: str) -> Any:
        headers = [*(_some(request.headers, _ASKED) | more).items()]
        headers += [each for each in request.headers.items() if each[0].lower().startswith("impersonate-")]
        return self._session.request(
            request.method, url, headers=headers, data=body or None, allow_redirects=False
        )

    async def _kind_at(self, route: re.Match[str]) -> Kind | None:
        if (place := (route["group"] or "", route["version"], route["plural"])) not in self._kinds:
            for each in await self._admin.discovery.refresh():
                self._kinds[each.group, each.version, each.plural] = kind_for(each)
        return self._kinds.get(place)


async def _late(pieces: AsyncIterator[bytes], until: Callable[[], float]) -> AsyncIterator[bytes]:
    """Each piece `LAG` seconds after it came. The delays must not add up, or a heartbeat would bury us."""
    line: asyncio.Queue[tuple[float, bytes] | None] = asyncio.Queue()

    async def read() -> None:
        try:
            with contextlib.suppress(aiohttp.ClientError):
                async for piece in pieces:
                    line.put_nowait((min(time.monotonic() + LAG, until()), piece))
        finally:
            line.put_nowait(None)

    reader = asyncio.create_task(read())
    try:
        while held := await line.get():
            await asyncio.sleep(held[0] - time.monotonic())
            yield held[1]
    finally:
        reader.cancel()


def _is_dry_run(request: web.BaseRequest, body: bytes) -> bool:
    # A deletion has its options in its body.
    return "dryRun" in request.query or (request.method == "DELETE" and bool(_DRY_RUN.search(body)))


def _some(headers: Any, names: tuple[str, ...]) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}


def _name_in(body: bytes) -> str:
    """The name of the object in a request's body, if it has one."""
    with contextlib.suppress(yaml.YAMLError, LookupError, TypeError, ValueError):
        if body.startswith(_PROTOBUF):
            # The envelope's second field is the object. Its first is the metadata, which begins with the
            # name.
            return _field(_field(_field(body[len(_PROTOBUF) :], 2), 1), 1).decode()
        return str(
            (orjson.loads(body) if body.startswith(b"{") else yaml.safe_load(body))["metadata"]["name"]
        )
    return ""


def _field(message: bytes, wanted: int) -> bytes:
    """One field of a protobuf message, in which only fields with a length come before it."""
    at = 0
    while True:
        number, length, shift = message[at] >> 3, 0, 0
        while True:
            at += 1
            length, shift = length | (message[at] & 0x7F) << shift, shift + 7
            if message[at] < 0x80:
                break
        if number == wanted:
            return message[at + 1 : at + 1 + length]
        at += 1 + length
