"""A watch for scripts."""

import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, Generic, Literal, Self, TypeVar

import orjson

from kopfstand.client.api import Api
from kopfstand.client.scope import Scope
from kopfstand.model.codec.convert import load

T = TypeVar("T")

_SECONDS = 45


@dataclass(frozen=True)
class WatchEvent(Generic[T]):
    """One change that a watch has seen.

    Attributes:
        type: "ADDED", "MODIFIED" or "DELETED".
        object: The object after the change, or as it last was if it has been deleted.
    """

    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: T


class Watch(Generic[T]):
    """Every existing object as ADDED, then each change. Awaiting it first fixes the moment it starts from."""

    def __init__(
        self, api: Api, cls: type[T], scope: Callable[[], Awaitable[Scope]], version: str | None
    ) -> None:
        self._api, self._cls, self._scope, self._version = api, cls, scope, version
        self._existing: deque[bytes] = deque()
        self._events = self._follow()

    def __await__(self) -> Generator[Any, None, Self]:
        return self._start().__await__()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> WatchEvent[T]:
        return await anext(self._events)

    async def aclose(self) -> None:
        """End the watch and close its connection."""
        await self._events.aclose()

    async def _start(self) -> Self:
        if self._version is None:
            existing: deque[bytes] = deque()
            version = None
            async for items, version in self._api.pages(await self._scope()):  # noqa: B007
                existing += map(orjson.dumps, items)
            # Only a whole list counts, so that one which broke off is made again.
            self._existing, self._version = existing, version
        return self

    async def _follow(self) -> AsyncGenerator[WatchEvent[T]]:
        await self._start()
        while self._existing:
            yield WatchEvent("ADDED", load(self._cls, self._existing.popleft()))
        scope, version = await self._scope(), self._version or ""
        while True:
            async with contextlib.aclosing(self._api.watch(scope, version, _SECONDS)) as batches:
                async for events in batches:
                    for event in events:
                        version = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] != "BOOKMARK":
                            yield WatchEvent(event["type"], load(self._cls, orjson.dumps(event["object"])))
