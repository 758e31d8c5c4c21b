"""The HTTPS server that the API server calls.

It runs on every replica, standbys included, and needs neither a cache nor discovery to answer.
"""

import asyncio
import logging
import ssl
import time
from pathlib import Path

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from kopfstand.client.api import Api
from kopfstand.decide.finalizers import earlier_prefixes
from kopfstand.declarations.lifespans import Values
from kopfstand.declarations.operator import Declarations
from kopfstand.model.codec.depth import parse
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.telemetry.metrics import Metrics
from kopfstand.webhooks import conversion
from kopfstand.webhooks.admission import review

log = logging.getLogger("kopfstand.admission")

# A review holds an object twice. The API server takes 3 MB of each, which can grow sixfold as JSON.
_LARGEST_REVIEW = 64 << 20
_CERTIFICATE_CHECK = 1.0


class WebhookServer:
    """Serves admission handlers and converters, with the `tls.crt` and `tls.key` in `folder`."""

    def __init__(
        self,
        operator: Declarations,
        api: Api,
        folder: str,
        opened: asyncio.Event,
        values: Values,
        metrics: Metrics,
    ) -> None:
        """Handlers run once the lifespans, whose `values` they may use, are `opened`."""
        self._opened, self._values = opened, values
        self._operator, self._api = operator, api
        self._files = Path(folder, "tls.crt"), Path(folder, "tls.key")
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            self._loaded = self._load_certificate()
        except OSError as error:
            raise UsageError(f"{folder} must hold the webhook's tls.crt and tls.key: {error}") from None
        self._versions, self._metrics = operator.versions(), metrics
        self._paths = {f"/{webhook.path}" for webhook in operator.webhooks}
        self._paths |= {
            f"/convert/{name}" for name, versions in self._versions.items() if versions.converters
        }
        for path in self._paths:
            metrics.expect_webhook(path)
        app = web.Application(client_max_size=_LARGEST_REVIEW, middlewares=[self._count])
        app.router.add_post("/convert/{resource}", self._convert)
        app.router.add_post("/{type}/{resource}", self._admit)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)

    async def start(self, address: str, port: int) -> None:
        """Start to listen."""
        await self._runner.setup()
        await web.TCPSite(self._runner, address, port, ssl_context=self._tls).start()

    async def stop(self) -> None:
        """Stop listening, and let the calls that are under way finish."""
        await self._runner.cleanup()

    async def follow_certificate(self) -> None:
        """Use each new certificate for new connections, without ever closing the port.

        Runs until cancelled.
        """
        complaint = None
        while True:
            await asyncio.sleep(_CERTIFICATE_CHECK)
            try:
                if [file.read_bytes() for file in self._files] != self._loaded:
                    self._loaded, complaint = self._load_certificate(), None
                    log.info("The webhook has a new certificate.")
            except OSError as error:
                if str(error) != complaint:
                    log.warning("The webhook keeps its certificate, as the new one is unusable: %s", error)
                complaint = str(error)

    def _load_certificate(self) -> list[bytes]:
        content = [file.read_bytes() for file in self._files]
        # A failed load can leave a context with half of a pair, so it is tried on a spare one first.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*self._files)
        self._tls.load_cert_chain(*self._files)
        return content

    @web.middleware
    async def _count(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        started, code = time.perf_counter(), 500
        try:
            response = await handler(request)
            code = response.status
            return response
        except web.HTTPException as refusal:
            code = refusal.status
            raise
        finally:
            # Any other path is the caller's invention, and must not become a series.
            if request.path in self._paths:
                self._metrics.count_review(request.path, code, time.perf_counter() - started)

    async def _convert(self, request: web.Request) -> web.Response:
        if (resource := request.match_info["resource"]) not in self._versions:
            raise web.HTTPNotFound
        document = await _review_in(request, "a ConversionReview")
        # In a thread, since a list brings thousands of objects at once and the Lease must not wait for them.
        answer = await asyncio.to_thread(conversion.review, self._versions, resource, document)
        return web.Response(body=orjson.dumps(answer), content_type="application/json")

    async def _admit(self, request: web.Request) -> web.Response:
        handlers = [webhook for webhook in self._operator.webhooks if f"/{webhook.path}" == request.path]
        if not handlers:
            raise web.HTTPNotFound
        document = await _review_in(request, "an AdmissionReview")
        if not self._opened.is_set():
            raise web.HTTPServiceUnavailable(text="the operator's lifespans are not open yet")
        answer = await review(handlers, self._api, document, self._values, earlier_prefixes(self._operator))
        return web.Response(body=orjson.dumps(answer), content_type="application/json")


async def _review_in(request: web.Request, expected: str) -> Json:
    try:
        document: Json = parse(await request.read())
        document["request"]["uid"]
    except (orjson.JSONDecodeError, KeyError, TypeError):
        raise web.HTTPBadRequest(text=f"expected {expected}") from None
    return document
