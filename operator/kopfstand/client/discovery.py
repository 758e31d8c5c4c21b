"""What the server serves."""

import asyncio
import contextlib
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from kopfstand.client.chain import JSON, Request, Send
from kopfstand.client.errors import ApiError, NoSuchKind, Unavailable
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind

_AGGREGATED = f"{JSON};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,{JSON}"
_GROUP_TIMEOUT = 5.0
_API_VERSION = re.compile("([a-z0-9][-a-z0-9.]*/)?[a-z0-9][-a-z0-9]*")


@dataclass(frozen=True)
class Subresource:
    """A subresource of a kind, such as "scale".

    Attributes:
        group: The API group of what it takes and returns.
        version: The version of that.
        kind: The kind of that, like "Scale".
        verbs: The verbs that the server takes for it.
    """

    group: str
    version: str
    kind: str
    verbs: tuple[str, ...]


@dataclass(frozen=True)
class ApiResource:
    """One kind at one version, as the server's discovery describes it.

    Attributes:
        group: The API group, which is empty for the core group.
        version: The version, like "v1".
        kind: The kind's name, like "Deployment".
        plural: Its name in URLs, like "deployments".
        namespaced: Whether its objects live in namespaces.
        verbs: The verbs that the server takes for it.
        short_names: Further names that kubectl takes.
        subresources: Its subresources by name, like "status".
    """

    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool
    verbs: tuple[str, ...]
    short_names: tuple[str, ...]
    subresources: dict[str, Subresource] = field(default_factory=dict)


def kind_for(resource: ApiResource) -> Kind:
    """Where a discovered resource lives in the API."""
    return Kind(resource.group, resource.version, resource.kind, resource.plural, resource.namespaced)


def one_version_each(resources: Iterable[ApiResource]) -> list[Kind]:
    """The kinds of some resources, each in the version that comes first, which the server prefers."""
    kinds: dict[str, Kind] = {}
    for kind in map(kind_for, resources):
        kinds.setdefault(kind.resource, kind)
    return list(kinds.values())


class Discovery:
    """Cached, and read again whenever something is not in the cache."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._lock = asyncio.Lock()
        self._resources: list[ApiResource] = []
        self._read_at = -1.0
        # By API version: when the last read of that group alone began, and what it found.
        self._groups: dict[str, tuple[float, list[ApiResource]]] = {}

    async def refresh(self) -> list[ApiResource]:
        """Read all that the server serves now."""
        asked = time.monotonic()
        async with self._lock:
            # Callers that missed together share one read.
            if self._read_at < asked:
                started = time.monotonic()
                core, groups = await asyncio.gather(self._read("/api"), self._read("/apis"))
                self._resources, self._read_at = core + groups, started
                self._groups.clear()
        return list(self._resources)

    async def group(self, api_version: str) -> list[ApiResource]:
        """What one version of one group serves now. It is empty only on the API server's own word."""
        asked = time.monotonic()
        async with self._lock:
            if api_version not in self._groups or self._groups[api_version][0] < asked:
                started = time.monotonic()
                try:
                    resources = await self._read_group(api_version)
                except NoSuchKind:
                    await self._require_unlisted(api_version)
                    resources = []
                self._groups[api_version] = started, resources
            return self._groups[api_version][1]

    async def has_appeared(self, kind: Kind) -> bool:
        """Whether a kind that is known to be absent is served by now. This takes one small request."""
        try:
            return any(resource.kind == kind.name for resource in await self._read_group(kind.api_version))
        except NoSuchKind:
            return False

    async def find(self, api_version: str, kind: str, subresource: str | None = None) -> ApiResource:
        """A kind's entry, as fresh as is needed to tell whether it has `subresource`."""
        group, _, version = api_version.rpartition("/")

        def among(resources: list[ApiResource]) -> ApiResource | None:
            return next(
                (r for r in resources if (r.group, r.version, r.kind) == (group, version, kind)), None
            )

        found = among(self._groups[api_version][1] if api_version in self._groups else self._resources)
        if not found or (subresource and subresource not in found.subresources):
            found = among(await self.refresh())
        # The list of everything leaves out a group whose server is down, so only the group itself can say no.
        if not found and _API_VERSION.fullmatch(api_version):
            found = among(await self.group(api_version))
        if not found:
            raise NoSuchKind(f"the server has no kind {kind} in {api_version}: install its CRD", code=404)
        return found

    async def named(self, name: str) -> ApiResource:
        """By `apps/v1/Deployment`, or as kubectl takes it: `deploy`, `Deployment`, `deployments.apps`."""
        if "/" in name:
            api_version, _, kind = name.rpartition("/")
            return await self.find(api_version, kind)
        word, _, group = name.lower().partition(".")

        def matches(resource: ApiResource) -> bool:
            names = (resource.plural, resource.kind.lower(), *resource.short_names)
            return word in names and group in ("", resource.group, f"{resource.version}.{resource.group}")

        found = list(filter(matches, self._resources)) or list(filter(matches, await self.refresh()))
        if not found:
            raise NoSuchKind(f"the server has no kind named {name!r}: is its CRD installed?", code=404)
        spellings = sorted({kind_for(resource).resource for resource in found})
        if found[0].group and len(spellings) > 1:
            raise UsageError(f"{name!r} is ambiguous: say {' or '.join(spellings)}")
        return found[0]

    async def _read_root(self, root: str, accept: str = JSON) -> Json:
        try:
            return (await self._send(Request("GET", root, accept=accept))).body
        except NoSuchKind as error:
            raise Unavailable(f"no API server is answering, since {root} gives {error}", code=404) from None

    async def _read_group(self, api_version: str) -> list[ApiResource]:
        path = f"{_root_of(api_version)}/{api_version}"
        document = (await self._send(Request("GET", path))).body
        if document.get("kind") != "APIResourceList":
            raise Unavailable(f"no API server is answering, since {path} gives no list of resources")
        return _from_legacy(api_version, document.get("resources") or [])

    async def _require_unlisted(self, api_version: str) -> None:
        """A group's 404 is plain text, which a proxy sends too. Only the server can list the other groups."""
        listed = _versions_in(await self._read_root(_root_of(api_version)))
        if not listed or api_version in listed:
            raise Unavailable(f"the server lists {api_version}, but does not say what that serves", code=404)

    async def _read(self, root: str) -> list[ApiResource]:
        document = await self._read_root(root, _AGGREGATED)
        if document.get("kind") == "APIGroupDiscoveryList":
            return list(_from_aggregated(document))
        lists = await asyncio.gather(*map(self._read_if_healthy, _versions_in(document)))
        return [resource for resources in lists for resource in resources]

    async def _read_if_healthy(self, api_version: str) -> list[ApiResource]:
        # A broken aggregated API server must not hide the healthy groups.
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_GROUP_TIMEOUT):
                return await self._read_group(api_version)
        return []


