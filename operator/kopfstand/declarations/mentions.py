"""What an author's code may call, so that rights are generated only for operators that need them.

This reads the names in a function and in all of the author's own code that it refers to. It can miss a call
that goes through an object which is made at run time. Each user of it therefore fails with a message that
says what to declare, if a call comes that was not foreseen.
"""

import contextlib
import functools
import itertools
import sysconfig
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType

_LIBRARIES = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    __file__.rpartition("declarations")[0],
    "<frozen",
)
_MOST_ITEMS = 100


def mentions(*roots: object, but: object = None) -> frozenset[str]:
    """The attributes, globals, keywords and texts in functions or classes, and in the code behind them.

    The function `but` is not looked into.
    """
    packages = {str(getattr(root, "__module__", "")).partition(".")[0] for root in roots} - {"kopfstand"}
    names, seen, waiting = set[str](), {id(but): but}, list(roots)
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if type(value) is dict:  # A dict of options has keywords as its keys.
            names.update(key for key in value if isinstance(key, str))
        if not isinstance(value, FunctionType):
            waiting += _parts_of(value)
            continue
        waiting += filter(None, [getattr(value, "__wrapped__", None)])
        if (
            not value.__code__.co_filename.startswith(_LIBRARIES)
            or str(value.__module__).partition(".")[0] in packages
        ):
            own = set(_names_in(value.__code__))
            names |= own | {value.__name__}
            waiting += _referred_to(value, own)
    return frozenset(names)


def _names_in(value: object) -> Iterator[str]:
    if isinstance(value, CodeType):
        yield from (*value.co_names, *_names_in(value.co_consts))
    elif isinstance(value, tuple):
        for item in value:
            yield from _names_in(item)
    elif isinstance(value, str):
        yield value


def _referred_to(function: FunctionType, names: set[str]) -> list[object]:
    found = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    found += [function.__globals__[name] for name in names & function.__globals__.keys()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It has no value yet.
            found.append(cell.cell_contents)
    modules = [vars(each) for each in found if isinstance(each, ModuleType)]
    return found + [members[name] for members in modules for name in names & members.keys()]


def _parts_of(value: object) -> Iterable[object]:
    match value:
        case type():
            methods = FunctionType, staticmethod, classmethod
            return [
                each for base in value.__mro__ for each in vars(base).values() if isinstance(each, methods)
            ]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case MethodType() | staticmethod() | classmethod():
            return [value.__func__]
        case dict() | list() | tuple():
            return itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
    return [type(value)]
