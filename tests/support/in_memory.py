"""The real cache and controller with no server. Events are put into the stores by hand.

The handled kind is Service, whose status a handler that returns None leaves alone, so a pass makes no
request.
"""

import asyncio
import itertools
from types import SimpleNamespace

from kopfstand import Settings
from kopfstand.cache.cache import Cache
from kopfstand.cache.partition import Sync
from kopfstand.client.api import Api
from kopfstand.client.clock import ServerClock
from kopfstand.controller.announcements import Announcer
from kopfstand.controller.controller import Controller
from kopfstand.controller.share import Everything
from kopfstand.host.operator import declarations_of
from kopfstand.reconcile.reconciler import Reconciler
from kopfstand.telemetry.metrics import Metrics

CREDENTIALS = SimpleNamespace(server="https://memory", namespace="n", stale=False, headers={}, tls=None)


class InMemory:
    """One handler's controller. `passes` has the time, the object's name and the trigger of each."""

    def __init__(self, app, share=None, **settings):
        operator, settings = declarations_of(app), Settings(**settings)
        [handler], self.cache = operator.handlers, Cache(operator, shards=settings.shards)
        for store in self.cache:
            store.set_sync(store.add_partition(""), Sync.CURRENT)
        self.passes, self.events, self._versions = [], [], itertools.count(1)
        api = Api(SimpleNamespace(credentials=CREDENTIALS, send=None, clock=ServerClock()))
        self.controller = Controller(
            Reconciler(operator, handler, api, self.cache, self.events.append, settings, {}),
            self.cache,
            settings,
            Announcer(handler, self.events.append),
            Metrics(),
            share=share or Everything(lambda: True),
            held_back={},
            observers=[self._observe],
        )
        self._task = asyncio.create_task(self.controller.run())

    def put(self, kind, name, event="MODIFIED", spec=None, status=None, **metadata):
        """Deliver a watch event about the object of this kind and name."""
        version = str(next(self._versions))
        metadata = {"name": name, "namespace": "n", "uid": name, "resourceVersion": version} | metadata
        obj = {
            "apiVersion": "v1",
            "kind": kind,
            "metadata": metadata,
            "spec": spec or {},
            "status": status or {},
        }
        for store in self.cache:
            if store.kind.name == kind:
                store.on_event(store.partitions[""], event, obj)

    async def woken(self, within=0.1):
        """The names of the objects that have had passes since the last call, after a little while."""
        await asyncio.sleep(within)
        names, self.passes = [name for _, name, _ in self.passes], []
        return sorted(names)

    async def rest(self):
        while self.controller.busy:
            await asyncio.sleep(0)

    def close(self):
        self.controller.cancel()

    def _observe(self, cause, result, upcoming):
        self.passes.append((asyncio.get_running_loop().time(), result.first.key.name, cause.trigger))
