"""The content of Secrets and ConfigMaps, of which the stores have only the metadata."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence

from kopfstand.model.kinds import Key, Kind
from kopfstand.model.snapshot import Snapshot

# In bytes. Without a limit, an operator that reads many Secrets would come to hold them all.
_BUDGET = 16 << 20
_FETCHES_AT_ONCE = 8


class Bodies:
    """Each is fetched on use, and kept until it changes or more recent ones need the room."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[Kind, Key], Snapshot] = OrderedDict()
        self._size = 0

    async def complete(
        self, fetch: Callable[[Key], Awaitable[Snapshot | None]], kind: Kind, known: Sequence[Snapshot]
    ) -> list[Snapshot]:
        """The whole of some cached objects, at those versions or later ones, without any that has gone."""
        # All that is kept is taken first, since a list that is larger than the budget would push it out.
        whole = {obj.key: self._recall(kind, obj) for obj in known}
        missing = [key for key, kept in whole.items() if not kept]
        for start in range(0, len(missing), _FETCHES_AT_ONCE):
            keys = missing[start : start + _FETCHES_AT_ONCE]
            answers = await asyncio.gather(*map(fetch, keys), return_exceptions=True)
            for key, fetched in zip(keys, answers, strict=True):
                if isinstance(fetched, BaseException):
                    raise fetched
                if fetched:
                    whole[key] = fetched
                    self._keep(kind, fetched)
        return [obj for obj in whole.values() if obj]

    def _recall(self, kind: Kind, known: Snapshot) -> Snapshot | None:
        kept = self._kept.get((kind, known.key))
        if not kept or (kept.uid, kept.version) != (known.uid, known.version):
            return None
        self._kept.move_to_end((kind, known.key))
        return kept

    def _keep(self, kind: Kind, fetched: Snapshot) -> None:
        if replaced := self._kept.pop((kind, fetched.key), None):
            self._size -= len(replaced.body)
        self._kept[kind, fetched.key] = fetched
        self._size += len(fetched.body)
        while self._size > _BUDGET:
            _, oldest = self._kept.popitem(last=False)
            self._size -= len(oldest.body)
