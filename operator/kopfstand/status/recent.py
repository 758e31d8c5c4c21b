"""What a reporter remembers of the objects that it has written to.

A script often passes the same object to `report` again, and that object does not show what was written
since. Comparing with it would skip a needed write, or send a needless one. So the reporter remembers its
latest write to each object, up to a limit.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from kopfstand.client.target import Target
from kopfstand.model.snapshot import Snapshot

_REMEMBERED = 4096


class RecentWrites:
    """The newest known version of each object, by uid. `on_forget` hears of each uid that is dropped."""

    def __init__(self, on_forget: Callable[[str], None]) -> None:
        self._on_forget = on_forget
        self._latest: OrderedDict[str, Snapshot] = OrderedDict()
        # An object up to this version may predate a write that we no longer remember.
        self._forgotten = 0

    def __contains__(self, uid: str) -> bool:
        return uid in self._latest

    def newest(self, target: Target[Any]) -> Snapshot | None:
        """The version to compare a status with, or None if the server must be asked."""
        metadata = target.body["metadata"]
        version = int(metadata.get("resourceVersion") or 0)
        known = self._latest.get(target.uid)
        if known and known.version >= version > 0:
            return known
        if target.uid and "managedFields" in metadata and version > self._forgotten:
            return Snapshot(target.body)
        return None

    def remember(self, snapshot: Snapshot) -> None:
        """Note the version that a write or a read has shown."""
        self._latest[snapshot.uid] = snapshot
        self._latest.move_to_end(snapshot.uid)
        if len(self._latest) > _REMEMBERED:
            uid, oldest = self._latest.popitem(last=False)
            self._on_forget(uid)
            self._forgotten = max(self._forgotten, oldest.version)
