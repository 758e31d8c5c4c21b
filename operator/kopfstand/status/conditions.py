"""Conditions: their limits, their timestamps and their order."""

import datetime
import re
from collections.abc import Iterable

from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.snapshot import conditions_in
from kopfstand.model.status import well_formed

READY, RECONCILING, STALLED = "Ready", "Reconciling", "Stalled"
FRAMEWORK_TYPES = (READY, RECONCILING, STALLED)
# An author may have a condition of this type too. Its reason tells ours apart.
PAUSED, PAUSE_REASON = "Paused", "ReconciliationPaused"
# Names what would have been deleted, and is kept until a person decides.
DELETION_HELD = "DeletionHeld"
NO_LONGER_STATED, NOT_RECREATED, NO_LONGER_SELECTED = "NoLongerStated", "NotRecreated", "NoLongerSelected"

# The limits of metav1.Condition.
STATUSES = ("True", "False", "Unknown")
REASON = re.compile("[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?")
TYPE = re.compile(r"([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
MAX_REASON, MAX_TYPE, MAX_MESSAGE = 1024, 316, 32768


def checked_reason(reason: str) -> str:
    """`reason`, or a `UsageError` if a condition cannot have it."""
    if not isinstance(reason, str) or len(reason) > MAX_REASON or not REASON.fullmatch(reason):
        raise UsageError(
            f"{reason!r:.80} is not a reason: use one CamelCase word, like 'SecretMissing', "
            "and put the sentence in the message"
        )
    return reason


def cut(text: str, limit: int = MAX_MESSAGE) -> str:
    """At most `limit` bytes, ending on a whole character."""
    if len(text) <= limit and text.isascii():
        return text
    return well_formed(text[:limit]).encode()[:limit].decode(errors="ignore")


def is_verdict(condition: Json) -> bool:
    """Whether a condition is one with which the framework says how a pass ended."""
    type = condition["type"]
    return type in FRAMEWORK_TYPES or (type, condition.get("reason")) == (PAUSED, PAUSE_REASON)


def is_paused(status: Json) -> bool:
    """Whether a status shows that the last pass ended with `Paused`."""
    return any(c["type"] == PAUSED and is_verdict(c) for c in conditions_in(status))


def checked_condition(condition: Json, any_reason: bool = False) -> Json:
    """A condition with every member present, since one left out would keep another manager's value.

    Raises `UsageError` if it breaks the usual rules. With `any_reason`, only the server judges its reason.
    """
    type_, status = condition.get("type"), condition.get("status")
    if not isinstance(type_, str) or len(type_) > MAX_TYPE or not TYPE.fullmatch(type_):
        raise UsageError(f"{type_!r:.80} is not a condition type: use one CamelCase word, like 'Available'")
    if isinstance(status, bool):
        status = str(status)
    if status not in STATUSES:
        raise UsageError(f"condition {type_} has status {status!r:.80}: use True, False or 'Unknown'")
    if "reason" in condition and not any_reason:
        checked_reason(condition["reason"])
    return {**condition, "status": status, "message": cut(str(condition.get("message", "")))}


def timestamp(moment: datetime.datetime) -> str:
    """A time in UTC, as Kubernetes writes it."""
    return f"{moment.isoformat()[:19]}Z"


def stamped(conditions: Iterable[Json], previous: list[Json], now: str) -> list[Json]:
    """Keep each time until the status flips, and the stored order: changing either is a write."""
    pending = {condition["type"]: condition for condition in conditions}
    result = []
    for before in previous:
        if condition := pending.pop(before["type"], None):
            is_unchanged = before.get("status") == condition.get("status")
            since = before.get("lastTransitionTime") if is_unchanged else None
            result.append({**condition, "lastTransitionTime": since or now})
    return result + [{"lastTransitionTime": now, **condition} for condition in pending.values()]


def is_our_hold(condition: Json) -> bool:
    """Whether a condition is our DeletionHeld, and not an author's own of that type."""
    reasons = NO_LONGER_STATED, NOT_RECREATED, NO_LONGER_SELECTED
    return condition["type"] == DELETION_HELD and condition.get("reason") in reasons
