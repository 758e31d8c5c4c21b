"""The errors that end a command with one line, and with no traceback."""

import contextlib
from collections.abc import Iterator

import click

from kopfstand.cli.loading import refusing_exits
from kopfstand.client.errors import ApiError, LoginError
from kopfstand.controlplane.binaries import ControlPlaneError
from kopfstand.model.errors import UsageError


@contextlib.contextmanager
def as_click_errors() -> Iterator[None]:
    """Turn the errors that a user can mend into click's own, which it prints as one line."""
    try:
        with refusing_exits():
            yield
    except BrokenPipeError:
        raise  # click ends quietly on this one.
    except (UsageError, ApiError, LoginError, ControlPlaneError, OSError) as error:
        raise click.ClickException(str(error)) from None
