"""Calling a handler with no server. Nothing here imitates one: objects come back as they were given."""

import dataclasses
import inspect
from collections.abc import Iterable
from typing import Any, Literal

import orjson

from kopfstand.cache.cache import Cache
from kopfstand.cache.partition import Sync
from kopfstand.declarations.operator import Declarations, Function, Handler
from kopfstand.host.operator import Operator, declarations_of
from kopfstand.model.codec.convert import load, to_dict
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot
from kopfstand.model.status import Condition
from kopfstand.reconcile.child import child_for, fold_string_data, state_once
from kopfstand.reconcile.context import Context
from kopfstand.reconcile.journal import Journal
from kopfstand.reconcile.reads import Reads
from kopfstand.status.intent import intent_for
from kopfstand.status.outcome import NotReady, Outcome, Stalled, outcome_of_error, outcome_of_return


@dataclasses.dataclass(frozen=True)
class Result:
    """How one call of a handler ended."""

    outcome: Literal["ready", "not_ready", "stalled"]
    reason: str
    message: str
    after: float | None
    status: Any
    """What it returned, or gave as `status=`."""
    conditions: dict[str, Condition]
    children: list[Any]
    """What it applied, in order, as that would have been sent."""
    events: list[tuple[str, str]]


class _Offline:
    """Stands where a pass has its children and its status, and sends nothing."""

    def __init__(
        self, operator: Declarations, handler: Handler, obj: Snapshot, journal: Journal, reads: Reads
    ) -> None:
        self._operator, self._handler, self._obj = operator, handler, obj
        self._journal, self._reads = journal, reads
        self._stated: dict[Any, Json] = {}
        self.children: list[Any] = []

    async def apply(self, obj: Any, keep: bool) -> Any:
        child = child_for(obj, self._obj, self._handler, self._operator, keep)
        state_once(self._stated, child)
        cls = dict if isinstance(obj, dict) else type(obj)
        self.children.append(load(cls, orjson.dumps(child.body), lenient=True))
        given = await self._reads.cached_child(child.kind, child.key)
        return load(cls, given.body if given else orjson.dumps(child.body), lenient=True)

    async def progress(self, outcome: Outcome, always: bool) -> None:
        self._journal.log.info("%s: %s", outcome.reason, outcome.message)


async def call(app: Operator, handler: Function, obj: Any, given: Iterable[Any] = ()) -> Result:
    """Call one of `app`'s reconcile, report or cleanup handlers on `obj`.

    `ctx.get` and `ctx.list` find `given`. `ctx.apply` returns the given object of that name, else its
    argument. Objects without a namespace are in `obj`'s, or `default`. Unexpected exceptions propagate.
    """
    operator = declarations_of(app)
    declared, function = _declared(operator, handler)
    subject = Snapshot(_placed(to_dict(obj), declared.kind.namespaced, "default"))
    cache = _cache_of(operator, [subject.parse(), *map(to_dict, given)], subject.key.namespace or "default")
    journal = Journal(declared, subject, lambda _: None)
    reads = Reads(declared, subject.key, journal, cache, None, lambda _: None)
    backend = _Offline(operator, declared, subject, journal, reads)
    context = Context(journal, reads, backend, backend, None)
    try:
        status = await function(load(declared.cls, subject.body), context)
        outcome = outcome_of_return(status)
    except (NotReady, Stalled) as verdict:
        status, outcome = verdict.status, outcome_of_error(verdict)
    if outcome.error:
        raise outcome.error
    intent = intent_for(
        outcome, journal.conditions.values(), subject, declared.field_manager, verdict=declared.gives_verdict
    )
    conditions = {condition["type"]: Condition.model_validate(condition) for condition in intent.conditions}
    state: Any = outcome.state.value
    return Result(
        state,
        outcome.reason,
        outcome.message,
        outcome.after,
        status,
        conditions,
        backend.children,
        [(event.reason, event.message) for event in journal.events],
    )


def _cache_of(operator: Declarations, objects: list[Json], namespace: str) -> Cache:
    cache = Cache(operator)
    for store in cache:
        kind, partition = store.kind, store.add_partition("")
        fitting = [
            obj for obj in objects if (obj["apiVersion"], obj["kind"]) == (kind.api_version, kind.name)
        ]
        store.on_list(partition, [Snapshot(_placed(obj, kind.namespaced, namespace)) for obj in fitting], 0)
        store.set_sync(partition, Sync.CURRENT)
    return cache


def _declared(operator: Declarations, handler: Function) -> tuple[Handler, Function]:
    for declared in operator.handlers:
        for function in (declared.function, declared.cleanup):
            if function and inspect.unwrap(function) is inspect.unwrap(handler):
                return declared, function
    raise UsageError(f"{handler!r} is not a reconcile, report or cleanup handler of {operator.name}")


def _placed(obj: Json, namespaced: bool, namespace: str) -> Json:
    defaults = {"name": "example", "uid": "uid", "generation": 1} | (
        {"namespace": namespace} if namespaced else {}
    )
    placed = {**obj, "metadata": defaults | obj.get("metadata", {})}
    if placed["kind"] == "Secret":
        fold_string_data(placed)  # No handler ever reads a Secret that has stringData.
    return placed
