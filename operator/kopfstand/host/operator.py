"""`Operator`, and the decorators that declare what it does."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar, cast

from kopfstand.declarations import checks
from kopfstand.declarations.lifespans import Lifespan
from kopfstand.declarations.operator import (
    Declarations,
    Function,
    Grant,
    Handler,
    Index,
    Webhook,
    WebhookType,
)
from kopfstand.declarations.places import Owned, Readable
from kopfstand.declarations.predecessor import Predecessor
from kopfstand.declarations.settings import Settings
from kopfstand.declarations.wake_calls import Wake
from kopfstand.host.kopf_errors import with_kopf_errors
from kopfstand.host.lifecycle import Host
from kopfstand.host.reporting import reported
from kopfstand.host.signatures import HandlerFn, StatusDecorator
from kopfstand.model.codec.convert import builtin_named, kind_and_class, kind_of
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import NAMESPACE
from kopfstand.model.names import checked_manager
from kopfstand.model.resource import Resource
from kopfstand.model.selector import Labels, selector_of
from kopfstand.runtime.background import BackgroundContext
from kopfstand.status.outcome import NotReady, Seconds, Stalled
from kopfstand.status.parts import types_of
from kopfstand.status.reporter import checked_legacy
from kopfstand.webhooks.admission import Admission

T = TypeVar("T")
R = TypeVar("R", bound=Resource[Any, Any])
S = TypeVar("S", bound=Resource[Any, Any])
F = TypeVar("F", bound=Callable[..., Any])
E = TypeVar("E", bound=Exception)
Explanation = Callable[[E], NotReady | Stalled | None]
AdmissionFn = Callable[[T, Admission[T]], Awaitable[T | None]]
BackgroundFn = Callable[[BackgroundContext], Awaitable[None]]

_RECONCILER_NAME = re.compile("[a-z]([-a-z0-9]{0,38}[a-z0-9])?")
_VERBS = re.compile(
    "get|list|watch|create|update|patch|delete(collection)?|use|bind|escalate|approve|sign|impersonate"
)


class Operator:
    """An operator: a name, and the handlers that are declared on it. Making one is enough for `kopf run`.

    Args:
        name: The field manager of its writes, and part of its finalizer and of its children's label.
            These are stored on your objects, so never change it.
        migrate_from: The field managers that wrote status before, whose fields it takes over, like
            `["kopf"]`.
        replaces: The operator that came before, whose status, children and finalizers it takes over.
        kopf_status: Write the status of plain kopf handlers, with kopf's own progress, by server-side apply.
            True is for every custom kind that they handle. Or give a list, like `["widgets.example.com"]`.
        settings: How it runs. A variable in the environment overrides each setting.

    Example:
        app = Operator("greeter", settings=Settings(workers=4))
    """

    def __init__(
        self,
        name: str,
        *,
        migrate_from: Collection[str] = (),
        settings: Settings | None = None,
        replaces: Predecessor | None = None,
        kopf_status: bool | Collection[str] = False,
    ) -> None:
        if not isinstance(replaces, Predecessor | None):
            raise UsageError("replaces= takes a Predecessor, like replaces=Predecessor.kopf()")
        legacy = (*checked_legacy(migrate_from), *(replaces._managers if replaces else ()))
        self._declared = Declarations(checked_manager(name), legacy, settings or Settings(), replaces)
        if isinstance(kopf_status, str):
            raise UsageError(
                f"kopf_status takes True or a list of kinds: write kopf_status=[{kopf_status!r}]"
            )
        if kopf_status:
            self._declared.kopf_status = () if kopf_status is True else tuple(kopf_status)
        self._host = Host(self._declared)

    @property
    def name(self) -> str:
        """The name that the operator was given."""
        return self._declared.name

    def reconcile(
        self,
        kind: type[T],
        *,
        name: str | None = None,
        owns: Sequence[Owned] = (),
        data: Sequence[type | str] | None = None,
        reads: Sequence[Readable] = (),
        every: Seconds | None = None,
        on_status: bool = False,
        labels: Labels = None,
        when: Callable[[T], object] | None = None,
        workers: int | None = None,
    ) -> StatusDecorator[T]:
        """Declare the reconciler of a kind: the handler that states each object's status and children.

        The handler is `async (obj, ctx)`. It returns the status, as the kind's status model or a dict, or
        None if it has no fields to report.

        Args:
            kind: A `Resource` class, or a kubernetes_asyncio model of a built-in kind.
            name: For each further reconciler of the kind, in lower-case letters, digits and hyphens. Each has
                its own children, status fields, schedule and backoff. The object is Ready when all are.
            owns: The kinds of its children, as classes or as names like "apps/v1/Deployment", and its
                `External` classes. `Anywhere` and `Remote` allow children away from their owner.
            data: The kinds in `owns=` that hold data, beyond those that always do. It is required, if only as
                `[]`, when `owns=` has a custom kind that this operator does not reconcile.
            reads: The kinds that it looks up with `ctx.get` and `ctx.list`. `Only` narrows one, and `Remote`
                is for other clusters.
            every: Also run at this interval, give or take a tenth.
            on_status: Also run when someone else changes the object's status.
            labels: Handle only the objects that match this selector. One that stops matching is let go.
            when: Handle only the objects for which this plain function is true.
            workers: How many of its passes may run at once, in place of the setting `workers`.

        Raises:
            UsageError: An argument is wrong, or the kind has a reconciler of that name already.

        Example:
            @app.reconcile(Greeting, owns=[V1ConfigMap])
            async def greet(greeting: Greeting, ctx: Context) -> GreetingStatus:
                await ctx.apply(V1ConfigMap(data={"who": greeting.spec.who}))
                return GreetingStatus(text="Hello")
        """
        where = kind_of(kind)
        owned, externals = checks.checked_owns(where, owns), checks.checked_externals(owns)
        configure = _options(reads, every, on_status, labels, when, workers)
        with_data = checks.checked_data(data, owned)
        if name is not None and not (isinstance(name, str) and _RECONCILER_NAME.fullmatch(name)):
            raise UsageError(f"name={name!r:.60} must be up to 40 lower-case letters, digits and hyphens")
        if name and owned.remote:
            raise UsageError("only the reconciler without a name can have children in other clusters")

        def declare(function: HandlerFn[T]) -> HandlerFn[T]:
            checked, handler = _checked(function), self._handler(kind, self.name, is_report=False)
            if name:
                handler = self._part_of(handler, kind, name)
            _refuse_second(handler.function, f"{where.name} has a reconciler", "give each its own name=")
            handler.function = checked
            handler.add_owns(owned, externals, with_data)
            configure(handler)
            return function

        return cast(StatusDecorator[T], declare)

    def report(
        self,
        kind: type[T],
        *,
        manager: str,
        reads: Sequence[Readable] = (),
        every: Seconds | None = None,
        on_status: bool = False,
        labels: Labels = None,
        when: Callable[[T], object] | None = None,
        workers: int | None = None,
    ) -> StatusDecorator[T]:
        """Declare a further writer of an object's status, which has its own fields and condition types.

        The handler is `async (obj, ctx)`. It has no children, and it leaves `Ready` and `observedGeneration`
        to the reconciler. Its other options are those of `reconcile`.

        Args:
            manager: The field manager of its writes. It must differ from the operator's name.

        Example:
            @app.report(Greeting, manager="greeter-text")
            async def spell(greeting: Greeting, ctx: Context) -> GreetingStatus:
                return GreetingStatus(text=greeting.spec.who.upper())
        """
        where, configure = kind_of(kind), _options(reads, every, on_status, labels, when, workers)
        if checked_manager(manager) == self.name:
            raise UsageError(
                f"{manager!r} is the reconciler's manager: give the report another, like '{manager}-x'"
            )

        def declare(function: HandlerFn[T]) -> HandlerFn[T]:
            checked, handler = _checked(function), self._handler(kind, manager, is_report=True)
            _refuse_second(
                handler.function, f"{manager!r} reports on {where.name}", "give each its own manager="
            )
            handler.function = checked
            configure(handler)
            return function

        return cast(StatusDecorator[T], declare)

    def cleanup(
        self, kind: type[T], *, reads: Sequence[Readable] = ()
    ) -> Callable[[HandlerFn[T]], HandlerFn[T]]:
        """Declare the handler that must return before an object can be deleted.

        The handler is `async (obj, ctx)`, and it may run more than once. Each object of the kind gets the
        operator's finalizer before its first pass.

        Args:
            reads: The kinds that it looks up, beyond those that the reconciler reads.

        Example:
            @app.cleanup(Greeting)
            async def farewell(greeting: Greeting, ctx: Context) -> None:
                ctx.log.info("Goodbye, %s.", greeting.spec.who)
        """
        where, read = kind_of(kind), checks.checked_reads(reads)

        def declare(function: HandlerFn[T]) -> HandlerFn[T]:
            checked, handler = _checked(function), self._handler(kind, self.name, is_report=False)
            _refuse_second(handler.cleanup, f"{where.name} has a cleanup handler", "merge the two")
            handler.cleanup = checked
            handler.add_reads(read)
            return function

        return declare

    def index(self, kind: type[T]) -> Callable[[Callable[[T], Iterable[str] | str | None]], Index[T]]:
        """Declare a plain function that gives the keys by which `ctx.list` and `app.wake` find an object.

        The function returns one key, several keys, or None.

        Example:
            @app.index(Greeting)
            def by_who(greeting: Greeting) -> str:
                return greeting.spec.who
        """
        kind_of(kind)

        def declare(function: Callable[[T], Iterable[str] | str | None]) -> Index[T]:
            checks.require_plain(function, f"the index {getattr(function, '__name__', '')}")
            index = Index(kind, function)
            self._declared.indexes.append(index)
            return index

        return declare

    def lifespan(self, function: Callable[[], AsyncIterator[T]]) -> Lifespan[T]:
        """Declare something that handlers share, such as a pool of connections.

        The function is an async generator that yields the value once. It is opened on every replica before
        any handler runs, and closed after the last pass. A handler gets the value with `ctx.use`.

        Example:
            @app.lifespan
            async def session() -> AsyncIterator[aiohttp.ClientSession]:
                async with aiohttp.ClientSession() as opened:
                    yield opened
        """
        checks.require_generator(function)
        lifespan = Lifespan(function)
        self._declared.lifespans.append(lifespan)
        return lifespan

    def explain(self, error: type[E]) -> Callable[[Explanation[E]], Explanation[E]]:
        """Declare the plain function that says what an error of this class means for an object's status.

        Otherwise the status names only the error's class, since its text may hold a secret. The function is
        given each such error that ends a pass, and returns a `NotReady`, a `Stalled`, or None to leave it as
        it is.

        Example:
            @app.explain(aiohttp.ClientResponseError)
            def refused(error: aiohttp.ClientResponseError) -> Stalled | None:
                return Stalled("AccessDenied", error.message) if error.status == 403 else None
        """
        if not (isinstance(error, type) and issubclass(error, Exception)):
            raise UsageError("explain takes the class of an error: write it like @app.explain(ClientError)")

        def declare(function: Explanation[E]) -> Explanation[E]:
            checks.require_plain(function, f"the explanation of {error.__name__}")
            if self._declared.explanations.setdefault(error, function) is not function:
                raise UsageError(f"{error.__name__} has an explanation already: merge the two")
            return function

        return declare

    def background(self, function: BackgroundFn) -> BackgroundFn:
        """Declare a task that runs for as long as this replica handles objects.

        The function is `async (ctx)`. Use it to follow an outside system, and to call `wake` on a change.

        Example:
            @app.background
            async def follow(ctx: BackgroundContext) -> None:
                while True:
                    app.wake(Greeting, "hello")
                    await asyncio.sleep(60)
        """
        checks.require_async(function, "ctx")
        self._declared.background.append(function)
        return function

    def wake(
        self,
        kind: type[T],
        name: str | None = None,
        namespace: str | None = None,
        *,
        index: Index[T] | None = None,
        key: str | None = None,
    ) -> None:
        """Give a pass to one object by its name, or to all that have a key in an index.

        This sends no request, and any thread may call it. Calls within a tenth of a second count as one.
        Nothing happens if there is no such object, or if another replica handles it.

        Args:
            name: The object's name. Leave it out if you give an `index`.
            namespace: Wake only objects in this namespace. By default, those in any namespace are woken.
            index: A function under `@app.index`. The objects for which it gives `key` are woken.

        Example:
            app.wake(Greeting, "hello", "default")
        """
        where = kind_of(kind)
        if not any(handler.kind == where for handler in self._declared.handlers):
            raise UsageError(f"{where.name} has no handler to wake: add @app.reconcile({kind.__name__})")
        is_known_index = index in self._declared.indexes and kind_of(index.cls) == where
        by_index = is_known_index and key is not None and name is None
        by_name = isinstance(name, str) and index is None and key is None
        if not (by_index or by_name):
            raise UsageError(
                "wake takes either a name, or index= and key= with a function under "
                f"@app.index({kind.__name__})"
            )
        wake = Wake(where, namespace if where.namespaced else None, name, index, str(key))
        for listener in tuple(self._declared.wake_listeners):
            listener(wake)

    def validate(self, kind: type[T]) -> Callable[[AdmissionFn[T]], AdmissionFn[T]]:
        """Declare an admission handler that can refuse a create or an update.

        The handler is `async (obj, admission)`. The model's own validators run before it.

        Example:
            @app.validate(Greeting)
            async def check(greeting: Greeting, admission: Admission[Greeting]) -> None:
                if not greeting.spec.who.strip():
                    admission.deny("spec.who", "must not be blank")
        """
        return self._webhook("validate", kind)

    def validate_deletion(self, kind: type[T]) -> Callable[[AdmissionFn[T]], AdmissionFn[T]]:
        """Declare an admission handler that can refuse the deletion of an object.

        The handler is `async (obj, admission)`, and is given the stored object. It never blocks the deletion
        of a namespace, or of an object that is being deleted already.

        Example:
            @app.validate_deletion(Greeting)
            async def guard(greeting: Greeting, admission: Admission[Greeting]) -> None:
                if greeting.spec.who == "everyone":
                    admission.deny("spec.who", "everyone still needs this greeting")
        """
        if kind_of(kind) == NAMESPACE:
            raise UsageError(
                "validate_deletion never blocks the deletion of a namespace, so it cannot guard one"
            )
        return self._webhook("validate-deletion", kind)

    def mutate(self, kind: type[T]) -> Callable[[AdmissionFn[T]], AdmissionFn[T]]:
        """Declare an admission handler that changes an object before it is stored.

        The handler is `async (obj, admission)`. It changes `obj` in place, or returns a changed object.

        Example:
            @app.mutate(Greeting)
            async def tidy(greeting: Greeting, admission: Admission[Greeting]) -> None:
                greeting.spec.who = greeting.spec.who.strip()
        """
        return self._webhook("mutate", kind)

    def convert(self, source: type[R], target: type[S]) -> Callable[[Callable[[R], S]], Callable[[R], S]]:
        """Declare the plain function that turns one version of a kind into another.

        Each version needs one to and one from the version that handlers use. It deals with spec and status.
        Metadata and conditions are carried over, and what the target cannot hold is kept for the way back.

        Args:
            source: The class that the function takes.
            target: The class that it returns.

        Example:
            @app.convert(OldGreeting, Greeting)
            def up(old: OldGreeting) -> Greeting:
                return Greeting(spec=GreetingSpec(who=old.spec.name))

            @app.convert(Greeting, OldGreeting)
            def down(new: Greeting) -> OldGreeting:
                return OldGreeting(spec=OldSpec(name=new.spec.who))
        """
        checks.require_convertible(source, target)

        def declare(function: Callable[[R], S]) -> Callable[[R], S]:
            checks.require_plain(function, "a converter")
            if self._declared.converters.setdefault((source, target), function) is not function:
                raise UsageError(f"there are two converters from {source.__name__} to {target.__name__}")
            return function

        return declare

    def reporting(self, *, manager: str | None = None) -> Callable[[F], F]:
        """Send what a plain kopf handler returns through the status reporter.

        Put this decorator under kopf's own. What the function returns is then its manager's whole status, and
        None writes nothing.

        Args:
            manager: The field manager, which is the operator's name by default. Each function needs its own.

        Example:
            @kopf.on.create("greetings")
            @app.reporting(manager="greeter-text")
            def welcome(**_: object) -> dict[str, str]:
                return {"text": "Welcome"}
        """
        name = checked_manager(self.name if manager is None else manager)

        def declare(function: F) -> F:
            taken = self._declared.reporting.get(name)
            # A subhandler is declared anew on each call of the handler that it is in.
            if taken == function.__qualname__ and self._host.has_started:
                return reported(function, name, self._host)
            if taken or any(handler.field_manager == name for handler in self._declared.handlers):
                raise UsageError(
                    f"{function.__name__} would erase what {taken or 'another handler'} reports as {name!r}: "
                    "give each function its own manager="
                )
            self._declared.reporting[name] = function.__qualname__
            return reported(function, name, self._host)

        return declare

    def allow(
        self, kind: type | str, *verbs: str, subresource: str | None = None, names: Sequence[str] = ()
    ) -> None:
        """Add rights to the generated RBAC, for `ctx.client` or for plain kopf handlers.

        Args:
            kind: A class, or a name like "apps/v1/Deployment" or "deployments.apps". A custom kind that is
                given by name counts as namespaced.
            verbs: Each verb that is allowed, like "get" or "delete".
            subresource: Grant the verbs on this subresource, and not on the object.
            names: Grant the verbs only on the objects with these names.

        Example:
            app.allow(V1Secret, "get", names=["license"])
        """
        if not verbs or not all(map(_VERBS.fullmatch, verbs)) or isinstance(names, str):
            raise UsageError("name each verb, and give names= as a list: app.allow(V1Pod, 'get', 'delete')")
        if isinstance(kind, str) and "/" not in kind and not builtin_named(kind):
            if not re.fullmatch("[a-z][-a-z0-9.]*", kind):
                raise UsageError(f"{kind!r} is not a resource: write its plural and group, like 'jobs.batch'")
            plural, _, group = kind.partition(".")
            namespaced = True
        else:
            group, _, _, plural, namespaced = kind_and_class(kind)[0]
        resource = f"{plural}/{subresource}" if subresource else plural
        self._declared.grants.append(Grant(group, resource, verbs, namespaced, tuple(names)))

    def _handler(self, cls: type, field_manager: str, is_report: bool) -> Handler:
        if taken := self._declared.reporting.get(field_manager):
            raise UsageError(f"{taken} reports as {field_manager!r}: give it its own manager=")
        handler = self._declared.handler_for(kind_of(cls), field_manager)
        if not handler:
            handler = Handler(cls, field_manager, is_report)
            self._declared.handlers.append(handler)
        return handler

    def _part_of(self, lead: Handler, cls: type, name: str) -> Handler:
        part = next((each for each in lead.parts if types_of(each.part) == types_of(name)), None)
        if not part:
            part = Handler(cls, self.name, part=name)
            self._declared.handlers.append(part)
            part.lead = lead
            lead.parts.append(part)
        return part

    def _webhook(self, type: WebhookType, cls: Any) -> Callable[[F], F]:
        kind_of(cls)

        def declare(function: F) -> F:
            checks.require_async(function, "obj", "admission")
            self._declared.webhooks.append(Webhook(type, cls, function))
            return function

        return declare


def declarations_of(operator: Operator) -> Declarations:
    """All that was declared on an operator."""
    return operator._declared


def _options(
    reads: Sequence[Readable],
    every: Seconds | None,
    on_status: bool,
    labels: Labels,
    when: Callable[[Any], object] | None,
    workers: int | None,
) -> Callable[[Handler], None]:
    """Check the options that reconcilers and reports share, and return what sets them on a handler."""
    read = checks.checked_reads(reads)
    period = checks.checked_period(every)
    selector = selector_of(labels)
    count = checks.checked_workers(workers)
    if when is not None:
        checks.require_plain(when, "when=")

    def configure(handler: Handler) -> None:
        handler.add_reads(read)
        handler.every, handler.on_status, handler.workers = period, on_status, count
        handler.labels, handler.when = selector, when

    return configure


def _checked(function: Function) -> Function:
    checks.require_async(function, "obj", "ctx")
    return with_kopf_errors(function)


def _refuse_second(first: Function | None, what: str, fix: str) -> None:
    if first:
        raise UsageError(f"{what} already, {first.__name__}: {fix}")
