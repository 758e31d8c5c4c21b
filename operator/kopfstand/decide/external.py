"""The life of a resource outside Kubernetes, and the order of calls that neither leaks nor doubles it.

These hold at every instant, so the operator can be killed at any:

- Whatever may exist is in the record. Its entry is written before `create`, with a token that belongs to this
  one making. It goes only after `find` has said that the resource is gone, or as a stray that stays listed.
- After an attempt to create, "not found" is not believed for `settles_in`. An attempt whose end was never
  recorded may have lasted until now, so its time starts when a later pass notices it. Another attempt has the
  same token.
- Once `create` has returned, "not found" means "late" until `find` has seen the resource, and then it means
  "gone".
- An update is marked in the record before it is made. So one that was cut short is made again, even if the
  fields have since gone back to the recorded ones.
"""

import datetime
from enum import Enum, auto
from typing import Any

from kopfstand.decide.gate import ONLY_IN_THE_COPY, Candidate
from kopfstand.model.json import serialised
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.names import ORIGINAL_GONE_ANNOTATION, digest
from kopfstand.status.record import ExternalEntry, Record, Stray

_RESTORED = (
    f"the original of this restored object may still use it, until {ORIGINAL_GONE_ANNOTATION}=true says "
    "otherwise"
)


class Life(Enum):
    """Where a resource stands, by its entry in the record. If several states fit, the first counts."""

    # `create` has begun, and its end was never recorded.
    CREATING = auto()
    # `delete` has returned. Like an object that is terminating, the resource cannot be called back.
    GOING = auto()
    # `create` has returned, and `find` has not yet seen what it has made.
    LATE = auto()
    # It may have been created so recently that `find` does not show it yet, or not each time.
    SETTLING = auto()
    # No attempt is known to have made it.
    UNMADE = auto()
    # `delete` has begun, and nobody knows whether that call arrived.
    DELETING = auto()
    # `update` has begun, and its end was never recorded.
    UPDATING = auto()
    # It has been seen, and no call is under way.
    AT_REST = auto()


class Goal(Enum):
    """What a pass wants of a resource."""

    AS_STATED = auto()
    # It is stated with `update="never"`.
    EXISTING = auto()
    GONE = auto()


class NextCall(Enum):
    """What to do once `find` has answered."""

    NOTHING = auto()
    WAIT = auto()
    CREATE = auto()
    # It has existed and is gone. Data is then lost, and anything else is made anew.
    REPLACE = auto()
    UPDATE = auto()
    DELETE = auto()
    # It is not as stated, and its class has no `update`.
    STALL = auto()


def doubt_of(entry: ExternalEntry, settles_in: float, now: datetime.datetime) -> float:
    """For how many more seconds "not found" is to be expected."""
    return max(0, (entry.attempted - now).total_seconds() + settles_in) if entry.attempted else 0


def life_of(entry: ExternalEntry, settles_in: float, now: datetime.datetime) -> Life:
    """The state of an entry. Ask before `find`, which takes time."""
    fits = {
        Life.CREATING: entry.calling == "create",
        Life.GOING: entry.deletion == "accepted",
        Life.LATE: entry.making == "returned",
        Life.SETTLING: doubt_of(entry, settles_in, now) > 0 and not entry.deletion,
        Life.UNMADE: entry.making == "asked",
        Life.DELETING: entry.deletion == "asked",
        Life.UPDATING: entry.calling == "update",
    }
    return next((life for life, does_fit in fits.items() if does_fit), Life.AT_REST)


