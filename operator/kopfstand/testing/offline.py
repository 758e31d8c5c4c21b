"""Calling a handler with no server. Nothing here imitates one: objects come back as they were given."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from kopfstand.cache.partition import Sync
from kopfstand.children.objects.site import Site
from kopfstand.children.outside.fields import as_recorded
from kopfstand.declarations.external import External
from kopfstand.declarations.lifespans import Values
from kopfstand.declarations.operator import Declarations, Function, Handler
from kopfstand.host.operator import Operator, declarations_of
from kopfstand.model.codec.convert import kind_and_class, load, to_dict
from kopfstand.model.errors import UsageError
from kopfstand.model.snapshot import Snapshot
from kopfstand.model.status import Condition
from kopfstand.pass_state.calls import CallOptions, Calls
from kopfstand.pass_state.filtering import is_selected
from kopfstand.pass_state.journal import Journal
from kopfstand.pass_state.owner import Owner
from kopfstand.pass_state.reads import Reads
from kopfstand.pass_state.recorder import Recorder
from kopfstand.pass_state.scene import Scene
from kopfstand.reconcile.passes import Pass
from kopfstand.status.outcome import (
    NotReady,
    Stalled,
    State,
)
from kopfstand.status.record import WorkflowEntry
from kopfstand.testing.given import (
    GivenClusters,
    GivenHome,
    GivenOutside,
    NotedStatus,
    Presumptions,
    as_text,
    cache_of,
    completed,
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
    operator.versions()  # A missing converter fails wherever the declarations are first used.
    declared, function = _declared(operator, handler)
    snapshot = Snapshot(completed(to_dict(obj), declared.kind.namespaced, "default"))
    given = [*given]
    objects = [to_dict(each) for each in given if not isinstance(each, External)]
    cache = cache_of(operator, [snapshot.parse(), *objects], snapshot.key.namespace or "default")
    absent = {kind_and_class(kind)[0] for kind in without}
    for store in cache:
        if store.kind in absent:
            store.partitions[""].problem = "the test says that the cluster lacks it"
            store.set_sync(store.partitions[""], Sync.ABSENT)
    if function is declared.function and not is_selected(declared, snapshot):
        return Result("skipped", "", "", None, None, {}, [], [])
    journal = Journal(declared, snapshot, lambda _: None)
    reads = Reads(declared, snapshot.key, journal, cache, None, lambda _: None)
    owner = Owner(cache.handled[declared.kind], snapshot)
    recorder, values = Recorder(owner, journal, None, operator.finalizer), using or {}
    calls, protect_data = Calls(CallOptions(), lambda: True), bool(operator.settings.protect_data)
    scene = Scene(operator, declared, owner, journal, None, protect_data, recorder, calls, values)
    stated: list[tuple[str, Any]] = []
    status, presumptions = NotedStatus(scene), Presumptions(step, results or {})
    outside = GivenOutside(scene, found or {}, stated)
    await outside.record([each for each in given if isinstance(each, External)])
    current = Pass(
        scene,
        home=GivenHome(scene, Site(None, reads, declared.here), cache, stated),
        outside=outside,
        remote=GivenClusters(scene, clusters or {}, stated),
        status=status,
        timeout=None,
        presume=presumptions,
    )
    if entries := tuple(
        WorkflowEntry(name=name, reached=as_text(value)) for name, value in (reached or {}).items()
    ):
        await recorder.change(lambda record: record.but(workflows=entries))
    outcome = await current.run_one(observed := _Observed(function, journal), function is declared.cleanup)
    if outcome.error:
        raise outcome.raised or outcome.error
    if presumptions.awaited:
        raise UsageError(f"the handler has ended without coming to the step {step!r}")
    state: Any = (State.WAITING if outcome.state in (State.UNREADY, State.UNDER_WAY) else outcome.state).value
    return Result(
        state,
        outcome.reason,
        outcome.message,
        min((delay for delay in (outcome.after, journal.run_again_in()) if delay is not None), default=None),
        observed.status,
        {each["type"]: Condition.model_validate(each) for each in status.intent.conditions},
        [child for _, child in stated],
        observed.events,
        _deleted(journal),
        journal.step and journal.step.rpartition("/")[2],
        {name: [child for where, child in stated if where == name] for name, _ in stated if name},
    )


class _Observed:
    """A handler's function, which keeps what a pass does not: its own status and its own Events."""

    def __init__(self, function: Function, journal: Journal) -> None:
        self._function, self._journal = function, journal
        self.status: Any = None
        self.events: list[tuple[str, str]] = []

    async def __call__(self, obj: Any, context: Any) -> Any:
        try:
            self.status = await self._function(obj, context)
        except (NotReady, Stalled) as verdict:
            self.status = verdict.status
            raise
        finally:
            self.events = [(event.reason, event.message) for event in self._journal.events]
        return self.status


def _deleted(journal: Journal) -> list[Any]:
    handler = journal.handler
    return [
        load(
            (handler.remote if change.cluster else handler.here).owns[change.kind],
            change.before.body,
            lenient=True,
        )
        for change in journal.children.values()
        if change.before and not change.after
    ] + [as_recorded(handler.externals[change.entry.type], change.entry) for change in journal.externals]


def _declared(operator: Declarations, handler: Function) -> tuple[Handler, Function]:
    for declared in operator.handlers:
        for function in (declared.function, declared.cleanup):
            if function and inspect.unwrap(function) is inspect.unwrap(handler):
                return declared, function
    raise UsageError(f"{handler!r} is not a reconcile, report or cleanup handler of {operator.name}")
