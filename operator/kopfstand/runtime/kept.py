"""The data that has outlived its owner: counting it, and removing the copies of records that list no more."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator

from kopfstand.cache.cache import Cache
from kopfstand.cache.facets import By, Facet
from kopfstand.cache.remains import is_spent
from kopfstand.client.api import Api
from kopfstand.client.deleting import delete
from kopfstand.client.errors import ApiError
from kopfstand.decide.marks import Marks
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.model.data import data_in
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import CONFIG_MAP, Key
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.record import UnreadableRecord
from kopfstand.status.record_copy import Copy

log = logging.getLogger("kopfstand")

_PERIOD = 20.0


def count_kept(operator: Declarations, cache: Cache) -> int:
    """How much data has no owner, by the caches alone. The claims of one template count as one."""
    count, seen = 0, set[str]()
    for copy, _, _ in _ownerless_copies(operator, cache):
        if copy.owner not in seen:
            seen.add(copy.owner)
            with contextlib.suppress(UnreadableRecord):
                record = copy.record()
                count += len(record.externals) + len(record.claims) + len(record.strays)
                count += sum(1 for each in record.data if each.cluster)
    stores = {kind.resource: store for kind, store in cache.handled.items()}
    for kind, tracker in cache.owned.items():
        for child in tracker.store.objects.values():
            if child.placement and not child.placement.hub and not child.deleting:
                resource, *key = child.placement.owner.split("/")
                # An install with a label selector cannot see whether another install has the owner.
                store = stores.get(resource)
                if (
                    store
                    and Key(*key) not in store.objects
                    and (not store.selector.text or child.placement.owner in seen)
                ):
                    live = child.parse()
                    if data_in(kind, live, Marks.of(live).data):
                        count += 1
    return count


async def remove_spent_copies(
    operator: Declarations, cache: Cache, api: Api, may_work: Callable[[], bool]
) -> None:
    """Delete each copy that an owner has left, once a person has deleted all that it lists.

    Runs until cancelled.
    """
    while True:
        await asyncio.sleep(_PERIOD)
        if not may_work():
            continue
        # The caches change while the server is asked, so the copies are collected first.
        for copy, stored, handler in list(_ownerless_copies(operator, cache)):
            facet = Facet(By.OWNER, copy.owner)
            if not copy.is_left or any(tracker.store.find(facet) for tracker in cache.owned.values()):
                continue
            with contextlib.suppress(ApiError, UnreadableRecord, UsageError):
                record, owner = copy.record().without_old_strays(api.now()), Key(*copy.owner.split("/")[1:])
                if await is_spent(record, owner, handler.owns, api.items):
                    await delete(api, CONFIG_MAP, copy.key, uid=stored.uid, version=stored.version)
                    log.info(
                        "Deleted %s, as all the data that it listed has gone.", CONFIG_MAP.describe(copy.key)
                    )


def _ownerless_copies(operator: Declarations, cache: Cache) -> Iterator[tuple[Copy, Snapshot, Handler]]:
    handlers = {each.kind.resource: each for each in operator.handlers if each.keeps_record and not each.part}
    for stored in cache.copies.store.objects.values() if cache.copies else ():
        copy = Copy.of(stored.parse())
        resource, *key = copy.owner.split("/")
        if len(key) == 2 and (handler := handlers.get(resource)):
            store = cache.handled[handler.kind]
            if Key(*key) not in store.objects and (copy.is_left or not store.selector.text):
                yield copy, stored, handler
