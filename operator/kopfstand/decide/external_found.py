"""What the record keeps of what an `External`'s methods return, and of its secret fields."""

import base64
import functools
import hmac
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

from kopfstand.decide.values import Codec
from kopfstand.declarations.external import External
from kopfstand.declarations.mentions import mentions
from kopfstand.model.errors import UsageError
from kopfstand.model.hiding import scrubbed, secrets_in
from kopfstand.model.json import serialised
from kopfstand.model.names import digest
from kopfstand.model.snapshot import Snapshot


@functools.cache
def uses_last(cls: type[External[Any]]) -> bool:
    """Whether a class reads `ctx.last`. What `find` gives may hold anything, so only then is it recorded."""
    return "last" in mentions(cls)


@functools.cache
def found_codec(cls: type[External[Any]]) -> Codec:
    """The codec for the `Found` of a class."""
    generic = (getattr(base, "__pydantic_generic_metadata__", {}) for base in cls.__mro__)
    found = next((each["args"][0] for each in generic if each.get("origin") is External), Any)
    return Codec(Any if isinstance(found, TypeVar) else found, f"what {cls.__name__} finds (for ctx.last)")


def noted_of(cls: type[External[Any]], found: Any, secrets: Collection[str]) -> dict[str, str | None]:
    """The members `found` and `last` of an entry.

    Raises `UsageError` if `last` is needed, and cannot be stored.
    """
    try:
        text = found_codec(cls).encode(found)
        if scrubbed(text, secrets) != text:
            raise UsageError(
                f"what {cls.__name__} finds cannot be recorded for ctx.last, as it quotes a secret"
            )
    except Exception:
        if uses_last(cls):
            raise
        return {"found": None, "last": None}
    tells_nothing = text in ("true", "false", "{}", "[]", '""')
    return {
        "found": None if tells_nothing else digest(text.encode(), 16),
        "last": text if uses_last(cls) else None,
    }


def secrets_mark(external: External[Any], sources: Sequence[Snapshot], key: bytes) -> str | None:
    """What changes with the secret fields, and lets no reader of the record check a guess at them.

    For values that are in the Secrets among `sources`, it is made from the versions of those. For any other
    it is keyed with a `key` that only this process has, so after a restart such a value counts as changed.
    """
    marks = []
    for value in secrets_in(external):
        encoded = base64.b64encode(value.encode(errors="replace")).decode()
        places = (
            f"{source.uid}/{source.version}/{name}"
            for source in sources
            for name, text in (source.parse().get("data") or {}).items()
            if text == encoded
        )
        marks.append(next(places, None) or hmac.digest(key, encoded.encode(), "sha256").hex())
    return digest(serialised(marks), 16) if marks else None
