"""What all parts of the node share."""

import asyncio
import contextlib
from pathlib import Path

from kopfstand.cache.informer import Informer
from kopfstand.cache.store import Store
from kopfstand.client.api import Api
from kopfstand.client.errors import NotFound
from kopfstand.controlplane.pods import NodeConfig
from kopfstand.controlplane.subnet import Subnet
from kopfstand.declarations.only import Narrowing
from kopfstand.declarations.settings import Settings
from kopfstand.model.json import Json
from kopfstand.model.kinds import CLAIM, POD, SERVICE, VOLUME, Key, Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.node.network import Network
from kopfstand.status.conditions import timestamp
from kopfstand.telemetry.events import Event, Events
from kopfstand.telemetry.outages import OutageLog

MANAGER = "kopfstand-node"


class Node:
    """The node's connection, its view of the cluster, and its folder."""

    def __init__(self, config: NodeConfig, api: Api, tasks: asyncio.TaskGroup) -> None:
        self.config, self.api, self.tasks, self.folder = config, api, tasks, Path(config.folder)
        self.events, self.network = Events(api, MANAGER, enabled=True), Network(Subnet(config.subnet))
        self.stores = {kind: Store(kind, Narrowing()) for kind in (POD, SERVICE, CLAIM, VOLUME)}

    def watch(self) -> None:
        """Start to fill the stores."""
        outages = OutageLog()
        for store in self.stores.values():
            self.tasks.create_task(
                Informer(self.api, store, store.add_partition(""), Settings(), outages).run()
            )

    def all(self, kind: Kind) -> list[Json]:
        """The objects of a kind that is watched."""
        return [each.parse() for each in self.stores[kind].objects.values()]

    def changes_of(self, *kinds: Kind) -> asyncio.Event:
        """An event that is set whenever an object of these kinds changes."""
        changed = asyncio.Event()
        for kind in kinds:
            self.stores[kind].listeners.append(lambda _: changed.set())
        return changed

    async def find(self, kind: Kind, key: Key) -> Json | None:
        """An object as the server has it now, or None if there is none."""
        try:
            return await self.api.get(kind, key)
        except NotFound:
            return None

    def warn(self, kind: Kind, obj: Json, reason: str, message: str) -> None:
        """Post a Warning about an object."""
        self.events.record(Event.about(kind, Snapshot(obj), reason, message, warning=True))

    def timestamp(self) -> str:
        """The present, as a status has it."""
        return timestamp(self.api.now())


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    """Wait until an event is set, for at most this long, and return whether it is."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
