"""What the server's refusal of a child means."""

import re

from kopfstand.client.errors import ApiError, is_by_admission
from kopfstand.client.redaction import without_value

_IMMUTABLE = re.compile(
    r"immutable|(may|can) ?not (be )?(change|modif|update)|updates to .* are forbidden|self ?== ?oldSelf",
    re.IGNORECASE,
)


def says_immutable(error: ApiError) -> bool:
    """Whether the server itself says that some field cannot change.

    A policy or a webhook may use the same words, but what it forbids today it may allow tomorrow. The
    object's name and the refused values are not looked at, since they can hold any word.
    """
    causes = [without_value(cause.get("message", "")) for cause in error.details.get("causes", ())]
    return not is_by_admission(error) and any(map(_IMMUTABLE.search, causes))


def is_about_size(error: ApiError) -> bool:
    """Whether the object is too large. Others' data is never removed to make room for ours."""
    reasons = {cause.get("reason") for cause in error.details.get("causes", ())}
    return bool(reasons & {"FieldValueTooLong", "FieldValueTooMany"}) or error.code not in (400, 422)


def is_name_taken(error: ApiError) -> bool:
    """Whether a dry run of a create failed only on the name, ports or address of the present object."""
    causes = error.details.get("causes", ())
    is_allocated = bool(causes) and all("already allocated" in cause.get("message", "") for cause in causes)
    return error.code == 409 or is_allocated


def is_namespace_terminating(error: ApiError) -> bool:
    """Whether a create failed because the namespace is being deleted."""
    return any(cause.get("reason") == "NamespaceTerminating" for cause in error.details.get("causes", ()))
