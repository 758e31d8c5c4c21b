"""The end of the request chain: HTTP to the API server, with its pools, timeouts and encoding."""

import functools
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from urllib.parse import urlencode, urlsplit

import aiohttp
import orjson
from aiohttp import hdrs
from multidict import CIMultiDict
from yarl import URL

from kopfstand.client.chain import ANYTHING, Conversation, Request, Response
from kopfstand.client.clock import ServerClock
from kopfstand.client.credentials import Credentials
from kopfstand.client.deadlines import Deadline, Deadlines
from kopfstand.client.errors import TooMuch, Unavailable, error_for
from kopfstand.client.twins import Twins
from kopfstand.model.codec.depth import parse
from kopfstand.model.json import Json, serialised

log = logging.getLogger("kopfstand.client")

_CONNECT_TIMEOUT = 10.0
_ONLY_TO_CONNECT = aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT)
_MOST_REDIRECTS = 10
# A WebSocket can be silent for long, so it is asked for a sign of life after this many seconds.
_HEARTBEAT = 60.0
_NETWORK_ERRORS = aiohttp.ClientError, OSError, orjson.JSONDecodeError
# The server parses an apply as YAML, which refuses or rewrites these when they are not escaped.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def encode(body: Any) -> bytes:
    """A request body as JSON that is also valid YAML with the same meaning."""
    data = serialised(body)
    if data.isascii() and b"\x7f" not in data:
        return data
    return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()


@functools.lru_cache(maxsize=256)
def _query(*params: tuple[str, str | int]) -> str:
    return urlencode(params)


@functools.lru_cache(maxsize=256)
def _parts_of(server: str) -> tuple[str, str, str]:
    return urlsplit(server)[:3]


@functools.lru_cache(maxsize=256)
def _warn_once(warning: str) -> None:
    log.warning("The API server warns: %s", warning.removeprefix("299 - "))


