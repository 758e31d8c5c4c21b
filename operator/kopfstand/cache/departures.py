"""Finding out whether the owner that a child's annotation names still exists.

A cache that lacks the owner proves nothing, since its watch may lag. So the server is asked, and as no
request looks an object up by uid, that takes a list. One list settles every child that we had seen before it
began: the child's owner existed by then, and a uid never comes back. A restore of many children therefore
costs a few lists, and not one for each child.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable

from kopfstand.client.scope import Scope
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind, key_of


class Departures:
    """The uids of owners that the server has shown to be gone, as of the last list of each namespace."""

    def __init__(self) -> None:
        self._gone: dict[Scope, set[str]] = {}
        self._locks: dict[Kind, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(
        self,
        listed: Callable[[Scope], AsyncIterator[Json]],
        kind: Kind,
        namespace: str,
        uid: str,
        also: Callable[[], Iterable[str]],
    ) -> Key | None:
        """The key of the object with this uid, or None if it is gone. `also` gives more uids to settle."""
        scope = Scope(kind, namespace, metadata_only=True)
        async with self._locks[kind]:
            if uid in self._gone.get(scope, ()):
                return None
            asked = {uid, *also()}
            living = {
                item["metadata"]["uid"]: key_of(item)
                async for item in listed(scope)
                if item["metadata"]["uid"] in asked
            }
            self._gone[scope] = asked - living.keys()
        return living.get(uid)
