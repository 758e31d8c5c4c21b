"""`kopfstand kept`."""

import asyncio
import itertools
import json
from collections import defaultdict

import click

from kopfstand.cli.kept_items import Kept, is_unowned_data, kept_among
from kopfstand.cli.objects import chosen_client, cluster_options, listable_kinds, namespace_option
from kopfstand.client.client import api_of
from kopfstand.client.errors import ApiError
from kopfstand.client.scope import Scope
from kopfstand.model.json import Json
from kopfstand.model.kinds import CLAIM, CONFIG_MAP, STATEFUL_SET, Kind, key_of
from kopfstand.model.names import OPERATOR_LABEL, RECORD_LABEL
from kopfstand.model.placement import owner_name, placement_of
from kopfstand.status.record_copy import Copy
from kopfstand.telemetry.logs import on_one_line

_REQUESTS_AT_ONCE = 8


@click.command()
@namespace_option
@click.option("-A", "--all-namespaces", is_flag=True, help="Look in the whole cluster.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@cluster_options
def kept(namespace: str | None, all_namespaces: bool, output: str) -> None:
    """List the data that has outlived its owner or is held, with how to get it back or be rid of it.

    All of that comes from the API server, so the operator need not be running.
    """
    items, unreadable = asyncio.run(_search(namespace, all_namespaces))
    if unreadable:
        click.echo(f"Could not look at: {', '.join(sorted(unreadable))}", err=True)
    if output == "json":
        click.echo(json.dumps([each._asdict() for each in items], indent=2))
        return
    lines = [] if items else ["Nothing is kept."]
    for (owner, is_held), group in itertools.groupby(items, key=lambda each: (each.owner, each.held)):
        if is_held:
            lines.append(f"Held for {owner}. To get it back, have its handler state it again.")
        else:
            lines.append(f"Left by {owner}. To get it back, create an object of that kind and name.")
        lines += [f"  {each.what}. To be rid of it: {each.removal}" for each in group]
    click.echo("\n".join(map(on_one_line, lines)))


async def _search(namespace: str | None, everywhere: bool) -> tuple[list[Kept], set[str]]:
    async with chosen_client() as client:
        api, unreadable, turns = api_of(client), set[str](), asyncio.Semaphore(_REQUESTS_AT_ONCE)
        where = "" if everywhere else namespace or api.transport.credentials.namespace
        kinds = {kind.resource: kind for kind in await listable_kinds(api)}

        async def listed(
            kind: Kind, namespace: str, labels: str = "", is_needed: bool = True
        ) -> list[Json] | None:
            is_whole = kind == STATEFUL_SET or (bool(labels) and kind == CONFIG_MAP)
            scope = Scope(kind, namespace, labels, metadata_only=not is_whole)
            try:
                async with turns:
                    return [item async for item in api.items(scope)]
            except ApiError:
                if is_needed:
                    unreadable.add(kind.resource)
                return None

        async def labelled(kind: Kind, label: str) -> list[Json]:
            # What an owner here has left may be in any namespace, which not everyone may look at.
            found = await listed(kind, "", label, is_needed=everywhere)
            if found is None and kind.namespaced and where:
                found = await listed(kind, where, label)
            return found or []

        copies = [Copy.of(each) for each in await labelled(CONFIG_MAP, RECORD_LABEL)]
        lists = await asyncio.gather(*(labelled(kind, OPERATOR_LABEL) for kind in kinds.values()))
        children = [(kind, item) for kind, items in zip(kinds.values(), lists, strict=True) for item in items]
        children = [(kind, item) for kind, item in children if is_unowned_data(kind, item)]
        living: set[str] = set()
        for (resource, place), owners in _owners_by_place(children, copies, where).items():
            # The owners of a kind whose CRD has gone have gone with it.
            if kind := kinds.get(resource):
                found = await listed(kind, place)
                # An owner that we may not look for could exist, so nobody is told to delete its data.
                living |= owners if found is None else {owner_name(kind, key_of(each)) for each in found}
        claims = await listed(CLAIM, where) if any("claims" in copy.text for copy in copies) else None
        sets = await listed(STATEFUL_SET, where) if claims else None
        return kept_among(children, copies, living, claims or [], where, sets or [], api.now()), unreadable


def _owners_by_place(
    children: list[tuple[Kind, Json]], copies: list[Copy], where: str
) -> dict[tuple[str, str], set[str]]:
    """The owners to look for, by the resource and the namespace to list. A child's may be outside `where`."""
    names = {copy.owner for copy in copies if copy.owner.count("/") == 2}
    names = {name for name in names if where in ("", name.split("/")[1])}
    for _, child in children:
        mark = placement_of(child["metadata"])
        if mark and where in ("", key_of(child).namespace, mark.owner.split("/")[1]):
            names.add(mark.owner)
    places = defaultdict(set)
    for name in names:
        resource, namespace, _ = name.split("/")
        places[resource, namespace if where else ""].add(name)
    return places
