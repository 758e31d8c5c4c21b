"""Our admission handlers on kopf's webhook server.

We run the server ourselves, not through `settings.admission`. So it serves on standbys, where kopf is
held back, and it needs no discovery, so a CRD may come after start-up.
"""

from pathlib import Path
from typing import Any

import kopf
from aiohttp import web

from kopfstand.model.errors import UsageError
from kopfstand.runtime.admission import review
from kopfstand.runtime.manager import Manager

_PENDING = "the webhook is not listening yet"


def start_webhooks(manager: Manager) -> None:
    settings, webhooks = manager.services.settings, manager.services.declarations.webhooks
    if not settings.webhook_port or not webhooks:
        return
    certificate, key = (Path(settings.webhook_cert_dir, name) for name in ("tls.crt", "tls.key"))
    if not certificate.is_file() or not key.is_file():
        raise UsageError(f"{settings.webhook_cert_dir} must hold the webhook's tls.crt and tls.key")
    server = kopf.WebhookServer(
        addr=settings.bind_address, port=settings.webhook_port, certfile=certificate, pkeyfile=key
    )

    async def answer(request: Any, *, webhook: str | None = None, **_: Any) -> Any:
        handlers = [handler for handler in webhooks if handler.path == webhook]
        if not handlers:
            raise web.HTTPNotFound
        if not isinstance(request, dict) or "uid" not in request.get("request", {}):
            raise web.HTTPBadRequest(text="expected an AdmissionReview")
        return await review(handlers, manager.api, request)

    async def serve() -> None:
        async with server:
            # It yields each time that it listens, which is again after a new certificate.
            async for _ in server(answer):
                manager.pending.discard(_PENDING)

    manager.pending.add(_PENDING)
    manager.supervise("the webhook server", serve())
