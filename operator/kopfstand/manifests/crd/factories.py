"""Telling whether a default factory always gives the same value, so that the CRD may hold it.

Calling a factory twice cannot tell, because `date.today` agrees with itself all day. So this looks at the
names that the function's code uses. That is the only place where Kopfstand reads an author's code object,
and `test_library_assumptions.py` fails if a release of Python changes what it shows. In doubt the answer
is no, which is safe: the model then fills in the default instead of the server.
"""

import enum
import inspect
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

_CONTAINERS = (list, dict, set, frozenset, tuple, str, int, float, bool)


def is_constant(factory: Callable[..., Any]) -> bool:
    """Whether a default factory builds only from literals, enums and models."""

    def is_plain(value: object) -> bool:
        return value in _CONTAINERS or (isinstance(value, type) and issubclass(value, BaseModel | enum.Enum))

    if not inspect.isfunction(factory):
        return is_plain(factory)
    used = inspect.getclosurevars(factory)
    values = [*used.nonlocals.values(), *used.globals.values(), *used.builtins.values()]
    members = {name for value in values if isinstance(value, enum.EnumType) for name in value.__members__}
    nested = any(map(inspect.iscode, factory.__code__.co_consts))
    attributes = set(factory.__code__.co_names) - {*used.globals, *used.builtins, *members}
    return not factory.__code__.co_argcount and not nested and not attributes and all(map(is_plain, values))
