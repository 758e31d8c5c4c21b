"""Reading as much as can be read of an object that fails its model."""

import contextlib
import functools
from typing import Any

import orjson
from pydantic import BaseModel, TypeAdapter

from kopfstand.model.codec.dump import fields_of
from kopfstand.model.json import Json
from kopfstand.model.resource import model_of


@functools.cache
def _adapter(cls: type[BaseModel], name: str) -> TypeAdapter[Any]:
    # In a tuple, because pydantic refuses a config for a type that has its own.
    annotation = cls.model_fields[name].annotation
    return TypeAdapter(tuple[annotation], config=cls.model_config)  # type: ignore[valid-type]


def salvage(cls: type[BaseModel], data: Json) -> BaseModel:
    """An instance whose validators did not run. Missing fields are None, and unreadable ones stay JSON."""
    values = {}
    for field in fields_of(cls):
        if field.wire in data:
            value = values[field.name] = data[field.wire]
            nested = model_of(cls, field.name)
            with contextlib.suppress(BaseException):
                values[field.name] = _adapter(cls, field.name).validate_json(orjson.dumps([value]))[0]
            if nested and isinstance(values[field.name], dict):
                values[field.name] = salvage(nested, value)
    missing = {f.name: None for f in fields_of(cls) if f.name not in values and f.info.is_required()}
    return cls.model_construct(set(values), **values, **missing)
