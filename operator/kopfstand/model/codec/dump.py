"""Turning models into the JSON that is sent.

What a field that was left alone should mean depends on the request. A create sends its default. An apply
must leave it out, or we would come to own it. So dumping has modes, and refines pydantic's own dump.
"""

import datetime
import functools
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args, get_origin

import orjson
from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from kopfstand.model.codec.builtin import is_builtin, wire_names_of
from kopfstand.model.json import SCALARS, Json, rebase
from kopfstand.model.markers import ListMap

# "whole" sends defaults too, "stated" only what the author set, "status" is whole but hides secrets.
# "set" is stated, less defaults that were changed in place or came from a factory.
# "recorded" hides secrets too, and keeps each null, as a later release may read it with other defaults.
Mode = Literal["whole", "stated", "set", "status", "recorded"]

# On a built-in model that was read: the JSON that it came from, and what the model made of it.
EMBEDDED_SOURCE = "_kopfstand_embedded"

_SEQUENCES = (list, tuple)


class _Field(NamedTuple):
    name: str
    wire: str
    info: FieldInfo
    is_tag: bool
    is_list_map: bool


@functools.cache
def fields_of(cls: type[BaseModel]) -> tuple[_Field, ...]:
    """The fields of a model, with their wire names and what dumping needs to know of them."""
    return tuple(
        _Field(
            name,
            info.serialization_alias or name,
            info,
            is_tag=get_origin(info.annotation) is Literal and len(get_args(info.annotation)) == 1,
            is_list_map=any(isinstance(marker, ListMap) for marker in info.metadata),
        )
        for name, info in cls.model_fields.items()
    )


def is_stated(model: BaseModel, field: _Field) -> bool:
    """Whether the author set a field, or changed its default in place."""
    if field.name in model.model_fields_set:
        return True
    value = getattr(model, field.name, None)
    if value is field.info.default:
        return False
    return bool(value != field.info.get_default(call_default_factory=True, validated_data=vars(model)))


def dump(value: Any, mode: Mode = "whole") -> Any:
    """The JSON form of a pydantic model, a built-in model, or containers that hold them."""
    cls = type(value)
    if cls in SCALARS:
        return value
    if is_builtin(cls):
        return _dump_builtin(value, mode)
    if isinstance(value, _SEQUENCES):
        return [dump(item, mode) for item in value]
    if cls is dict:
        return _dump_mapping(value, mode)
    if isinstance(value, BaseModel):
        return _refine(value, value.model_dump(mode="json", by_alias=True, warnings=False), mode)
    if isinstance(value, Mapping):
        return _dump_mapping(value, mode)
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return value.astimezone(datetime.UTC).isoformat().replace("+00:00", "Z")
    return _refine(value, to_jsonable_python(value), mode)


def _dump_mapping(mapping: Mapping[Any, Any], mode: Mode) -> Json:
    return {key if type(key) is str else str(dump(key)): dump(item, mode) for key, item in mapping.items()}


def _dump_builtin(model: Any, mode: Mode) -> Any:
    values, dumped = model.__dict__, {}
    wires = wire_names_of(model.__class__)
    for key, value in values.items():
        if value is not None and key in wires:
            dumped[wires[key]] = value if type(value) in SCALARS else dump(value, mode)
    source = values.get(EMBEDDED_SOURCE)
    return rebase(orjson.loads(source[0]), orjson.loads(source[1]), dumped) if source else dumped


def _refine(value: Any, dumped: Any, mode: Mode) -> Any:
    """Walk a value beside pydantic's dump of it, and settle what pydantic cannot know."""
    if type(value) in SCALARS:
        return dumped
    if isinstance(value, RootModel):
        return _refine(value.root, dumped, mode)
    if isinstance(value, BaseModel) and isinstance(dumped, dict):
        if _dumps_subclasses(type(value)):
            dumped = value.model_dump(mode="json", by_alias=True, warnings=False)
        return _refine_model(value, dumped, mode)
    if isinstance(value, dict) and isinstance(dumped, dict) and len(value) == len(dumped):
        pairs = zip(value.values(), dumped.items(), strict=True)
        return {key: _refine(item, form, mode) for item, (key, form) in pairs}
    if isinstance(value, list | tuple | set | frozenset) and isinstance(dumped, list):
        if len(value) == len(dumped):
            dumped = [_refine(item, form, mode) for item, form in zip(value, dumped, strict=True)]
        # A set's order differs between processes, which would make every restart a write.
        return sorted(dumped, key=orjson.dumps) if isinstance(value, set | frozenset) else dumped
    if isinstance(value, SecretStr | SecretBytes | Secret) and mode not in ("status", "recorded"):
        return dump(value.get_secret_value())
    return dumped


@functools.cache
def _dumps_subclasses(cls: type) -> bool:
    return hasattr(cls, "__dumps_subclasses__")


def _refine_model(model: BaseModel, dumped: Json, mode: Mode) -> Json:
    values = vars(model)
    for field in fields_of(type(model)):
        if field.wire not in dumped:
            continue
        value = values.get(field.name)
        if (
            # Null is sent only where leaving it out would mean something else.
            (value is None and field.info.default is None and mode != "recorded")
            # An empty keyed list is stored unowned, and would outlive its omission.
            or (field.is_list_map and not value and mode == "status")
            or (mode == "stated" and not field.is_tag and not is_stated(model, field))
            or (mode == "set" and not field.is_tag and field.name not in model.model_fields_set)
        ):
            del dumped[field.wire]
        else:
            dumped[field.wire] = _refine(value, dumped[field.wire], mode)
    return dumped
