"""Converting between typed objects and dicts, without losing what a model does not know.

A typed object remembers the JSON that it was read from. Turning it back into a dict makes to that JSON the
edits that were made to the object, so fields that the model lacks survive a read and a write.
"""

import inspect
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import orjson
from pydantic import PydanticUserError, ValidationError
from pydantic_core import SchemaError

from kopfstand.model.codec.builtin import builtin_kinds, is_builtin, load_builtin, load_builtin_lazily
from kopfstand.model.codec.dump import Mode, dump
from kopfstand.model.codec.salvage import salvage
from kopfstand.model.errors import InvalidObject, UsageError, problems_in
from kopfstand.model.json import Json, difference, rebase
from kopfstand.model.kinds import Key, Kind, plural_of
from kopfstand.model.resource import MetadataSource, Resource, Source, definition_of, model_of
from kopfstand.model.snapshot import Snapshot
from kopfstand.model.status import UNOBSERVED, Status

T = TypeVar("T")

_KIND_NAME = re.compile(r"(?:([a-z0-9][-a-z0-9.]*)/)?([a-z][a-z0-9]*)/([A-Z][A-Za-z0-9]*)")
_UNOBSERVED = b'"observedGeneration":%d' % UNOBSERVED


def kind_of(cls: Any) -> Kind:
    """Where the objects of a class live in the API. Raises `UsageError` for anything but a kind."""
    if isinstance(cls, type):
        if issubclass(cls, Resource):
            return definition_of(cls).kind
        if cls in builtin_kinds():
            return builtin_kinds()[cls]
    if inspect.isfunction(cls):
        raise UsageError(
            f"the decorator on {cls.__name__} needs a kind: write it like @app.reconcile(Greeting)"
        )
    # Not its repr, which for a Secret holds the data.
    name = cls.__name__ if isinstance(cls, type) else f"an instance of {type(cls).__name__}"
    raise UsageError(f"{name} is not a kind: use a Resource class, or a kubernetes_asyncio one like V1Secret")


def kind_and_class(kind: type | str) -> tuple[Kind, type[Any]]:
    """A kind that is given as a class or like "apps/v1/Deployment", and its class, which may be `dict`.

    RBAC is generated with no server to ask, so a custom kind that has only a name is taken to be
    namespaced and to have the regular plural. Its informer checks that.
    """
    if not isinstance(kind, str):
        return kind_of(kind), kind
    if "/" not in kind and (builtin := builtin_named(kind)):
        return kind_of(builtin), builtin
    if not (parts := _KIND_NAME.fullmatch(kind)):
        raise UsageError(
            f"{kind!r} is not a kind that is built in, or lacks its version: write its group, version and "
            "name, like 'apps/v1/Deployment'"
        )
    group, version, name = parts.groups("")
    for cls, known in builtin_kinds().items():
        if (known.group, known.version, known.name) == (group, version, name):
            return known, cls
    if "." not in group:
        raise UsageError(f"{kind!r} is not a built-in kind: check its group and version, like 'batch/v1/Job'")
    return Kind(group, version, name, plural_of(name), namespaced=True), dict


def builtin_named(resource: str) -> type[Any] | None:
    """The class of a built-in kind that is spelled like "deployments.apps", at its newest stable version."""
    found = {kind.version: cls for cls, kind in builtin_kinds().items() if kind.resource == resource}
    return found[max(found, key=lambda version: (version[1:].isdecimal(), version))] if found else None


def load(cls: type[T], source: bytes, *, lenient: bool = False) -> T:
    """A fresh object from JSON. With `lenient`, one that fails its model is read as far as it goes."""
    obj: Any
    if issubclass(cls, Resource):
        try:
            obj = cls.model_validate_json(source)
        except ValidationError as error:
            obj = _load_failing(cls, orjson.loads(source), problems_in(error), lenient)
        except (PydanticUserError, SchemaError):
            raise  # The model is at fault, not the object.
        except BaseException as error:
            # pydantic lets through whatever a validator raises, other than a ValueError.
            problems = [("", f"a validator raised {type(error).__name__}")]
            obj = _load_failing(cls, orjson.loads(source), problems, lenient, error)
        if _UNOBSERVED in source:
            _hide_unobserved(obj, orjson.loads(source).get("status"))
    elif is_builtin(cls):
        obj = load_builtin(cls, orjson.loads(source))
    else:
        return orjson.loads(source)  # type: ignore[no-any-return]
    obj._source = Source(source)
    return obj  # type: ignore[no-any-return]


class _MetadataDict(dict[str, Any]):
    """An object of a kind without a class, of which only the metadata was read."""


