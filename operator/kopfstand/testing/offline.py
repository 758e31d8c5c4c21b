"""Calling a handler with no server. Nothing here imitates one: objects come back as they were given."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import orjson

from kopfstand.cache.cache import Cache
from kopfstand.cache.partition import Sync
from kopfstand.declarations.external import External
from kopfstand.declarations.lifespans import Values
from kopfstand.declarations.operator import Declarations, Function, Handler
from kopfstand.host.operator import Operator, declarations_of
from kopfstand.model.codec.convert import kind_and_class, load, to_dict
from kopfstand.model.codec.dump import dump
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.secrets import fold_string_data
from kopfstand.model.snapshot import Snapshot
from kopfstand.model.status import Condition
from kopfstand.reconcile.calls import CallOptions, Calls
from kopfstand.reconcile.children.children import Children
from kopfstand.reconcile.children.cluster import ClusterHome
from kopfstand.reconcile.children.external import as_recorded
from kopfstand.reconcile.children.intent import Child, Options
from kopfstand.reconcile.children.outside import OutsideHome
from kopfstand.reconcile.children.ownership import Ownership
from kopfstand.reconcile.children.stored import StoredChild
from kopfstand.reconcile.children.unknown import UNKNOWN
from kopfstand.reconcile.context import Context
from kopfstand.reconcile.deletions import Deletions
from kopfstand.reconcile.explaining import explained
from kopfstand.reconcile.filtering import is_selected
from kopfstand.reconcile.holds import condition_for
from kopfstand.reconcile.journal import Journal
from kopfstand.reconcile.reads import Reads
from kopfstand.reconcile.recorder import Recorder
from kopfstand.reconcile.result import ChildChange
from kopfstand.reconcile.scene import Scene
from kopfstand.reconcile.subject import Subject
from kopfstand.reconcile.workflows.steps import StepFailed
from kopfstand.reconcile.workflows.workflows import Workflows
from kopfstand.status.conditions import DELETION_HELD
from kopfstand.status.intent import intent_for
from kopfstand.status.outcome import (
    NotReady,
    Outcome,
    Stalled,
    State,
)
from kopfstand.status.record import ExternalEntry, StepEntry, WorkflowEntry, body_without_record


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


class _OfflineHome(ClusterHome):
    """The cluster's part in a pass, played by the objects that the test has given."""

    def __init__(self, scene: Scene, reads: Reads, cache: Cache, deletions: Deletions) -> None:
        super().__init__(scene, reads, Ownership(scene, cache), deletions)
        self._cache = cache
        self.children: list[Any] = []

    async def apply(self, obj: Any, options: Options) -> Any:
        live = await super().apply(obj, options)
        self.children.append(load(type(live), orjson.dumps(self._sent), lenient=True))
        return live

    async def apply_for_step(self, obj: Any, options: Options = Options()) -> ChildChange:  # noqa: B008
        change = await super().apply_for_step(obj, options)
        cls = self._scene.handler.owns[change.kind]
        self.children.append(load(cls, orjson.dumps(self._sent), lenient=True))
        return change

    async def unstated(self) -> list[StoredChild]:
        handler = self._scene.handler
        return [
            child
            for kind in handler.owns
            for key, given in self._cache.owned[kind].store.objects.items()
            # An object of a kind that is also read stands for a child only if it says so.
            if self._is_left_out(kind, key) and (given.owner or kind not in handler.reads)
            if (child := await self._read(kind, key, ""))
        ]

    async def _converge(self, child: Child) -> ChildChange:
        given = await self._reads.cached_child(child.kind, child.key)
        if given and not self._stands_for_child(given):
            await self._ownership.require_free(child, given.parse())
        self._sent = child.onto(given.parse() if given else None, None).body
        made = {**self._sent, "metadata": {**self._sent["metadata"], "uid": _uid_of(child.kind, child.key)}}
        return ChildChange(child.kind, child.key, given, given or Snapshot(made))

    async def _read(self, kind: Kind, key: Key, uid: str) -> StoredChild | None:
        if not (given := self._cache.owned[kind].store.objects.get(key)):
            return None
        child = StoredChild.of(self._scene, None, kind, given, given.parse())
        # Given objects need not have uids of their own.
        candidate = child.candidate._replace(
            uid=_uid_of(kind, key), is_ours=self._stands_for_child(given), is_orphan=False
        )
        return child._replace(candidate=candidate)

    def _stands_for_child(self, given: Snapshot) -> bool:
        """A given object stands for the child itself, unless it names a controller that is not this owner."""
        owner = self._scene.owner
        return not given.owner or (given.owner.kind, given.owner.name) == (
            owner.kind.name,
            owner.seen.key.name,
        )


def _uid_of(kind: Kind, key: Key) -> str:
    return f"uid of {kind.describe(key)}"


