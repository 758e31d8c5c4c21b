"""Secrets as the server stores them."""

import base64

from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json


def fold_string_data(secret: Json) -> None:
    """Move a Secret's `stringData` into its `data`, as the server does."""
    text = secret.pop("stringData", None) or {}
    if not all(isinstance(value, str) for value in text.values()):
        name = (secret.get("metadata") or {}).get("name", "")
        raise UsageError(f"the stringData of Secret {name} must hold only strings")
    if encoded := {key: base64.b64encode(value.encode()).decode() for key, value in text.items()}:
        secret["data"] = {**(secret.get("data") or {}), **encoded}
