"""Naming a live object on the command line."""

import click

namespace_option = click.option("-n", "--namespace", help="By default, the kubeconfig's.")


def kind_and_name(text: str) -> tuple[str, str]:
    """Split an argument like `greeting/hello`."""
    kind, _, name = text.rpartition("/")
    if not kind or not name:
        raise click.UsageError(f"{text!r} is not KIND/NAME, like greeting/hello")
    return kind, name