def _root_of(api_version: str) -> str:
    return "/apis" if "/" in api_version else "/api"


def _versions_in(root: Json) -> list[str]:
    return root.get("versions") or [
        version["groupVersion"] for group in root.get("groups", ()) for version in group["versions"]
    ]


def _subresource(parent: ApiResource, own: Json, verbs: list[str] | None) -> Subresource:
    # An empty group is also the core group's name, so it is inherited only along with the version.
    group = own.get("group") or ("" if own.get("version") else parent.group)
    return Subresource(
        group, own.get("version") or parent.version, own.get("kind") or parent.kind, tuple(verbs or ())
    )


def _resource(group: str, version: str, kind: str, plural: str, namespaced: bool, entry: Json) -> ApiResource:
    verbs, short_names = tuple(entry.get("verbs") or ()), tuple(entry.get("shortNames") or ())
    return ApiResource(group, version, kind, plural, namespaced, verbs, short_names)


def _from_aggregated(document: Json) -> Iterator[ApiResource]:
    for group in document.get("items") or ():
        name = group["metadata"].get("name", "")
        for version in group.get("versions") or ():
            for entry in version.get("resources") or ():
                kind = (entry.get("responseKind") or {}).get("kind", "")
                namespaced = entry["scope"] == "Namespaced"
                resource = _resource(name, version["version"], kind, entry["resource"], namespaced, entry)
                for sub in entry.get("subresources") or ():
                    own = sub.get("responseKind") or {}
                    resource.subresources[sub["subresource"]] = _subresource(resource, own, sub.get("verbs"))
                yield resource


def _from_legacy(api_version: str, entries: list[Json]) -> list[ApiResource]:
    group, _, version = api_version.rpartition("/")
    resources: dict[str, ApiResource] = {}
    for entry in sorted(entries, key=lambda entry: entry["name"]):
        plural, _, sub = entry["name"].partition("/")
        if not sub:
            resources[plural] = _resource(group, version, entry["kind"], plural, entry["namespaced"], entry)
        elif plural in resources:
            resources[plural].subresources[sub] = _subresource(resources[plural], entry, entry.get("verbs"))
    return list(resources.values())
