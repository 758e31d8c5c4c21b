"""Starting and stopping with kopf."""

import asyncio
import gc
import itertools
import logging
import os
import signal
import sys
from typing import Any

import click
import kopf

from kopfstand.client.api import Api
from kopfstand.client.client import client_on
from kopfstand.client.credentials import Credentials
from kopfstand.client.errors import LoginError
from kopfstand.host.flags import namespaces_served
from kopfstand.host.session import KopfSession
from kopfstand.host.webhooks import start_webhooks
from kopfstand.model.errors import UsageError
from kopfstand.runtime.declarations import Declarations
from kopfstand.runtime.manager import Manager
from kopfstand.runtime.settings import Settings, with_environment
from kopfstand.status.reporter import StatusReporter

log = logging.getLogger("kopfstand")

_UNGATED = (
    "kopf's peering is off, so a second replica would run every handler twice: "
    "set KOPFSTAND_LEADER_ELECTION=true, or pass --standalone if this is the only one."
)


class Host:
    """Three of kopf's hooks.

    Start-up fills the caches. Login comes after all start-up handlers, the author's too, so passes begin
    there. kopf does nothing until login returns, which keeps plain kopf handlers off a standby.
    """

    def __init__(self, declarations: Declarations) -> None:
        self._declared = declarations
        self._manager: Manager | None = None
        self._reporters: dict[str, StatusReporter] = {}
        self._failure: str | None = None
        self._stopping = False
        hook = f"kopfstand/{declarations.slug}"
        kopf.on.startup(id=hook, errors=kopf.ErrorsMode.PERMANENT)(self._start)
        kopf.on.login(id=hook)(self._login)
        kopf.on.cleanup(id=hook, errors=kopf.ErrorsMode.PERMANENT)(self._stop)

    def reporter(self, manager: str) -> StatusReporter:
        if not self._manager:
            raise UsageError("@app.reporting works only while kopf runs the operator")
        if manager not in self._reporters:
            client = client_on(self._manager.services.api)
            self._reporters[manager] = StatusReporter(
                client, manager, migrate_from=self._declared.migrate_from
            )
        return self._reporters[manager]

    async def _start(self, settings: kopf.OperatorSettings, **_: Any) -> None:
        self.loop = asyncio.get_running_loop()
        self._command = click.get_current_context(silent=True)
        self._manager, self._reporters, self._failure, self._stopping = None, {}, None, False
        try:
            ours = with_environment(self._declared.settings, os.environ)
            namespaces = namespaces_served(settings)
            api = await Api.connect(Credentials(), ours.request_timeout, f"kopfstand/{self._declared.slug}")
            manager = self._manager = Manager(self._declared, ours, api, namespaces)
            manager.on_failure, manager.on_lease_lost = self._fail, self._on_lease_lost
            self._session = KopfSession(api.transport.credentials)
            await manager.start()
            start_webhooks(manager)
        except (LoginError, UsageError) as error:
            self._fail(str(error))
            return
        self._configure_kopf(settings, ours)
        # What was imported lives for good, and is most of what a collection would walk.
        gc.freeze()
        where = ", ".join(namespaces) or "all namespaces"
        log.info("%s serves %s at %s.", self._declared.name, where, api.transport.credentials.server)

    def _configure_kopf(self, settings: kopf.OperatorSettings, ours: Settings) -> None:
        """Make kopf need no rights of its own, and outlast an outage."""
        # A kopf operator that is adopting us keeps its peering and scanning, until the Lease replaces them.
        if self._declared.reporting and not ours.leader_election:
            return
        settings.scanning.disabled = True
        # With scanning on, this would retry a 403 for ever.
        settings.networking.error_backoffs = itertools.repeat(5)
        if not settings.peering.mandatory:
            if not settings.peering.standalone and not ours.leader_election:
                self._session.on_first_watch = lambda: log.warning(_UNGATED)
            settings.peering.standalone = True

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        manager = self._manager
        if not manager or self._failure:
            await asyncio.Event().wait()  # Until the signal that `_fail` raises stops kopf.
        assert manager
        manager.begin()
        await manager.leading.wait()
        # While the server is out of reach, our one line about it is enough.
        if manager.informers:
            waits = [asyncio.create_task(informer.synced.wait()) for informer in manager.informers]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
        return self._session.open()

    async def _stop(self, **_: Any) -> None:
        self._stopping = True
        if self._manager:
            await self._manager.stop()
        if self._failure and not self._command:
            raise kopf.PermanentError(self._failure)

    def _on_lease_lost(self) -> None:
        # Our own handlers just stand by again. kopf's timers and daemons stop only with the process.
        if self._session.may_run_handlers:
            self._fail("the Lease was lost while plain kopf handlers were running")

    def _fail(self, reason: str) -> None:
        """Stop as on SIGTERM, so that every cleanup handler runs, and then exit with 1."""
        if self._failure:
            return
        self._failure = reason
        log.error("Stopping: %s", reason)
        if self._command:
            # Raising through kopf would bury that line under a traceback.
            self._command.call_on_close(lambda: sys.exit(1))
        if not self._stopping:
            # kopf installs its signal handlers just after it starts the start-up hooks.
            self.loop.call_later(0.05, signal.raise_signal, signal.SIGTERM)
