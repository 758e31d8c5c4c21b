"""Loading a package's names on first use, so that the command and the pytest plugin start without them."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def public_names(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and the `__dir__` of a package whose names are in its module `public`."""
    members = vars(sys.modules[package])

    def get(name: str) -> Any:
        if name == "__all__" or not name.startswith("_"):
            public = importlib.import_module(f"{package}.public")
            members.update({each: getattr(public, each) for each in ("__all__", *public.__all__)})
        if name not in members:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return members[name]

    return get, lambda: list(get("__all__"))
