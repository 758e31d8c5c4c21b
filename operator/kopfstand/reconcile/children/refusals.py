"""What the server's refusal of a child means. Pure."""

import re

from kopfstand.client.errors import ApiError

_IMMUTABLE = re.compile(
    r"immutable|(may|can) ?not (be )?(change|modif|update)|updates to .* are forbidden|can not be less",
    re.IGNORECASE,
)
_BY_ADMISSION = re.compile("denied (the )?request")


def says_immutable(error: ApiError) -> bool:
    """Whether the server says that some field cannot change."""
    return bool(_IMMUTABLE.search(str(error)))


def is_about_the_change(error: ApiError) -> bool:
    """Whether a refusal of a valid object means that only a new object can be so.

    A CRD's rule may say that in any words. A policy or a webhook must say it in so many.
    """
    return says_immutable(error) or (
        bool(error.details.get("causes")) and not _BY_ADMISSION.search(str(error))
    )


def is_about_size(error: ApiError) -> bool:
    """Whether the object is too large. Others' data is never removed to make room for ours."""
    reasons = {cause.get("reason") for cause in error.details.get("causes", ())}
    return bool(reasons & {"FieldValueTooLong", "FieldValueTooMany"}) or error.code not in (400, 422)


def is_name_taken(error: ApiError) -> bool:
    """Whether a dry run of a create failed only on the name, ports or address of the present object."""
    causes = error.details.get("causes", ())
    return error.code == 409 or (
        bool(causes) and all("already allocated" in c.get("message", "") for c in causes)
    )


def is_namespace_terminating(error: ApiError) -> bool:
    """Whether a create failed because the namespace is being deleted."""
    return any(cause.get("reason") == "NamespaceTerminating" for cause in error.details.get("causes", ()))
