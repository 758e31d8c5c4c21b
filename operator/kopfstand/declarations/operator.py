"""What an operator's decorators declared. The runtime, the RBAC and the chart are all derived from this."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from kopfstand.declarations.checks import Owns, Read
from kopfstand.declarations.external import External
from kopfstand.declarations.lifespans import Lifespan
from kopfstand.declarations.mentions import mentions
from kopfstand.declarations.only import Narrowing
from kopfstand.declarations.places import Reach
from kopfstand.declarations.predecessor import Predecessor
from kopfstand.declarations.settings import Settings
from kopfstand.declarations.versions import ResourceClass, Versions, versions_of
from kopfstand.declarations.wake_calls import WakeListener
from kopfstand.model.codec.builtin import is_custom
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.data import DATA_KINDS
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import SECRET, STATEFUL_SET, Kind
from kopfstand.model.names import finalizer_of, part_manager, slug
from kopfstand.model.resource import is_foreign, status_model_of
from kopfstand.model.selector import Selector
from kopfstand.model.shape import shape_of
from kopfstand.model.status import Status
from kopfstand.status.intent import Writer

T = TypeVar("T")
Function = Callable[[Any, Any], Awaitable[Any]]
WebhookType = Literal["validate", "validate-deletion", "mutate"]


@dataclass
class Kinds:
    """The kinds that a handler uses in one sort of cluster, each with the class in which it is read."""

    owns: dict[Kind, type[Any]] = field(default_factory=dict)
    reads: dict[Kind, type[Any]] = field(default_factory=dict)
    # How much of each kind in `reads` the handler sees.
    narrowings: dict[Kind, Narrowing] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.owns or self.reads)


@dataclass(eq=False)
class Handler:
    """One field manager's work on one kind: reconcile and cleanup together, or one report.

    A handler gives a verdict if the framework writes `Ready` and `observedGeneration` for it.
    """

    cls: type[Any]
    field_manager: str
    is_report: bool = False
    # The name of a reconciler that has one.
    part: str = ""
    function: Function | None = None
    cleanup: Function | None = None
    # What it uses in its own cluster, and in others.
    here: Kinds = field(default_factory=Kinds)
    remote: Kinds = field(default_factory=Kinds)
    # Where its children of each kind may be, in its own cluster.
    reach: dict[Kind, Reach] = field(default_factory=dict)
    # The `External`s in `owns=`, by the names of their classes.
    externals: dict[str, type[External[Any]]] = field(default_factory=dict)
    # The resources of the kinds in `data=`, or None if that was not given.
    data: frozenset[str] | None = None
    every: float | None = None
    on_status: bool = False
    labels: Selector = field(default_factory=Selector)
    when: Callable[[Any], object] | None = None
    workers: int | None = None
    warned_of: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.kind = kind_of(self.cls)
        self.owns, self.reads = self.here.owns, self.here.reads
        # The label of this handler's metrics.
        self.name = self.kind.name.lower()
        if self.is_report:
            self.name += f"/{self.field_manager}"
        elif self.part:
            self.name += f"/{self.part}"
        # All reconcilers write children under one manager, so that a child can pass from one to another.
        self.status_manager = (
            part_manager(self.field_manager) + self.part if self.part else self.field_manager
        )
        # The unnamed reconciler of the kind, and the named ones that it leads. It owns all that they own.
        self.lead, self.parts = self, list[Handler]()
        # Built-in kinds have controllers of their own, which own their conditions.
        status = status_model_of(self.cls)
        self.kind_has_verdict = status is not None and issubclass(status, Status)
        self.gives_verdict = self.kind_has_verdict and not self.is_report and not self.part

    @property
    def family(self) -> list["Handler"]:
        """All reconcilers of its kind, or a report alone."""
        return [self.lead, *self.lead.parts]

    @property
    def functions(self) -> list[Function]:
        """The reconcile and cleanup functions of the whole `family`."""
        return [
            inspect.unwrap(function)
            for each in self.family
            for function in (each.function, each.cleanup)
            if function
        ]

    @property
    def needs_finalizer(self) -> bool:
        """Whether there is work to do before one of its objects may go."""
        return bool(self.cleanup or self.externals or self.remote.owns or self.placed_kinds)

    @functools.cached_property
    def mentions(self) -> frozenset[str]:
        """The names in its code. Ask only once all of that has been imported."""
        return mentions(*self.functions)

    @functools.cached_property
    def has_workflows(self) -> bool:
        """Whether it may call `ctx.workflow`. With `data=`, an author asks for all that this needs."""
        return not self.is_report and ("workflow" in self.mentions or self.data is not None)

    @functools.cached_property
    def may_hold_data(self) -> bool:
        """Whether a child of it in some cluster may hold data."""
        resources = {kind.resource for kind in (*self.owns, *self.remote.owns)}
        by_nature = DATA_KINDS | {SECRET.resource, STATEFUL_SET.resource}
        return bool(
            resources
            and (resources & by_nature or self.data is not None or self.mentions & {"adopt", "initial"})
        )

    @functools.cached_property
    def keeps_record(self) -> bool:
        """Whether its objects may have a record, and so a copy of that."""
        lead = self.lead
        is_needed = lead.may_hold_data or lead.has_workflows or lead.externals or lead.remote.owns
        return bool(is_needed) and not self.is_report and not is_foreign(self.cls)

    @property
    def may_finalize(self) -> bool:
        """Whether any of its objects may come to need the finalizer."""
        return self.needs_finalizer or self.may_hold_data or self.keeps_record

    @property
    def copies_at_home(self) -> bool:
        """Whether the copy of a record may have to lie in the operator's own namespace."""
        lead = self.lead
        return self.keeps_record and bool(
            not self.kind.namespaced or lead.externals or lead.remote.owns or lead.placed_kinds
        )

    @property
    def placed_kinds(self) -> list[Kind]:
        """The kinds of which a child in this cluster may be unable to refer to its owner."""
        return [kind for kind, reach in self.reach.items() if reach.namespaces and self.kind.namespaced]

    def add_owns(
        self, owned: Owns, externals: dict[str, type[External[Any]]], data: frozenset[str] | None
    ) -> None:
        """Declare children, for this reconciler and for its lead."""
        for handler in {self, self.lead}:
            handler.here.owns |= {
                kind: cls for kind, cls in owned.here.items() if handler is self or kind not in handler.owns
            }
            handler.remote.owns |= owned.remote
            handler.externals |= externals
            if data is not None:
                handler.data = data.union(handler.data or ())
            for kind, reach in owned.reach.items():
                handler.reach[kind] = reach.joined(handler.reach.get(kind, reach))

    def add_reads(self, reads: Iterable[Read]) -> None:
        """Declare kinds that the handler looks up. Raises `UsageError` if one is narrowed in two ways."""
        for kind, cls, narrowing, is_remote in reads:
            kinds = self.remote if is_remote else self.here
            if kinds.narrowings.setdefault(kind, narrowing) != narrowing:
                raise UsageError(
                    f"{kind.name} is in reads= twice, narrowed in different ways. A reconciler and its "
                    "cleanup share their reads: name it once, widely enough for both."
                )
            kinds.reads[kind] = cls


