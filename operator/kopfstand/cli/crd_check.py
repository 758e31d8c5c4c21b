"""`kopfstand crd-check`."""

import asyncio
import contextlib
import subprocess
from collections.abc import Iterable
from pathlib import Path

import click

from kopfstand.client.client import Client
from kopfstand.client.errors import NotFound
from kopfstand.manifests.crd.compatibility import breaking_changes
from kopfstand.manifests.crd.reading import SUFFIXES, read_crds
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json

_CLUSTER = "cluster"


@click.command("crd-check")
@click.argument("old")
@click.argument("new")
def crd_check(old: str, new: str) -> None:
    """Fail on CRD changes that would break stored objects or clients.

    OLD and NEW are each a file, a folder, a git REVISION:PATH, or `cluster` for what is installed under
    the other's names. A REVISION alone has the other's path: `kopfstand crd-check main crds/`.
    """
    if old == new == _CLUSTER:
        raise click.UsageError("only one of the two can be the cluster")
    before = {} if old == _CLUSTER else _read(old, new)
    after = {} if new == _CLUSTER else _read(new, old)
    if old == _CLUSTER:
        before = asyncio.run(_installed(after))
    if new == _CLUSTER:
        after = asyncio.run(_installed(before))
    try:
        problems = list(breaking_changes(before, after))
    except (TypeError, AttributeError) as error:
        raise UsageError(
            f"a schema has a value of the wrong type, such as a quoted number: {error}"
        ) from None
    for problem in problems:
        click.echo(problem)
    if problems:
        raise click.ClickException(f"{len(problems)} breaking change{'s' * (len(problems) > 1)}")
    click.echo(f"No breaking changes in {len(before)} CRD{'s' * (len(before) != 1)}.")


def _read(source: str, other: str) -> dict[str, Json]:
    path = Path(source)
    if path.is_dir():
        found = sorted(file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES and file.is_file())
        crds = read_crds((str(file), file.read_bytes()) for file in found)
    elif path.exists():
        crds = read_crds([(source, path.read_bytes())])
    else:
        crds = read_crds(_from_git(source, other))
    # Otherwise a mistyped path would pass the check.
    if not crds:
        raise UsageError(f"{source} holds no CRD")
    return crds


def _from_git(source: str, other: str) -> list[tuple[str, bytes]]:
    revision, _, path = source.partition(":")
    where = Path(path or (other if Path(other).exists() else other.partition(":")[2]) or ".")
    # From the path's own repository, wherever we are.
    folder = where if where.is_dir() else where.parent if where.exists() else Path()
    relative = "." if where.is_dir() else where.name if where.exists() else str(where)

    def git(*arguments: str) -> bytes:
        done = subprocess.run(["git", "-C", str(folder), *arguments], capture_output=True)
        if done.returncode:
            raise UsageError(
                f"{source} is not a file, a folder or a git revision: {done.stderr.decode().strip()}"
            )
        return done.stdout

    names = (
        git("ls-tree", "-r", "-z", "--name-only", "--end-of-options", revision, relative).decode().split("\0")
    )
    return [
        (f"{revision}:{n}", git("show", f"{revision}:./{n}")) for n in names if n.lower().endswith(SUFFIXES)
    ]


async def _installed(names: Iterable[str]) -> dict[str, Json]:
    crds = {}
    async with Client() as client:
        for name in names:
            with contextlib.suppress(NotFound):
                crds[name] = await client.get("apiextensions.k8s.io/v1/CustomResourceDefinition", name)
    return crds
