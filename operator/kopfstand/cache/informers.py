"""The set of running informers: one for each store in each namespace that is served."""

import asyncio
import contextlib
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


_CHECKS_AT_ONCE = 8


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
        self._catching_up, self._turns = asyncio.Lock(), asyncio.Semaphore(_CHECKS_AT_ONCE)

    def __iter__(self) -> Iterator[Informer]:
        return (running.informer for running in self._running.values())

    def serve(self, namespaces: Iterable[str]) -> None:
        """Watch exactly these namespaces from now on. The single name "" stands for all of them."""
        served = list(namespaces)
        for store in self._stores:
            wanted = dict.fromkeys(store.reach.among(served) if store.kind.namespaced else [""])
            for namespace in store.partitions.keys() - wanted.keys():
                self._stop(store.partitions[namespace])
                store.remove_partition(store.partitions[namespace])
            for namespace in wanted:
                if namespace not in store.partitions:
                    self._start(store, store.add_partition(namespace))

    def distrust(self) -> None:
        """Hold back all passes and reads until what is cached has been listed again.

        A replica calls this when it becomes the leader. Its watches may lag, each by a different amount,
        and acting on an old owner beside a new child would undo what the last leader rightly did.
        """
        for partition in list(self._running):
            self._restart(partition).store.set_sync(partition, Sync.LISTING)

    async def catch_up(self) -> None:
        """Return when no pass can read anything older than this call. Passes that run are not held up.

        A replica calls this when it takes a shard, for the same reason as `distrust`.
        """
        async with self._catching_up:
            await asyncio.gather(*map(self._catch_up, list(self._running)))

    def blind_spots(self) -> int:
        """How many of the watches are not doing their work."""
        return sum(informer.is_blind for informer in self)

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
                    partition = store.partition_of(request.key.namespace)
                    if partition and store.kind == request.kind:
                        self._running[partition].informer.reopen_watch()
            raise

    async def _catch_up(self, partition: Partition) -> None:
        async with self._turns:
            with contextlib.suppress(ApiError):
                if partition.sync.has_list and await self._running[partition].informer.reaches_the_present():
                    return
        if partition.sync is Sync.REMOVED:
            return
        # Without a list it cannot be read in any case, but one that is under way may have begun too early.
        informer = self._restart(partition)
        if partition.sync.has_list:
            await informer.has_tried.wait()
            if partition.sync.has_list and not informer.has_listed:
                informer.store.set_sync(partition, Sync.LISTING)

    def _restart(self, partition: Partition) -> Informer:
        self._start(self._stop(partition).store, partition)
        return self._running[partition].informer

    def _stop(self, partition: Partition) -> Informer:
        informer, stop = self._running.pop(partition)
        stop()
        informer.has_tried.set()
        return informer

    def _start(self, store: Store, partition: Partition) -> None:
        informer = Informer(self._api, store, partition, self._settings, self._outages)
        stop = self._spawn(f"the watch of {informer.subject}", informer.run())
        self._running[partition] = _Running(informer, stop)
