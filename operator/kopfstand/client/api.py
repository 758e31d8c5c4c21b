"""The API's verbs on plain JSON. The typed client, the reporter and the runtime are all built on these."""

import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, NamedTuple, Self

import orjson

from kopfstand.client.credentials import Credentials
from kopfstand.client.discovery import Discovery
from kopfstand.client.errors import (
    ApiError,
    Invalid,
    NoSuchKind,
    NoSuchSubresource,
    NotFound,
    error_for,
    without_values,
)
from kopfstand.client.transport import JSON, Params, Transport, decode
from kopfstand.model.json import Json
from kopfstand.model.kinds import SECRET, Key, Kind

PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}
_METHODS = {"create": "POST", "update": "PUT"}

_PAGE_BYTES = 1 << 20
_FIRST_PAGE, _SMALLEST_PAGE, _LARGEST_PAGE = 25, 10, 500


class Scope(NamedTuple):
    """Which objects a list or watch is about."""

    kind: Kind
    namespace: str = ""
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False

    def params(self) -> dict[str, str | int]:
        selectors = {"labelSelector": self.labels, "fieldSelector": self.fields}
        return {name: text for name, text in selectors.items() if text}

    def accept(self, form: str) -> str:
        return f"{JSON};as={form};g=meta.k8s.io;v=v1" if self.metadata_only else JSON


