"""Starting and stopping with kopf, through three of its hooks.

Start-up builds the manager and fills the caches. Login comes after all start-up handlers, the author's
too, so passes begin there. kopf does nothing until login returns, and it returns only on the leader,
which keeps plain kopf handlers off a standby. Cleanup drains the passes and gives up the Lease.

When the operator cannot go on, `kopf run` logs one line and exits with 1. Where kopf is embedded in
another program, the process is not ours to end, so `kopf.operator()` raises instead.
"""

import asyncio
import logging
import os
import sys
from collections.abc import Collection
from typing import Any

import kopf

from kopfstand.cache.partition import Sync
from kopfstand.client.api import Api
from kopfstand.client.client import client_on
from kopfstand.client.credentials import Credentials
from kopfstand.client.errors import ApiError, LoginError
from kopfstand.client.transport import Transport
from kopfstand.declarations.operator import Declarations
from kopfstand.declarations.settings import unknown_variables, with_environment
from kopfstand.host.collector import spare_what_is_imported
from kopfstand.host.command import own_process
from kopfstand.host.exit import exit_if_lingering, exit_now
from kopfstand.host.flags import namespaces_served
from kopfstand.host.kopf_internals import has_own_login, has_plain_handlers, stopper_of_this_kopf
from kopfstand.host.kopf_status.applying import StatusApplier
from kopfstand.host.kopf_status.kinds import own_kinds
from kopfstand.host.peering import configure_kopf, warn_if_unguarded
from kopfstand.host.session import kopf_session
from kopfstand.model.errors import UsageError
from kopfstand.runtime.manager import Manager
from kopfstand.runtime.supervisor import Failure
from kopfstand.runtime.threads import provide_threads
from kopfstand.status.reporter import StatusReporter

log = logging.getLogger("kopfstand")


_OWN_LOGIN = (
    "What @kopf.on.login returns serves plain kopf handlers only, since kopf does not pass it on. "
    "Kopfstand needs a kubeconfig or the pod's service account."
)


class Host:
    """Registers an operator with kopf. Each time that kopf starts, it makes a new `Lifecycle`."""

    def __init__(self, operator: Declarations) -> None:
        self._operator, self._registry = operator, kopf.get_default_registry()
        self._run: Lifecycle | None = None
        hook = f"kopfstand/{operator.slug}"
        kopf.on.startup(id=hook, errors=kopf.ErrorsMode.PERMANENT)(self._start)
        kopf.on.login(id=hook)(self._login)
        kopf.on.cleanup(id=hook, errors=kopf.ErrorsMode.PERMANENT)(self._stop)

    @property
    def has_started(self) -> bool:
        """Whether kopf has started this operator."""
        return self._run is not None

    @property
    def run(self) -> "Lifecycle":
        """The run that is under way."""
        if not self._run:
            raise UsageError("@app.reporting works only while kopf runs the operator")
        return self._run

    async def _start(self, settings: kopf.OperatorSettings, **_: Any) -> None:
        self._run = Lifecycle(self._operator, settings, self._registry)
        await self._run.start()

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        return await self.run.begin()

    async def _stop(self, **_: Any) -> None:
        await self.run.stop()


