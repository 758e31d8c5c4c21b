"""Naming a cluster, and a live object in it, on the command line."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import click

from kopfstand.client.api import Api
from kopfstand.client.client import Client
from kopfstand.client.discovery import one_version_each
from kopfstand.client.errors import Forbidden, NotFound, Unavailable, is_outage
from kopfstand.client.target import key_in, resolve
from kopfstand.model.json import Json
from kopfstand.model.kinds import CRD, EVENT, Key, Kind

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
    context = click.get_current_context(silent=True)
    chosen = context.meta if context else {}
    return Client(chosen.get("kopfstand.kubeconfig"), context=chosen.get("kopfstand.context"))


def kind_and_name(text: str) -> tuple[str, str]:
    """Split an argument like `greeting/hello`."""
    kind, _, name = text.rpartition("/")
    if not kind or not name:
        raise click.UsageError(f"{text!r} is not KIND/NAME, like greeting/hello")
    return kind, name


async def as_stored(api: Api, kind: Kind) -> Kind:
    """The kind at its storage version, which can be read even if the converter has gone with its operator."""
    with contextlib.suppress(NotFound, Forbidden):
        for version in (await api.get(CRD, Key("", kind.resource)))["spec"]["versions"]:
            if version["storage"] and version["served"]:
                return kind._replace(version=version["name"])
    return kind


async def named_object(api: Api, spelled: str, name: str, namespace: str | None) -> tuple[Kind, Json]:
    """An object that the command line names. If the server cannot convert it, it is read as it is stored."""
    kind = await resolve(api, spelled)
    key = key_in(api, kind, namespace, name)
    try:
        return kind, await api.get(kind, key)
    except Unavailable as error:
        if is_outage(error) or (stored := await as_stored(api, kind)) == kind:
            raise
    return stored, await api.get(stored, key)


async def listable_kinds(api: Api) -> list[Kind]:
    """One version of each kind that could be a child."""
    served = await api.discovery.refresh()
    # The server warns of each list of Endpoints, and their EndpointSlices tell the same.
    return one_version_each(
        each for each in served if "watch" in each.verbs and each.kind not in (EVENT.name, "Endpoints")
    )
