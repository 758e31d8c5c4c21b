"""HTTP to the API server: pools, timeouts, encoding and the retries that are always safe."""

import asyncio
import contextlib
import functools
import logging
import re
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

import aiohttp
import orjson
from yarl import URL

from kopfstand.client.credentials import Credentials
from kopfstand.client.errors import Unavailable, error_for
from kopfstand.model.depth import parse
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json

log = logging.getLogger("kopfstand.client")

JSON = "application/json"
Params = Mapping[str, str | int]

_THROTTLED_TRIES = 3
_LONGEST_THROTTLE = 5.0
_CONNECT_TIMEOUT = 10.0
# The server parses an apply as YAML, which refuses or rewrites these when they are not escaped.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def encode(body: Any) -> bytes:
    try:
        data = orjson.dumps(body)
    except orjson.JSONEncodeError as error:
        raise UsageError(f"the body cannot be sent as JSON: {error}") from None
    if data.isascii() and b"\x7f" not in data:
        return data
    return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()


@functools.lru_cache(maxsize=256)
def _query(*params: tuple[str, str | int]) -> str:
    return f"?{urlencode(params)}"


@functools.lru_cache(maxsize=256)
def _warn_once(warning: str) -> None:
    log.warning("The API server warns: %s", warning.removeprefix("299 - "))


class Transport:
    def __init__(self, credentials: Credentials, timeout: float, user_agent: str = "kopfstand") -> None:
        self.credentials = credentials
        self.on_response: Callable[[str, str], None] | None = None
        self._timeout = timeout
        session = functools.partial(
            aiohttp.ClientSession,
            headers={"User-Agent": user_agent},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=_CONNECT_TIMEOUT),
        )
        self._pool = session(connector=aiohttp.TCPConnector(limit=100))
        # Watches and the Lease: they never wait for a connection, and never make a write wait for one.
        self._reserved = session(connector=aiohttp.TCPConnector(limit=0))

    async def close(self) -> None:
        await self._pool.close()
        await self._reserved.close()

    async def request(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        body: Any = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        reserved: bool = False,
    ) -> bytes:
        headers = {"Accept": accept} if body is None else {"Accept": accept, "Content-Type": content_type}
        data = None if body is None else encode(body)
        session = self._reserved if reserved else self._pool
        with self._network_errors(method):
            response = await self._send(session, method, path, params, headers, data, session.timeout)
            return await response.read()

    async def stream(
        self, path: str, params: Params, accept: str, silence: float
    ) -> AsyncGenerator[list[Json]]:
        """Batches of JSON lines, the first one empty to show that the stream is open."""
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT, sock_read=silence)
        with self._network_errors("GET"):
            async with asyncio.timeout(self._timeout):
                response = await self._send(
                    self._reserved, "GET", path, params, {"Accept": accept}, None, timeout
                )
            try:
                yield []
                # Split here because aiohttp limits a line's length, and an object can take megabytes.
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield [parse(line) for line in lines if line]
            finally:
                response.close()

    async def _send(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        params: Params | None,
        headers: dict[str, str],
        data: bytes | None,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        """A successful response. A 401 or 429 was not acted on, so even a write can be sent again."""
        who = self.credentials
        url = URL(who.server + path + (_query(*params.items()) if params else ""), encoded=True)
        tries = 0
        while True:
            tries += 1
            if who.stale:
                await who.refresh()
            if who.authorization:
                headers["Authorization"] = who.authorization
            identity = who.authorization, who.tls
            response = await session.request(
                method,
                url,
                data=data,
                headers=headers,
                ssl=who.tls,
                server_hostname=who.server_name,
                proxy=who.proxy,
                timeout=timeout,
                allow_redirects=False,
            )
            if self.on_response:
                self.on_response(method, str(response.status))
            for warning in response.headers.getall("Warning", ()):
                _warn_once(warning)
            if response.status < 300:
                return response
            error = error_for(response.status, await response.read(), response.headers.get("Retry-After"))
            if error.code == 401 and tries == 1:
                await who.refresh(refused=True)
                if identity != (who.authorization, who.tls):
                    continue
            delay = error.retry_after or 1
            if error.code != 429 or tries >= _THROTTLED_TRIES or delay > _LONGEST_THROTTLE:
                raise error
            await asyncio.sleep(delay)

    @contextlib.contextmanager
    def _network_errors(self, method: str) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, orjson.JSONDecodeError) as error:
            if self.on_response:
                self.on_response(method, "<error>")
            cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
            why = (
                "no answer in time" if isinstance(error, TimeoutError) else str(cause) or type(cause).__name__
            )
            raise Unavailable(f"cannot reach the API server at {self.credentials.server}: {why}") from None


def decode(data: bytes) -> Json:
    try:
        decoded: Json = parse(data)
    except orjson.JSONDecodeError:
        raise Unavailable(
            "the answer is not JSON: is something other than an API server answering?"
        ) from None
    return decoded
