"""Naming a cluster, and a live object in it, on the command line."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import click

from kopfstand.client.client import Client

namespace_option = click.option("-n", "--namespace", help="By default, the kubeconfig's.")
F = TypeVar("F", bound=Callable[..., Any])


def cluster_options(command: F) -> F:
    """Give a command `--kubeconfig` and `--context`, which `chosen_client` follows."""

    def remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
        context.meta[f"kopfstand.{option.name}"] = value

    option = functools.partial(click.option, callback=remember, expose_value=False)
    command = option("--context", metavar="NAME", help="By default, the kubeconfig's current one.")(command)
    return option("--kubeconfig", metavar="FILE", help="By default, $KUBECONFIG or ~/.kube/config.")(command)


def chosen_client() -> Client:
    """A client for the cluster that the running command's options name."""
    chosen = context.meta if (context := click.get_current_context(silent=True)) else {}
    return Client(chosen.get("kopfstand.kubeconfig"), context=chosen.get("kopfstand.context"))


def kind_and_name(text: str) -> tuple[str, str]:
    """Split an argument like `greeting/hello`."""
    kind, _, name = text.rpartition("/")
    if not kind or not name:
        raise click.UsageError(f"{text!r} is not KIND/NAME, like greeting/hello")
    return kind, name
