"""Dividing objects into shards, and shards among replicas. Pure.

Replicas of different releases work side by side during a rollout, so neither rule may ever change.
"""

import re
from collections.abc import Sequence

_FNV_OFFSET, _FNV_PRIME, _64_BITS = 0xCBF29CE484222325, 0x100000001B3, 2**64 - 1


def fnv1a(data: bytes) -> int:
    """The 64-bit FNV-1a hash."""
    value = _FNV_OFFSET
    for byte in data:
        value = ((value ^ byte) * _FNV_PRIME) & _64_BITS
    return value


def shard_of(uid: str, shards: int) -> int:
    """The shard of an object: which of so many equal ranges holds the hash of its uid, counted from 0."""
    return (fnv1a(uid.encode()) * shards) >> 64


def fair_share(member: str, members: Sequence[str], shards: int) -> int:
    """How many shards a replica should hold.

    `members` are in order of joining, and the first get one more.
    """
    if member not in members:
        return 0
    each, left_over = divmod(shards, len(members))
    return each + 1 if members.index(member) < left_over else each


def group_holder(shards: int) -> str:
    """The `holderIdentity` under which the replicas of a sharded install hold its main Lease together."""
    return f"the replicas of {shards} shards"


def shards_of_holder(holder: str) -> int | None:
    """The number of shards that a `group_holder` names, or None for any other holder."""
    match = re.fullmatch(r"the replicas of (\d{1,3}) shards", holder)
    return int(match[1]) if match else None


def shard_lease_name(main: str, shard: int) -> str:
    """The name of a shard's Lease. `main` is that of the install's main Lease."""
    return f"{main}-shard-{shard}"


def claim_text(member: str, grace: int) -> str:
    """The annotation of a claim whose work ends at most `grace` seconds after its holder's membership."""
    return f"{member} {grace}"


def grace_of_claim(annotation: str, holder: str) -> int | None:
    """The seconds in a `claim_text`. None if `holder` did not write it."""
    match = re.fullmatch(r"(.+) (\d{1,9})", annotation)
    return int(match[2]) if match and match[1] == holder else None
