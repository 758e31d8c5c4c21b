"""`kopfstand crd-check`."""

import asyncio

import click

from kopfstand.cli.crd_sources import CLUSTER, installed, read_source
from kopfstand.cli.objects import cluster_options
from kopfstand.manifests.crd.compatibility import breaking_changes
from kopfstand.model.errors import UsageError


@click.command("crd-check")
@click.argument("old")
@click.argument("new")
@click.option(
    "--accept", multiple=True, metavar="CHANGE", help="A reported line, or its part before the colon."
)
@cluster_options
def crd_check(old: str, new: str, accept: tuple[str, ...]) -> None:
    """Fail on CRD changes that would break stored objects or clients.

    OLD and NEW are each a file, a folder, a git REVISION:PATH, or `cluster` for what is installed under
    the other's names. A REVISION alone has the other's path: `kopfstand crd-check main crds/`.
    """
    if old == new == CLUSTER:
        raise click.UsageError("only one of the two can be the cluster")
    before = {} if old == CLUSTER else read_source(old, new)
    after = {} if new == CLUSTER else read_source(new, old)
    if old == CLUSTER:
        before = asyncio.run(installed(after))
    if new == CLUSTER:
        after = asyncio.run(installed(before))
    try:
        problems = list(breaking_changes(before, after))
    except (TypeError, AttributeError) as error:
        raise UsageError(
            f"a schema has a value of the wrong type, such as a quoted number: {error}"
        ) from None
    for change in accept:
        named = [line for line in problems if line == change or line.startswith(f"{change}: ")]
        if not named:
            click.echo(f"Nothing matches --accept {change!r}.", err=True)
        for line in named:
            click.echo(f"Accepted: {line}")
            problems.remove(line)
    for problem in problems:
        click.echo(problem)
    if problems:
        raise click.ClickException(_counted(len(problems), "breaking change"))
    click.echo(f"No breaking changes in {_counted(len(before), 'CRD')}.")


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
