"""kubernetes_asyncio's models of built-in kinds: where they live, and their JSON form."""

import datetime
import functools
import inspect
import re
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import orjson
from kubernetes_asyncio import client as generated

from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.model.snapshot import Top

_COLLECTION = re.compile(r"/apis?/(?:([^/]+)/)??(v\d\w*)/(namespaces/\{namespace\}/)?(\w+)")

_Loader = Callable[[Any], Any]
# A handler may hand a child to several threads.
_READING = threading.RLock()

# Whether a class is one of kubernetes_asyncio's models. A pydantic model is slow to say that it is not.
is_builtin: Callable[[type], bool] = functools.lru_cache(2048)(lambda cls: hasattr(cls, "openapi_types"))


class _Recorder:
    """Stands in for the generated client's transport, to learn the route of a call."""

    client_side_validation = False

    def call_api(self, path: str, *_: Any, response_types_map: dict[int, str], **__: Any) -> tuple[str, str]:
        return path, response_types_map.get(200, "")

    def __getattr__(self, _: str) -> Any:
        return lambda *_, **__: None


@functools.cache
def builtin_kinds() -> dict[type, Kind]:
    """Every model class that can be created.

    A model does not know its group or plural; the generated `create_*` calls do. Asking them needs no
    server, so RBAC can be generated offline, and no table that would go stale.
    """
    kinds = {}
    for api_name, api in vars(generated).items():
        if not api_name.endswith("Api") or api_name == "CustomObjectsApi":
            continue
        for name, call in vars(api).items():
            if name.startswith("create_") and name.endswith("_with_http_info"):
                arguments = inspect.getargs(call.__code__).args[1:]
                path, model = call(api(_Recorder()), *arguments)
                if (route := _COLLECTION.fullmatch(path)) and hasattr(generated, model):
                    group, version, namespaced, plural = route.groups()
                    kind = model.partition(version.capitalize())[2]
                    kinds[getattr(generated, model)] = Kind(
                        group or "", version, kind, plural, bool(namespaced)
                    )
    return kinds


@functools.cache
def _unchecked() -> generated.Configuration:
    # The server omits fields that the generated models call required.
    configuration = generated.Configuration()
    configuration.client_side_validation = False
    return configuration


@functools.cache
def storage_of(cls: Any) -> dict[str, str]:
    """For each wire name of a model, the key under which an instance keeps that field in its `__dict__`.

    A model has a property for each field, and some have forty fields. Reading and filling `__dict__` instead
    makes a pass with a few children a third cheaper. The keys are found by setting each property once.
    """
    probe = cls.__new__(cls)
    probe.local_vars_configuration = _unchecked()
    for name, wire in cls.attribute_map.items():
        setattr(probe, name, wire)
    return {wire: key for key, wire in vars(probe).items() if isinstance(wire, str)}


@functools.cache
def wire_names_of(cls: Any) -> dict[str, str]:
    """The reverse of `storage_of`."""
    return {key: wire for wire, key in storage_of(cls).items()}


def load_builtin(cls: Any, data: Any) -> Any:
    """A kubernetes_asyncio model from its wire form. Fields that it does not know are left out."""
    if not isinstance(data, dict):
        raise ValueError(f"a {cls.__name__} must be an object")
    model = cls.__new__(cls)
    model.__dict__ = _filled(cls, _layout(cls)[0], data)
    return model


def _filled(cls: Any, values: dict[str, Any], data: Json) -> dict[str, Any]:
    """A copy of a model's `__dict__` that has these members too."""
    values, fields = values.copy(), _layout(cls)[1]
    for wire, value in data.items():
        if wire in fields:
            key, load = fields[wire]
            values[key] = load(value) if load and value is not None else value
    return values