class Lifecycle:
    """One operator under one start of kopf."""

    def __init__(
        self, operator: Declarations, theirs: kopf.OperatorSettings, registry: kopf.OperatorRegistry
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self._operator, self._theirs, self._plain_handlers = operator, theirs, has_plain_handlers(registry)
        self._registry, self._own_login = registry, has_own_login(registry)
        self._applier: StatusApplier | None = None
        self._command, self._stopper = own_process(), stopper_of_this_kopf()
        self._manager: Manager | None = None
        self._reporters: dict[str, StatusReporter] = {}
        self._failure: str | None = None
        self._begun = False
        # Whether the user has said that this is the only replica.
        self._alone = theirs.peering.standalone

    def reporter(self, field_manager: str) -> StatusReporter:
        """The reporter of a function under `@app.reporting`."""
        assert self._manager
        if field_manager not in self._reporters:
            client, legacy = client_on(self._manager.plain_handler_api), self._operator.migrate_from
            self._reporters[field_manager] = StatusReporter(client, field_manager, migrate_from=legacy)
        return self._reporters[field_manager]

    async def start(self) -> None:
        """Log in, and start all that a standby does too."""
        operator = self._operator
        for warning in unknown_variables(os.environ):
            log.warning("%s", warning)
        try:
            ours = self._settings = with_environment(operator.settings, os.environ)
            namespaces = namespaces_served(self._theirs, ours)
            credentials = Credentials()
            await credentials.refresh()
            transport = Transport(credentials, ours.request_timeout, f"kopfstand/{operator.slug}")
            self._manager = Manager(
                operator,
                ours,
                transport,
                namespaces,
                on_failure=self._fail,
                on_lease_lost=self._on_lease_lost,
            )
            await self._manager.start()
            if operator.kopf_status is not None:
                await self._prepare_kopf_status(self._manager.api, operator.kopf_status)
        except (LoginError, UsageError) as error:
            needs_hint = self._own_login and isinstance(error, LoginError)
            self._fail(Failure(f"{error}. {_OWN_LOGIN}" if needs_hint else str(error)))
            if not self._command:
                await self.stop()  # This raises, and kopf then runs no cleanup hook.
            return
        if self._own_login:
            log.warning("%s So make sure that both reach the same cluster.", _OWN_LOGIN)
        configure_kopf(
            self._theirs, operator, ours, must_scan=self._plain_handlers and namespaces.has_wildcards
        )
        if self._command:
            spare_what_is_imported()
            provide_threads(operator, ours)
        log.info("%s serves %s at %s.", operator.name, namespaces, credentials.server)

    async def _prepare_kopf_status(self, api: Api, chosen: Collection[str]) -> None:
        if self._own_login:
            raise UsageError(
                "kopf_status works through the session that Kopfstand gives kopf: remove @kopf.on.login"
            )
        try:
            schemas = await own_kinds(api, self._registry, chosen)
        except ApiError as error:
            raise UsageError(f"kopf_status needs the API server at the start: {error}") from None
        reconciled = {each.kind.resource for each in self._operator.handlers if not each.is_report}
        if both := sorted(kind.resource for kind in schemas if kind.resource in reconciled):
            raise UsageError(
                f"{both[0]} has a reconciler, which gives its verdict: give kopf_status a list without it"
            )
        self._applier = StatusApplier(api, self._operator.name, schemas)

    async def begin(self) -> kopf.AiohttpSession:
        """Let passes run, and give kopf its connection once this replica leads."""
        first, self._begun = not self._begun, True
        if self._failure or not (manager := self._manager):
            self._stopper.cancel()
            await asyncio.Event().wait()
            raise AssertionError("kopf cancels its login hook when it stops")
        if first and not self._alone:
            warn_if_unguarded(self._theirs, self._operator, self._settings, self._plain_handlers)
        if first and self._applier:
            self._applier.install(self._theirs)
        manager.begin()
        await manager.leadership.leading.wait()
        # While the server is out of reach, our one line about that is enough, without kopf's many.
        partitions = [informer.partition for informer in manager.informers]
        while partitions and all(partition.sync in (Sync.LISTING, Sync.FAILED) for partition in partitions):
            await asyncio.sleep(0.1)
        middlewares = [self._applier.middleware] if self._applier else []
        return kopf_session(manager.api.transport.credentials, *middlewares)

    async def stop(self) -> None:
        """Stop the manager. In an embedded kopf, raise if the operator has failed."""
        if self._manager:
            await self._manager.stop()
            if self._command and self._manager.has_cancelled_passes and (task := asyncio.current_task()):
                # This task runs the author's cleanup handlers too, and they may take their time.
                task.add_done_callback(lambda _: exit_if_lingering(1 if self._failure else 0))
        if self._failure and not self._command:
            raise kopf.PermanentError(self._failure)

    def _on_lease_lost(self) -> None:
        # Our own handlers just stand by again. kopf's timers and daemons stop only with the operator.
        if self._plain_handlers:
            self._fail(Failure("the Lease was lost while plain kopf handlers were running"))

    def _fail(self, failure: Failure) -> None:
        """Stop as on SIGTERM, so that every cleanup handler runs, unless there is no time for that."""
        if not self._failure or failure.urgent:
            log.error("Stopping: %s", failure.reason)
        if failure.urgent and self._command:
            exit_now(1)
        if not self._failure:
            self._failure = failure.reason
            if self._command:
                # Raising through kopf would bury the line above under a traceback.
                self._command.call_on_close(lambda: sys.exit(1))
            # During start-up this is left to the login hook, as kopf would skip its cleanup handlers.
            if self._begun:
                self._stopper.cancel()
