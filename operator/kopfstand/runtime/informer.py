"""Keeping a cache equal to the server: list, watch, and list again when history is lost."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from kopfstand.client.api import Api, Scope
from kopfstand.client.errors import ApiError, Expired, NoSuchKind
from kopfstand.runtime.cache import Cache
from kopfstand.runtime.queue import backoff
from kopfstand.runtime.settings import Settings

log = logging.getLogger("kopfstand.watch")

_BACKOFF = 0.25, 8.0
_REMINDER = 60.0
# The least time between two watches, however the first one ends.
_PACE = 0.5
_DOUBT_EVERY = 5.0


class Outages:
    """Says each problem once a minute, however many watches have it."""

    def __init__(self) -> None:
        self._said: dict[str, float] = {}

    def report(self, problem: str) -> None:
        now = time.monotonic()
        self._said = {text: when for text, when in self._said.items() if now - when < _REMINDER}
        if problem not in self._said:
            self._said[problem] = now
            log.warning("Not ready, and will keep trying: %s", problem)

    def end(self, subject: str) -> None:
        if self._said:
            self._said.clear()
            log.info("Watching %s again.", subject)


class Informer:
    """Feeds one namespace of one cache, and never gives up."""

    def __init__(self, api: Api, cache: Cache, namespace: str, settings: Settings, outages: Outages) -> None:
        self.cache = cache
        self.subject = cache.kind.resource + (f" in {namespace}" if namespace else "")
        self.synced = asyncio.Event()
        self.problem: str | None = "not listed yet"
        self.on_recovery: list[Callable[[], None]] = []
        self._api, self._namespace, self._settings, self._outages = api, namespace, settings, outages
        self.scope = Scope(cache.kind, namespace, cache.selector.text, metadata_only=cache.metadata_only)
        self._failures = 0
        self._opened = 0.0
        self._interrupt: asyncio.Timeout | None = None
        self._expect()

    @property
    def stuck(self) -> bool:
        """It has neither heard from the server nor given up on it, long after one of them was due."""
        return time.monotonic() > self._due

    def doubt(self) -> None:
        """Open the watch anew: an open one outlives revoked rights, and a server that refuses all else."""
        if (
            self._interrupt
            and not self._interrupt.expired()
            and time.monotonic() - self._opened > _DOUBT_EVERY
        ):
            self._interrupt.reschedule(0)

    async def run(self) -> None:
        listed = False
        while True:
            self._expect()
            started, delay = time.monotonic(), 0.0
            try:
                if not listed:
                    await self.list()
                    listed = True
                await self._watch()
            except Expired:
                listed, self.problem = False, "history has expired, so listing again"
            except ApiError as error:
                # A CRD that comes back has lost its objects, and their history.
                listed = listed and not isinstance(error, NoSuchKind)
                self._failures += 1
                self.problem = str(error)
                self._outages.report(self.problem)
                delay = max(backoff(self._failures, *_BACKOFF), error.retry_after or 0)
            self._expect(delay)
            await asyncio.sleep(max(delay, started + _PACE - time.monotonic()))

    async def list(self) -> None:
        self.cache.before_list(self._namespace)
        snapshots, version = [], "0"
        async for items, version in self._api.pages(self.scope):  # noqa: B007
            self._expect()
            snapshots += [self.cache.snapshot_of(item) for item in items]
        self.cache.on_list(self._namespace, snapshots, int(version))
        self.synced.set()

    async def _watch(self) -> None:
        self._opened = time.monotonic()
        version = str(self.cache.positions[self._namespace])
        batches = self._api.watch(self.scope, version, self._settings.watch_timeout)
        try:
            async with contextlib.aclosing(batches), asyncio.timeout(None) as self._interrupt:
                async for events in batches:
                    self._expect()
                    if self.problem:
                        self._recover()
                    for event in events:
                        self.cache.on_event(self._namespace, event["type"], event["object"])
                    if events:
                        self._failures = 0
        except TimeoutError:
            pass  # From `doubt`. The transport's own timeouts are ApiErrors.
        finally:
            self._interrupt = None
        self._failures = 0

    def _recover(self) -> None:
        self.problem = None
        if self._failures:
            self._outages.end(self.subject)
            for callback in self.on_recovery:
                callback()

    def _expect(self, delay: float = 0) -> None:
        patience = 2 * self._settings.watch_timeout + 4 * self._settings.request_timeout
        self._due = time.monotonic() + delay + patience
