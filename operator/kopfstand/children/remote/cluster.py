"""`RemoteCluster`: what `ctx.cluster` gives a handler."""

import builtins
from collections.abc import Sequence
from typing import Any, TypeVar, overload

from kopfstand.children.children import Children
from kopfstand.children.objects.home import ClusterHome
from kopfstand.client.client import Client
from kopfstand.decide.objects.intent import Options, Update
from kopfstand.declarations.external import External
from kopfstand.declarations.operator import Index
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.selector import Labels

T = TypeVar("T")


class RemoteCluster:
    """Another cluster, for the length of one pass. Its methods are those of `Context`, for `Remote` kinds.

    Names and namespaces default to the owner's there too. While the cluster cannot be reached, or refuses our
    credentials, each method raises `NotReady`. No error quotes what its server has answered.
    """

    def __init__(self, home: ClusterHome, children: Children) -> None:
        self._site, self._home, self._children = home.site, home, children

    @property
    def client(self) -> Client:
        """The client for requests of your own to that cluster.

        It is not cached, and its reads wake nothing.
        """
        return self._children.remote.access.client_of(self._site)

    async def apply(
        self,
        child: T,
        *,
        keep: bool = False,
        adopt: bool = False,
        orphan: bool | None = None,
        update: Update = "apply",
        initial: Sequence[str] = (),
        shared: Sequence[str] = (),
    ) -> T:
        """State a child there, as `ctx.apply` does, and return the live object."""
        if isinstance(child, External):
            raise UsageError("an External is in no cluster: state it with ctx.apply")
        live: T = await self._home.apply(child, Options(keep, adopt, orphan, update, initial, shared))
        return live

    async def delete(self, child: Any) -> None:
        """Delete one of this object's children there on purpose, as `ctx.delete` does."""
        await self._children.delete(child, self._home)

    @overload
    async def get(
        self, kind: type[T], name: str, namespace: str | None = None, *, status: bool = True
    ) -> T | None: ...

    @overload
    async def get(
        self, kind: str, name: str, namespace: str | None = None, *, status: bool = True
    ) -> Json | None: ...

    async def get(
        self, kind: type | str, name: str, namespace: str | None = None, *, status: bool = True
    ) -> Any:
        """Return an object there, or None.

        As with `ctx.get`, this object is woken when the answer changes.
        """
        with self._site.guard():
            return await self._site.reads.get(kind, name, namespace, status)

    @overload
    async def list(
        self,
        kind: type[T],
        namespace: str | None = None,
        *,
        all_namespaces: bool = False,
        labels: Labels = None,
        index: Index[T] | None = None,
        key: str | None = None,
        status: bool = True,
    ) -> builtins.list[T]: ...

    @overload
    async def list(
        self,
        kind: str,
        namespace: str | None = None,
        *,
        all_namespaces: bool = False,
        labels: Labels = None,
        status: bool = True,
    ) -> builtins.list[Json]: ...

    async def list(
        self,
        kind: type | str,
        namespace: str | None = None,
        *,
        all_namespaces: bool = False,
        labels: Labels = None,
        index: Index[Any] | None = None,
        key: str | None = None,
        status: bool = True,
    ) -> builtins.list[Any]:
        """Return every object there that matches, as `ctx.list` does."""
        with self._site.guard():
            return await self._site.reads.list(kind, namespace, all_namespaces, labels, index, key, status)
