"""Talking to the inside of a pod, through the API server: its logs, commands in it, and its ports.

A command and a port are each a WebSocket, on which each message begins with the number of its channel.
"""

import asyncio
import contextlib
import dataclasses
import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

import aiohttp
import orjson

from kopfstand.client.api import Api
from kopfstand.client.chain import ANYTHING, Conversation, Request
from kopfstand.client.errors import ApiError, Unavailable
from kopfstand.model.kinds import POD, Key

log = logging.getLogger("kopfstand.client")

_V5, _V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"
_STDIN, _STDOUT, _STDERR, _RESULT = range(4)
_END_OF_STDIN = bytes([0xFF, _STDIN])
_DATA, _ERRORS = range(2)
_CHUNK = 1 << 16


@dataclasses.dataclass(frozen=True)
class ExecResult:
    """How a command in a container has ended.

    Attributes:
        code: Its exit code. That is 128 plus the number of the signal, if one has ended it.
        stdout: All that it has written there.
        stderr: All that it has written there.
    """

    code: int
    stdout: bytes = dataclasses.field(repr=False)
    stderr: bytes = dataclasses.field(repr=False)


async def read_log(api: Api, key: Key, container: str | None, tail: int | None) -> str:
    """What `Client.logs` returns."""
    params = {
        name: value for name, value in (("container", container), ("tailLines", tail)) if value is not None
    }
    request = _about(key, "GET", "log")._replace(params=params, accept=ANYTHING)
    return str((await api.ask(request, POD))["text"])


async def evict(api: Api, key: Key, uid: str) -> None:
    """What `Client.evict` does."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": key.name, "namespace": key.namespace},
    }
    options = {"deleteOptions": {"preconditions": {"uid": uid or None}}}
    await api.write("create", POD, key, eviction | options, subresource="eviction")


async def execute(
    api: Api, key: Key, command: Sequence[str], container: str | None, stdin: bytes | None
) -> ExecResult:
    """What `Client.exec` returns."""
    received = {channel: bytearray() for channel in (_STDOUT, _STDERR, _RESULT)}

    async def feed(socket: aiohttp.ClientWebSocketResponse) -> None:
        # The command may end without reading it all.
        with contextlib.suppress(ConnectionError):
            if stdin is not None:
                for start in range(0, len(stdin), _CHUNK):
                    await socket.send_bytes(bytes([_STDIN]) + stdin[start : start + _CHUNK])
                await socket.send_bytes(_END_OF_STDIN)

    async def talk(socket: aiohttp.ClientWebSocketResponse) -> None:
        feeding = asyncio.create_task(feed(socket))
        try:
            async for channel, data in _messages(socket):
                received[channel] += data
                api.transport.require_small(len(received[channel]))
        finally:
            feeding.cancel()

    query = [*(("command", word) for word in command), ("stdout", "true"), ("stderr", "true")]
    if container:
        query.append(("container", container))
    if stdin is not None:
        query.append(("stdin", "true"))
    # The older protocol is passed through to the node, so the result comes only after all of the output. The
    # API server translates the newer one, and reports success if its own connection to the node breaks. But
    # only the newer one can end stdin.
    conversation = Conversation((_V4 if stdin is None else _V5,), query, talk)
    await api.ask(_about(key, "POST", "exec")._replace(conversation=conversation), POD)
    code = 0 if api.dry_run else _exit_code(received[_RESULT], key)
    return ExecResult(code, bytes(received[_STDOUT]), bytes(received[_STDERR]))


def _exit_code(result: bytearray, key: Key) -> int:
    status = orjson.loads(result or b"{}")
    if status.get("status") == "Success":
        return 0
    for cause in (status.get("details") or {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    why = status.get("message") or "its container is not running, or the connection broke while it ran"
    raise Unavailable(f"the command in {POD.describe(key)} gave no result: {why}", code=500)


@contextlib.asynccontextmanager
async def forwarding(api: Api, key: Key, port: int) -> AsyncIterator[tuple[str, int]]:
    """What `Client.forward` does.

    The protocol has room for one connection, so each gets its own WebSocket.
    """
    connections: set[asyncio.Task[None]] = set()

    async def tunnel(talk: Callable[[aiohttp.ClientWebSocketResponse], Awaitable[None]]) -> None:
        conversation = Conversation((_V4,), [("ports", str(port))], talk)
        await api.ask(_about(key, "GET", "portforward")._replace(conversation=conversation), POD)

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with contextlib.closing(writer):
                await tunnel(functools.partial(_pass_on, reader, writer))
        except ApiError as error:
            log.warning("A connection to the port %d of %s has failed: %s", port, POD.describe(key), error)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(serve(reader, writer))
        connections.add(task)
        task.add_done_callback(connections.discard)

    # A missing pod or right should be an error here, and not a connection that ends without a word.
    await tunnel(lambda _: asyncio.sleep(0))
    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()[:2]
    finally:
        server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


async def _pass_on(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, socket: aiohttp.ClientWebSocketResponse
) -> None:
    async def send() -> None:
        with contextlib.suppress(ConnectionError):
            while chunk := await reader.read(_CHUNK):
                await socket.send_bytes(bytes([_DATA]) + chunk)
        await socket.close()  # The protocol cannot end one direction alone.

    sending, greeted = asyncio.create_task(send()), set()
    try:
        async for channel, data in _messages(socket):
            # Each channel begins with the port's number.
            data = data if channel in greeted else data[2:]
            greeted.add(channel)
            if data and channel == _ERRORS:
                raise Unavailable(data.decode(errors="replace"), code=500)
            writer.write(data)
            await writer.drain()
    except ConnectionError:
        pass  # The local side has hung up.
    finally:
        sending.cancel()


async def _messages(socket: aiohttp.ClientWebSocketResponse) -> AsyncIterator[tuple[int, bytes]]:
    async for message in socket:
        if message.type is aiohttp.WSMsgType.BINARY and len(message.data) > 1:
            yield message.data[0], message.data[1:]


def _about(key: Key, method: str, subresource: str) -> Request:
    return Request(method, POD.path(*key, subresource), kind=POD, key=key, subresource=subresource)
