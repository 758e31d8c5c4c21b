"""Whether this process is `kopf run`."""

import threading

import click


def run_command() -> click.Context | None:
    """The `kopf run` command that has called us, if one has."""
    command = click.get_current_context(silent=True)
    if command and (command.find_root().command.name, command.command.name) == ("kopf", "run"):
        return command
    return None


def own_process() -> click.Context | None:
    """The `kopf run` command, if this process exists to run it. None if kopf is embedded in a program."""
    return run_command() if threading.current_thread() is threading.main_thread() else None
