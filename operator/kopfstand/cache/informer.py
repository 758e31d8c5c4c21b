"""Keeping one partition of a store equal to the server, by list and watch.

An informer lists once, and then watches from the list's version. When a watch ends it opens the next
from where that one stopped. It never gives up, and it lists again when resuming could miss something:

- The server no longer has the history, and says so.
- The server was unreachable for more than a moment. It may have come back from a backup.
- After a short break, the server's revision turns out to be lower than ours. A watch from a revision in
  the future is accepted, and then stays silent.
"""

import asyncio
import contextlib
import logging
import math
import time

from kopfstand.cache.allowance import Allowance
from kopfstand.cache.partition import Partition, Sync
from kopfstand.cache.store import Store
from kopfstand.client.api import Api
from kopfstand.client.backoff import backoff
from kopfstand.client.errors import ApiError, Expired, Forbidden, NoSuchKind, TooMuch, Unavailable, is_outage
from kopfstand.client.scope import Scope
from kopfstand.declarations.settings import Settings
from kopfstand.model.codec.builtin import is_custom
from kopfstand.model.kinds import Key, key_of
from kopfstand.telemetry.outages import OutageLog

log = logging.getLogger("kopfstand.watch")

_FIRST_RETRY, _SLOWEST_RETRY = 0.25, 8.0
# The least time between two watches, however the first one ends.
_PACE = 0.5
# A watch that is younger than this is not opened anew on request.
_REOPEN_AFTER = 5.0
# Passes wait out this many failed lists, so that a busy server at start-up does not flip every Ready.
_PATIENCE = 5
# How long a watch gets to deliver what the server is known to have, and how often that is checked.
_LAG, _LAG_CHECK = 1.0, 0.02