class _OfflineOutside(OutsideHome):
    """Lists the `External`s that are stated, and calls none of their methods."""

    def __init__(
        self, scene: Scene, deletions: Deletions, found: Mapping[Any, Any], stated: list[Any]
    ) -> None:
        super().__init__(scene, deletions)
        self._found, self._children = found, stated

    async def _converge(self, obj: External[Any], wanted: ExternalEntry, options: Options) -> Any:
        self._children.append(obj)
        return self._found.get((type(obj), obj.name), self._found.get(type(obj), UNKNOWN))


class _Presumptions:
    """Which steps count as done: those before `step`, and those that have one of the `results`."""

    def __init__(self, step: str | None, results: Mapping[str, Any]) -> None:
        self.awaited, self._results = step, results

    def __call__(self, step: StepEntry) -> StepEntry | None:
        is_before = self.awaited not in (None, step.name)
        if not is_before:
            self.awaited = None
        if not is_before and step.name not in self._results:
            return None
        if isinstance(result := self._results.get(step.name), StepFailed):
            return step.but(ended=step.started, failure=result.message)
        return step.but(ended=step.started, result=_as_text(result))


def _as_text(value: Any) -> str:
    return serialised(dump(value), sort_keys=True).decode()


class _LoggedProgress:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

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
    reached: Mapping[str, Any] | None = None,
    step: str | None = None,
    results: Mapping[str, Any] | None = None,
    found: Mapping[Any, Any] | None = None,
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
        reached: For each workflow by its name, the input that it has last reached.
        step: The step to start at. Every step before it counts as done.
        results: What steps have given, by their names. A `StepFailed` stands for a step that has failed.
        found: What `ctx.apply` returns for an `External`, by its class, or by its class and its name. The
            default is a placeholder. No method of an `External` is called.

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
    owner = Subject(cache.handled[declared.kind], subject)
    recorder, values = Recorder(owner, journal, None, operator.finalizer), using or {}
    calls, protect_data = Calls(CallOptions(), lambda: True), bool(operator.settings.protect_data)
    scene = Scene(operator, declared, owner, journal, None, protect_data, recorder, calls, values)
    deletions, progress = Deletions(scene), _LoggedProgress(journal)
    home = _OfflineHome(scene, reads, cache, deletions)
    children = Children(scene, deletions, home, _OfflineOutside(scene, deletions, found or {}, home.children))
    workflows = Workflows(scene, home, progress, presumptions := _Presumptions(step, results or {}))
    context = Context(journal, reads, children, progress, None, values, workflows)
    entries = tuple(
        WorkflowEntry(name=name, reached=_as_text(value)) for name, value in (reached or {}).items()
    )
    if entries:
        await recorder.change(lambda record: record.but(workflows=entries))
    try:
        status = await function(load(declared.cls, body_without_record(subject)), context)
        outcome = journal.outcome_of_return(status)
        await workflows.conclude(is_cleanup=function is not declared.function)
    except Exception as error:
        status, outcome = getattr(error, "status", None), explained(error, scene)
        if outcome.error:
            raise
        status = status if isinstance(error, NotReady | Stalled) else None
    if presumptions.awaited:
        raise UsageError(f"the handler has ended without coming to the step {step!r}")
    if outcome.error:
        raise outcome.error
    events = [(event.reason, event.message) for event in journal.events]
    if function is declared.function and outcome.state.is_complete:
        await children.prune()
    if journal.held:
        journal.conditions[DELETION_HELD] = condition_for([*journal.held.values()], operator.name)
    intent = intent_for(outcome, journal.conditions.values(), subject, operator.writer_of(declared))
    conditions = {condition["type"]: Condition.model_validate(condition) for condition in intent.conditions}
    state: Any = (State.WAITING if outcome.state in (State.UNREADY, State.UNDER_WAY) else outcome.state).value
    return Result(
        state,
        outcome.reason,
        outcome.message,
        min((delay for delay in (outcome.after, journal.run_again_in()) if delay is not None), default=None),
        status,
        conditions,
        home.children,
        events,
        [
            load(declared.owns[change.kind], change.before.body, lenient=True)
            for change in journal.children.values()
            if change.before and not change.after
        ]
        + [as_recorded(declared.externals[change.entry.type], change.entry) for change in journal.externals],
        journal.step and journal.step.rpartition("/")[2],
    )


def _cache_of(operator: Declarations, objects: list[Json], namespace: str) -> Cache:
    cache = Cache(operator)
    for store in cache:
        kind, partition = store.kind, store.add_partition("")
        fitting = [
            obj for obj in objects if (obj["apiVersion"], obj["kind"]) == (kind.api_version, kind.name)
        ]
        placed = [_placed(obj, kind.namespaced, namespace) for obj in fitting]
        # A given object stands for a child without having our label, and there is no server to fetch from.
        if store not in [tracker.store for tracker in cache.owned.values()]:
            placed = [
                obj if store.fetches_bodies else store.visible_part(obj)
                for obj in filter(store.selects, placed)
            ]
        store.on_list(partition, map(Snapshot, placed), 0)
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
