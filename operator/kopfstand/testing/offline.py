"""Calling a handler with no server. Nothing here imitates one: objects come back as they were given."""

import dataclasses
import inspect
from collections.abc import Iterable
from typing import Any, Literal

import orjson

from kopfstand.cache.cache import Cache
from kopfstand.cache.partition import Sync
from kopfstand.declarations.lifespans import Values
from kopfstand.declarations.operator import Declarations, Function, Handler
from kopfstand.host.operator import Operator, declarations_of
from kopfstand.model.codec.convert import kind_and_class, load, to_dict
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot
from kopfstand.model.status import Condition
from kopfstand.reconcile.children.children import note_terminating
from kopfstand.reconcile.children.intent import (
    Options,
    child_for,
    fold_string_data,
    state_once,
)
from kopfstand.reconcile.children.ownership import Ownership
from kopfstand.reconcile.context import Context
from kopfstand.reconcile.filtering import is_selected
from kopfstand.reconcile.journal import Journal
from kopfstand.reconcile.reads import Reads
from kopfstand.reconcile.subject import Subject
from kopfstand.status.intent import intent_for
from kopfstand.status.outcome import (
    NotReady,
    Outcome,
    Paused,
    Stalled,
    State,
    outcome_of_error,
)


@dataclasses.dataclass(frozen=True)
class Result:
    """How one `call` of a handler ended.

    Attributes:
        outcome: "ready", "not_ready", "stalled" or "paused". It is "skipped" if the handler's filter does not
            select the object.
        reason: The reason of that outcome.
        message: Its message.
        after: In how many seconds it asked to run again, through `NotReady` or `ctx.run_again`.
        status: What it returned, or gave as `status=`.
        conditions: The conditions that would have been written, by their type.
        children: What it applied, in order, as that would have been sent.
        events: The reason and the message of each Event that it posted.
    """

    outcome: Literal["ready", "not_ready", "stalled", "paused", "skipped"]
    reason: str
    message: str
    after: float | None
    status: Any
    conditions: dict[str, Condition]
    children: list[Any]
    events: list[tuple[str, str]]


class _Offline:
    """Stands where a pass has its children and its status, and sends nothing."""

    def __init__(
        self,
        operator: Declarations,
        handler: Handler,
        owner: Subject,
        journal: Journal,
        reads: Reads,
        cache: Cache,
    ) -> None:
        self._operator, self._handler, self._owner = operator, handler, owner
        self._journal, self._reads = journal, reads
        self._ownership = Ownership(operator, owner, cache, None)
        self._stated: dict[Any, Json] = {}
        self.children: list[Any] = []

    async def apply(self, obj: Any, options: Options) -> Any:
        child = child_for(obj, self._owner.seen, self._handler, self._operator, options)
        state_once(self._stated, child)
        cls = dict if isinstance(obj, dict) else type(obj)
        given = await self._reads.cached_child(child.kind, child.key)
        # A given object stands for the child itself, unless it names a controller that is not this owner.
        owner = self._owner
        if (
            given
            and given.owner
            and (given.owner.kind, given.owner.name) != (owner.kind.name, owner.seen.key.name)
        ):
            await self._ownership.require_free(child, given.parse())
        if given and given.deleting:
            note_terminating(self._journal, self._owner, child)
        self.children.append(load(cls, orjson.dumps(child.body), lenient=True))
        return load(cls, given.body if given else orjson.dumps(child.body), lenient=True)

    async def progress(self, outcome: Outcome, always: bool) -> None:
        self._journal.log.info("%s: %s", outcome.reason, outcome.message)


async def call(
    app: Operator,
    handler: Function,
    obj: Any,
    given: Iterable[Any] = (),
    *,
    using: Values | None = None,
    without: Iterable[type | str] = (),
) -> Result:
    """Call one reconcile, report or cleanup handler with no server, and return how it ended.

    `ctx.apply` returns the given object of that name, or else its argument. An exception that is no outcome
    of a pass propagates.

    Args:
        app: The operator on which the handler is declared.
        handler: The function to call.
        obj: The object to call it on.
        given: The objects that `ctx.get` and `ctx.list` find. One without a namespace is in that of `obj`,
            or in `default`.
        using: The value of each lifespan that the handler uses. No lifespan is opened.
        without: The kinds that the cluster lacks.

    Example:
        result = await call(app, greet, Greeting(spec=GreetingSpec(who="you")))
        assert result.outcome == "ready"
    """
    operator = declarations_of(app)
    operator.versions()  # A missing converter fails wherever the declarations are first used.
    declared, function = _declared(operator, handler)
    subject = Snapshot(_placed(to_dict(obj), declared.kind.namespaced, "default"))
    cache = _cache_of(operator, [subject.parse(), *map(to_dict, given)], subject.key.namespace or "default")
    absent = {kind_and_class(kind)[0] for kind in without}
    for store in cache:
        if store.kind in absent:
            store.partitions[""].problem = "the test says that the cluster lacks it"
            store.set_sync(store.partitions[""], Sync.ABSENT)
    if function is declared.function and not is_selected(declared, subject):
        return Result("skipped", "", "", None, None, {}, [], [])
    journal = Journal(declared, subject, lambda _: None)
    reads = Reads(declared, subject.key, journal, cache, None, lambda _: None)
    backend = _Offline(
        operator, declared, Subject(cache.handled[declared.kind], subject), journal, reads, cache
    )
    context = Context(journal, reads, backend, backend, None, using or {})
    try:
        status = await function(load(declared.cls, subject.body), context)
        outcome = journal.outcome_of_return(status)
    except (NotReady, Stalled, Paused) as verdict:
        status, outcome = verdict.status, outcome_of_error(verdict)
    if outcome.error:
        raise outcome.error
    intent = intent_for(outcome, journal.conditions.values(), subject, operator.writer_of(declared))
    conditions = {condition["type"]: Condition.model_validate(condition) for condition in intent.conditions}
    state: Any = (State.WAITING if outcome.state is State.UNREADY else outcome.state).value
    return Result(
        state,
        outcome.reason,
        outcome.message,
        min((delay for delay in (outcome.after, journal.run_again_in()) if delay is not None), default=None),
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
