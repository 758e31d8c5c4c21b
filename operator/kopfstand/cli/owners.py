"""`kopfstand owners`."""

import asyncio
import json

import click
from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from kopfstand.cli.objects import (
    chosen_client,
    cluster_options,
    kind_and_name,
    named_object,
    namespace_option,
)
from kopfstand.client.client import api_of
from kopfstand.model.json import Json
from kopfstand.status.ownership import FieldOwner, field_owners


@click.command()
@click.argument("target", metavar="KIND/NAME")
@namespace_option
@click.option("-o", "--output", type=click.Choice(["tree", "json"]), default="tree", show_default=True)
@cluster_options
def owners(target: str, namespace: str | None, output: str) -> None:
    """Show which manager owns which field of an object."""
    obj = asyncio.run(_get(*kind_and_name(target), namespace))
    claims = field_owners({"metadata": {"managedFields": [], **obj["metadata"]}})
    if output == "json":
        rows = [{"field": claim.field, **vars(claim)} for claim in claims]
        click.echo(json.dumps(rows, indent=2))
    else:
        tree = Tree(Text(f"{obj['kind']} {obj['metadata']['name']}", style="bold"))
        _grow(tree, claims, 0)
        # Wide, because a tree crops what does not fit.
        Console(width=1000).print(tree)


async def _get(kind: str, name: str, namespace: str | None) -> Json:
    async with chosen_client() as client:
        return (await named_object(api_of(client), kind, name, namespace))[1]


def _label(claim: FieldOwner) -> str:
    where = f" on /{claim.subresource}" if claim.subresource else ""
    return f"{claim.manager} ({claim.operation}{where})"


def _grow(tree: Tree, claims: list[FieldOwner], depth: int) -> None:
    for step in dict.fromkeys(claim.path[depth] for claim in claims):
        here = [claim for claim in claims if claim.path[depth] == step]
        deeper = [claim for claim in here if len(claim.path) > depth + 1]
        # A list item with one owner, like a condition, reads better as one line.
        if step.startswith("[") and len(set(map(_label, here))) == 1:
            deeper = []
        labels = ", ".join(dict.fromkeys(_label(claim) for claim in here if claim not in deeper))
        name = step if step.isprintable() else repr(step)
        _grow(tree.add(Text.assemble(name, (f"  {labels}".rstrip(), "cyan"))), deeper, depth + 1)
