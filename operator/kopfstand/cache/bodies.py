"""The content of Secrets and ConfigMaps, of which the stores have only the metadata."""

from collections import OrderedDict

from kopfstand.client.api import Api
from kopfstand.client.errors import NotFound
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.snapshot import Snapshot

# In bytes. Without a limit, an operator that reads many Secrets would come to hold them all.
_BUDGET = 16 << 20


class Bodies:
    """Each is fetched on use, and kept until it changes or more recent ones need the room."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[Kind, Key], Snapshot] = OrderedDict()
        self._size = 0

    async def complete(self, api: Api, kind: Kind, known: Snapshot) -> Snapshot | None:
        """The whole of a cached object, at that version or a later one. None if it has gone since."""
        kept = self._kept.get((kind, known.key))
        if kept and (kept.uid, kept.version) == (known.uid, known.version):
            self._kept.move_to_end((kind, known.key))
            return kept
        if fetched := await fetch(api, kind, known.key):
            if replaced := self._kept.pop((kind, known.key), None):
                self._size -= len(replaced.body)
            self._kept[kind, known.key] = fetched
            self._size += len(fetched.body)
            while self._size > _BUDGET:
                _, oldest = self._kept.popitem(last=False)
                self._size -= len(oldest.body)
        return fetched


async def fetch(api: Api, kind: Kind, key: Key) -> Snapshot | None:
    """An object as the server has it now, or None if there is none."""
    try:
        return Snapshot(await api.get(kind, key))
    except NotFound:
        return None
