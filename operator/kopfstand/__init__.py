"""The Python framework for Kubernetes operators that hold data."""

from typing import TYPE_CHECKING

from kopfstand.lazy import public_names

if TYPE_CHECKING:
    from kopfstand.public import *  # noqa: F403
else:
    __getattr__, __dir__ = public_names(__name__)
