"""One pass against the live cluster, with every write a dry run."""

import asyncio
import contextlib
import os
from collections.abc import Sequence

from kopfstand.cache.cache import Cache
from kopfstand.cache.informer import Informer
from kopfstand.cache.partition import Sync
from kopfstand.cache.remote import Connections
from kopfstand.client import chain
from kopfstand.client.api import Api
from kopfstand.client.errors import NoSuchKind, NotFound
from kopfstand.declarations.operator import Declarations
from kopfstand.declarations.settings import with_environment
from kopfstand.model.kinds import Key, Kind
from kopfstand.pass_state.result import PassResult
from kopfstand.reconcile.reconciler import Reconciler
from kopfstand.runtime.lifespans import Lifespans
from kopfstand.telemetry.outages import OutageLog


async def plan(
    operator: Declarations, api: Api, kind: Kind, key: Key, namespaces: Sequence[str]
) -> list[PassResult]:
    """What each of a kind's handlers would do to one object. With no `namespaces`, they can read all."""
    cache, settings = Cache(operator), with_environment(operator.settings, os.environ)
    handlers = [handler for handler in operator.handlers if handler.kind == kind]
    informers = [
        Informer(api, store, store.add_partition(namespace), settings, OutageLog())
        for store in set().union(*map(cache.needed_by, handlers))
        for namespace in (store.reach.among(namespaces or [""]) if store.kind.namespaced else [""])
    ]
    await asyncio.gather(*map(_list_once, informers))
    if not (obj := cache.handled[kind].objects.get(key)):
        raise NotFound(f"{kind.describe(key)} does not exist", code=404)
    dry, connections = api.through(chain.dry_run), Connections(operator, settings)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(connections.close)
        values = await stack.enter_async_context(
            Lifespans(operator.lifespans, {}, settings.pass_timeout).opened_once()
        )
        return [
            await Reconciler(
                operator, handler, dry, cache, lambda _: None, settings, values, connections=connections
            ).run(obj)
            for handler in handlers
        ]


async def _list_once(informer: Informer) -> None:
    try:
        await informer.list()
    except NoSuchKind as error:
        informer.partition.problem = str(error)
        informer.store.set_sync(informer.partition, Sync.ABSENT)
