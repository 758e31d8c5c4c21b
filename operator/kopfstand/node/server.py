"""The kubelet's HTTPS server. It takes only the certificate of its own control plane.

The API server speaks SPDY for kubectl, and passes older WebSockets on. aiohttp does not know SPDY, so we read
the head of each connection first, and hand it on through a private socket unless it asks for that.
"""

import asyncio
import contextlib
import re
import signal
import ssl
import struct
from collections import deque
from collections.abc import AsyncIterator, Collection, Mapping, Sequence

import aiohttp
from aiohttp import web
from multidict import MultiMapping
from yarl import URL

from kopfstand.controlplane.pods import identity_in, socket_in
from kopfstand.model.kinds import key_of
from kopfstand.node.node import Node
from kopfstand.node.pod import Pod
from kopfstand.node.programs import StandIn
from kopfstand.node.relay import Connection, relay
from kopfstand.node.spdy import streams_of
from kopfstand.node.streams import Channel, refuse_exec, serve_exec, serve_port

_V4 = "v4.channel.k8s.io"
# The channels of an exec in the order of their numbers, each with the parameter that asks for it.
_CHANNELS = {"stdin": "input", "stdout": "output", "stderr": "error", "error": None}


class Server:
    """Serves logs, exec and port-forward, and the test kit's signals."""

    def __init__(self, node: Node, pods: Collection[Pod]) -> None:
        self._node, self._pods, self._inner = node, pods, str(socket_in(node.folder))

    async def start(self) -> int:
        """Start to listen on loopback, and return the port."""
        app = web.Application()
        app.router.add_get("/containerLogs/{path:.*}", self._logs)
        app.router.add_get("/exec/{path:.*}", self._exec)
        app.router.add_get("/portForward/{path:.*}", self._port_forward)
        app.router.add_post("/signal/{path:.*}", self._signal)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        await web.UnixSite(runner, self._inner).start()
        identity = identity_in(self._node.folder)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=identity)
        tls.load_cert_chain(identity)
        tls.verify_mode = ssl.CERT_REQUIRED
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0, ssl=tls, limit=1 << 22)
        return int(server.sockets[0].getsockname()[1])

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            if not re.search(rb"(?im)^upgrade: *spdy", head):
                inner = await asyncio.open_unix_connection(self._inner)
                inner[1].write(head)
                return await relay((reader, writer), inner)
            url = URL(head.split()[1].decode(), encoded=True)
            serve = self._spdy_exec if url.parts[1] == "exec" else self._spdy_ports
            try:
                await serve(url, (reader, writer))
            except web.HTTPError as refusal:
                text = (refusal.text or "").encode()
                writer.write(
                    b"HTTP/1.1 %d Refused\r\nContent-Length: %d\r\n\r\n%b" % (refusal.status, len(text), text)
                )

    def _pod(self, url: URL) -> Pod:
        # A pod that was deleted by force may still be stopping beside its successor, which comes later.
        for pod in reversed([*self._pods]):
            if key_of(pod.obj) == url.parts[2:4]:
                return pod
        raise web.HTTPNotFound(text=f"the pod {url.parts[3]} is not on the node")

    async def _run(self, url: URL, channels: Mapping[str, Channel]) -> None:
        """A refusal is sent as the command's result, since the API server would drop an HTTP error's text."""
        container = self._pod(url).containers[url.parts[4]]
        if isinstance(container.program, StandIn):
            await refuse_exec(
                f"the container {container.name} is a stand-in: name a folder for its image", channels
            )
        elif not container.program:
            await refuse_exec(f"the container {container.name} is not running", channels)
        elif url.query.get("tty") in ("1", "true"):
            await refuse_exec("Kopfstand's node has no terminals: leave out --tty", channels)
        else:
            await serve_exec(container.program, url.query.getall("command"), channels)

    async def _signal(self, request: web.Request) -> web.Response:
        programs = [each.program for each in self._pod(request.url).containers.values() if each.program]
        if not programs:
            raise web.HTTPConflict(text="no container of the pod is running")
        for program in programs:
            program.signal_all(signal.Signals[request.query["name"]])
        return web.Response()

    async def _logs(self, request: web.Request) -> web.StreamResponse:
        query, container = request.query, self._pod(request.url).containers[request.url.parts[4]]
        if unknown := query.keys() & {"timestamps", "sinceSeconds", "sinceTime"}:
            raise web.HTTPBadRequest(
                text=f"Kopfstand's node keeps no times in its logs, so it lacks {unknown.pop()}"
            )
        is_previous, program = "previous" in query, container.program
        # While a container waits to start again, its last run already counts as the previous one.
        path = container.log(earlier=1 if is_previous and "waiting" not in container.state else 0)
        if not path.exists():
            raise web.HTTPBadRequest(text=f"the container {container.name} has not run yet")
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        await response.prepare(request)
        with path.open("rb") as log:
            text = b"".join(deque(log, int(query["tailLines"]))) if "tailLines" in query else log.read()
            await response.write(text[: int(query.get("limitBytes", len(text)))])
            while "follow" in query and not is_previous and program and container.program is program:
                await asyncio.sleep(0.1)
                await response.write(log.read())
        return response

    async def _exec(self, request: web.Request) -> web.StreamResponse:
        self._pod(request.url)  # An unknown pod is refused before the upgrade.
        async with _websocket(request, len(_CHANNELS)) as channels:
            wanted = {
                name: channels[at] for at, name in enumerate(_CHANNELS) if name in _asked_for(request.query)
            }
            await self._run(request.url, wanted)
        return channels[0].socket

    async def _port_forward(self, request: web.Request) -> web.StreamResponse:
        pod = self._pod(request.url)
        ports = [int(port) for port in ",".join(request.query.getall("port")).split(",")]
        async with _websocket(request, 2 * len(ports)) as channels:
            for at, channel in enumerate(channels):
                await channel.send(struct.pack("<H", ports[at // 2]))
            pairs = zip(ports, channels[::2], channels[1::2], strict=True)
            await asyncio.gather(*(serve_port(self._node.network, pod.address, *pair) for pair in pairs))
        return channels[0].socket

    async def _spdy_exec(self, url: URL, connection: Connection) -> None:
        self._pod(url)  # An unknown pod is refused before the upgrade.
        channels, work = dict[str, Channel](), list[asyncio.Task[None]]()
        try:
            async for stream in streams_of(connection, _V4):
                channels[stream.headers["streamtype"]] = stream
                if channels.keys() >= _asked_for(url.query) and not work:
                    work.append(asyncio.create_task(self._run(url, channels)))
        finally:
            await _end(work)

    async def _spdy_ports(self, url: URL, connection: Connection) -> None:
        pod, errors, work = self._pod(url), {}, []
        try:
            # For each connection, the stream for errors is opened first.
            async for stream in streams_of(connection, "portforward.k8s.io"):
                if (id := stream.headers.get("requestid")) not in errors:
                    errors[id] = stream
                else:
                    port = int(stream.headers["port"])
                    serving = serve_port(self._node.network, pod.address, port, stream, errors.pop(id))
                    work.append(asyncio.create_task(serving))
        finally:
            await _end(work)


class _WebChannel:
    def __init__(self, socket: web.WebSocketResponse, number: int) -> None:
        self.socket, self._number, self.incoming = socket, number, asyncio.StreamReader()

    async def send(self, data: bytes) -> None:
        if data:
            await self.socket.send_bytes(bytes([self._number]) + data)


@contextlib.asynccontextmanager
async def _websocket(request: web.Request, count: int) -> AsyncIterator[list[_WebChannel]]:
    """Accept a WebSocket that has `count` channels. Each message begins with the number of its channel."""
    socket = web.WebSocketResponse(protocols=[_V4], max_msg_size=0)
    await socket.prepare(request)
    channels = [_WebChannel(socket, number) for number in range(count)]

    async def receive() -> None:
        async for message in socket:
            if message.type is aiohttp.WSMsgType.BINARY and message.data and message.data[0] < count:
                channels[message.data[0]].incoming.feed_data(message.data[1:])
        for channel in channels:
            channel.incoming.feed_eof()

    receiving = asyncio.create_task(receive())
    try:
        with contextlib.suppress(OSError):
            yield channels
    finally:
        await socket.close()
        await _end([receiving])


def _asked_for(query: MultiMapping[str]) -> set[str]:
    return {
        name
        for name, parameter in _CHANNELS.items()
        if not parameter or query.get(parameter) in ("1", "true")
    }


async def _end(work: Sequence[asyncio.Task[None]]) -> None:
    for task in work:
        task.cancel()
    await asyncio.gather(*work, return_exceptions=True)
