"""Checking the arguments of the decorators, so that a mistake fails at import and names its fix."""

import datetime
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kopfstand.declarations.external import External, is_external_class, require_complete
from kopfstand.declarations.only import Narrowing, Only
from kopfstand.model.codec.convert import kind_and_class, kind_of
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import Kind
from kopfstand.model.resource import Resource, definition_of
from kopfstand.status.outcome import Seconds, seconds


class Read(NamedTuple):
    """One entry of `reads=`."""

    kind: Kind
    cls: type[Any]
    narrowing: Narrowing


def checked_owns(kinds: Sequence[type | str]) -> dict[Kind, type[Any]]:
    """The kinds in `owns=`, each with the class in which its objects are read."""
    _require_list("owns", kinds)
    if any(isinstance(kind, Only) for kind in kinds):
        raise UsageError("Only is for reads=. Of a kind in owns=, only the operator's children are watched.")
    return dict(kind_and_class(kind) for kind in kinds if not is_external_class(kind))


def checked_externals(kinds: Sequence[Any]) -> dict[str, type[External[Any]]]:
    """The `External`s in `owns=`, by the names of their classes."""
    externals: dict[str, type[External[Any]]] = {}
    for cls in filter(is_external_class, kinds):
        require_complete(cls)
        if externals.setdefault(cls.__name__, cls) is not cls:
            raise UsageError(
                f"owns= has two Externals called {cls.__name__}, and the record knows them by name"
            )
    return externals


def checked_reads(kinds: Sequence[type | str | Only]) -> list[Read]:
    """The entries of `reads=`."""
    _require_list("reads", kinds)
    entries = [kind if isinstance(kind, Only) else Only(kind) for kind in kinds]
    return [Read(entry._kind, entry._cls, entry._narrowing) for entry in entries]


def _require_list(keyword: str, kinds: object) -> None:
    if isinstance(kinds, type | str | Only):
        spelled = "Only(...)" if isinstance(kinds, Only) else getattr(kinds, "__name__", repr(kinds))
        raise UsageError(f"{keyword}= takes a list: write {keyword}=[{spelled}]")


def checked_period(every: Seconds | None) -> float | None:
    """`every=` in seconds."""
    if every is not None and not (isinstance(every, int | float | datetime.timedelta) and seconds(every) > 0):
        raise UsageError(f"every={every!r} must be a positive number of seconds, or a timedelta")
    return None if every is None else seconds(every)


def checked_workers(workers: int | None) -> int | None:
    """`workers=`, if it is a count."""
    if workers is not None and (type(workers) is not int or workers < 1):
        raise UsageError(f"workers={workers!r} must be a whole number, at least 1")
    return workers


def require_async(function: Callable[..., Any], *parameters: str) -> None:
    """Raise unless `function` is a coroutine function that takes these arguments."""
    name = getattr(function, "__name__", "the handler")
    fix = f"write `async def {name}({', '.join(parameters)})`"
    if not inspect.iscoroutinefunction(function):
        raise UsageError(f"{name} would block every other pass: {fix}")
    if not _takes(function, len(parameters)):
        raise UsageError(
            f"{name} must take {'two arguments' if len(parameters) == 2 else 'one argument'}: {fix}"
        )


def require_plain(function: Any, what: str) -> None:
    """Raise unless `function` is a plain function of one object."""
    if inspect.iscoroutinefunction(function):
        raise UsageError(f"{what} must be a plain function: remove `async`")
    if not callable(function) or not _takes(function, 1):
        raise UsageError(f"{what} must be a function of the object, like `lambda obj: obj.spec.enabled`")


def require_convertible(source: Any, target: Any) -> None:
    """Raise unless these are two versions of one kind whose CRD is ours."""
    kinds = kind_of(source), kind_of(target)
    if not all(issubclass(cls, Resource) and not definition_of(cls).external for cls in (source, target)):
        raise UsageError("only the versions of your own Resource classes can be converted")
    if kinds[0].resource != kinds[1].resource or kinds[0].version == kinds[1].version:
        raise UsageError(
            f"{source.__name__} and {target.__name__} are not two versions of one kind: give them the same "
            "group, kind= and plural=, and different versions"
        )


def require_generator(function: Any) -> None:
    """Raise unless `function` can be a lifespan."""
    if not inspect.isasyncgenfunction(function) or not _takes(function, 0):
        name = getattr(function, "__name__", "pool")
        raise UsageError(
            f"a lifespan is an async generator with no arguments and no other decorator: write "
            f"`async def {name}():`, and `yield` its value once"
        )


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:
        pass  # A built-in function may have no signature to ask.
    return True
