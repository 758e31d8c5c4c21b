"""All the other clusters of one owner: those that its handler opens, and those that only the record names."""

import asyncio
from collections.abc import Awaitable, Callable

from kopfstand.children.deletions import Resident
from kopfstand.children.objects.stored import StoredChild
from kopfstand.children.remote.access import Access, NoKubeconfig
from kopfstand.children.remote.home import RemoteHome
from kopfstand.client.errors import ApiError
from kopfstand.decide.marks import annotation_of
from kopfstand.decide.objects.parent import cluster_called
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import SECRET, Key
from kopfstand.model.names import ABANDON_ANNOTATION
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import NotReady, Outdated
from kopfstand.status.record import ClusterEntry

_MOST_NAMED = 20
_Look = Callable[[RemoteHome], Awaitable[list[StoredChild]]]


class RemoteHomes:
    """One cluster's fault keeps no other from being tidied. `raise_problem` raises the first."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self.access = scene, Access(scene)
        # A pass keeps to its first answer for each Secret, so it cannot prune where it could not state.
        self._homes: dict[tuple[Key, str | None], RemoteHome | NoKubeconfig] = {}
        self._turn = asyncio.Lock()
        self._problem: Exception | None = None
        self.last_unstated: list[StoredChild] = []

    async def open(self, name: str, key: str | None, namespace: str | None) -> RemoteHome:
        """What stands behind `ctx.cluster`."""
        try:
            return await self._home(secret_for(self._scene, name, namespace), key)
        except NoKubeconfig as error:
            entries = [each for each in self._scene.recorder.current.clusters if each.secret.name == name]
            if entries and not self._is_abandoned(entries[0]):
                raise self._stranded(entries[0], error.message) from None
            raise

    async def unstated(self) -> list[StoredChild]:
        """The children that this pass has not stated, in each cluster that can be reached."""
        self.last_unstated = await self._in_each(RemoteHome.unstated)
        return self.last_unstated

    async def outliving(self) -> list[StoredChild]:
        """All children, since Kubernetes deletes none with an owner in another cluster."""
        return await self._in_each(RemoteHome.outliving)

    async def require_known(self) -> None:
        """Note in the journal if a cluster with children cannot be reached."""
        await self.unstated()
        if self._problem:
            self._scene.journal.note_gap("a cluster that has children cannot be reached")

    def raise_problem(self) -> None:
        """Raise what has kept the last listing from one of the clusters, if anything has."""
        if self._problem:
            raise self._problem

    def depend_on(self, resident: Resident) -> bool:
        """Whether a child is the Secret that leads to a cluster in which the owner still has children."""
        if not isinstance(resident, StoredChild) or resident.kind != SECRET or resident.site.name:
            return False
        return any(each.secret == resident.snapshot.key for each in self._scene.recorder.current.clusters)

    async def _home(self, secret: Key, key: str | None) -> RemoteHome:
        async with self._turn:
            if (secret, key) not in self._homes:
                try:
                    site = await self.access.site_of(secret, key)
                except NoKubeconfig as error:
                    self._homes[secret, key] = error
                    raise
                entry = ClusterEntry(secret=secret, key=key, server=site.via)
                home = RemoteHome(site, entry)
                await self._follow_new_address(home)
                self._homes[secret, key] = home
        if isinstance(found := self._homes[secret, key], NoKubeconfig):
            raise found
        return found

    async def _follow_new_address(self, home: RemoteHome) -> None:
        """If the kubeconfig names the same cluster by another address, move its entry."""
        recorder, entry = self._scene.recorder, home.entry
        if earlier := await self._under_earlier_address(home):
            await recorder.change(
                lambda record: record.with_children(earlier, ()).with_children(entry, earlier.children)
            )

    async def _under_earlier_address(self, home: RemoteHome) -> ClusterEntry | None:
        record, entry = self._scene.recorder.current, home.entry
        if record.children_in(entry):
            return None
        for earlier in record.clusters:
            try:
                is_same_secret = (earlier.secret, earlier.key) == (entry.secret, entry.key)
                if is_same_secret and await home.is_same_cluster_as(earlier):
                    return earlier
            except (NotReady, ApiError):
                self._scene.journal.note_gap(f"{cluster_called(entry.secret.name)} cannot be reached")
                raise
        return None

    async def _in_each(self, look: _Look) -> list[StoredChild]:
        self._problem = None
        if not self._scene.holds_finalizer:
            return []
        found = []
        for entry in self._scene.recorder.current.clusters:
            found += await self._in_one(entry, look)
        return list({child.snapshot.uid: child for child in found}.values())

    async def _in_one(self, entry: ClusterEntry, look: _Look) -> list[StoredChild]:
        if not (entry := await self._without_moved(entry)).children:
            return []
        try:
            home = await self._home(entry.secret, entry.key)
            has_moved = not self._scene.recorder.current.children_in(entry)
            if has_moved or home.entry.identity == entry.identity:
                return await look(home)
            cause = f"The Secret {entry.secret.name} now leads to another cluster."
            problem = self._stranded(entry, cause)
        except NoKubeconfig as error:
            problem = self._stranded(entry, error.message)
        except Outdated:
            raise
        except NotReady as error:
            problem = self._stranded(entry, error.message, error.reason)
        except ApiError as error:
            if not error._is_withheld:
                raise
            problem = self._stranded(entry, str(error), "ClusterRefused")
        if self._is_abandoned(entry):
            await self._scene.recorder.change(lambda record: record.with_children(entry, ()))
            message = (
                f"Gave up {_named(entry)} in {cluster_called(entry.secret.name)}, as the annotation asks."
            )
            self._scene.journal.announce("Abandoned", message, warning=True)
        else:
            self._problem = self._problem or problem
        return []

    async def _without_moved(self, entry: ClusterEntry) -> ClusterEntry:
        """Take out of an entry the children that are now stated through another Secret for its server."""
        opened = (home for home in self._homes.values() if isinstance(home, RemoteHome))
        homes = {home.entry.identity: home for home in opened if home.entry.server == entry.server}
        own = homes.pop(entry.identity, None)
        moved = {each for home in homes.values() for each in home.applied} - (own.applied if own else set())
        recorded = self._scene.recorder.current.children_in(entry)
        entry = entry.but(children=tuple(each for each in recorded if each not in moved))
        await self._scene.recorder.change(lambda record: record.with_children(entry, entry.children))
        return entry

    def _is_abandoned(self, entry: ClusterEntry) -> bool:
        names = annotation_of(self._scene.owner.seen, ABANDON_ANNOTATION) or ""
        return entry.secret.name in map(str.strip, names.split(","))

    def _stranded(self, entry: ClusterEntry, cause: str, reason: str = "ChildrenStranded") -> NotReady:
        name = entry.secret.name
        return NotReady(
            reason,
            f"{cause} So these children there are out of reach: {_named(entry)}. Make the Secret {name} lead "
            f"to their cluster again, or give them up with the annotation {ABANDON_ANNOTATION}={name}.",
        )


def secret_for(scene: Scene, name: str, namespace: str | None) -> Key:
    """Which Secret the arguments of `ctx.cluster` name. Raises `UsageError` if the handler may not use it."""
    handler, own = scene.handler, scene.owner.seen.key.namespace
    if not handler.remote:
        raise UsageError(
            "ctx.cluster needs a Remote kind in owns= or reads=, like owns=[Remote(V1ConfigMap)]"
        )
    if not isinstance(name, str) or not name:
        raise UsageError("ctx.cluster takes the name of a Secret")
    if own and namespace not in (None, own):
        raise UsageError("a kubeconfig must be in a Secret beside its owner: leave namespace= out")
    if not (where := own or namespace):
        raise UsageError(f"a cluster-scoped object must say where to find the Secret {name}: pass namespace=")
    return Key(where, name)


def _named(entry: ClusterEntry) -> str:
    more = len(entry.children) - _MOST_NAMED
    return ", ".join(map(str, entry.children[:_MOST_NAMED])) + (f" and {more} more" if more > 0 else "")
