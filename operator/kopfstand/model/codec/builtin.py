"""kubernetes_asyncio's models of built-in kinds: where they live, and their JSON form."""

import datetime
import functools
import inspect
import re
from typing import Any

from kubernetes_asyncio import client as generated

from kopfstand.model.kinds import Kind

_COLLECTION = re.compile(r"/apis?/(?:([^/]+)/)??(v\d\w*)/(namespaces/\{namespace\}/)?(\w+)")


def is_builtin(cls: type) -> bool:
    """Whether a class is one of kubernetes_asyncio's models."""
    return hasattr(cls, "openapi_types")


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
def _fields(cls: Any) -> dict[str, tuple[str, str]]:
    return {cls.attribute_map[name]: (name, type_) for name, type_ in cls.openapi_types.items()}


def load_builtin(cls: Any, data: Any) -> Any:
    """A kubernetes_asyncio model from its wire form. Fields that it does not know are left out."""
    if not isinstance(data, dict):
        raise ValueError(f"a {cls.__name__} must be an object")
    fields = _fields(cls)
    values = {fields[key][0]: _load(fields[key][1], value) for key, value in data.items() if key in fields}
    return cls(**values, local_vars_configuration=_unchecked())


def _load(type_: str, value: Any) -> Any:
    if value is None or type_ in ("str", "int", "bool", "float", "object"):
        return value
    if type_ == "datetime":
        return datetime.datetime.fromisoformat(str(value))
    if type_.startswith(("list[", "List[")) and isinstance(value, list):
        return [_load(type_[5:-1], item) for item in value]
    # Versions of kubernetes_asyncio differ in how they spell these.
    if type_.startswith(("dict(str, ", "dict[str, ", "Dict[str, ")) and isinstance(value, dict):
        return {key: _load(type_[10:-1], item) for key, item in value.items()}
    if not hasattr(generated, type_):
        raise ValueError(f"expected {type_}, not {type(value).__name__}")
    return load_builtin(getattr(generated, type_), value)
