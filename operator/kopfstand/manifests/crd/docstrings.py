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
        # A class that was made by a call has no source.
        with contextlib.suppress(OSError, TypeError, SyntaxError):
            if issubclass(base, Model):
                body = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0].body  # type: ignore[attr-defined]
                for pair in itertools.pairwise(body):
                    match pair:
                        case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                            found[name] = text
    return found