class Transport:
    """The connections to one API server."""

    def __init__(
        self,
        credentials: Credentials,
        timeout: float,
        user_agent: str = "kopfstand",
        largest_answer: int | None = None,
    ) -> None:
        """An answer or an event of more than `largest_answer` bytes raises `TooMuch`."""
        self.credentials, self._largest = credentials, largest_answer
        self.clock = ServerClock()
        self._deadlines, self._twins = Deadlines(timeout), Twins()
        # By Accept and Content-Type, for as long as the credentials' own headers stay the same.
        self._headers: dict[tuple[str, str | None], CIMultiDict[str]] = {}
        self._headers_of = credentials.headers
        session = functools.partial(
            aiohttp.ClientSession,
            headers={"User-Agent": user_agent},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_ONLY_TO_CONNECT,
        )
        self._pool = session(connector=aiohttp.TCPConnector(limit=100))
        # Watches and the Lease: they never wait for a connection, and never make a write wait for one.
        self._reserved = session(connector=aiohttp.TCPConnector(limit=0))
        self._websockets = session(
            connector=self._reserved.connector, connector_owner=False, middlewares=[self._require_upgrade]
        )

    async def close(self) -> None:
        """Close every connection."""
        await self._pool.close()
        await self._websockets.close()
        await self._reserved.close()
        await self.credentials.close()

    async def send(self, request: Request) -> Response:
        """Send a request once. Raises the `ApiError` that fits any answer but a success."""
        try:
            if request.conversation:
                return await self._converse(request, request.conversation)
            if request.max_silence is None:
                return await self._exchange(request)
            timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT, sock_read=request.max_silence)
            with Deadline(self._deadlines):
                response = await self._open(self._reserved, request, timeout)
            events = _JsonLines(response, self.credentials.server, self._twins, self._largest)
            return Response(response.status, {}, events=events)
        except _NETWORK_ERRORS as error:
            raise _unreachable(self.credentials.server, error) from None

    def require_small(self, size: int) -> None:
        """Raise `TooMuch` if we take no answer of this many bytes from this server."""
        _require_at_most(self._largest, size)

    async def _converse(self, request: Request, conversation: Conversation) -> Response:
        # The server has no dry run of a command, so nothing is sent.
        if not request.dry_run:
            who = self.credentials
            with Deadline(self._deadlines):
                socket = await self._websockets.ws_connect(
                    self._url(request.path, urlencode(conversation.query)),
                    protocols=conversation.protocols,
                    headers=self._headers_for(ANYTHING, None),
                    ssl=who.tls,
                    server_hostname=who.server_name,
                    proxy=who.proxy,
                    heartbeat=_HEARTBEAT,
                    max_msg_size=self._largest or 0,
                )
            async with socket:
                await conversation.talk(socket)
        return Response(101, {})

    async def _require_upgrade(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """aiohttp would drop the body of a refused WebSocket, which has the reason."""
        if (response := await send(request)).status != 101:
            raise error_for(response.status, await self._read(response), response.headers.get("Retry-After"))
        return response

    def _url(self, path: str, query: str) -> URL:
        scheme, authority, prefix = _parts_of(self.credentials.server)
        return URL.build(
            scheme=scheme, authority=authority, path=prefix + path, query_string=query, encoded=True
        )

    async def _exchange(self, request: Request) -> Response:
        session = self._reserved if request.reserved else self._pool
        twins, is_write = self._twins, request.is_write
        twins.writes_in_flight += is_write
        try:
            with Deadline(self._deadlines):
                response = await self._open(session, request, _ONLY_TO_CONNECT)
                data = await self._read(response)
        finally:
            twins.writes_in_flight -= is_write
        if request.accept == ANYTHING:
            return Response(response.status, {"text": data.decode(errors="replace")}, len(data))
        return Response(response.status, _decode(data, twins.answer if is_write else parse), len(data))

    def _read(self, response: aiohttp.ClientResponse) -> Awaitable[bytes]:
        return response.read() if self._largest is None else self._read_small(response)

    async def _read_small(self, response: aiohttp.ClientResponse) -> bytes:
        data = bytearray()
        async with response:
            async for chunk in response.content.iter_any():
                data += chunk
                self.require_small(len(data))
        return bytes(data)

    def _headers_for(self, accept: str, content_type: str | None) -> CIMultiDict[str]:
        if self._headers_of is not self.credentials.headers:
            self._headers_of, self._headers = self.credentials.headers, {}
        if not (headers := self._headers.get((accept, content_type))):
            headers = self._headers[accept, content_type] = CIMultiDict(Accept=accept)
            if content_type:
                headers["Content-Type"] = content_type
            headers.extend(self._headers_of)
        return headers

    async def _open(
        self, session: aiohttp.ClientSession, request: Request, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        who, params, body = self.credentials, request.params, request.body
        if request.dry_run:
            params = {**params, "dryRun": "All"}
            if request.method == "DELETE":
                # With a body, the server reads its options from there alone. The query is for the audit log.
                body = {**body, "dryRun": ["All"]}
        headers = self._headers_for(request.accept, None if body is None else request.content_type)
        url = self._url(request.path, _query(*params.items()) if params else "")
        sent = time.monotonic()
        for _ in range(_MOST_REDIRECTS + 1):
            payload = None
            if body is not None:
                payload = aiohttp.BytesPayload(encode(body), content_type=request.content_type)
            response = await session.request(
                request.method,
                url,
                data=payload,
                headers=headers,
                ssl=who.tls,
                server_hostname=who.server_name,
                proxy=who.proxy,
                timeout=timeout,
                allow_redirects=False,
            )
            if not (target := _redirected(request, response)):
                break
            url = target
        self.clock.observe(response.headers.get(hdrs.DATE, ""), sent, time.monotonic())
        for warning in response.headers.getall(hdrs.WARNING, ()):
            _warn_once(warning)
        if response.status >= 300:
            raise error_for(response.status, await self._read(response), response.headers.get("Retry-After"))
        return response


class _JsonLines:
    """The events of a watch, in batches as they arrive."""

    def __init__(
        self, response: aiohttp.ClientResponse, server: str, twins: Twins, largest: int | None
    ) -> None:
        self._response, self._server, self._parse = response, server, twins.event
        self._rest, self._largest = bytearray(), largest

    def __aiter__(self) -> AsyncIterator[list[Json]]:
        return self

    async def __anext__(self) -> list[Json]:
        try:
            if not (chunk := await self._response.content.readany()):
                raise StopAsyncIteration
            _require_at_most(self._largest, len(self._rest) + len(chunk))
            # Split here because aiohttp limits a line's length, and an object can take megabytes.
            *lines, rest = chunk.split(b"\n")
            if lines and self._rest:
                lines[0], self._rest = bytes(self._rest + lines[0]), bytearray()
            self._rest += rest
            return [self._parse(line) for line in lines if line]
        except _NETWORK_ERRORS as error:
            raise _unreachable(self._server, error) from None

    def close(self) -> None:
        self._response.close()


def _require_at_most(largest: int | None, size: int) -> None:
    if largest is not None and size > largest:
        raise TooMuch(f"the server sends more than {largest} bytes at once")


def _redirected(request: Request, response: aiohttp.ClientResponse) -> URL | None:
    """Where to send the same request again. The older codes would turn a write into a read."""
    codes = (307, 308) if request.is_write else (301, 302, 303, 307, 308)
    if response.status not in codes or "Location" not in response.headers:
        return None
    target = response.url.join(URL(response.headers["Location"], encoded=True))
    response.close()
    if target.origin() != response.url.origin():
        raise Unavailable(
            f"the server redirects to {target.origin()}, and credentials are sent to no other server than "
            "the kubeconfig's: name that one there"
        )
    return target


def _unreachable(server: str, error: Exception) -> Unavailable:
    cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
    if isinstance(error, aiohttp.ClientHttpProxyError):
        # Its own text has the proxy's URL, which can hold a password.
        return Unavailable(f"cannot reach the API server at {server}: the proxy answered {error.status}")
    why = "no answer in time" if isinstance(error, TimeoutError) else str(cause) or type(cause).__name__
    return Unavailable(f"cannot reach the API server at {server}: {why}")


def _decode(data: bytes, parse: Callable[[bytes], Any]) -> Json:
    try:
        decoded: Json = parse(data)
    except orjson.JSONDecodeError:
        raise Unavailable(
            "the answer is not JSON: is something other than an API server answering?"
        ) from None
    return decoded
