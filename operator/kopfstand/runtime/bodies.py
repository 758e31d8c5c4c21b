"""The content of Secrets and ConfigMaps, of which the cache has only the metadata."""

from collections import OrderedDict

from kopfstand.client.api import Api
from kopfstand.client.errors import NotFound
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.snapshot import Snapshot

_BUDGET = 16 << 20


class Bodies:
    """Fetched on use, and kept until they change or more recent ones need the room."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._kept: OrderedDict[tuple[Kind, Key], Snapshot] = OrderedDict()
        self._size = 0

    async def complete(self, kind: Kind, known: Snapshot) -> Snapshot | None:
        """The whole of a cached object, at that version or a later one."""
        kept = self._kept.get((kind, known.key))
        if kept and (kept.uid, kept.version) == (known.uid, known.version):
            self._kept.move_to_end((kind, known.key))
            return kept
        if fetched := await self.fetch(kind, known.key):
            if replaced := self._kept.pop((kind, known.key), None):
                self._size -= len(replaced.body)
            self._kept[kind, known.key] = fetched
            self._size += len(fetched.body)
            while self._size > _BUDGET:
                self._size -= len(self._kept.popitem(last=False)[1].body)
        return fetched

    async def fetch(self, kind: Kind, key: Key) -> Snapshot | None:
        try:
            return Snapshot(await self._api.get(kind, key))
        except NotFound:
            return None
