"""The typed client."""

import asyncio
import builtins
import contextlib
import dataclasses
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar, cast, overload

import orjson
from kubernetes_asyncio.client import V1Eviction

from kopfstand.client import chain, deleting, pods
from kopfstand.client.api import PATCH_TYPES, Api
from kopfstand.client.credentials import Credentials
from kopfstand.client.discovery import ApiResource
from kopfstand.client.errors import NotFound
from kopfstand.client.pods import ExecResult
from kopfstand.client.scope import Scope
from kopfstand.client.target import KindName, Target, class_for, key_in, resolve, target_of, typed
from kopfstand.client.watch import Watch
from kopfstand.model.codec.convert import body_of, is_metadata_only, source_of
from kopfstand.model.codec.dump import dump
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, same
from kopfstand.model.kinds import POD, Key
from kopfstand.model.names import checked_manager
from kopfstand.model.selector import Labels, selector_of
from kopfstand.model.status import UNOBSERVED

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Scale:
    """The scale subresource of an object.

    Attributes:
        replicas: How many replicas are asked for.
        observed: How many exist.
        selector: The label selector of their pods, if the kind reports one.
    """

    replicas: int
    observed: int
    selector: str | None


class Client:
    """An uncached client for `Resource` classes, kubernetes_asyncio models and dicts.

    Open it with `async with`.

    Each call answers in the form that it was given, and raises an `ApiError` if it fails. To work with dicts,
    name a kind like "apps/v1/Deployment", or by any name that kubectl takes, like "deploy". Every write takes
    `manager`, which is its field manager, and `dry_run`.

    Args:
        kubeconfig: The file to log in with. By default it is found as kubectl finds it.
        context: The context to use, in place of the current one.
        timeout: The limit in seconds on each request.

    Example:
        async with Client() as client:
            greetings = await client.list(Greeting)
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
        """Return a view of this client in which every write is a server-side dry run.

        Example:
            await client.dry_run().delete(greeting)
        """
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
        """Return one object.

        Args:
            namespace: Where it is. The default is the namespace of the credentials.
            subresource: Return this subresource of it, like "scale".

        Raises:
            NotFound: There is no such object.

        Example:
            greeting = await client.get(Greeting, "hello")
        """
        api = api_of(self)
        where = await resolve(api, kind)
        key = key_in(api, where, namespace, name)
        if (where, subresource) == (POD, "log"):
            return await pods.read_log(api, key, None, None)
        return typed(class_for(kind), where, await api.get(where, key, subresource))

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
        """Return every object that matches. Long lists are fetched in pages.

        Args:
            namespace: Where to look. The default is all namespaces.
            labels: A dict of labels, a LabelSelector as a model or a dict, or text as kubectl takes it.
            fields: A field selector, like "metadata.name=hello".

        Example:
            tokens = await client.list(V1Secret, labels={"purpose": "token"})
        """
        scope = await self._scope(kind, namespace, labels, fields)
        return [typed(class_for(kind), scope.kind, item) async for item in api_of(self).items(scope)]

    @overload
    def watch(
        self,
        kind: type[T],
        namespace: str | None = None,
        *,
        labels: Labels = None,
        fields: str = "",
        resource_version: str | None = None,
    ) -> Watch[T]: ...
    @overload
    def watch(
        self,
        kind: KindName,
        namespace: str | None = None,
        *,
        labels: Labels = None,
        fields: str = "",
        resource_version: str | None = None,
    ) -> Watch[Json]: ...
    def watch(
        self,
        kind: type | KindName,
        namespace: str | None = None,
        *,
        labels: Labels = None,
        fields: str = "",
        resource_version: str | None = None,
    ) -> Watch[Any]:
        """Return a stream of `WatchEvent`s: first each object that exists as ADDED, and then each change.

        Awaiting the stream fixes the moment from which it starts, and its `aclose` ends it. It selects
        objects as `list` does.

        Args:
            resource_version: Leave out what exists, and give only the changes after this version.

        Raises:
            Expired: The server no longer has the history that is needed.
            Unavailable: The connection broke.

        Example:
            async for event in client.watch(Greeting):
                print(event.type, event.object.metadata.name)
                break
        """
        return Watch(
            api_of(self),
            class_for(kind),
            lambda: self._scope(kind, namespace, labels, fields),
            resource_version,
        )

    async def create(self, obj: T, *, manager: str | None = None, dry_run: bool = False) -> T:
        """Create an object, and return it as the server has stored it.

        Raises:
            AlreadyExists: The name is taken.

        Example:
            await client.create(V1ConfigMap(metadata=V1ObjectMeta(name="notes")))
        """
        if isinstance(obj, V1Eviction) or (
            isinstance(obj, dict) and (obj.get("apiVersion"), obj.get("kind")) == ("policy/v1", "Eviction")
        ):
            # That is no object of its own, but a request to a pod.
            api, body = api_of(self), dump(obj) | {"apiVersion": "policy/v1", "kind": "Eviction"}
            key = key_in(api, POD, body["metadata"].get("namespace"), body["metadata"]["name"])
            await api.write("create", POD, key, body, subresource="eviction", dry_run=dry_run)
            return cast(T, obj)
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
        """Replace an object, and return the result. Fields that its model does not know are kept.

        Args:
            subresource: Write to this subresource, like "status".
            body: What to send in place of `obj`, for a subresource that takes another kind.

        Raises:
            Conflict: The object has changed since it was read.
            UsageError: Only its metadata was read.

        Example:
            greeting.spec.who = "you"
            await client.update(greeting)
        """
        if body is None and is_metadata_only(obj):
            raise UsageError(
                "only the metadata of this object was read, so an update would erase the rest: use patch"
            )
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
        """Send the fields that were set on `obj` by server-side apply, and return the result.

        Args:
            force: Take over the fields that another manager owns.
            subresource: Write to this subresource, like "status".
            body: What to send in place of `obj`, for a subresource that takes another kind.

        Raises:
            FieldConflict: Another manager owns one of the fields, and `force` is false.

        Example:
            notes = V1ConfigMap(metadata=V1ObjectMeta(name="notes"), data={"a": "1"})
            await client.apply(notes, manager="script")
        """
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
        manager = checked_manager(manager)
        return await self._write("apply", target, content, subresource, manager, dry_run, force)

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
        """Patch the object that `obj` names, and return the result.

        Args:
            body: A dict for a merge patch, or a list for a JSON patch.
            type: The type of the patch. It is needed only for "strategic".
            subresource: Write to this subresource, like "status".

        Example:
            await client.patch(greeting, {"spec": {"who": "you"}})
        """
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
        grace_period: int | None = None,
        manager: str | None = None,
        dry_run: bool = False,
    ) -> None:
        """Delete an object. If `obj` has a uid, another object that has taken its name is left alone.

        Args:
            propagation: What becomes of its children, as for `kubectl delete --cascade`.
            grace_period: How many seconds a pod gets to stop, in place of what its spec says. With 0, the
                object goes at once, while its programs may still be running.
            manager: It is taken for symmetry. The server records no manager for a deletion.

        Example:
            await client.delete(greeting)
        """
        api = api_of(self)
        target = await target_of(api, obj)
        await deleting.delete(
            api,
            target.kind,
            target.key,
            uid=target.uid,
            propagation=propagation,
            grace_period=grace_period,
            dry_run=dry_run,
        )

    async def exec(
        self,
        pod: Any,
        command: Sequence[str],
        *,
        container: str | None = None,
        stdin: bytes | str | None = None,
        timeout: float | None = None,
    ) -> ExecResult:
        """Run a command in a pod, and return how it has ended. An exit code other than 0 is no error.

        It counts as a write, so a dry run does not run it, and gives the code 0 and no output.

        Args:
            pod: The pod, or its name.
            command: The program and its arguments. No shell reads them.
            container: Where to run it. This is needed if the pod has several.
            stdin: What the command reads. Text is sent as UTF-8.
            timeout: The limit in seconds. By default there is none.

        Raises:
            TimeoutError: The limit has passed. Kubernetes lets the command run on.
            Unavailable: There is no result, because the connection broke or the container is not running.
        """
        if (
            isinstance(command, str | bytes)
            or not command
            or not all(isinstance(word, str) for word in command)
        ):
            raise UsageError("a command is a list of words, like ['psql', '-c', query]: no shell splits it")
        key = (await self._pod(pod)).key
        data = stdin.encode() if isinstance(stdin, str) else stdin
        try:
            async with asyncio.timeout(timeout):
                return await pods.execute(api_of(self), key, command, container, data)
        except TimeoutError:
            raise TimeoutError(
                f"{command[0]} has not ended in {POD.describe(key)} after {timeout} s"
            ) from None

    async def logs(self, pod: Any, *, container: str | None = None, tail: int | None = None) -> str:
        """Return what a pod's container has printed. `pod` and `container` are as for `exec`.

        Args:
            tail: Return only this many of the last lines.
        """
        return await pods.read_log(api_of(self), (await self._pod(pod)).key, container, tail)

    async def evict(self, pod: Any) -> None:
        """Delete a pod, given as for `exec`, if its disruption budget allows that.

        Raises:
            EvictionRefused: The budget does not allow it now.
            Conflict: `pod` has a uid, and another pod has taken its name.
        """
        target = await self._pod(pod)
        await pods.evict(api_of(self), target.key, target.uid)

    @contextlib.asynccontextmanager
    async def forward(self, pod: Any, port: int) -> AsyncIterator[tuple[str, int]]:
        """For an `async with` block, give a loopback host and port that lead to a pod's port.

        So a handler reaches its pods from outside the cluster too. `pod` is as for `exec`.
        """
        async with pods.forwarding(api_of(self), (await self._pod(pod)).key, port) as address:
            yield address

    async def scale(
        self, obj: Any, replicas: int | None = None, *, manager: str | None = None, dry_run: bool = False
    ) -> Scale:
        """Read the replicas of an object, or set them if `replicas` is given.

        Raises:
            NoSuchSubresource: The kind does not scale.
        """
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
        """Return the server's description of one kind, or of every kind if none is given.

        One kind's entry comes from a cache, which is read again if the kind is not in it. An API group that
        is broken does not affect the others.

        Example:
            assert (await client.discover(V1Secret)).namespaced
        """
        api = api_of(self)
        if kind is None:
            return await api.discovery.refresh()
        where = await resolve(api, kind)
        return await api.discovery.find(where.api_version, where.name)

    async def _pod(self, pod: Any) -> Target[Any]:
        target = await target_of(api_of(self), POD.stub(Key("", pod)) if isinstance(pod, str) else pod)
        if target.kind != POD:
            raise UsageError(
                f"this takes a Pod or its name, and {target.kind.describe(target.key)} is neither"
            )
        return target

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
