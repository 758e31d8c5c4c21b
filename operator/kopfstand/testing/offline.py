"""Calling a handler with no server. Nothing here imitates one: objects come back as they were given."""

import copy
import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import orjson

from kopfstand.cache.cache import Cache
from kopfstand.cache.partition import Sync
from kopfstand.decide.external_fields import as_recorded, entry_for
from kopfstand.decide.marks import TTL
from kopfstand.decide.objects.intent import Options
from kopfstand.decide.objects.parent import Parent
from kopfstand.decide.selection import Selection, judge
from kopfstand.declarations.external import External
from kopfstand.declarations.lifespans import Values
from kopfstand.declarations.operator import Declarations, Function, Handler
from kopfstand.host.operator import Operator, declarations_of
from kopfstand.model.codec.convert import kind_and_class, load, to_dict
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, key_of
from kopfstand.model.names import TTL_ANNOTATION, UNRECORDED_ANNOTATION
from kopfstand.model.snapshot import Snapshot
from kopfstand.model.status import Condition
from kopfstand.pass_state.journal import Applied
from kopfstand.pass_state.owner import Memory
from kopfstand.pass_state.result import PassResult
from kopfstand.pass_state.scene import Scene, Setup, Supervision
from kopfstand.reconcile.passes import Pass
from kopfstand.status.outcome import NotReady, Stalled, State
from kopfstand.status.record import WorkflowEntry, record_of
from kopfstand.testing.given import Assumptions, Given, as_text
from kopfstand.testing.given_objects import as_owner, completed, recorded_cluster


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
        deleted: The given children that would have been deleted, by `ctx.delete` or by pruning.
        step: The step of a workflow at which the pass ended, if it did.
        remote: Those of `children` that are in other clusters, by the name of each cluster's Secret.
    """

    outcome: Literal["ready", "not_ready", "stalled", "paused", "skipped"]
    reason: str
    message: str
    after: float | None
    status: Any
    conditions: dict[str, Condition]
    children: list[Any]
    events: list[tuple[str, str]]
    deleted: list[Any] = dataclasses.field(default_factory=list)
    step: str | None = None
    remote: dict[str, list[Any]] = dataclasses.field(default_factory=dict)


async def call(
    app: Operator,
    handler: Function,
    obj: Any,
    given: Iterable[Any] = (),
    *,
    using: Values | None = None,
    without: Iterable[type | str] = (),
    reached: Mapping[str, Any] | None = None,
    step: str | None = None,
    results: Mapping[str, Any] | None = None,
    found: Mapping[Any, Any] | None = None,
    clusters: Mapping[str, Iterable[Any]] | None = None,
) -> Result:
    """Call one reconcile, report or cleanup handler with no server, and return how it ended.

    `ctx.apply` returns the given object of that name, or else its argument. An exception that is no outcome
    of a pass propagates.

    Args:
        app: The operator on which the handler is declared.
        handler: The function to call.
        obj: The object to call it on.
        given: The objects that `ctx.get` and `ctx.list` find. One without a namespace is in that of `obj`,
            or in `default`. An `External` counts as recorded.
        using: The value of each lifespan that the handler uses. No lifespan is opened.
        without: The kinds that the cluster lacks.
        reached: For each workflow by its name, the input that it has last reached.
        step: The step to start at. Every step before it counts as done.
        results: What steps have given, by their names. A `StepFailed` stands for a step that has failed.
        found: What `ctx.apply` returns for an `External`, by its class, or by its class and its name. The
            default is a placeholder. No method of an `External` is called.
        clusters: The objects in each other cluster, by the name of its Secret. Any further one is empty.

    Example:
        result = await call(app, greet, Greeting(spec=GreetingSpec(who="you")))
        assert result.outcome == "ready"
    """
    operator = declarations_of(app)
    operator.check()
    declared, function = _declared(operator, handler)
    given = list(given)
    kinds = [declared.kind, *declared.owns, *declared.reads, *declared.remote.owns, *declared.remote.reads]
    body = to_dict(obj)
    body = completed(body | {"metadata": {"uid": "uid"} | body.get("metadata", {})}, kinds, "default")
    namespace = key_of(body).namespace or "default"

    def listed(objects: Iterable[Any]) -> list[Json]:
        return [
            completed(to_dict(each), kinds, namespace) for each in objects if not isinstance(each, External)
        ]

    externals = [each for each in given if isinstance(each, External)]
    assumed = Assumptions(
        externals,
        found or {},
        results or {},
        {name: listed(objects) for name, objects in (clusters or {}).items()},
    )
    record = record_of(Snapshot(body)).but(
        externals=tuple(entry_for(each, declared, Options()) for each in externals),
        clusters=tuple(
            recorded_cluster(Key(namespace, name), objects, declared)
            for name, objects in assumed.clusters.items()
        ),
    )
    for name, value in (reached or {}).items():
        record = record.with_workflow(WorkflowEntry(name=name, reached=as_text(value)))
    body = as_owner(body, operator, declared, record)
    owner, cache = Snapshot(body), Cache(operator)
    parent = Parent(operator, declared, owner, operator.settings.protect_data)
    effects = Given(parent, [*listed(given), body], assumed, step)
    for store in cache:
        effects.fill(store, is_owned=any(store is tracker.store for tracker in cache.owned.values()))
    setup = Setup.of(operator, declared, cache, operator.settings, using or {})
    scene = Scene(setup, effects, owner, Memory(), Supervision())
    absent = {kind_and_class(kind)[0] for kind in without}
    for store in scene.cache:
        if store.kind in absent:
            store.partitions[""].problem = "the test says that the cluster lacks it"
            store.set_sync(store.partitions[""], Sync.ABSENT)
    if function is declared.function:
        selection, error = judge(declared, scene.owner.seen)
        if error:
            raise error
        if selection is Selection.UNSELECTED:
            return Result("skipped", "", "", None, None, {}, [], [])
    current, observed = Pass(scene), _Observed(function, effects)
    ending = await current.invocation.call(observed, current.invocation.load(), function is declared.cleanup)
    result = await current.finish(ending)
    outcome = result.outcome or ending
    if outcome is not ending and not outcome.error:
        raise UsageError(outcome.message)  # A status that cannot be written is an error of the test's own.
    if outcome.error:
        raise outcome.raised or outcome.error
    if effects.awaited:
        raise UsageError(f"the handler has ended without coming to the step {step!r}")
    stated = [(each.cluster, _as_stated(each)) for each in scene.journal.applied]
    state: Any = (State.WAITING if outcome.state in (State.UNREADY, State.UNDER_WAY) else outcome.state).value
    return Result(
        outcome=state,
        reason=outcome.reason,
        message=outcome.message,
        after=min((delay for delay in (outcome.after, result.run_again) if delay is not None), default=None),
        status=observed.status,
        conditions={each["type"]: Condition.model_validate(each) for each in effects.intent.conditions},
        children=[child for _, child in stated],
        events=observed.events,
        deleted=_deleted(result),
        step=result.step and result.step.rpartition("/")[2],
        remote={name: [child for where, child in stated if where == name] for name, _ in stated if name},
    )


class _Observed:
    """A handler's function, which keeps what a pass does not: its own status and its own Events."""

    def __init__(self, function: Function, effects: Given) -> None:
        self._function, self._effects = function, effects
        self.status: Any = None
        self.events: list[tuple[str, str]] = []

    async def __call__(self, obj: Any, context: Any) -> Any:
        try:
            self.status = await self._function(obj, context)
        except (NotReady, Stalled) as verdict:
            self.status = verdict.status
            raise
        finally:
            self.events = [(event.reason, event.message) for event in self._effects.events]
        return self.status


