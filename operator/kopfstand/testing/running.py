"""An operator inside the test's own process."""

import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kopfstand.client.api import Api
from kopfstand.client.credentials import Credentials
from kopfstand.client.discovery import Discovery
from kopfstand.client.transport import Params, Transport
from kopfstand.host.webhooks import start_webhooks
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind, key_of
from kopfstand.runtime.controller import Controller
from kopfstand.runtime.declarations import Declarations
from kopfstand.runtime.manager import Manager
from kopfstand.runtime.settings import Settings
from kopfstand.testing.waiting import until


class _Recording(Transport):
    """Notes each write but Events and the Lease."""

    writes: list[str]

    async def request(
        self, method: str, path: str, params: Params | None = None, *args: Any, **kwargs: Any
    ) -> bytes:
        if (
            method != "GET"
            and "dryRun" not in (params or {})
            and not {"events", "leases"} & {*path.split("/")}
        ):
            self.writes.append(f"{method} {path}")
        return await super().request(method, path, params, *args, **kwargs)


class Running:
    def __init__(
        self, declared: Declarations, settings: Settings, kubeconfig: Path, namespaces: Sequence[str]
    ) -> None:
        self.declared, self.kubeconfig = declared, kubeconfig
        self.writes: list[str] = []
        self.manager: Manager | None = None
        self._settings, self._namespaces = settings, namespaces

    async def start(self) -> None:
        __tracebackhide__ = True
        await (credentials := Credentials(self.kubeconfig)).refresh()
        transport = _Recording(credentials, self._settings.request_timeout, f"kopfstand/{self.declared.slug}")
        transport.writes = self.writes
        api = Api(transport, Discovery(transport))
        manager = self.manager = Manager(self.declared, self._settings, api, self._namespaces)
        await manager.start()
        start_webhooks(manager)
        manager.begin()
        await until(lambda: not manager.unready(), lambda: f"the operator is not ready: {manager.unready()}")

    async def stop(self) -> None:
        manager, self.manager = self.manager, None
        if manager:
            await manager.stop()
            assert not manager.failure, manager.failure

    async def idle(self, timeout: float) -> None:
        __tracebackhide__ = True
        manager = self.manager
        assert manager, "the operator is stopped"

        def busy() -> list[str]:
            return [controller.handler.name for controller in manager.controllers if controller.busy]

        async def settled() -> bool:
            if busy():
                return False
            for informer in manager.informers:
                cached = {
                    k: o.version
                    for k, o in informer.cache.objects.items()
                    if informer.scope.namespace in ("", k[0])
                }
                pages = manager.api.pages(informer.scope._replace(metadata_only=True))
                listed = {
                    key_of(item): int(item["metadata"]["resourceVersion"])
                    async for items, _ in pages
                    for item in items
                }
                if listed != cached:
                    return False
            return not busy()

        await until(
            settled, lambda: f"the operator does not come to rest: {busy()} {self.writes[-5:]}", timeout
        )

    def children_of(self, uid: str) -> list[Json]:
        trackers = self.manager.services.caches.owned.values() if self.manager else ()
        return [child.parse() for tracker in trackers for child in tracker.cache.find(("owner", uid))]

    def controllers_of(self, kind: Kind) -> list[Controller]:
        return [c for c in (self.manager.controllers if self.manager else ()) if c.handler.kind == kind]

    def errors_of(self, kind: Kind, key: Key) -> str:
        """What the last pass of each handler ran into. A status would show only an exception's type."""
        lines = []
        for controller in self.controllers_of(kind):
            if outcome := controller.outcome_of(key):
                detail = (
                    "".join(traceback.format_exception(outcome.error)) if outcome.error else outcome.message
                )
                lines.append(f"{controller.handler.manager} ended with {outcome.reason}: {detail}")
        return "\n".join(lines + (self.manager.unready() if self.manager else ["the operator is stopped"]))
