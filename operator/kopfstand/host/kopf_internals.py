"""The few things that we need of kopf and that its public API does not offer.

Nothing else in Kopfstand relies on kopf's internals. Each function here has a test in
`test_library_assumptions.py` that fails if a release of kopf changes what it relies on.
"""

import asyncio
import importlib.metadata
import inspect
from collections.abc import Sequence
from typing import Any

import kopf

from kopfstand.client.discovery import ApiResource, kind_for, one_version_each

_RESOURCE_HANDLERS = ("_watching", "_spawning", "_changing")
_STOPPER = "stop-flag checker"


def has_plain_handlers(registry: kopf.OperatorRegistry) -> bool:
    """Whether any of kopf's own handlers, timers or daemons react to objects."""
    return any(getattr(registry, name).get_all_handlers() for name in _RESOURCE_HANDLERS)


def tracked_resources(registry: kopf.OperatorRegistry, served: Sequence[ApiResource]) -> list[ApiResource]:
    """Those whose changes a handler reacts to, or that have a timer or a daemon."""
    preferred = set(one_version_each(served))
    resources = {
        kopf.Resource(
            each.group,
            each.version,
            each.plural,
            each.kind,
            each.kind.lower(),
            frozenset(each.short_names),
            preferred=kind_for(each) in preferred,
        ): each
        for each in served
    }
    handlers = *registry._changing.get_all_handlers(), *registry._spawning.get_all_handlers()
    chosen = {each for handler in handlers if handler.selector for each in handler.selector.select(resources)}
    return [resources[each] for each in chosen]


def has_own_login(registry: kopf.OperatorRegistry) -> bool:
    """Whether the author has a `@kopf.on.login` handler. kopf's built-in ones and ours do not count."""
    return any(
        handler.activity
        and handler.activity.value == "authentication"
        and not handler._fallback
        and not handler.id.startswith("kopfstand/")
        for handler in registry._activities.get_all_handlers()
    )


def stopper_of_this_kopf() -> asyncio.Task[object]:
    """In a start-up hook, the task whose cancellation makes that kopf, and no other, shut down in order.

    kopf stops, and runs its cleanup handlers, as soon as any of its root tasks ends. This is the one that
    does nothing but wait for a signal. Without it, an operator that has failed could run on in silence.
    """
    # One loop may run several of kopf's operators. Only the task that runs the hooks knows which root tasks
    # belong to this one.
    hooks: Any = asyncio.current_task()
    root_tasks = inspect.getcoroutinelocals(hooks.get_coro()).get("root_tasks", ())
    stopper: asyncio.Task[object] | None = next(
        (each for each in root_tasks if each.get_name() == _STOPPER), None
    )
    if not stopper:
        raise kopf.PermanentError(
            f"Kopfstand could not stop kopf {importlib.metadata.version('kopf')} after a failure, as that "
            f"has no task called {_STOPPER!r}. Install a release of kopf within the bounds that Kopfstand "
            "declares."
        )
    return stopper
