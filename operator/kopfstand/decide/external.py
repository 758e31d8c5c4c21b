"""The life of a resource outside Kubernetes, and the order of calls that neither leaks nor doubles it.

Three invariants hold at every instant, so the operator can be killed at any:

- Whatever may exist has an entry in the record. The entry is written before `create`, and is removed only
  after `find` has said that the resource is gone.
- After an attempt to create, "not found" is not believed for `settles_in`. An attempt whose end was never
  recorded may have lasted until now, so its time starts when a later pass notices it.
- An update is marked in the record before it is made. So one that was cut short is made again, even if the
  fields have since gone back to the recorded ones.
"""

import datetime
from enum import Enum, auto
from typing import Any

from kopfstand.decide.gate import Candidate
from kopfstand.declarations.operator import Handler
from kopfstand.model.json import serialised
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.names import digest
from kopfstand.status.record import ExternalEntry


class Life(Enum):
    """Where a resource stands, by its entry in the record. If several states fit, the first counts."""

    # `create` has begun, and its end was never recorded.
    CREATING = auto()
    # `delete` has returned. Like an object that is terminating, the resource cannot be called back.
    GOING = auto()
    # It may have been created so recently that `find` does not show it yet.
    SETTLING = auto()
    # `delete` has begun, and nobody knows whether that call arrived.
    DELETING = auto()
    # `update` has begun, and its end was never recorded.
    UPDATING = auto()
    # `find` has never answered, so nothing was found or made under these fields.
    UNREACHED = auto()
    # No call is under way, and `find` is believed.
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
    UPDATE = auto()
    DELETE = auto()
    # It is not as stated, and its class has no `update`.
    STALL = auto()


def doubt_of(entry: ExternalEntry, settles_in: float, now: datetime.datetime) -> float:
    """For how many more seconds "not found" is not believed."""
    return max(0, (entry.attempted - now).total_seconds() + settles_in) if entry.attempted else 0


def life_of(entry: ExternalEntry, settles_in: float, now: datetime.datetime) -> Life:
    """The state of an entry. Ask before `find`, which takes time."""
    fits = {
        Life.CREATING: entry.calling == "create",
        Life.GOING: entry.deletion == "accepted",
        Life.SETTLING: doubt_of(entry, settles_in, now) > 0,
        Life.DELETING: entry.deletion == "asked",
        Life.UPDATING: entry.calling == "update",
        Life.UNREACHED: entry.unreached,
    }
    return next((life for life, does_fit in fits.items() if does_fit), Life.AT_REST)


def entered(entry: ExternalEntry, life: Life, now: datetime.datetime) -> ExternalEntry:
    """An entry that has come to a state."""
    changes: dict[Life, dict[str, Any]] = {
        Life.CREATING: {"calling": "create", "attempted": now, "deletion": None, "unreached": False},
        # The one resource that an attempt could have made has shown, so there is no doubt left.
        Life.GOING: {"deletion": "accepted", "attempted": None, "failure": None},
        Life.SETTLING: {"calling": None, "attempted": now},
        Life.DELETING: {"deletion": entry.deletion or "asked", "unreached": False},
        Life.UPDATING: {"calling": "update"},
        Life.AT_REST: {"calling": None},
    }
    return entry.but(**changes[life])


def as_found(entry: ExternalEntry, may_update: bool) -> ExternalEntry:
    """The entry of a stated resource that `find` has found."""
    # One that is found without a record was made for fields that nobody knows, so it is due for an update.
    calling = "update" if entry.unreached and may_update else entry.calling
    return entry.but(deletion=None, failure=None, unreached=False, calling=calling)


def next_call(
    life: Life, goal: Goal, is_found: bool, differs: bool = False, has_update: bool = True
) -> NextCall:
    """The next call about a resource. `differs` says whether what was found is not as it is stated."""
    if not is_found:
        if life in (Life.CREATING, Life.SETTLING):
            return NextCall.WAIT
        return NextCall.NOTHING if goal is Goal.GONE else NextCall.CREATE
    if goal is Goal.GONE:
        return NextCall.DELETE
    if goal is Goal.EXISTING or not differs:
        return NextCall.NOTHING
    return NextCall.UPDATE if has_update else NextCall.STALL


def token_of(kind: Kind, owner: Key, entry: ExternalEntry) -> str:
    """What `ctx.token` is. Users' resources are tagged with it, so it is a stored format."""
    return "k" + digest(serialised([kind.resource, *owner, entry.type, entry.name]), 19)


def candidate_of_entry(entry: ExternalEntry, handler: Handler, is_stated: bool = False) -> Candidate:
    """What the gate needs to know of a resource."""
    declared, is_staying = handler.externals.get(entry.type), entry.deletion != "accepted"
    # One that is going has nothing left to protect, and one without a class cannot be deleted.
    return Candidate(
        "/".join(map(str, entry.identity)),
        str(entry),
        is_stated=is_stated,
        is_kept=(entry.keep or entry.doubtful) and is_staying,
        is_orphan=entry.orphan and is_staying,
        data="it is outside the cluster" if declared and declared.holds_data and is_staying else None,
    )
