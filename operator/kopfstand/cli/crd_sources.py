"""Where commands read CRDs from: files, git or the cluster."""

import contextlib
import subprocess
from collections.abc import Iterable
from pathlib import Path

from kopfstand.cli.objects import chosen_client
from kopfstand.client.errors import NotFound
from kopfstand.manifests.crd.reading import SUFFIXES, bytes_of, read_crds, require_small
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json

CLUSTER = "cluster"
_CRD_KIND = "apiextensions.k8s.io/v1/CustomResourceDefinition"


def read_source(source: str, other: str) -> dict[str, Json]:
    """The CRDs in a file, a folder or a git revision. A revision alone has the path of the `other` source."""
    path = Path(source)
    if path.is_dir():
        found = sorted(file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES and file.is_file())
        crds = read_crds((str(file), bytes_of(file)) for file in found)
    elif path.exists():
        crds = read_crds([(source, bytes_of(path))])
    else:
        crds = read_crds(_from_git(source, other))
    # Otherwise a mistyped path would pass the check.
    if not crds:
        raise UsageError(f"{source} holds no CRD")
    return crds


def _from_git(source: str, other: str) -> list[tuple[str, bytes]]:
    """The name and the content of each YAML or JSON file at `REVISION:PATH`."""
    revision, _, path = source.partition(":")
    if not path:
        path = other if Path(other).exists() else other.partition(":")[2]
    # git runs beside the path if that exists, so that it uses the path's own repository, wherever we are.
    where = Path(path)
    if where.is_dir():
        folder, relative = where, "."
    elif where.exists():
        folder, relative = where.parent, where.name
    else:
        folder, relative = Path(), str(where)

    def git(*arguments: str) -> bytes:
        done = subprocess.run(["git", "-C", str(folder), *arguments], capture_output=True)
        if done.returncode:
            raise UsageError(
                f"{source} is not a file, a folder or a git revision: {done.stderr.decode().strip()}"
            )
        return done.stdout

    files = []
    listing = git("ls-tree", "-r", "-z", "--long", "--end-of-options", revision, relative).decode()
    for entry in listing.split("\0"):
        details, _, name = entry.partition("\t")
        if name.lower().endswith(SUFFIXES) and details.split()[1] == "blob":
            require_small(f"{revision}:{name}", int(details.split()[3]))
            files.append((f"{revision}:{name}", git("show", f"{revision}:./{name}")))
    return files


async def all_installed() -> dict[str, Json]:
    """Every CRD that the cluster has, by name."""
    async with chosen_client() as client:
        return {crd["metadata"]["name"]: crd for crd in await client.list(_CRD_KIND)}


async def installed(names: Iterable[str]) -> dict[str, Json]:
    """Those of the named CRDs that the cluster has."""
    crds = {}
    async with chosen_client() as client:
        for name in names:
            with contextlib.suppress(NotFound):
                crds[name] = await client.get(_CRD_KIND, name)
    return crds
