"""The fields of an `External` as the record holds them, by which it is found once it is no longer stated."""

from collections.abc import Iterator
from typing import Any

import orjson
from pydantic import BaseModel, ValidationError

from kopfstand.declarations.external import External
from kopfstand.model.codec.dump import dump
from kopfstand.model.codec.salvage import salvage
from kopfstand.model.errors import UsageError
from kopfstand.model.hiding import is_secret, without_secrets
from kopfstand.model.json import serialised
from kopfstand.status.record import MAX_VALUE, ExternalEntry


def recorded_fields(external: External[Any]) -> str:
    """The fields as the record holds them. Raises `UsageError` if it cannot."""
    try:
        text = serialised(dump(without_secrets(external), "status"), sort_keys=True)
    except (ValueError, TypeError):
        raise UsageError(
            f"the fields of {type(external).__name__} cannot be recorded, as one has no form as JSON: get "
            "clients and the like from ctx.use"
        ) from None
    if len(text) > MAX_VALUE:
        raise UsageError(
            f"the fields of {type(external).__name__} have {len(text)} bytes, and the limit is {MAX_VALUE}"
        )
    return text.decode()


def as_recorded(cls: type[External[Any]], entry: ExternalEntry) -> External[Any]:
    """The `External` that an entry stands for. It must be deletable even if its class has changed since."""
    try:
        return cls.model_validate_json(entry.fields)
    except ValidationError:
        recovered: Any = salvage(cls, orjson.loads(entry.fields))
        return recovered  # type: ignore[no-any-return]


def require_recoverable(external: External[Any], entry: ExternalEntry) -> None:
    """Raise `UsageError` unless the entry gives the same fields back.

    `find` would look for something else.
    """
    if path := next(_lost(external, as_recorded(type(external), entry), type(external).__name__), None):
        raise UsageError(
            f"{path} does not come back from the record as it is stated, so the resource could not be found "
            "to be deleted. A validator must leave its own result as it is, a field cannot have exclude= or "
            "an alias for reading only, and a nested model must be of the declared class."
        )


def _lost(stated: Any, back: Any, path: str) -> Iterator[str]:
    if is_secret(stated):
        return
    if isinstance(stated, BaseModel) and isinstance(back, BaseModel):
        if type(stated) is not type(back):
            yield path
        for name, value in stated:
            yield from _lost(value, getattr(back, name, None), f"{path}.{name}")
    elif isinstance(stated, list | tuple) and isinstance(back, list | tuple) and len(stated) == len(back):
        for pair in zip(stated, back, strict=True):
            yield from _lost(*pair, path)
    elif stated != back and _as_json(stated) != _as_json(back):
        yield path


def _as_json(value: Any) -> Any:
    try:
        return dump(without_secrets(value), "status")
    except (ValueError, TypeError):
        return value  # It was left out of the record, or `fields_of` would have refused it.
