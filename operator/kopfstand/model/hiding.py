"""Keeping the values of `SecretStr` fields, and of their relatives, out of what we store and show. Pure."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from kopfstand.model.json import SCALARS

HIDDEN = "**********"
_SECRETS = SecretStr, SecretBytes, Secret
_COLLECTIONS = list, tuple, set, frozenset


def secrets_in(value: Any) -> Iterator[str]:
    """The text of each secret in a value, at any depth of models and collections."""
    if type(value) in SCALARS:
        return
    if isinstance(value, _SECRETS):
        revealed = value.get_secret_value()
        yield revealed.decode(errors="replace") if isinstance(revealed, bytes) else str(revealed)
    elif isinstance(value, Mapping | BaseModel) or _is_dataclass(value):
        for item in _members(value).values():
            yield from secrets_in(item)
    elif isinstance(value, _COLLECTIONS):
        for item in value:
            yield from secrets_in(item)


def without_secrets(value: Any) -> Any:
    """A copy with a placeholder for each secret, which no serializer of the author's can then reveal."""
    if next(secrets_in(value), None) is None:
        return value
    if isinstance(value, _SECRETS):
        return SecretBytes(HIDDEN.encode()) if isinstance(value, SecretBytes) else SecretStr(HIDDEN)
    if isinstance(value, _COLLECTIONS):
        return [without_secrets(item) for item in value]
    members = {name: without_secrets(item) for name, item in _members(value).items()}
    return value.model_copy(update=members) if isinstance(value, BaseModel) else members


def scrubbed(text: str, secrets: Collection[str]) -> str:
    """Text in which each of the secrets, as it is and as `repr` would show it, is replaced."""
    forms = {form for secret in secrets if secret for form in (secret, repr(secret)[1:-1])}
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, HIDDEN)
    return text


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _members(value: Any) -> Mapping[Any, Any]:
    if _is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    # `dict` would take a model with a field called `keys` for a mapping.
    return value if isinstance(value, Mapping) else dict(iter(value))