def load_builtin_lazily(cls: Any, source: bytes, top: Top) -> Any:
    """The same for an object's JSON, but its metadata, spec and status are each read when first touched.

    A handler drops most of the children that `ctx.apply` returns, or looks only at their status.
    """
    head, parts, others = _divided(cls, top)
    data = orjson.loads(source) if others else {}
    model = cls.__new__(cls)
    model.__dict__ = _filled(cls, head, {wire: data[wire] for wire in others})
    for wire, key, unread in parts:
        model.__dict__[key] = object.__new__(unread)
        object.__setattr__(model.__dict__[key], "__dict__", {wire: source})
    return model


class _Members(NamedTuple):
    # The `__dict__` of an object that says only what kind it is.
    head: dict[str, Any]
    # The wire name, the key in `__dict__` and the unread class of each member that can wait.
    parts: list[tuple[str, str, type]]
    others: set[str]


@functools.lru_cache(maxsize=256)
def _divided(cls: Any, top: Top) -> _Members:
    head = {"apiVersion": top.api_version, "kind": top.kind}
    parts = [
        (wire, storage_of(cls)[wire], _unread(getattr(generated, cls.openapi_types[name])))
        for name, wire in cls.attribute_map.items()
        if wire in {"metadata", "spec", "status"}.intersection(top.members)
        and hasattr(generated, cls.openapi_types[name])
    ]
    others = set(top.members) - {*head, *(wire for wire, _, _ in parts)}
    return _Members(_filled(cls, _layout(cls)[0], head), parts, others)


@functools.cache
def _unread(cls: Any) -> type:
    """A subclass whose instances become a plain `cls` at the first touch.

    Until then, the `__dict__` of one has the JSON of the whole object, under the name of its own member.
    """

    def read(model: Any) -> Any:
        [(wire, source)] = object.__getattribute__(model, "__dict__").items()
        values = vars(load_builtin(cls, orjson.loads(source)[wire]))
        object.__setattr__(model, "__dict__", values)
        object.__setattr__(model, "__class__", cls)
        return model

    def get(model: Any, name: str) -> Any:
        with _READING:
            return getattr(model if type(model) is cls else read(model), name)

    def set(model: Any, name: str, value: Any) -> None:
        get(model, "__dict__")
        setattr(model, name, value)

    return type(cls.__name__, (cls,), {"__getattribute__": get, "__setattr__": set})


@functools.cache
def _layout(cls: Any) -> tuple[dict[str, Any], dict[str, tuple[str, _Loader | None]]]:
    """The `__dict__` of an empty model, and for each wire name its key there and its loader."""
    keys, wires = storage_of(cls), cls.attribute_map
    fields = {wires[name]: (keys[wires[name]], _loader(type_)) for name, type_ in cls.openapi_types.items()}
    return dict(vars(cls(local_vars_configuration=_unchecked()))), fields


def _loader(type_: str) -> _Loader | None:
    """The function that reads a value of this generated type, or None if JSON has it as it is."""
    if type_ in ("str", "int", "bool", "float", "object"):
        return None
    if type_ == "datetime":
        return lambda value: datetime.datetime.fromisoformat(str(value))
    if type_.startswith(("list[", "List[")):
        return functools.partial(_load_list, type_, _loader(type_[5:-1]))
    # Versions of kubernetes_asyncio differ in how they spell these.
    if type_.startswith(("dict(str, ", "dict[str, ", "Dict[str, ")):
        return functools.partial(_load_map, type_, _loader(type_[10:-1]))
    if hasattr(generated, type_):
        return functools.partial(load_builtin, getattr(generated, type_))
    return functools.partial(_refuse, type_)


def _load_list(type_: str, load: _Loader | None, value: Any) -> list[Any]:
    if not isinstance(value, list):
        _refuse(type_, value)
    return [None if item is None else load(item) for item in value] if load else list(value)


def _load_map(type_: str, load: _Loader | None, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        _refuse(type_, value)
    return {key: None if item is None else load(item) for key, item in value.items()} if load else dict(value)


def _refuse(type_: str, value: Any) -> NoReturn:
    raise ValueError(f"expected {type_}, not {type(value).__name__}")


@functools.cache
def is_custom(kind: Kind) -> bool:
    """Whether a kind is none of Kubernetes' own."""
    return "." in kind.group and kind not in builtin_kinds().values()
