"""The typed client."""

import builtins
import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeVar, cast, overload

import orjson

from kopfstand.client import chain
from kopfstand.client.api import PATCH_TYPES, Api, Scope
from kopfstand.client.credentials import Credentials
from kopfstand.client.discovery import ApiResource
from kopfstand.client.errors import NotFound
from kopfstand.client.target import KindName, Target, class_for, key_in, resolve, target_of, typed
from kopfstand.client.watch import Watch
from kopfstand.model.codec.convert import body_of, source_of
from kopfstand.model.codec.dump import dump
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, same
from kopfstand.model.names import checked_manager
from kopfstand.model.selector import Labels, selector_of
from kopfstand.model.status import UNOBSERVED

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Scale:
    """The replicas that are asked for, those that exist, and the selector of their pods."""

    replicas: int
    observed: int
    selector: str | None


class Client:
    """An uncached client for `Resource` classes, kubernetes_asyncio models and dicts.

    Use it with `async with`. Each call answers in the form that it was given, and raises an `ApiError`.
    """

    def __init__(
        self,
        kubeconfig: str | os.PathLike[str] | None = None,
        *,
        context: str | None = None,
        timeout: float = 30,
    ) -> None:
        self._login = kubeconfig, context
        self._timeout = timeout
        self._api: Api | None = None

    async def __aenter__(self) -> Self:
        self._api = await Api.connect(Credentials(*self._login), self._timeout)
        return self

    async def __aexit__(self, *_: object) -> None:
        await api_of(self).transport.close()
        self._api = None

    def dry_run(self) -> "Client":
        """A view on the same connection, in which every write is a server-side dry run."""
        return client_on(api_of(self).through(chain.dry_run))

    @overload
    async def get(self, kind: type[T], name: str, namespace: str | None = None) -> T: ...
    @overload
    async def get(self, kind: KindName, name: str, namespace: str | None = None) -> Json: ...
    @overload
    async def get(
        self, kind: type | KindName, name: str, namespace: str | None = None, *, subresource: str | None
    ) -> Any: ...
    async def get(
        self,
        kind: type | KindName,
        name: str,
        namespace: str | None = None,
        *,
        subresource: str | None = None,
    ) -> Any:
        """One object, by default in the credentials' namespace."""
        api = api_of(self)
        where = await resolve(api, kind)
        return typed(
            class_for(kind), where, await api.get(where, key_in(api, where, namespace, name), subresource)
        )

    @overload
    async def list(
        self, kind: type[T], namespace: str | None = None, *, labels: Labels = None, fields: str = ""
    ) -> builtins.list[T]: ...
    @overload
    async def list(
        self, kind: KindName, namespace: str | None = None, *, labels: Labels = None, fields: str = ""
    ) -> builtins.list[Json]: ...
    async def list(
        self, kind: type | KindName, namespace: str | None = None, *, labels: Labels = None, fields: str = ""
    ) -> builtins.list[Any]:
        """Every match, by default in all namespaces."""
        scope = await self._scope(kind, namespace, labels, fields)
        pages = api_of(self).pages(scope)
        return [typed(class_for(kind), scope.kind, item) async for items, _ in pages for item in items]

    def watch(
        self,
        kind: type[T] | KindName,
        namespace: str | None = None,
        *,
        labels: Labels = None,
        fields: str = "",
        resource_version: str | None = None,
    ) -> Watch[T]:
        """Events for `async for`: what exists (unless given a `resource_version`), then changes."""
        return Watch(
            api_of(self),
            class_for(kind),
            lambda: self._scope(kind, namespace, labels, fields),
            resource_version,
        )

    async def create(self, obj: T, *, manager: str | None = None, dry_run: bool = False) -> T:
        target = await target_of(api_of(self), obj)
        await self._refuse_lost_status(target, obj, exists=False)
        return await self._write("create", target, target.body, None, manager, dry_run)

    async def update(
        self,
        obj: T,
        *,
        subresource: str | None = None,
        body: Any = None,
        manager: str | None = None,
        dry_run: bool = False,
    ) -> T:
        """Replace an object. `body` is for a subresource that takes another kind, such as a Scale."""
        target = await target_of(api_of(self), obj)
        if not subresource:
            await self._refuse_lost_status(target, obj)
        content = target.body if body is None else body_of(body, "whole")
        return await self._write("update", target, content, subresource, manager, dry_run)

    async def apply(
        self,
        obj: T,
        *,
        manager: str,
        force: bool = False,
        subresource: str | None = None,
        body: Any = None,
        dry_run: bool = False,
    ) -> T:
        """Server-side apply of the fields that were set."""
        target = await target_of(api_of(self), obj, "stated")
        if not subresource:
            await self._refuse_lost_status(target, obj)
        content = target.body if body is None else body_of(body, "stated")
        metadata = content["metadata"] = {"name": target.key.name, **content.get("metadata", {})}
        metadata.pop("managedFields", None)
        if subresource == "status":
            # Labels sent to /status are not written, but are recorded as owned.
            identity = ("name", "namespace", "uid", "resourceVersion")
            content["metadata"] = {name: metadata[name] for name in identity if name in metadata}
        return await self._write(
            "apply", target, content, subresource, checked_manager(manager), dry_run, force
        )

    async def patch(
        self,
        obj: T,
        body: Mapping[str, Any] | builtins.list[Json],
        *,
        type: Literal["merge", "json", "strategic"] | None = None,
        subresource: str | None = None,
        manager: str | None = None,
        dry_run: bool = False,
    ) -> T:
        """Patch the object that `obj` names. By default a dict is a merge patch and a list a JSON patch."""
        if not isinstance(body, Mapping | builtins.list):
            raise UsageError(
                "a patch is a dict or a list: to get one from two objects, use merge_patch(a, b)"
            )
        how = type or ("merge" if isinstance(body, Mapping) else "json")
        if how not in PATCH_TYPES.keys() - {"apply"}:
            raise UsageError(f"type={type!r} must be 'merge', 'json' or 'strategic'")
        target = await target_of(api_of(self), obj)
        if not subresource and _patches_status(body) and await self._has_status(target):
            raise _lost_status(target)
        return await self._write(how, target, dump(body), subresource, manager, dry_run)

    async def delete(
        self,
        obj: Any,
        *,
        propagation: Literal["Background", "Foreground", "Orphan"] = "Background",
        manager: str | None = None,
        dry_run: bool = False,
    ) -> None:
        """Delete an object, guarded by its uid if it has one. The server records no manager for this."""
        api = api_of(self)
        target = await target_of(api, obj)
        await api.delete(target.kind, target.key, uid=target.uid, propagation=propagation, dry_run=dry_run)

    async def scale(
        self, obj: Any, replicas: int | None = None, *, manager: str | None = None, dry_run: bool = False
    ) -> Scale:
        """Read or set the replicas of any kind that has the scale subresource."""
        api = api_of(self)
        _, kind, key, _ = await target_of(api, obj)
        await api.require(kind, "scale")
        if replicas is None:
            scale = await api.get(kind, key, "scale")
        else:
            # An apply to /scale fails on custom resources.
            patch = {"spec": {"replicas": replicas}}
            manager = manager and checked_manager(manager)
            scale = await api.write(
                "merge", kind, key, patch, subresource="scale", manager=manager, dry_run=dry_run
            )
        spec, status = scale.get("spec", {}), scale.get("status", {})
        return Scale(spec.get("replicas", 0), status.get("replicas", 0), status.get("selector"))

    @overload
    async def discover(self) -> builtins.list[ApiResource]: ...
    @overload
    async def discover(self, kind: type | KindName) -> ApiResource: ...
    async def discover(self, kind: type | KindName | None = None) -> ApiResource | builtins.list[ApiResource]:
        """Everything that the server serves now, or one kind's cached entry."""
        api = api_of(self)
        if kind is None:
            return await api.discovery.refresh()
        where = await resolve(api, kind)
        return await api.discovery.find(where.api_version, where.name)

    async def _scope(
        self, kind: type | KindName, namespace: str | None, labels: Labels, fields: str
    ) -> Scope:
        return Scope(await resolve(api_of(self), kind), namespace or "", selector_of(labels).text, fields)

    async def _write(
        self,
        how: str,
        target: Target[T],
        body: Any,
        subresource: str | None,
        manager: str | None,
        dry_run: bool,
        force: bool = False,
    ) -> T:
        cls, kind, key, _ = target
        manager = manager and checked_manager(manager)
        answer = await api_of(self).write(
            how, kind, key, body, subresource=subresource, manager=manager, force=force, dry_run=dry_run
        )
        return cast(T, typed(cls, kind, answer))

    async def _has_status(self, target: Target[Any]) -> bool:
        resource = await api_of(self).discovery.find(target.kind.api_version, target.kind.name, "status")
        return "status" in resource.subresources

    async def _refuse_lost_status(self, target: Target[Any], obj: Any, exists: bool = True) -> None:
        """The server drops a main-resource write's status without a word. Refuse if the caller changed it."""
        status = _written_status(target.body)
        if source := source_of(obj):
            before = orjson.loads(source)
        elif status is None:
            return
        else:
            # A dict does not remember how it was read.
            try:
                before = await api_of(self).get(target.kind, target.key) if exists else {"metadata": {}}
            except NotFound:
                before = {"metadata": {}}
            version = target.body["metadata"].get("resourceVersion")
            if version and before["metadata"].get("resourceVersion", version) != version:
                return  # The write is about to fail as a Conflict.
        if (
            (status or exists)
            and not same(status, _written_status(before))
            and await self._has_status(target)
        ):
            raise _lost_status(target)


def _written_status(obj: Json) -> Any:
    status = obj.get("status")
    return None if status == {"observedGeneration": UNOBSERVED} else status or None


def _patches_status(body: Mapping[str, Any] | list[Json]) -> bool:
    if isinstance(body, Mapping):
        return "status" in body
    return any(step.get("op") != "test" and f"{step.get('path')}/".startswith("/status/") for step in body)


def _lost_status(target: Target[Any]) -> UsageError:
    return UsageError(
        f"the server would drop the status in this write to {target.kind.describe(target.key)}, so nothing "
        "was sent: write status with StatusReporter or subresource='status'"
    )


def api_of(client: Client) -> Api:
    """The untyped verbs under an open client."""
    if client._api is None:
        raise UsageError("the client is not open: use `async with Client() as client`")
    return client._api


def client_on(api: Api) -> Client:
    """A typed client on connections that someone else opens and closes."""
    client = Client()
    client._api = api
    return client
