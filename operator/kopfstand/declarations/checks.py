"""Checking the arguments of the decorators, so that a mistake fails at import and names its fix."""

import datetime
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kopfstand.declarations.external import External, is_external_class, require_complete
from kopfstand.declarations.only import Narrowing, Only
from kopfstand.declarations.places import Anywhere, Owned, Reach, Readable, Remote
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
    is_remote: bool = False


class Owns(NamedTuple):
    """The kinds in `owns=`, each with the class in which its objects are read."""

    here: dict[Kind, type[Any]]
    reach: dict[Kind, Reach]
    remote: dict[Kind, type[Any]]


def checked_owns(owner: Kind, entries: Sequence[Owned]) -> Owns:
    """The entries of `owns=`, but for the `External`s."""
    _require_list("owns", entries)
    owns = Owns({}, {}, {})
    for entry in entries:
        if isinstance(entry, Only) or (isinstance(entry, Remote) and entry._is_narrowed):
            raise UsageError(
                "Only is for reads=. Of a kind in owns=, only the operator's children are watched."
            )
        if isinstance(entry, Remote):
            owns.remote[entry._entry._kind] = entry._entry._cls
        elif not is_external_class(entry):
            if isinstance(entry, Anywhere):
                kind, cls, reach = entry._kind, entry._cls, entry._reach
            else:
                kind, cls = kind_and_class(entry)
                reach = Reach()
            if owner.namespaced and not kind.namespaced and reach.beside:
                raise UsageError(
                    f"a namespaced {owner.name} cannot own a cluster-scoped {kind.name} by reference: write "
                    f"Anywhere({spelling_of(entry)}), or give the owner scope='Cluster'"
                )
            owns.here[kind], owns.reach[kind] = cls, reach.joined(owns.reach.get(kind, reach))
    return owns


def checked_data(entries: Sequence[type | str] | None, owns: Owns) -> frozenset[str] | None:
    """The resources of the kinds in `data=`."""
    if entries is None:
        return None
    _require_list("data", entries)
    owned = {(kind.api_version, kind.name): kind.resource for kind in (*owns.here, *owns.remote)}
    found = set()
    for entry in entries:
        if is_external_class(entry):
            raise UsageError(f"{spelling_of(entry)} is an External: set `holds_data = True` in its class")
        kind = None if isinstance(entry, Anywhere | Remote | Only) else kind_and_class(entry)[0]
        if not kind or (kind.api_version, kind.name) not in owned:
            raise UsageError(f"data= takes plain kinds that are in owns=, and {spelling_of(entry)} is none")
        found.add(owned[kind.api_version, kind.name])
    return frozenset(found)


def spelling_of(kind: object) -> str:
    """A kind as its author has written it."""
    return getattr(kind, "__name__", repr(kind))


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


def checked_reads(entries: Sequence[Readable]) -> list[Read]:
    """The entries of `reads=`."""
    _require_list("reads", entries)
    if any(isinstance(entry, Anywhere) for entry in entries):
        raise UsageError("Anywhere is for owns=. A read can name any namespace that the operator serves.")
    reads = []
    for entry in entries:
        if isinstance(entry, Remote):
            only = entry._entry
        elif isinstance(entry, Only):
            only = entry
        else:
            only = Only(entry)
        reads.append(Read(only._kind, only._cls, only._narrowing, isinstance(entry, Remote)))
    return reads


def _require_list(keyword: str, kinds: object) -> None:
    if isinstance(kinds, type | str):
        raise UsageError(f"{keyword}= takes a list: write {keyword}=[{spelling_of(kinds)}]")
    if isinstance(kinds, Only | Anywhere | Remote):
        raise UsageError(f"{keyword}= takes a list: write {keyword}=[{type(kinds).__name__}(...)]")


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
