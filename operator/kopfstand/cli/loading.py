"""Loading an operator's code as `kopf run` would."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import click

from kopfstand.cli.rule_check import require_affordable
from kopfstand.cli.signals import Signalled
from kopfstand.declarations.operator import Declarations
from kopfstand.host.operator import Operator, declarations_of
from kopfstand.manifests.crd.definition import crds_of
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json

_SCRIPT = "__kopfstand_script_"

F = TypeVar("F", bound=Callable[..., Any])

module_option = click.option(
    "-m", "--module", "modules", multiple=True, metavar="MODULE", help="In place of FILE."
)


def source_arguments(command: F) -> F:
    """Give a command the FILE arguments and the -m option."""
    files = click.argument(
        "files", nargs=-1, metavar="[FILE]...", type=click.Path(exists=True, dir_okay=False)
    )
    return files(module_option(command))


@dataclass(frozen=True)
class Loaded:
    """The operators and classes that were found in an author's code."""

    operators: list[Declarations]
    classes: list[type[Any]]

    def operator(self) -> Declarations:
        """The one operator, or a `UsageError` if there are none or several."""
        if len(self.operators) != 1:
            found = ", ".join(operator.name for operator in self.operators) or "none"
            raise UsageError(
                f"expected one `app = Operator(...)` at the top level of a module, and found {found}"
            )
        return self.operators[0]

    def crds(self) -> list[Json]:
        """The CRDs of all resource classes that were found, if the server would take their rules."""
        crds = crds_of(self.classes, self.operators)
        require_affordable(crds)
        return crds


def require_source(files: Sequence[str], modules: Sequence[str]) -> None:
    """Refuse a command line that names no code."""
    if not files and not modules:
        raise click.UsageError("name the operator's FILE, or its module with -m")


def no_such_module(name: str) -> UsageError:
    """The error for a module that -m names and Python cannot find."""
    return UsageError(f"there is no module {name}: install it or put it on PYTHONPATH, as for `kopf run -m`")


def load_source(files: Sequence[str], modules: Sequence[str]) -> Loaded:
    """Import files and modules, and collect what they declare."""
    require_source(files, modules)
    before = set(sys.modules)
    try:
        # What it prints must not end up in a command's output.
        with contextlib.redirect_stdout(sys.stderr):
            named = [_load_file(Path(file), number) for number, file in enumerate(files)]
            named += map(_import, modules)
    except Signalled:
        raise
    except SystemExit as exit:
        raise UsageError(
            f"the operator's code exited with {exit.code!r} while it was imported: put that under "
            '`if __name__ == "__main__":`'
        ) from None
    # As with kopf, an operator counts wherever importing it led.
    reached = [module for name, module in list(sys.modules.items()) if name not in before]
    values = [
        value for module in (*named, *reached) for value in list(getattr(module, "__dict__", {}).values())
    ]
    operators = {id(value): declarations_of(value) for value in values if type(value) is Operator}
    classes = [value for module in named for value in vars(module).values() if isinstance(value, type)]
    return Loaded(list(operators.values()), classes)


@contextlib.contextmanager
def refusing_exits() -> Iterator[None]:
    """Turn a `sys.exit` in the author's code into a `UsageError`, so that it cannot set our exit status."""
    try:
        yield
    except Signalled:
        raise
    except SystemExit as exit:
        raise UsageError(
            f"the operator's code exited with {exit.code!r} before the command was done"
        ) from None


def module_named(name: str) -> ModuleType:
    """A module, or a FILE that is loaded already. That is not imported again, as it would lose its state."""
    for each in list(sys.modules.values()):
        if (
            each
            and each.__name__.startswith(_SCRIPT)
            and Path(each.__file__ or "").stem == Path(name).name.removesuffix(".py")
        ):
            return each
    with contextlib.redirect_stdout(sys.stderr):
        return importlib.import_module(name)


def _load_file(path: Path, number: int) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"{_SCRIPT}{number}__", path)
    if not spec or not spec.loader or not path.is_file():
        raise UsageError(f"{path} is not a Python file")
    sys.path.insert(0, str(path.resolve().parent))
    # pydantic finds postponed annotations through sys.modules.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ImportError as error:
        if "no known parent package" not in str(error):
            raise
        raise UsageError(f"{path} is part of a package: name its module with -m, as for `kopf run`") from None
    return module


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise no_such_module(name) from None
