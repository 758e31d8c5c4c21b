"""From what a caller passes, a kind or an object in any form, to where it is on the server."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import orjson
from kubernetes_asyncio.client import V1Scale

from kopfstand.client.api import Api
from kopfstand.client.discovery import kind_for
from kopfstand.model.codec.convert import body_of, kind_of, load
from kopfstand.model.codec.dump import Mode
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind

T = TypeVar("T")

# A class; or, for dicts, a name like "apps/v1/Deployment" or a mapping with `apiVersion` and `kind`.
KindName = str | Mapping[str, Any]


class Target(NamedTuple, Generic[T]):
    """An object that a caller passed: its class, where it lives, and its wire form."""

    cls: type[T]
    kind: Kind
    key: Key
    body: Json

    @property
    def uid(self) -> str:
        """The uid, or "" for an object that was not read from the server."""
        return str(self.body["metadata"].get("uid", ""))


def class_for(kind: type | KindName) -> type[Any]:
    """The class in which to answer: the one given, or `dict`."""
    return kind if isinstance(kind, type) else dict


async def resolve(api: Api, kind: type | KindName) -> Kind:
    """Where a kind lives. A name is looked up in discovery."""
    if isinstance(kind, str):
        return kind_for(await api.discovery.named(kind))
    if not isinstance(kind, Mapping):
        return kind_of(kind)
    if not kind.get("apiVersion") or not kind.get("kind"):
        raise UsageError("an object given as a dict needs apiVersion and kind")
    return kind_for(await api.discovery.find(kind["apiVersion"], kind["kind"]))


def key_in(api: Api, kind: Kind, namespace: str | None, name: str) -> Key:
    """An object's key, in the credentials' namespace unless one is given."""
    return Key((namespace or api.transport.credentials.namespace) if kind.namespaced else "", name)


async def target_of(api: Api, obj: T, mode: Mode = "whole") -> Target[T]:
    """Find out what an object is and where it lives. `mode` says which of its fields to send."""
    body = body_of(obj, mode)
    spelled = body if isinstance(obj, Mapping) else type(obj)
    kind = await resolve(api, spelled)
    metadata = body["metadata"] = body.get("metadata") or {}
    if not metadata.get("name") and not metadata.get("generateName") and not kind.name.endswith("Review"):
        raise UsageError(f"this {kind.name} has no name: set metadata.name")
    key = key_in(api, kind, metadata.get("namespace"), metadata.get("name", ""))
    return Target(class_for(spelled), kind, key, body)


def typed(cls: type[Any], kind: Kind, obj: Json) -> Any:
    """An answer in the form that the caller used. A subresource may answer with another kind."""
    if cls is not dict and obj.get("kind") != kind.name:
        cls = V1Scale if obj.get("kind") == "Scale" else dict
    # A dict is copied too, since the cache and a watch may share the answer.
    return load(cls, orjson.dumps(obj))
