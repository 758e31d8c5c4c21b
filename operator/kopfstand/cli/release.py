"""`kopfstand release`."""

import asyncio
import contextlib

import click

from kopfstand.cli.objects import as_stored, chosen_client, cluster_options, kind_and_name, namespace_option
from kopfstand.client.api import Api
from kopfstand.client.client import api_of
from kopfstand.client.conflicts import retry_on_conflict
from kopfstand.client.errors import Forbidden, NotFound
from kopfstand.client.scope import Scope
from kopfstand.client.target import key_in, resolve
from kopfstand.decide.finalizers import finalizer_patch
from kopfstand.model.json import Json
from kopfstand.model.kinds import CRD, SERVICE, Key, Kind
from kopfstand.model.names import finalizer_of
from kopfstand.model.shape import value_at
from kopfstand.model.snapshot import Snapshot

_MANAGER = "kopfstand-release"


@click.command()
@click.argument("target", metavar="KIND[/NAME]")
@click.option("--operator", required=True, metavar="NAME", help="The name that was given to Operator().")
@namespace_option
@click.option("-A", "--all-namespaces", is_flag=True)
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@cluster_options
def release(target: str, operator: str, namespace: str | None, all_namespaces: bool, yes: bool) -> None:
    """Remove one operator's finalizer, and no other, from objects whose operator is gone.

    Their cleanup handler will never run. If the operator has converted the kind, the versions that needed it
    are no longer served afterwards, so that kubectl works. Installing it again brings them back.
    """
    if namespace and all_namespaces:
        raise click.UsageError("use either -n or -A")
    finalizer = finalizer_of(operator)
    kind, where, held = asyncio.run(_find(target, finalizer, namespace, all_namespaces))
    if not held:
        place = f" in {where}" if where else ""
        click.echo(f"No {kind.name}{place} has the finalizer {finalizer}.")
        _serve_stored_only(kind, yes)
        return
    for obj in held:
        click.echo(kind.describe(obj.key) + (" (being deleted)" if obj.deleting else ""))
    if not yes:
        click.confirm(f"Remove {finalizer} from these {len(held)}, without cleanup?", abort=True)
    asyncio.run(_release(kind, held, finalizer))
    click.echo(f"Released {len(held)}.")
    _serve_stored_only(kind, yes)


def _serve_stored_only(kind: Kind, yes: bool) -> None:
    if patch := asyncio.run(_unconvertible(kind)):
        if not yes:
            click.confirm(
                f"Nothing converts {kind.resource} any more. Serve only {kind.version}?", abort=True
            )
        asyncio.run(_patch_crd(kind, patch))
        click.echo(f"Only {kind.version} of {kind.resource} is served now.")


async def _unconvertible(kind: Kind) -> list[Json]:
    """The patch that stops serving the other versions, if their converter's Service is gone."""
    async with chosen_client() as client:
        api = api_of(client)
        with contextlib.suppress(NotFound, Forbidden):
            crd = await api.get(CRD, Key("", kind.resource))
            unserving = [
                {"op": "replace", "path": f"/spec/versions/{at}/served", "value": False}
                for at, each in enumerate(crd["spec"]["versions"])
                if each["served"] and not each["storage"]
            ]
            service = value_at(crd, ("spec", "conversion", "webhook", "clientConfig", "service"))
            if unserving and service and not await _exists(api, service):
                version = crd["metadata"]["resourceVersion"]
                return [{"op": "test", "path": "/metadata/resourceVersion", "value": version}, *unserving]
    return []


async def _exists(api: Api, service: Json) -> bool:
    try:
        return bool(await api.get(SERVICE, Key(service["namespace"], service["name"])))
    except NotFound:
        return False


async def _patch_crd(kind: Kind, patch: list[Json]) -> None:
    async with chosen_client() as client:
        await api_of(client).write("json", CRD, Key("", kind.resource), patch, manager=_MANAGER)


async def _find(
    target: str, finalizer: str, namespace: str | None, everywhere: bool
) -> tuple[Kind, str, list[Snapshot]]:
    spelled, name = kind_and_name(target) if "/" in target else (target, "")
    async with chosen_client() as client:
        api = api_of(client)
        kind = await as_stored(api, await resolve(api, spelled))
        where = "" if everywhere else key_in(api, kind, namespace, "").namespace
        items = api.items(Scope(kind, where, metadata_only=True))
        found = [Snapshot(item) async for item in items]
    return kind, where, [obj for obj in found if finalizer in obj.finalizers and name in ("", obj.key.name)]


async def _release(kind: Kind, held: list[Snapshot], finalizer: str) -> None:
    async with chosen_client() as client:
        for obj in held:
            with contextlib.suppress(NotFound):
                await _remove(api_of(client), kind, obj, finalizer)


async def _remove(api: Api, kind: Kind, obj: Snapshot, finalizer: str) -> None:
    async def attempt(seen: Snapshot) -> None:
        if patch := finalizer_patch(seen, finalizer, present=False):
            await api.write("merge", kind, obj.key, patch, manager=_MANAGER)

    async def reread() -> Snapshot:
        return Snapshot(await api.get_same(kind, obj.key, obj.uid))

    await retry_on_conflict(attempt, obj, reread)
