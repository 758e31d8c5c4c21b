"""Testing operators: on a real API server through pytest fixtures, or with no server through `call`."""

from typing import TYPE_CHECKING

from kopfstand.lazy import public_names

if TYPE_CHECKING:
    from kopfstand.testing.public import *  # noqa: F403
else:
    __getattr__, __dir__ = public_names(__name__)
