"""One pass against the live cluster, with every write a dry run."""

import asyncio
import dataclasses
from collections.abc import Sequence

from kopfstand.client.api import Api
from kopfstand.client.errors import NotFound
from kopfstand.model.kinds import Key, Kind
from kopfstand.runtime.declarations import Declarations, Handler
from kopfstand.runtime.events import Event
from kopfstand.runtime.manager import Manager
from kopfstand.runtime.passes import Pass
from kopfstand.runtime.settings import Settings
from kopfstand.status.outcome import Outcome
from kopfstand.status.writer import StatusWriter


@dataclasses.dataclass(frozen=True)
class Plan:
    handler: Handler
    finished: Pass
    outcome: Outcome | None
    events: list[Event]


async def plan(
    declarations: Declarations, api: Api, kind: Kind, key: Key, namespaces: Sequence[str]
) -> list[Plan]:
    """What each of a kind's handlers would do to one object."""
    settings = Settings(pass_timeout=declarations.settings.pass_timeout)
    manager = Manager(declarations, settings, dataclasses.replace(api, dry_run=True), namespaces)
    services = manager.services
    handlers = [handler for handler in declarations.handlers if handler.kind == kind]
    needed = set().union(*map(services.caches.needed_by, handlers))
    await asyncio.gather(*(informer.list() for informer in manager.informers if informer.cache in needed))
    obj = services.caches.handled[kind].objects.get(key)
    if not obj:
        raise NotFound(f"{kind.describe(key)} does not exist", code=404)
    plans = []
    for handler in handlers:
        writer = StatusWriter(services.api, handler.manager, migrate_from=declarations.legacy_of(handler))
        current = Pass(handler, services, writer, obj, lambda *_: None)
        outcome = await current.run()
        plans.append(Plan(handler, current, outcome, list(services.events.pending)))
        services.events.pending.clear()
    return plans
