"""From what a caller passes, a kind or an object in any form, to where it is on the server."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import orjson
from kubernetes_asyncio.client import V1Scale

from kopfstand.client.api import Api
from kopfstand.client.discovery import kind_for
from kopfstand.model.convert import body_of, kind_of, load
from kopfstand.model.dump import Mode
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind

T = TypeVar("T")

# A class; or, for dicts, a name like "apps/v1/Deployment" or a mapping with `apiVersion` and `kind`.
KindName = str | Mapping[str, Any]


class Target(NamedTuple, Generic[T]):
    cls: type[T]
    kind: Kind
    key: Key
    body: Json

    @property
    def uid(self) -> str:
        return str(self.body["metadata"].get("uid", ""))


def class_for(kind: type | KindName) -> type[Any]:
    return kind if isinstance(kind, type) else dict


async def resolve(api: Api, kind: type | KindName) -> Kind:
    if isinstance(kind, str):
        return kind_for(await api.discovery.named(kind))
    if not isinstance(kind, Mapping):
        return kind_of(kind)
    if not kind.get("apiVersion") or not kind.get("kind"):
        raise UsageError("an object given as a dict needs apiVersion and kind")
    return kind_for(await api.discovery.find(kind["apiVersion"], kind["kind"]))


def key_in(api: Api, kind: Kind, namespace: str | None, name: str) -> Key:
    return ((namespace or api.transport.credentials.namespace) if kind.namespaced else ""), name


async def target_of(api: Api, obj: T, mode: Mode = "whole") -> Target[T]:
    body = body_of(obj, mode)
    spelled = body if isinstance(obj, Mapping) else type(obj)
    kind = await resolve(api, spelled)
    metadata = body["metadata"] = body.get("metadata") or {}
    if not metadata.get("name") and not metadata.get("generateName") and not kind.name.endswith("Review"):
        raise UsageError(f"this {kind.name} has no name: set metadata.name")
    return Target(
        class_for(spelled), kind, key_in(api, kind, metadata.get("namespace"), metadata.get("name", "")), body
    )


def typed(cls: type[Any], kind: Kind, obj: Json) -> Any:
    """An answer in the form that the caller used. A subresource may answer with another kind."""
    if cls is not dict and obj.get("kind") != kind.name:
        cls = V1Scale if obj.get("kind") == "Scale" else dict
    return obj if cls is dict else load(cls, orjson.dumps(obj))
