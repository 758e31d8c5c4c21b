"""Kubernetes Events, sent in the background so that a slow server never holds up a pass.

An Event that repeats is counted on the one that was already sent. Each object has an allowance for each
reason, so no repeats can crowd out a new cause, and the sender as a whole keeps to a rate. A deletion needs
no allowance, and never loses its place in the queue. Events that the server does not take are dropped.
"""

import asyncio
import contextlib
import logging
import time
import uuid
from collections import OrderedDict
from typing import NamedTuple, TypeVar

from kopfstand.client.api import Api
from kopfstand.client.errors import ApiError, NotFound
from kopfstand.model.json import Json
from kopfstand.model.kinds import EVENT, Key, Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.conditions import cut, timestamp

log = logging.getLogger("kopfstand.events")

K = TypeVar("K")
V = TypeVar("V")

# For each object and reason: a burst, then one every five minutes.
_BURST, _REFILL = 25, 300.0
_PER_SECOND = 50
_REMEMBERED = 4096


class Event(NamedTuple):
    """Something that happened to one object. Equal Events are counted as one."""

    kind: Kind
    key: Key
    uid: str
    type: str
    reason: str
    message: str
    is_deletion: bool = False

    @classmethod
    def about(
        cls, kind: Kind, obj: Snapshot, reason: str, message: str, warning: bool, is_deletion: bool = False
    ) -> "Event":
        """An Event about `obj`, cut to the lengths that the server takes."""
        type = "Warning" if warning else "Normal"
        return cls(kind, obj.key, obj.uid, type, reason[:128], cut(message, 1024), is_deletion)


def _remember(memory: OrderedDict[K, V], key: K, value: V) -> None:
    memory[key] = value
    memory.move_to_end(key)
    if len(memory) > _REMEMBERED:
        memory.popitem(last=False)


class Events:
    """One operator's queue of Events, and their sender."""

    def __init__(self, api: Api, component: str, enabled: bool) -> None:
        self._api, self._component, self._enabled = api, component, enabled
        # Each Event that waits to be sent, with how often it has happened since it was last sent.
        self._pending: OrderedDict[Event, int] = OrderedDict()
        self._deletions: OrderedDict[Event, int] = OrderedDict()
        self._sent: OrderedDict[Event, tuple[Key, int]] = OrderedDict()
        self._allowances: OrderedDict[tuple[str, str], tuple[float, float]] = OrderedDict()
        self._work = asyncio.Event()
        self._idle = asyncio.Event()
        self._failing = False

    def record(self, event: Event) -> None:
        """Queue an Event, unless its object has used up its allowance."""
        queue = self._deletions if event.is_deletion else self._pending
        if event in queue:
            queue[event] += 1
        elif self._enabled and (event.is_deletion or self._allow((event.uid, event.reason))):
            queue[event] = 1
            if len(self._pending) > _REMEMBERED:
                self._pending.popitem(last=False)
            self._idle.clear()
            self._work.set()

    async def run(self) -> None:
        """Send Events as they are recorded, until cancelled."""
        while True:
            while queue := self._deletions or self._pending:
                try:
                    await self._send(*queue.popitem(last=False))
                    self._failing = False
                except ApiError as error:
                    log.log(
                        logging.DEBUG if self._failing else logging.WARNING, "An Event was dropped: %s", error
                    )
                    self._failing = True
                await asyncio.sleep(1 / _PER_SECOND)
            self._idle.set()
            self._work.clear()
            await self._work.wait()

    async def flush(self, seconds: float) -> None:
        """Wait for the queue to empty, for at most `seconds`."""
        if self._work.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._idle.wait()

    def _allow(self, whose: tuple[str, str]) -> bool:
        now = time.monotonic()
        tokens, since = self._allowances.get(whose, (_BURST, now))
        tokens = min(_BURST, tokens + (now - since) / _REFILL)
        _remember(self._allowances, whose, (tokens - 1 if tokens >= 1 else tokens, now))
        return tokens >= 1

    async def _send(self, event: Event, times: int) -> None:
        key, count = self._sent.get(event, (None, 0))
        news = {"count": count + times, "lastTimestamp": timestamp(self._api.now())}
        if key:
            try:
                await self._api.write("merge", EVENT, key, news, manager=self._component)
            except NotFound:  # Events expire.
                key = None
        if not key:
            name = f"{event.key.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"
            key = Key(event.key.namespace or "default", name)
            await self._api.write(
                "create", EVENT, key, self._body(event, key) | news, manager=self._component
            )
        _remember(self._sent, event, (key, count + times))

    def _body(self, event: Event, key: Key) -> Json:
        return EVENT.stub(key) | {
            "involvedObject": reference_to(event.kind, event.key, event.uid),
            "type": event.type,
            "reason": event.reason,
            "message": event.message,
            "firstTimestamp": timestamp(self._api.now()),
            "source": {"component": self._component},
            "reportingComponent": self._component,
        }


def reference_to(kind: Kind, key: Key, uid: str) -> Json:
    """An ObjectReference, as Events and log lines carry it."""
    return {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "namespace": key.namespace,
        "name": key.name,
        "uid": uid,
    }
