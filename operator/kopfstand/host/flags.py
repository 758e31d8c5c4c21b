"""How kopf was started, and what it was told."""

import os
import threading

import click
import kopf

from kopfstand.declarations.namespaces import Namespaces
from kopfstand.declarations.settings import Settings
from kopfstand.model.errors import UsageError


def _run_command() -> click.Context | None:
    command = click.get_current_context(silent=True)
    return (
        command
        if command and (command.find_root().command.name, command.command.name) == ("kopf", "run")
        else None
    )


def own_process() -> click.Context | None:
    """The `kopf run` command, if this process exists to run it. None if kopf is embedded in a program."""
    return _run_command() if threading.current_thread() is threading.main_thread() else None


def namespaces_served(theirs: kopf.OperatorSettings, ours: Settings) -> Namespaces:
    """The namespaces that `kopf run` was given, or else those in our settings. None at all is the cluster."""
    flagged: list[str] = []
    if command := _run_command():
        # kopf honours this variable without putting it among the flags.
        flagged = [*command.params["namespaces"], *filter(None, [os.environ.get("KOPF_RUN_NAMESPACE")])]
    namespaces = flagged or ours.namespaces
    if not namespaces and not theirs.peering.clusterwide:
        raise UsageError(
            "kopf does not pass on the namespaces that it is embedded with: give them to Kopfstand too, "
            "as Operator(..., settings=Settings(namespaces=[...])) or in KOPFSTAND_NAMESPACES"
        )
    return Namespaces.of(namespaces, ours.namespace_selector)