def load_metadata(cls: type[T], source: bytes) -> T:
    """An object that has only its metadata, and that `is_metadata_only` knows as such."""
    obj: Any = load(cls, source, lenient=True)
    if isinstance(obj, dict):
        return _MetadataDict(obj)  # type: ignore[return-value]
    if isinstance(obj, Resource):
        vars(obj)["spec"] = None  # The model's defaults would pass for what is stored.
    obj._source = MetadataSource(source)
    return obj  # type: ignore[no-any-return]


def is_metadata_only(obj: Any) -> bool:
    """Whether an object was read through `Only(metadata=True)`."""
    return isinstance(obj, _MetadataDict) or isinstance(getattr(obj, "_source", None), MetadataSource)


def load_child(cls: type[T], child: Snapshot) -> T:
    """The same as a lenient `load`, for an object that is likely to be dropped unread."""
    if not is_builtin(cls):
        return load(cls, child.body, lenient=True)
    obj = load_builtin_lazily(cls, child.body, child.top)
    obj._source = Source(child.body)
    return obj  # type: ignore[no-any-return]


def _hide_unobserved(obj: Resource[Any, Any], status: Any) -> None:
    """The default that a CRD gives `observedGeneration` is for kstatus. To an author, nothing was written."""
    if isinstance(obj.status, Status) and obj.status.observed_generation == UNOBSERVED:
        if len(status) == 1:
            obj.status = None
        else:
            obj.status.observed_generation = None


def _load_failing(
    cls: type[Resource[Any, Any]],
    data: Json,
    problems: list[tuple[str, str]],
    lenient: bool,
    cause: BaseException | None = None,
) -> Any:
    # Status is partial by nature (a failed first pass writes only conditions), so it never fails an object.
    problems = [problem for problem in problems if not problem[0].startswith("status")]
    status, status_model = data.get("status"), model_of(cls, "status")
    if not problems:
        try:
            obj = cls.model_validate_json(orjson.dumps({**data, "status": None}))
        except ValidationError as second:
            problems = problems_in(second)
        else:
            if status_model and isinstance(status, dict):
                obj.status = salvage(status_model, status)
            return obj
    if lenient:
        return salvage(cls, {"spec": {}, **data})
    metadata = data.get("metadata") or {}
    key = Key(metadata.get("namespace", ""), metadata.get("name", ""))
    raise InvalidObject(kind_of(cls).describe(key), problems) from cause


def from_dict(kind: type[T], data: Mapping[str, Any]) -> T:
    """Return a typed object for its wire form. Fields that the model lacks come back from `to_dict`.

    Example:
        greeting = from_dict(Greeting, {"metadata": {"name": "hello"}, "spec": {"who": "you"}})
    """
    expected = kind_of(kind).name
    if data.get("kind", expected) != expected:
        raise UsageError(f"cannot read a {data['kind']} as a {expected}")
    return load(kind, orjson.dumps(dump(data)))


def to_dict(obj: Any) -> Json:
    """Return an object's wire form, which is what it was read from with the edits that were made since.

    Example:
        assert to_dict(greeting)["kind"] == "Greeting"
    """
    return body_of(obj, "whole")


def source_of(obj: Any) -> bytes:
    """The JSON that an object was read from. It is empty for one that was built in Python."""
    return bytes(getattr(obj, "_source", b""))


def body_of(obj: Any, mode: Mode) -> Json:
    """An object's wire form. `mode` says which fields to include of one that was built in Python."""
    if not is_builtin(type(obj)) and not isinstance(obj, Mapping | Resource):
        raise UsageError(
            f"expected a Resource, a kubernetes_asyncio model or a dict, not {type(obj).__name__}"
        )
    if source := source_of(obj):
        if is_metadata_only(obj):
            read = load_metadata(type(obj), source)
        else:
            read = load(type(obj), source, lenient=True)
        body: Json = rebase(orjson.loads(source), dump(read), dump(obj))
    else:
        body = dump(obj, mode)
        if isinstance(obj, Resource):
            body["metadata"] = dump(obj.metadata, "stated")
    if isinstance(obj, Resource) or type(obj) in builtin_kinds():
        kind = kind_of(type(obj))
        return {"apiVersion": kind.api_version, "kind": kind.name, **body}
    return body


def merge_patch(before: Any, after: Any) -> Json:
    """Return the merge patch that turns one object into the other. Each may be typed or a dict.

    Example:
        edited = greeting.model_copy(deep=True)
        edited.spec.who = "you"
        await client.patch(greeting, merge_patch(greeting, edited))
    """
    return difference(to_dict(before), to_dict(after))
