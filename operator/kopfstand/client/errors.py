"""What can go wrong with a request, as types."""

import re
from typing import Any, NamedTuple

import orjson

from kopfstand.model.json import Json


class LoginError(Exception):
    """There are no usable credentials. The text says which kubeconfig or plugin is at fault."""


class ApiError(Exception):
    """A request failed. This is the base of all the errors that come from the API server.

    Attributes:
        code: The HTTP status, which is 0 if nothing answered.
        details: The `details` of the server's answer.
        retry_after: How many seconds the server asked us to wait, if it did.
        permanent: Whether sending the request again unchanged cannot help.
    """

    permanent = False
    # Whether the text has been cleared of the refused object's values, and so may be shown in a status.
    _is_redacted = False
    # Whether the text has nothing at all of the server's answer.
    _is_withheld = False
    # Whether a policy or a webhook refused, where the text no longer shows that.
    _is_by_admission = False

    def __init__(
        self, message: str, *, code: int = 0, details: Json | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.details = details or {}
        self.retry_after = retry_after


class Unavailable(ApiError):
    """The server could not be reached, did not answer in time, or answered with 429 or 5xx."""


class TooMuch(Unavailable):
    """A server that a tenant has chosen sends more than we take from it."""


class EvictionRefused(ApiError):
    """A PodDisruptionBudget does not allow the pod to go now. It may later."""


class Forbidden(ApiError):
    """The server refused our credentials (401) or their rights (403). Either may be put right."""


class NotFound(ApiError):
    """The object does not exist. This error is permanent."""

    permanent = True


class NoSuchKind(ApiError):
    """The server does not serve the kind. Its CRD may yet be installed."""


class NoSuchSubresource(ApiError):
    """The kind does not have the subresource that was asked for. This error is permanent."""

    permanent = True


class Conflict(ApiError):
    """The object has changed since it was read. Read it again, and then repeat the write."""


class AlreadyExists(ApiError):
    """An object of that name exists already. This error is permanent."""

    permanent = True


class ContestedField(NamedTuple):
    """A field that an unforced apply could not take, and the manager that holds it."""

    field: str
    manager: str


class FieldConflict(ApiError):
    """An apply without `force` would change fields that other managers own. This error is permanent."""

    permanent = True

    @property
    def conflicts(self) -> list[ContestedField]:
        """The contested fields. Each has a `field` and the `manager` that owns it."""
        # The manager is only in the text.
        return [
            ContestedField(cause["field"], re.sub(r"\\(.)", r"\1", match[1]))
            for cause in self.details.get("causes", ())
            if (match := re.search(r'conflict with "((?:[^"\\]|\\.)*)"', cause["message"]))
        ]


class Invalid(ApiError):
    """The body breaks the schema or is too large, so the server will never take it. This error is permanent.

    It is also raised where the server reports such a body with a 500.
    """

    permanent = True


class Expired(ApiError):
    """The server no longer has the history to continue a list or a watch, so it must be started again."""


# Permanent refusals that arrive as a 500.
_PERMANENT = re.compile(
    "failed to create typed patch object|request is too large|trying to send message larger than max"
    "|failed to convert new object|the spec replicas field|request to convert CR to an invalid"
)
_DENIED_BY_RBAC = re.compile(r'User ".*" cannot \w+ resource')
_DENIED_BY_ADMISSION = re.compile("denied (the )?request")
_BY_CODE: dict[int, type[ApiError]] = {401: Forbidden, 403: Forbidden, 408: Unavailable, 410: Expired}


def error_for(code: int, body: bytes, retry_after: str | None = None) -> ApiError:
    """The typed error for a response. Proxies and unknown routes answer in plain text."""
    try:
        status: Any = orjson.loads(body)
    except orjson.JSONDecodeError:
        status = None
    if not isinstance(status, dict) or status.get("kind") != "Status":
        status = {"message": f"HTTP {code}: {' '.join(body[:200].decode(errors='replace').split())}"}
    message, details = status.get("message", f"HTTP {code}"), status.get("details") or {}
    causes = {cause.get("reason") for cause in details.get("causes", ())}
    cls: type[ApiError]
    if code == 404:
        cls = NotFound if details.get("name") else NoSuchKind
    elif code == 409 and status.get("reason") == "AlreadyExists":
        cls = AlreadyExists
    elif code == 409:
        cls = FieldConflict if "FieldManagerConflict" in causes else Conflict
    elif "ResourceVersionTooLarge" in causes:
        cls = Expired
    elif "DisruptionBudget" in causes:
        cls = EvictionRefused
    elif code == 429 or code >= 500:
        cls = Invalid if code != 429 and _PERMANENT.search(message) else Unavailable
    else:
        cls = _BY_CODE.get(code, Invalid)
    delay = details.get("retryAfterSeconds")
    if retry_after and retry_after.isdecimal():
        delay = float(retry_after)
    return cls(message, code=code, details=details, retry_after=delay)


def is_outage(error: BaseException | None) -> bool:
    """Whether the server was out of reach or overloaded. A 500 is about one request, such as its webhook."""
    return isinstance(error, Unavailable) and error.code != 500


def is_by_admission(error: ApiError) -> bool:
    """Whether a policy or a webhook refused the request, and not the server's own validation."""
    return error._is_by_admission or bool(_DENIED_BY_ADMISSION.search(str(error)))


def lacks_rights(error: BaseException | None) -> bool:
    """Whether our credentials or RBAC were refused. A quota or a policy answers with a 403 too."""
    return isinstance(error, Forbidden) and (error.code == 401 or bool(_DENIED_BY_RBAC.search(str(error))))
