"""pytest loads this wherever Kopfstand is installed, also without the `test` extra."""

from importlib.util import find_spec

pytest_plugins = ["kopfstand.testing.fixtures"] if find_spec("pytest_asyncio") else []
