"""`kopfstand models`."""

import asyncio

import click

from kopfstand.cli.crd_sources import CLUSTER, all_installed, read_source
from kopfstand.cli.objects import cluster_options
from kopfstand.manifests.models import module_for
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json


@click.command()
@click.argument("source")
@click.argument("kinds", nargs=-1, metavar="[KIND]...")
@cluster_options
def models(source: str, kinds: tuple[str, ...]) -> None:
    """Print typed models for the CRDs in SOURCE, which is a file, a folder or `cluster`.

    Name KINDs to choose among them, by kind, plural or full name.
    """
    crds = asyncio.run(all_installed()) if source == CLUSTER else read_source(source, "")
    for kind in kinds:
        if not any(kind.lower() in _names(crd) for crd in crds.values()):
            raise UsageError(f"{source} has no CRD for {kind}. It has: {', '.join(sorted(crds)) or 'none'}")
    chosen = [crd for crd in crds.values() if not kinds or _names(crd) & {kind.lower() for kind in kinds}]
    if not chosen:
        raise UsageError(f"{source} holds no CRD")
    try:
        click.echo(module_for(chosen), nl=False)
    except (TypeError, AttributeError) as error:
        raise UsageError(f"a schema has a value of the wrong type: {error}") from None


def _names(crd: Json) -> set[str]:
    names, group = crd["spec"]["names"], crd["spec"]["group"]
    short = {names["kind"].lower(), names["plural"], *(names.get("shortNames") or ())}
    return short | {f"{name}.{group}" for name in short}
