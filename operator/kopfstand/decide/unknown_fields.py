"""The fields of an object that this release's model does not know, as after a rollback."""

import functools
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from kopfstand.model.base import Model


def unknown_fields(loaded: Any, stored: Any, path: str) -> Iterator[str]:
    """The paths that are in the stored value, and that loading it has ignored."""
    if isinstance(loaded, BaseModel) and isinstance(stored, dict):
        cls: type = type(loaded)
        if (names := _names_of(cls)) is None:
            return
        for wire, value in stored.items():
            if not (name := names.get(wire)):
                yield f"{path}.{wire}"
            elif isinstance(value, dict | list):
                yield from unknown_fields(getattr(loaded, name), value, f"{path}.{wire}")
    elif isinstance(loaded, list) and isinstance(stored, list):
        for item, stored_item in zip(loaded, stored, strict=False):
            yield from unknown_fields(item, stored_item, f"{path}[]")


@functools.cache
def _names_of(cls: type[BaseModel]) -> dict[str, str] | None:
    """None for a model that takes any field, or whose own validator may have read more than it keeps."""
    has_validator = bool(cls.__pydantic_decorators__.model_validators)
    if cls is Model or cls.model_config.get("extra") == "allow" or has_validator:
        return None
    return {
        field.serialization_alias or field.alias or name: name for name, field in cls.model_fields.items()
    }
