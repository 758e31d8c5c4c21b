"""A loopback proxy in front of the API server, which breaks on demand."""

import asyncio
import base64
import contextlib
import ssl
import time

import aiohttp
from aiohttp import web
from yarl import URL

from kopfstand.controlplane.cluster import connection_of, user_of
from kopfstand.controlplane.plane import kubeconfig_for, serving_certificate
from kopfstand.controlplane.processes import free_ports

_FORWARDED = ("Authorization", "Accept", "Content-Type", "User-Agent")


class Proxy:
    def __init__(self, cluster):
        self.port = free_ports(1)[0]
        # An async function of a request. A response that it returns takes the server's place.
        self.fault = None
        # How long each piece of a watch is held back.
        self.watch_lag = 0.0
        # How many pieces are being held back now.
        self.lagging = 0
        self.seen, self.refused = [], []
        self._cluster, self._runner = cluster, None
        self._watches, self._silenced = {}, set()

    async def start(self):
        certificate, key = serving_certificate(self._cluster)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate, key)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=certificate)),
            timeout=aiohttp.ClientTimeout(),
        )
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=tls).start()

    async def stop(self):
        if runner := self._runner:
            self._runner = None
            self.cut_watches()
            await runner.cleanup()
            await self._session.close()

    def kubeconfig(self, path, namespace, user=None):
        certificate = serving_certificate(self._cluster)[0].read_bytes()
        where = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority-data": base64.b64encode(certificate).decode(),
        }
        path.write_text(kubeconfig_for(where, user or user_of(self._cluster), namespace))
        return path

    def silence_watches(self, about=""):
        """Those that are open, and have `about` in their path, stay open and never say another word."""
        self._silenced |= {transport for transport, path in self._watches.items() if about in path}

    def cut_watches(self):
        for transport in list(self._watches):
            transport.abort()

    def refuse(self, status, when=lambda request: True, cut=True, **headers):
        async def fault(request):
            if when(request):
                self.refused.append(request.path)
                return web.Response(status=status, text="try later", headers=headers)
            return None

        self.fault = fault
        if cut:
            self.cut_watches()

    def black_hole(self):
        self.fault = lambda request: asyncio.Event().wait()
        self.silence_watches()

    async def _handle(self, request):
        self.seen.append((time.monotonic(), request.method, request.path_qs))
        if self.fault and (answer := await self.fault(request)) is not None:
            return answer
        url = URL(connection_of(self._cluster)["server"] + request.raw_path, encoded=True)
        headers = {name: request.headers[name] for name in _FORWARDED if name in request.headers}
        body = await request.read() or None
        try:
            async with self._session.request(request.method, url, headers=headers, data=body) as upstream:
                kept = {name: upstream.headers.get(name, "") for name in ("Content-Type", "Retry-After")}
                if "watch" not in request.query or upstream.status != 200:
                    return web.Response(status=upstream.status, body=await upstream.read(), headers=kept)
                return await self._relay(request, upstream, web.StreamResponse(headers=kept))
        except aiohttp.ClientError:
            if request.transport:
                request.transport.abort()
            return web.Response(status=502)

    async def _lag(self):
        self.lagging += 1
        try:
            await asyncio.sleep(self.watch_lag)
        finally:
            self.lagging -= 1

    async def _relay(self, request, upstream, response):
        transport = request.transport
        self._watches[transport] = request.path
        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in upstream.content.iter_any():
                    await self._lag()
                    if transport not in self._silenced:
                        await response.write(chunk)
            if transport in self._silenced:
                await asyncio.Event().wait()
            return response
        finally:
            self._watches.pop(transport, None)