class Informer:
    """Feeds one partition, for as long as `run` runs."""

    def __init__(
        self,
        api: Api,
        store: Store,
        partition: Partition,
        settings: Settings,
        outages: OutageLog,
        cluster: str = "",
        allowance: Allowance | None = None,
    ) -> None:
        """`cluster` is how messages name the server, if it is not the operator's own."""
        self.store, self.partition, self.api, self.is_remote = store, partition, api, bool(cluster)
        namespace = partition.namespace
        self.scope = Scope(store.kind, namespace, store.selector.text, store.fields.text, store.metadata_only)
        self.subject = " in ".join(filter(None, (store.kind.resource, namespace, cluster)))
        self._settings, self._outages, self._allowance = settings, outages, allowance
        # The class and the code of the last error. The error itself would keep its frames alive.
        self.last_error: tuple[type[ApiError], int] = Unavailable, 0
        # Set once its first list has arrived or failed, or it was stopped before that.
        self.has_tried = asyncio.Event()
        self._must_list = True
        self._broken_since = math.inf
        self._ended_early = False
        self._failures = 0
        self._opened = 0.0
        self._interrupt: asyncio.Timeout | None = None
        self._expect_progress()

    @property
    def stuck(self) -> bool:
        """Whether it has neither heard from the server nor given up on it, long after one was due."""
        return time.monotonic() > self._due

    @property
    def broken_for(self) -> float:
        """For how many seconds it has been failing. It is below zero while it is not."""
        return time.monotonic() - self._broken_since

    @property
    def has_listed(self) -> bool:
        """Whether the partition follows from a list that this informer has made."""
        return not self._must_list

    @property
    def is_blind(self) -> bool:
        """Whether passes cannot see these objects, or have not seen their changes for some time."""
        sync = self.partition.sync
        if not sync.has_list:
            return not (sync is Sync.ABSENT and self.store.is_optional)
        return self.broken_for > self._settings.lease_renew_deadline

    async def reaches_the_present(self) -> bool:
        """Whether the watch delivers, within a moment, all that the server has now.

        A watch says how far it has come only when something happens to its objects. So the server's
        revision cannot tell, and the metadata of the objects must.
        """
        objects, newest, revision = self.store.objects, 0, "0"
        listed: set[Key] = set()
        async for items, revision in self.api.pages(self.scope._replace(metadata_only=True)):  # noqa: B007
            listed.update(map(key_of, items))
            newest = max([newest, *(int(item["metadata"]["resourceVersion"]) for item in items)])
        unlisted = [key for key in self.store.keys_in(self.partition.namespace) if key not in listed]
        for _ in range(round(_LAG / _LAG_CHECK)):
            # These were deleted, unless they are newer than the list.
            unlisted = [key for key in unlisted if key in objects and objects[key].version <= int(revision)]
            if self.partition.position >= newest and not unlisted:
                return True
            await asyncio.sleep(_LAG_CHECK)
        return False

    def reopen_watch(self) -> None:
        """Replace the open watch, which would otherwise outlive revoked rights or a dead connection."""
        interrupt = self._interrupt
        if interrupt and not interrupt.expired() and time.monotonic() - self._opened > _REOPEN_AFTER:
            interrupt.reschedule(0)

    async def run(self) -> None:
        """List and watch until cancelled."""
        kind = self.store.kind
        while True:
            self._expect_progress()
            started, delay = time.monotonic(), 0.0
            try:
                if self.partition.sync is Sync.ABSENT and not await self.api.discovery.has_appeared(kind):
                    raise NoSuchKind(self.partition.problem or "", code=404)
                if self._must_list or (self._ended_early and await self._server_went_back()):
                    await self.list()
                await self._watch()
            except Expired:
                self._must_list, self.partition.problem = True, "history has expired, so listing again"
                self._set_failing(Sync.LISTING)
            except ApiError as error:
                self._on_error(error)
                delay = max(backoff(self._failures, _FIRST_RETRY, _SLOWEST_RETRY), error.retry_after or 0)
            except Exception as error:
                # Another cluster's server may answer anything, and that must not end the operator.
                if not self.is_remote:
                    raise
                self._must_list, delay = True, _SLOWEST_RETRY
                self._on_error(Unavailable(f"it does not answer as an API server ({type(error).__name__})"))
            self.has_tried.set()
            self._expect_progress(delay)
            await asyncio.sleep(max(delay, started + _PACE - time.monotonic()))

    async def list(self) -> None:
        """Make the partition equal to a new, consistent list."""
        store, partition = self.store, self.partition
        self._must_list = True
        if store.is_guessed:
            await self.api.require_as_declared(store.kind)
        store.before_list(partition)
        snapshots, version = [], "0"
        if self._allowance:
            self._allowance.begin_list()
        async for items, version in self.api.pages(self.scope):  # noqa: B007
            self._expect_progress()
            page = [store.snapshot_of(item) for item in items]
            if self._allowance:
                self._allowance.check(page)
            store.on_page(partition, page)
            snapshots += page
        if store.is_read and is_custom(store.kind):
            served = await self.api.discovery.find(store.kind.api_version, store.kind.name)
            store.has_status = "status" in served.subresources
        store.on_list(partition, snapshots, int(version))
        self._must_list = False
        store.set_sync(partition, Sync.CURRENT)
        self.has_tried.set()

    async def _server_went_back(self) -> bool:
        if await self.api.revision(self.scope) >= self.partition.position:
            return False
        self._outages.report(self.subject, "the server is at an older revision than we saw: listing again")
        return True

    async def _watch(self) -> None:
        seconds, partition = self._settings.watch_timeout, self.partition
        self._opened, self._ended_early = time.monotonic(), True
        batches = self.api.watch(self.scope, str(partition.position), seconds)
        try:
            async with contextlib.aclosing(batches), asyncio.timeout(None) as self._interrupt:
                async for events in batches:
                    self._expect_progress()
                    if partition.problem:
                        self._on_open()
                    for event in events:
                        self.store.on_event(partition, event["type"], event["object"])
                    if self._allowance:
                        self._allowance.check()
                    if events or time.monotonic() - self._opened > _REOPEN_AFTER:
                        self._failures = 0
            self._ended_early = time.monotonic() - self._opened < round(seconds) - 0.5
        except TimeoutError:
            pass  # This one comes from `reopen_watch`. The transport's own timeouts are ApiErrors.
        finally:
            self._interrupt = None
        self._failures = 0

    def _on_open(self) -> None:
        self.partition.problem, self._broken_since = None, math.inf
        self._outages.end(self.subject)
        self.store.set_sync(self.partition, Sync.CURRENT)

    def _on_error(self, error: ApiError) -> None:
        store, partition = self.store, self.partition
        never_opened = partition.problem is not None
        self._failures += 1
        self._broken_since = min(self._broken_since, time.monotonic())
        partition.problem, self.last_error = str(error), (type(error), error.code)
        if not (isinstance(error, NoSuchKind) and store.is_optional):
            self._outages.report(
                self.subject, partition.problem, everywhere=is_outage(error) and not self.is_remote
            )
        elif partition.sync is not Sync.ABSENT:
            log.info("Passes that need %s will wait: %s", self.subject, error)
        if isinstance(error, NoSuchKind):
            # A CRD that was deleted has taken its objects, and their history, with it.
            self._drop_objects()
            store.set_sync(partition, Sync.ABSENT)
        elif isinstance(error, TooMuch):
            store.set_sync(partition, Sync.FAILED)
            self._drop_objects()
        elif isinstance(error, Forbidden):
            self._set_failing(Sync.DENIED)
        else:
            # Listing is the last thing that a server which answers 429 needs.
            self._must_list |= never_opened and isinstance(error, Unavailable) and error.code != 429
            self._set_failing(Sync.FAILED if self._failures >= _PATIENCE else partition.sync)

    def _drop_objects(self) -> None:
        self._must_list = True
        self.store.before_list(self.partition)
        self.store.on_list(self.partition, [], 0)

    def _set_failing(self, without_list: Sync) -> None:
        self.store.set_sync(self.partition, Sync.STALE if self.partition.sync.has_list else without_list)

    def _expect_progress(self, delay: float = 0) -> None:
        patience = 2 * self._settings.watch_timeout + 4 * self._settings.request_timeout
        self._due = time.monotonic() + delay + patience
