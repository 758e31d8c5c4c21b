"""The few things that we need of kopf and that its public API does not offer.

Nothing else in Kopfstand relies on kopf's internals. Each function here has a test in
`test_library_assumptions.py` that fails if a release of kopf changes what it relies on.
"""

import asyncio
import importlib.metadata

import kopf

_RESOURCE_HANDLERS = ("_watching", "_spawning", "_changing")
_STOPPER = "stop-flag checker"


def has_plain_handlers(registry: kopf.OperatorRegistry) -> bool:
    """Whether any of kopf's own handlers, timers or daemons react to objects."""
    return any(getattr(registry, name).get_all_handlers() for name in _RESOURCE_HANDLERS)


def has_own_login(registry: kopf.OperatorRegistry) -> bool:
    """Whether the author has a `@kopf.on.login` handler. kopf's built-in ones and ours do not count."""
    return any(
        handler.activity
        and handler.activity.value == "authentication"
        and not handler._fallback
        and not handler.id.startswith("kopfstand/")
        for handler in registry._activities.get_all_handlers()
    )


def require_known_kopf() -> None:
    """Raise unless `stop_kopf` will work. Otherwise an operator that has failed could run on in silence."""
    if not any(task.get_name() == _STOPPER for task in asyncio.all_tasks()):
        raise kopf.PermanentError(
            f"Kopfstand could not stop kopf {importlib.metadata.version('kopf')} after a failure, as that "
            f"has no task called {_STOPPER!r}. Install a release of kopf within the bounds that Kopfstand "
            "declares."
        )


def stop_kopf() -> None:
    """Make the kopf operator on this loop shut down in order, with no signal to the process.

    kopf stops, and runs its cleanup handlers, as soon as any of its root tasks ends. This ends the one
    that does nothing but wait for a signal.
    """
    for task in asyncio.all_tasks():
        if task.get_name() == _STOPPER:
            task.cancel()
