"""The set of running informers: one for each store in each namespace that is served."""

from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any, NamedTuple

from kopfstand.cache.informer import Informer
from kopfstand.cache.partition import Partition, Sync
from kopfstand.cache.store import Store
from kopfstand.client.api import Api
from kopfstand.client.chain import Request, Response, Send
from kopfstand.client.errors import ApiError, is_outage, lacks_rights
from kopfstand.declarations.settings import Settings
from kopfstand.telemetry.outages import OutageLog

# Starts a named task that must last, and returns the function that stops it.
Spawn = Callable[[str, Coroutine[Any, Any, None]], Callable[[], None]]


class _Running(NamedTuple):
    informer: Informer
    stop: Callable[[], None]


class Informers:
    """Informers come and go while the operator runs, and each is synced or failing by itself."""

    def __init__(
        self, stores: Iterable[Store], api: Api, settings: Settings, outages: OutageLog, spawn: Spawn
    ) -> None:
        self._stores = list(stores)
        self._api, self._settings, self._outages, self._spawn = api, settings, outages, spawn
        self._running: dict[Partition, _Running] = {}

    def __iter__(self) -> Iterator[Informer]:
        return (running.informer for running in self._running.values())

    def serve(self, namespaces: Iterable[str]) -> None:
        """Watch exactly these namespaces from now on. The single name "" stands for all of them."""
        namespaces = dict.fromkeys(namespaces)
        for store in self._stores:
            wanted = namespaces if store.kind.namespaced else {"": None}
            for namespace in store.partitions.keys() - wanted.keys():
                self._running.pop(store.partitions[namespace]).stop()
                store.remove_partition(store.partitions[namespace])
            for namespace in wanted:
                if namespace not in store.partitions:
                    self._start(store, store.add_partition(namespace))

    def catch_up(self) -> None:
        """Distrust all that is cached until it has been listed again.

        A replica calls this when it takes the Lease. Its watches may lag, each by a different amount,
        and acting on an old owner beside a new child would undo what the last leader rightly did.
        """
        for partition, (informer, stop) in list(self._running.items()):
            stop()
            informer.store.set_sync(partition, Sync.LISTING)
            self._start(informer.store, partition)

    async def recheck_on_refusal(self, request: Request, send: Send) -> Response:
        """The link that reopens a watch when a request about the same objects is refused.

        An open watch outlives revoked rights and a server that has stopped answering. Opening it anew
        finds out, which is how the probes learn of it. A quota or a 429 says nothing about the watch.
        """
        try:
            return await send(request)
        except ApiError as error:
            if lacks_rights(error) or (is_outage(error) and error.code != 429):
                for store in self._stores:
                    if store.kind == request.kind and (
                        partition := store.partition_of(request.key.namespace)
                    ):
                        self._running[partition].informer.reopen_watch()
            raise

    def _start(self, store: Store, partition: Partition) -> None:
        informer = Informer(self._api, store, partition, self._settings, self._outages)
        stop = self._spawn(f"the watch of {informer.subject}", informer.run())
        self._running[partition] = _Running(informer, stop)
