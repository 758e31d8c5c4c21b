"""`kopfstand migrate-storage`."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import click
from rich.console import Console
from rich.progress import Progress

from kopfstand.cli.objects import chosen_client, cluster_options
from kopfstand.cli.ownership import restated
from kopfstand.client.api import Api
from kopfstand.client.client import api_of
from kopfstand.client.discovery import one_version_each
from kopfstand.client.errors import ApiError, Conflict, NoSuchKind, NotFound
from kopfstand.client.scope import Scope
from kopfstand.client.target import resolve
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.kinds import CRD, Key, Kind, key_of

_MANAGER = "kopfstand-migrate"
_ATTEMPTS, _AT_ONCE = 20, 8


@click.command("migrate-storage")
@click.argument("kind")
@click.option(
    "--skip", multiple=True, metavar="RESOURCE", help="Do not look for children of this plural.group."
)
@cluster_options
def migrate_storage(kind: str, skip: tuple[str, ...]) -> None:
    """Rewrite every object of KIND in the storage version, so that its other versions can be removed.

    It also moves the objects' managedFields, and the owner references to them, to that version. It is safe
    to interrupt, to repeat, and to run beside other writers.
    """
    with Progress(console=Console(stderr=True), transient=True) as progress:
        summary = asyncio.run(_migrate(kind, skip, progress))
    click.echo(summary)


async def _migrate(spelled: str, skip: tuple[str, ...], progress: Progress) -> str:
    async with chosen_client() as client:
        api = api_of(client)
        kind = await resolve(api, spelled)
        try:
            crd = await api.get(CRD, Key("", kind.resource))
        except NotFound:
            raise UsageError(f"{kind.resource} is not a custom resource") from None
        [stored] = [version for version in crd["spec"]["versions"] if version["storage"]]
        if not stored["served"]:
            raise UsageError(f"the storage version {stored['name']} of {kind.resource} is not served")
        migration = _Migration(api, kind._replace(version=stored["name"]), crd, progress)
        return await migration.run(skip)


class _Migration:
    """One run. It keeps no state, so a second one simply looks at everything again."""

    def __init__(self, api: Api, kind: Kind, crd: Json, progress: Progress) -> None:
        self._api, self._kind, self._crd, self._progress = api, kind, crd, progress
        served = [kind._replace(version=v["name"]) for v in crd["spec"]["versions"] if v["served"]]
        self._served = {other.api_version: other for other in served}
        self._failures: list[str] = []

    async def run(self, skip: tuple[str, ...]) -> str:
        kind = self._kind
        dependents = await self._dependents(skip)
        await self._each("Owner references", dependents, self._repoint)
        objects = await self._listed(kind, lambda _: True)
        await self._each(f"{kind.name} objects", objects, self._rewrite)
        if self._failures:
            lines = "".join(f"\n  {failure}" for failure in self._failures[:20])
            raise UsageError(
                f"storedVersions is unchanged. Mend these {len(self._failures)}, and run this again:{lines}"
            )
        await self._trim()
        return (
            f"{len(objects)} {kind.resource} are stored as {kind.version}, and {len(dependents)} owner "
            "references were moved to it. No other version is needed any more."
        )

    async def _listed(self, kind: Kind, wanted: Callable[[Json], bool]) -> list[tuple[Kind, Key]]:
        items = self._api.items(Scope(kind, "", metadata_only=True))
        return [(kind, key_of(item)) async for item in items if wanted(item)]

    async def _dependents(self, skip: tuple[str, ...]) -> list[tuple[Kind, Key]]:
        """The objects, of any kind, that name their owner by another version.

        The garbage collector looks an owner up in the version that the reference names.
        """
        served = await self._api.discovery.refresh()
        kinds = one_version_each(
            each for each in served if {"list", "patch"} <= set(each.verbs) and each.kind != "Event"
        )
        found = []
        for kind in self._progress.track(
            [kind for kind in kinds if kind.resource not in skip], description="Looking for children"
        ):
            try:
                found += await self._listed(kind, self._has_old_owner)
            except NoSuchKind:
                pass  # It was removed meanwhile.
            except ApiError as error:
                self._failures.append(
                    f"cannot look for children among {kind.resource}, or --skip it: {error}"
                )
        return found

    def _is_old(self, reference: Json) -> bool:
        group, _, version = reference["apiVersion"].rpartition("/")
        kind = self._kind
        return (group, reference["kind"]) == (kind.group, kind.name) and version != kind.version

    def _has_old_owner(self, obj: Json) -> bool:
        return any(map(self._is_old, obj["metadata"].get("ownerReferences", ())))

    async def _each(
        self, title: str, objects: list[tuple[Kind, Key]], change: Callable[[Kind, Key], Awaitable[None]]
    ) -> None:
        task, waiting = self._progress.add_task(title, total=len(objects)), iter(objects)

        async def persist(kind: Kind, key: Key) -> None:
            for _ in range(_ATTEMPTS - 1):
                with contextlib.suppress(Conflict):
                    return await change(kind, key)
            return await change(kind, key)

        async def work() -> None:
            for kind, key in waiting:
                try:
                    await persist(kind, key)
                except NotFound:
                    pass  # It was deleted meanwhile.
                except ApiError as error:
                    self._failures.append(f"{kind.describe(key)}: {error}")
                self._progress.advance(task)

        await asyncio.gather(*(work() for _ in range(_AT_ONCE)))

    async def _repoint(self, kind: Kind, key: Key) -> None:
        obj = await self._api.get(kind, key)
        moved = {"apiVersion": self._kind.api_version}
        owners = [
            ref | moved if self._is_old(ref) else ref for ref in obj["metadata"].get("ownerReferences", ())
        ]
        after = await self._patch(kind, obj, {"ownerReferences": owners})
        # The references are still their managers' to apply, or to remove.
        if entries := obj["metadata"].get("managedFields"):
            with contextlib.suppress(Conflict):
                await self._patch(kind, after, {"managedFields": entries})

    async def _rewrite(self, kind: Kind, key: Key) -> None:
        """Any write stores an object anew, even one that changes nothing."""
        obj = await self._api.get(kind, key)
        used = {entry["apiVersion"] for entry in obj["metadata"].get("managedFields", ())}
        used.discard(kind.api_version)
        views = {name: await self._api.get(self._served[name], key) for name in used & self._served.keys()}
        await self._patch(kind, obj, {"managedFields": restated(obj, views)} if used else {})

    async def _patch(self, kind: Kind, obj: Json, metadata: Json) -> Json:
        guarded = {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"], **metadata}}
        return await self._api.write("merge", kind, key_of(obj), guarded, manager=_MANAGER)

    async def _trim(self) -> None:
        now = await self._api.get(CRD, key_of(self._crd))
        if now["metadata"]["generation"] != self._crd["metadata"]["generation"]:
            raise UsageError("the CRD changed meanwhile, so storedVersions is unchanged: run this again")
        version = {"resourceVersion": now["metadata"]["resourceVersion"]}
        patch = {"metadata": version, "status": {"storedVersions": [self._kind.version]}}
        await self._api.write("merge", CRD, key_of(now), patch, subresource="status", manager=_MANAGER)
