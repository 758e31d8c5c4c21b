"""Calling a handler with no server. Nothing here imitates one: objects come back as they were given."""

import dataclasses
import inspect
from collections.abc import Iterable
from typing import Any, Literal

import orjson

from kopfstand.client.client import Client
from kopfstand.host.operator import Operator, declarations_of
from kopfstand.model.convert import load, to_dict
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot
from kopfstand.model.status import Condition
from kopfstand.runtime.caches import Caches
from kopfstand.runtime.child import child_for, fold_string_data, state_once
from kopfstand.runtime.context import Context
from kopfstand.runtime.declarations import Declarations, Function, Handler
from kopfstand.runtime.logs import ObjectLog
from kopfstand.runtime.reads import Reads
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
    dry_run = False

    def __init__(self, operator: Declarations, handler: Handler, obj: Snapshot, caches: Caches) -> None:
        self._operator, self._handler, self._obj, self._caches = operator, handler, obj, caches
        self.reads = Reads(handler, caches, None, (lambda *_: None, obj.key))
        self.log = ObjectLog(handler.kind, obj, handler.manager)
        self.conditions: dict[str, Json] = {}
        self._stated: dict[Any, Json] = {}
        self.children: list[Any] = []
        self.events: list[tuple[str, str]] = []

    @property
    def client(self) -> Client:
        raise UsageError("ctx.client needs a server: test this handler with the `sandbox` fixture")

    async def apply(self, obj: Any, keep: bool) -> Any:
        child = child_for(obj, self._obj, self._handler, self._operator, keep)
        state_once(self._stated, child)
        cls = dict if isinstance(obj, dict) else type(obj)
        self.children.append(load(cls, orjson.dumps(child.body), lenient=True))
        given = self._caches.owned[child.kind].cache.objects.get(child.key)
        return load(cls, given.body if given else orjson.dumps(child.body), lenient=True)

    async def progress(self, outcome: Outcome, always: bool) -> None:
        self.log.info("%s: %s", outcome.reason, outcome.message)

    def event(self, reason: str, message: str, warning: bool) -> None:
        self.events.append((reason, message))


async def call(app: Operator, handler: Function, obj: Any, given: Iterable[Any] = ()) -> Result:
    """Call one of `app`'s reconcile, report or cleanup handlers on `obj`.

    `ctx.get` and `ctx.list` find `given`. `ctx.apply` returns the given object of that name, else its
    argument. Objects without a namespace are in `obj`'s, or `default`. Unexpected exceptions propagate.
    """
    operator = declarations_of(app)
    declared, function = _declared(operator, handler)
    subject = Snapshot(_placed(to_dict(obj), declared.kind.namespaced, "default"))
    caches = Caches(operator, ())
    for other in (subject.parse(), *map(to_dict, given)):
        for cache in caches:
            if (cache.kind.api_version, cache.kind.name) == (other["apiVersion"], other["kind"]):
                snapshot = Snapshot(_placed(other, cache.kind.namespaced, subject.key[0] or "default"))
                cache.on_list("", [*cache.objects.values(), snapshot], 0)

    backend = _Offline(operator, declared, subject, caches)
    try:
        status = await function(load(declared.cls, subject.body), Context(backend))
        outcome = outcome_of_return(status)
    except (NotReady, Stalled) as verdict:
        status, outcome = verdict.status, outcome_of_error(verdict)
    if outcome.error:
        raise outcome.error
    intent = intent_for(
        outcome, backend.conditions.values(), subject, declared.manager, verdict=declared.gives_verdict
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
        backend.events,
    )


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