def _as_stated(applied: Applied) -> Any:
    """A child as it would have been sent. A Job is shown as it would have been resumed."""
    if isinstance(applied.child, External):
        return applied.child
    body = copy.deepcopy(applied.child.onto(applied.onto.parse() if applied.onto else None, None).body)
    annotations = body["metadata"]["annotations"]
    if annotations.pop(UNRECORDED_ANNOTATION, None):
        del body["spec"]["suspend"]
    if ttl := annotations.pop(TTL_ANNOTATION, None):
        body["spec"][TTL] = int(ttl)
    return load(applied.cls, orjson.dumps(body), lenient=True)


def _deleted(result: PassResult) -> list[Any]:
    handler, deleted = result.handler, []
    for change in result.children:
        if change.before and not change.after:
            kinds = handler.remote if change.cluster else handler.here
            deleted.append(load(kinds.owns[change.kind], change.before.body, lenient=True))
    for external in result.externals:
        if not external.after:
            deleted.append(as_recorded(handler.externals[external.entry.type], external.entry))
    return deleted


def _declared(operator: Declarations, handler: Function) -> tuple[Handler, Function]:
    for declared in operator.handlers:
        for function in (declared.function, declared.cleanup):
            if function and inspect.unwrap(function) is inspect.unwrap(handler):
                return declared, function
    raise UsageError(f"{handler!r} is not a reconcile, report or cleanup handler of {operator.name}")
