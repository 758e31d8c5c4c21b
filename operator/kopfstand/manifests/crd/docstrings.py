"""The docstrings under a model's fields.

pydantic can read them too, but does so at import, where it would slow each start of the operator.
"""

import ast
import contextlib
import inspect
import itertools
import textwrap

from kopfstand.model.base import Model


def field_docstrings(cls: type) -> dict[str, str]:
    """The docstring under each field of a model and its bases, by the name of the field."""
    found = {}
    for base in reversed(cls.__mro__):
        for pair in itertools.pairwise(_body_of(base) if issubclass(base, Model) else []):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = text
    return found


def _body_of(cls: type) -> list[ast.stmt]:
    """The statements of a class. One that was made by a call, or by `exec`, has none to be found."""
    with contextlib.suppress(OSError, TypeError, SyntaxError):
        # Python 3.13 and later go by the line number alone, and may give whatever stands on that line.
        match ast.parse(textwrap.dedent(inspect.getsource(cls))).body:
            case [ast.ClassDef(name=cls.__name__, body=body), *_]:
                return body
    return []