@dataclasses.dataclass(frozen=True)
class Api:
    """Views made with `dataclasses.replace` share the connection."""

    transport: Transport
    discovery: Discovery
    dry_run: bool = False
    # Sends on connections that no handler can use up.
    reserved: bool = False
    # Raises to stop a write.
    before_write: Callable[[], None] | None = None
    # Told of each object that the server returned, so that caches need not wait for their watch.
    on_object: Callable[[Kind, Json], None] | None = None
    on_delete: Callable[[Kind, Key, str], None] | None = None

    @classmethod
    async def connect(cls, credentials: Credentials, timeout: float, user_agent: str = "kopfstand") -> Self:
        await credentials.refresh()
        transport = Transport(credentials, timeout, user_agent)
        return cls(transport, Discovery(transport))

    async def get(self, kind: Kind, key: Key, subresource: str | None = None) -> Json:
        try:
            data = await self.transport.request("GET", kind.path(*key, subresource), reserved=self.reserved)
        except (NotFound, NoSuchKind) as error:
            raise await self._explain(error, kind, subresource) from None
        return self._observed(kind, decode(data))

    async def get_same(self, kind: Kind, key: Key, uid: str) -> Json:
        """The object with this uid. Another one under its name is as good as none."""
        obj = await self.get(kind, key)
        if uid and obj["metadata"]["uid"] != uid:
            raise NotFound(f"{kind.describe(key)} was deleted, and its name now belongs to another", code=404)
        return obj

    async def write(
        self,
        how: str,
        kind: Kind,
        key: Key,
        body: Any,
        *,
        subresource: str | None = None,
        manager: str | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Json:
        """`how` is "create", "update" or one of `PATCH_TYPES`."""
        params: dict[str, str] = {"fieldManager": manager} if manager else {}
        if force:
            params["force"] = "true"
        if dry_run := dry_run or self.dry_run:
            params["dryRun"] = "All"
        path = kind.path(key[0]) if how == "create" and not subresource else kind.path(*key, subresource)
        try:
            obj = await self._mutate(
                _METHODS.get(how, "PATCH"), path, params, body, PATCH_TYPES.get(how, JSON)
            )
        except (NotFound, NoSuchKind) as error:
            raise await self._explain(error, kind, subresource) from None
        except Invalid as error:
            raise (without_values(error) if kind == SECRET else error) from None
        return obj if dry_run else self._observed(kind, obj)

    async def delete(
        self, kind: Kind, key: Key, *, uid: str | None, propagation: str = "Background", dry_run: bool = False
    ) -> None:
        options: Json = {"propagationPolicy": propagation, "preconditions": {"uid": uid or None}}
        params = {}
        if dry_run := dry_run or self.dry_run:
            # With a body, the server reads its options from there alone. The query is for the audit log.
            options["dryRun"], params["dryRun"] = ["All"], "All"
        try:
            answer = await self._mutate("DELETE", kind.path(*key), params, options, JSON)
        except NoSuchKind as error:
            raise await self._explain(error, kind, None) from None
        if dry_run:
            return
        if "deletionTimestamp" in answer["metadata"]:
            self._observed(kind, answer)
        else:
            self.report_gone(
                kind, key, answer["metadata"].get("uid") or answer.get("details", {}).get("uid", "")
            )

    def report_gone(self, kind: Kind, key: Key, uid: str) -> None:
        if self.on_delete:
            self.on_delete(kind, key, uid)

    async def pages(self, scope: Scope) -> AsyncIterator[tuple[list[Json], str]]:
        """Each page of one consistent list, with the list's resourceVersion."""
        kind, params = scope.kind, {**scope.params(), "limit": _FIRST_PAGE}
        accept = scope.accept("PartialObjectMetadataList")
        while True:
            try:
                data = await self.transport.request("GET", kind.path(scope.namespace), params, accept=accept)
            except NoSuchKind as error:
                raise await self._explain(error, kind, None) from None
            page = decode(data)
            items, metadata = page.get("items") or [], page["metadata"]
            for item in items:
                # Items of a built-in list do not say what they are.
                item["apiVersion"], item["kind"] = kind.api_version, kind.name
            yield items, metadata.get("resourceVersion", "")
            if not metadata.get("continue"):
                return
            # Sized in bytes, so that large objects do not raise the peak of memory.
            limit = min(max(_PAGE_BYTES * len(items) // len(data), _SMALLEST_PAGE), _LARGEST_PAGE)
            params.update({"continue": metadata["continue"], "limit": limit})

    async def watch(self, scope: Scope, version: str, seconds: float) -> AsyncGenerator[list[Json]]:
        """Batches of events after `version`, until the server ends the watch after `seconds`."""
        params = {
            **scope.params(),
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": max(1, round(seconds)),
        }
        path, accept = scope.kind.path(scope.namespace), scope.accept("PartialObjectMetadata")
        # A watch that outlasts its own timeout in silence is dead, although nothing closed it.
        async with contextlib.aclosing(
            self.transport.stream(path, params, accept, seconds * 1.1 + 1)
        ) as stream:
            async for events in stream:
                if events and events[-1]["type"] == "ERROR":
                    status = events.pop()["object"]
                    if events:
                        yield events
                    raise error_for(status.get("code", 500), orjson.dumps(status))
                yield events

    async def require(self, kind: Kind, subresource: str) -> None:
        """Raise `NoSuchSubresource` unless the kind has it."""
        if subresource in (await self.discovery.find(kind.api_version, kind.name, subresource)).subresources:
            return
        fix = ""
        if "." in kind.group and not kind.group.endswith(".k8s.io") and subresource in ("status", "scale"):
            value = "{}" if subresource == "status" else "{...}"
            fix = f': add "subresources: {{{subresource}: {value}}}" to version {kind.version} of its CRD'
        raise NoSuchSubresource(f"{kind.resource} has no {subresource} subresource{fix}", code=404)

    async def _mutate(self, method: str, path: str, params: Params, body: Any, content_type: str) -> Json:
        if self.before_write:
            self.before_write()
        request = self.transport.request
        return decode(
            await request(method, path, params, body, content_type=content_type, reserved=self.reserved)
        )

    def _observed(self, kind: Kind, obj: Json) -> Json:
        if self.on_object and obj.get("kind") == kind.name:
            self.on_object(kind, obj)
        return obj

    async def _explain(self, error: ApiError, kind: Kind, subresource: str | None) -> ApiError:
        """A missing object, subresource and kind are all 404s, the first two word for word the same."""
        if isinstance(error, NotFound) and not subresource:
            return error
        served = next(
            (
                resource
                for resource in await self.discovery.refresh()
                if (resource.group, resource.version, resource.kind) == kind[:3]
            ),
            None,
        )
        if served and (served.plural, served.namespaced) != (kind.plural, kind.namespaced):
            scope = "Namespaced" if served.namespaced else "Cluster"
            fix = f"declare it with plural={served.plural!r}, scope={scope!r}"
            return NoSuchKind(f"{kind.name} is not served as {kind.resource}: {fix}", code=404)
        if served and subresource:
            if subresource not in served.subresources:
                await self.require(kind, subresource)
            return error
        fix = "install its CRD (`kopfstand crds FILE | kubectl apply -f -`)"
        return NoSuchKind(f"the server does not serve {kind.resource} at {kind.version}: {fix}", code=404)