@dataclass(frozen=True, eq=False)
class Index(Generic[T]):
    """What `@app.index` makes of a function. Pass it to `ctx.list(index=, key=)`.

    Attributes:
        cls: The class of the objects.
        function: The function that was decorated.
    """

    cls: type[T]
    function: Callable[[T], Iterable[str] | str | None]


class Webhook(NamedTuple):
    """One admission handler."""

    type: WebhookType
    cls: Any
    function: Function

    @property
    def path(self) -> str:
        """Where the API server calls it. Handlers of one type and kind share a path."""
        return f"{self.type}/{kind_of(self.cls).resource}"


class Grant(NamedTuple):
    """One right in the generated RBAC."""

    group: str
    resource: str
    verbs: tuple[str, ...]
    namespaced: bool = True
    names: tuple[str, ...] = ()
    # The one namespace in which it holds, in place of those that are served.
    namespace: str = ""


@dataclass
class Declarations:
    """All that was declared on one `Operator`. The decorators fill it in."""

    name: str
    migrate_from: tuple[str, ...] = ()
    settings: Settings = field(default_factory=Settings)
    replaces: Predecessor | None = None
    handlers: list[Handler] = field(default_factory=list)
    indexes: list[Index[Any]] = field(default_factory=list)
    webhooks: list[Webhook] = field(default_factory=list)
    converters: dict[tuple[ResourceClass, ResourceClass], Callable[[Any], Any]] = field(default_factory=dict)
    explanations: dict[type, Callable[[Any], object]] = field(default_factory=dict)
    lifespans: list[Lifespan[Any]] = field(default_factory=list)
    background: list[Callable[[Any], Awaitable[None]]] = field(default_factory=list)
    # One for each runtime that is running this operator now.
    wake_listeners: list[WakeListener] = field(default_factory=list)
    grants: list[Grant] = field(default_factory=list)
    # The plain kopf functions under `@app.reporting`, by field manager.
    reporting: dict[str, str] = field(default_factory=dict)
    # The kinds under `kopf_status=`. It is empty for all, and None if that is off.
    kopf_status: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        self.slug = slug(self.name)
        self.finalizer = finalizer_of(self.name)
        self.earlier_managers = self.replaces._managers if self.replaces else ()
        # Those whose fields on a child we need to know.
        self.child_managers = self.name, *self.earlier_managers
        self.earlier_finalizers = self.replaces._finalizers if self.replaces else ()

    def handler_for(self, kind: Kind, field_manager: str) -> Handler | None:
        """The handler that writes to `kind` under this field manager, if there is one."""
        return next((h for h in self.handlers if (h.kind, h.status_manager) == (kind, field_manager)), None)

    def legacy_of(self, handler: Handler) -> tuple[str, ...]:
        """The earlier status writers whose fields `handler` takes over.

        Only one writer of each kind inherits the old status: its reconciler, or else its first report.
        """
        writers = [other for other in self.handlers if other.kind == handler.kind and other.function]
        heir = min(writers, key=lambda other: (other.is_report, bool(other.part)), default=None)
        return self.migrate_from if heir is handler else ()

    def writer_of(self, handler: Handler) -> Writer:
        """How the outcomes of a handler become a status."""
        is_sole = not any(other.kind == handler.kind and other is not handler for other in self.handlers)
        shape = shape_of(status_model_of(handler.cls))
        return Writer(
            handler.status_manager,
            handler.kind_has_verdict,
            handler.gives_verdict,
            is_foreign(handler.cls),
            is_sole,
            shape,
            handler.part if handler.kind_has_verdict else "",
        )

    def judged_kinds(self) -> set[Kind]:
        """The kinds of which a reconciler says whether each object is Ready."""
        return {
            handler.kind
            for handler in self.handlers
            if handler.gives_verdict and (handler.function or handler.parts)
        }

    def check(self) -> None:
        """Raise `UsageError` for what is missing now that all is declared, with the line to write."""
        self.versions()
        reconciled = {
            handler.kind.resource for handler in self.handlers if handler.function and not handler.is_report
        }
        for handler in (each for each in self.handlers if each.data is None):
            unknown = [
                repr(f"{kind.api_version}/{kind.name}") if cls is dict else cls.__name__
                for kind, cls in (handler.owns | handler.remote.owns).items()
                if is_custom(kind) and kind.resource not in reconciled | DATA_KINDS
            ]
            if unknown:
                raise UsageError(
                    f"only you know whether {', '.join(unknown)} may hold data: add "
                    f"data=[{', '.join(unknown)}] to @app.reconcile({handler.cls.__name__}) to keep such "
                    "children, or data=[] if they can be made again"
                )

    def versions(self) -> dict[str, Versions]:
        """The versions of each kind whose CRD is ours. Raises `UsageError` if a converter is missing."""
        return versions_of(self.classes(), self.converters)

    def classes(self) -> Iterator[type[Any]]:
        """Every class that a handler names, some of them more than once."""
        for handler in self.handlers:
            yield from (handler.cls, *handler.owns.values(), *handler.reads.values())
        yield from (webhook.cls for webhook in self.webhooks)
