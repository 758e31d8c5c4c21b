"""One pass against the live cluster, with every write a dry run."""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from typing import NamedTuple

from kopfstand.cache.cache import Cache
from kopfstand.cache.informer import Informer
from kopfstand.cache.partition import Sync
from kopfstand.cache.remote import Connections
from kopfstand.client.api import Api
from kopfstand.client.errors import NoSuchKind, NotFound
from kopfstand.declarations.operator import Declarations
from kopfstand.declarations.settings import with_environment
from kopfstand.effects.dry_run import DryRun
from kopfstand.model.kinds import Key, Kind
from kopfstand.pass_state.result import PassResult
from kopfstand.pass_state.scene import Supervision
from kopfstand.reconcile.reconciler import Reconciler
from kopfstand.runtime.lifespans import Lifespans
from kopfstand.telemetry.events import Event
from kopfstand.telemetry.outages import OutageLog


class Plan(NamedTuple):
    """What one handler would do: the result of its pass, its Events, and its writes through a client."""

    result: PassResult
    events: list[Event]
    own_writes: list[str]


async def plan(
    operator: Declarations, api: Api, kind: Kind, key: Key, namespaces: Sequence[str]
) -> list[Plan]:
    """What each of a kind's handlers would do to one object. With no `namespaces`, they can read all."""
    operator.check()
    cache = Cache(operator, home=api.transport.credentials.namespace)
    settings = with_environment(operator.settings, os.environ)
    handlers = [handler for handler in operator.handlers if handler.kind == kind]
    informers = [
        Informer(api, store, store.add_partition(namespace), settings, OutageLog())
        for store in set().union(*map(cache.needed_by, handlers))
        for namespace in (store.reach.among(namespaces or [""]) if store.kind.namespaced else [""])
    ]
    await asyncio.gather(*map(_list_once, informers))
    if not (obj := cache.handled[kind].objects.get(key)):
        raise NotFound(f"{kind.describe(key)} does not exist", code=404)
    connections, plans = Connections(operator, settings), []
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(connections.close)
        values = await stack.enter_async_context(
            Lifespans(operator.lifespans, {}, settings.pass_timeout).opened_once()
        )
        for handler in handlers:
            reconciler = Reconciler(
                operator, handler, api, cache, lambda _: None, settings, values, connections=connections
            )
            effects = DryRun(reconciler.wiring, obj.uid)
            result = await reconciler.run(obj, effects=effects, supervision=Supervision())
            plans.append(Plan(result, effects.events, effects.own_writes))
    return plans


async def _list_once(informer: Informer) -> None:
    try:
        await informer.list()
    except NoSuchKind as error:
        informer.partition.problem = str(error)
        informer.store.set_sync(informer.partition, Sync.ABSENT)