def entered(entry: ExternalEntry, life: Life, now: datetime.datetime) -> ExternalEntry:
    """An entry that has come to a state."""
    changes: dict[Life, dict[str, Any]] = {
        Life.CREATING: {
            "calling": "create",
            "making": "asked",
            "attempted": now,
            "repeated": bool(entry.unanswered),
        },
        Life.GOING: {
            "deletion": "accepted",
            "attempted": entry.attempted if entry.deletion == "accepted" else now,
            "failure": None,
        },
        Life.LATE: {"calling": None, "making": "returned", "attempted": now, "failure": None},
        Life.SETTLING: {"calling": None, "attempted": now, "unanswered": now},
        Life.DELETING: {"deletion": entry.deletion or "asked", "making": None},
        Life.UPDATING: {"calling": "update"},
        Life.AT_REST: {"calling": None},
    }
    return entry.but(**changes[life])


def as_seen(entry: ExternalEntry) -> ExternalEntry:
    """The entry of a stated resource that `find` has found."""
    # After one attempt, this is what that has made. After several, another may yet show.
    unanswered = entry.unanswered if entry.repeated else None
    return entry.but(deletion=None, failure=None, making=None, lost=None, unanswered=unanswered)


def next_call(
    life: Life, goal: Goal, is_found: bool, differs: bool = False, has_update: bool = True
) -> NextCall:
    """The next call about a resource. `differs` says whether what was found is not as it is stated."""
    if not is_found:
        if life in (Life.CREATING, Life.SETTLING, Life.LATE):
            return NextCall.WAIT
        if goal is Goal.GONE:
            return NextCall.NOTHING
        return NextCall.REPLACE if life in (Life.AT_REST, Life.UPDATING) else NextCall.CREATE
    if goal is Goal.GONE:
        return NextCall.DELETE
    if goal is Goal.EXISTING or not differs:
        return NextCall.NOTHING
    return NextCall.UPDATE if has_update else NextCall.STALL


def token_of(kind: Kind, owner: Key, entry: ExternalEntry) -> str:
    """What `ctx.token` is. Users' resources are tagged with it, so it is a stored format.

    It is derived from the owner's name, so that no salt can make it another owner's.
    """
    parts = [kind.resource, *owner, entry.type, entry.name]
    if entry.salt:
        parts.append(entry.salt)
    return "k" + digest(serialised(parts), 19)


def without_entry(record: Record, entry: ExternalEntry, token: str) -> Record:
    """A record without a resource that `find` does not show. What may exist all the same stays listed."""
    record = record.without_external(entry)
    if entry.making != "returned" and not entry.unanswered:
        return record
    stray = Stray(
        what=f"{entry.type} {entry.name}".strip(),
        token=token,
        unanswered=None if entry.making == "returned" else entry.unanswered,
    )
    return record.but(strays=(*record.strays, stray))


def set_aside(record: Record, stated: ExternalEntry) -> list[ExternalEntry]:
    """The earlier resources of the same class and name."""
    return [each for each in record.externals if each.superseded and each.identity[:2] == stated.identity[:2]]


def twins_of(record: Record, stated: ExternalEntry) -> list[ExternalEntry]:
    """Those of the earlier resources that may be the stated one under other fields."""
    return [each for each in set_aside(record, stated) if each.keep and each.salt == stated.salt]


def with_set_aside(record: Record, entry: ExternalEntry) -> Record:
    """A record in which a resource has made room for another of its class and name."""
    number = max((each.superseded for each in set_aside(record, entry)), default=0) + 1
    return record.without_external(entry).with_externals(entry.but(superseded=number, lost=None))


def candidate_of_entry(entry: ExternalEntry, holds_data: bool, is_stated: bool = False) -> Candidate:
    """What the gate needs to know of a resource."""
    # One that is going has nothing left to protect.
    if entry.deletion == "accepted":
        return Candidate(entry.uid, str(entry), is_stated=is_stated)
    doubt = _RESTORED if entry.restored else None
    return Candidate(
        entry.uid,
        str(entry),
        is_stated=is_stated,
        is_kept=entry.keep or entry.orphan,
        is_orphan=entry.orphan,
        goes=entry.goes,
        doubt=ONLY_IN_THE_COPY if entry.copied else doubt,
        data="it holds data outside the cluster" if holds_data else None,
    )
