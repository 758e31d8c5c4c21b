"""Reporting status from any program."""

import contextlib
from collections import OrderedDict
from collections.abc import Collection
from typing import Any, TypeVar

from kopfstand.client.client import Client, api_of
from kopfstand.client.errors import NotFound
from kopfstand.client.target import Target, target_of
from kopfstand.model.convert import load
from kopfstand.model.errors import UsageError
from kopfstand.model.names import checked_manager
from kopfstand.model.snapshot import Snapshot
from kopfstand.model.status import stated
from kopfstand.status.intent import intent_of
from kopfstand.status.writer import StatusWriter

T = TypeVar("T")

_REMEMBERED = 4096


def checked_legacy(migrate_from: Collection[str]) -> tuple[str, ...]:
    if isinstance(migrate_from, str):
        raise UsageError(f"migrate_from takes a list of managers: write migrate_from=[{migrate_from!r}]")
    return tuple(map(checked_manager, migrate_from))


class StatusReporter:
    """Writes status by server-side apply on `/status`, under one field manager.

    With `force=False`, a field that another manager holds is a `FieldConflict` instead of being taken.
    `migrate_from` names managers whose status, written by merge patch or update, becomes this one's.
    """

    def __init__(
        self, client: Client, manager: str, *, force: bool = True, migrate_from: Collection[str] = ()
    ) -> None:
        self._api = api_of(client)
        self._writer = StatusWriter(
            self._api, checked_manager(manager), force=force, migrate_from=checked_legacy(migrate_from)
        )
        # Callers pass the same object again, which does not show what we have written since.
        self._latest: OrderedDict[str, Snapshot] = OrderedDict()
        self._forgotten = 0

    async def report(self, obj: T, status: Any) -> T:
        """Make `status` all that this manager owns of the object's status, and return the object.

        Sends nothing if `obj`, or our own last write if that is newer, already has it.
        Raises `NotFound` if the object is gone, even if another now has its name.
        """
        intent = intent_of(stated(status))
        target = await target_of(self._api, obj)
        snapshot, sent = await self._writer.write(target.kind, await self._newest(target), intent)
        if not self._api.dry_run and (sent or "managedFields" not in target.body["metadata"]):
            self._remember(snapshot)
        return load(target.cls, snapshot.body, lenient=True)

    async def release(self, obj: Any) -> None:
        """Give up every field and condition. Those that no other manager shares are removed."""
        with contextlib.suppress(NotFound):
            target = await target_of(self._api, obj)
            if target.uid not in self._latest:
                # `obj` may predate what this manager wrote in an earlier process.
                self._remember(Snapshot(await self._api.get_same(target.kind, target.key, target.uid)))
            await self.report(obj, None)

    async def _newest(self, target: Target[Any]) -> Snapshot:
        metadata = target.body["metadata"]
        version = int(metadata.get("resourceVersion") or 0)
        known = self._latest.get(target.uid)
        if known and known.version >= version > 0:
            return known
        if target.uid and "managedFields" in metadata and version > self._forgotten:
            return Snapshot(target.body)
        return Snapshot(await self._api.get_same(target.kind, target.key, target.uid))

    def _remember(self, snapshot: Snapshot) -> None:
        self._latest[snapshot.uid] = snapshot
        self._latest.move_to_end(snapshot.uid)
        if len(self._latest) > _REMEMBERED:
            uid, oldest = self._latest.popitem(last=False)
            self._writer.forget(uid)
            # An object older than this may predate a write of ours, so it is read again.
            self._forgotten = max(self._forgotten, oldest.version)
