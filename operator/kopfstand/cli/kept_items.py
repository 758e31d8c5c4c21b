"""What `kopfstand kept` makes of the objects that it has found. Pure."""

import datetime
import shlex
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from kopfstand.decide.external import token_of
from kopfstand.decide.holdings import data_entry
from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.parent import cluster_called
from kopfstand.model.data import claim_prefixes, data_in, prefix_of_claim
from kopfstand.model.json import Json
from kopfstand.model.kinds import CLAIM, CONFIG_MAP, STATEFUL_SET, Key, Kind, key_of
from kopfstand.model.placement import is_copy, placement_of
from kopfstand.status.record import Record, UnreadableRecord
from kopfstand.status.record_copy import Copy

_OF_THE_ORIGINAL = "leave it, as it comes from a backup whose original may still use it"


class Kept(NamedTuple):
    """One piece of data. It is `held` if its owner exists, and `removal` says how to be rid of it."""

    owner: str
    held: bool
    what: str
    removal: str


def is_unowned_data(kind: Kind, child: Json) -> bool:
    """Whether one of our children holds data, and has no reference by which it would go."""
    metadata, marks = child["metadata"], Marks.of(child)
    is_staying = not metadata.get("ownerReferences") and "deletionTimestamp" not in metadata
    return bool(is_staying and marks.owner and not is_copy(metadata) and data_in(kind, child, marks.data))


def kept_among(
    children: Sequence[tuple[Kind, Json]],
    copies: Sequence[Copy],
    living: Collection[str],
    claims: Sequence[Json],
    namespace: str,
    stateful_sets: Sequence[Json],
    now: datetime.datetime,
) -> list[Kept]:
    """All that is kept for the owners in a namespace, or in all.

    `living` has the names of those that exist.
    """
    found: dict[tuple[str, str], Kept] = {}
    # The owner of each child that a record lists as held, with the identity of its entry.
    held: set[tuple[str, Hashable]] = set()
    by_prefix = defaultdict(list)
    for claim in (each for each in claims if "deletionTimestamp" not in each["metadata"]):
        by_prefix[key_of(claim).namespace, prefix_of_claim(key_of(claim).name)].append(key_of(claim))

    def add(owner: str, what: str, removal: str) -> None:
        found[owner, what] = Kept(_spelled(owner), owner in living, what, removal)

    records: list[tuple[Copy, Record]] = []
    for copy in (each for each in copies if each.owner.count("/") == 2):
        try:
            records.append((copy, copy.record().without_old_strays(now)))
        except UnreadableRecord as error:
            if namespace in ("", copy.owner.split("/")[1]):
                add(copy.owner, f"Something unknown, as {error}", "first find out what it lists")
    users = _users_of_claims(records, living, stateful_sets)
    for copy, record in records:
        if namespace not in ("", home := copy.owner.split("/")[1]):
            continue
        held |= {(copy.owner, each.identity) for each in record.data if each.held}
        is_living, last = copy.owner in living, ""
        if not is_living:
            # The copies are the only way back to whatever else they list.
            commands = (_deletion(CONFIG_MAP, each.key) for each, _ in records if each.owner == copy.owner)
            last = f". Only once nothing else is listed for this owner, run {' and '.join(commands)}"
        for what, is_doubtful in _outside(record, copy.owner, is_living):
            add(copy.owner, what, (_OF_THE_ORIGINAL if is_doubtful else "delete it by hand") + last)
        for entry in () if is_living else record.claims:
            user = users.get(place := (entry.namespace or home, entry.prefix))
            for key in by_prefix[place]:
                add(
                    copy.owner,
                    CLAIM.describe(key),
                    f"do not, as {user} uses it" if user else _deletion(CLAIM, key),
                )
    for kind, child in children:
        key, placement = key_of(child), placement_of(child["metadata"])
        owner = placement.owner if placement else f"/{key.namespace}/"
        if namespace in ("", key.namespace, owner.split("/")[1]) and not (placement and placement.hub):
            identity = data_entry(kind, key, Key(*owner.split("/")[1:])).identity
            if owner not in living or (owner, identity) in held:
                add(owner, kind.describe(key), _deletion(kind, key))
            for name in filter(None, (Marks.of(child).held_keys or "").split(",")):
                add(owner, f"The key {name} of {kind.describe(key)}", "remove that key with kubectl edit")
    return sorted(found.values())


def _users_of_claims(
    records: Sequence[tuple[Copy, Record]], living: Collection[str], stateful_sets: Sequence[Json]
) -> dict[tuple[str, str], str]:
    """By the namespace and the prefix of claims, the StatefulSet or the living owner that has them."""
    owners = {
        (entry.namespace or copy.owner.split("/")[1], entry.prefix): _spelled(copy.owner)
        for copy, record in records
        if copy.owner in living
        for entry in record.claims
    }
    return owners | {
        (key_of(each).namespace, prefix): STATEFUL_SET.describe(key_of(each))
        for each in stateful_sets
        for prefix in claim_prefixes(each)
    }


def _outside(record: Record, owner: str, is_living: bool) -> Iterator[tuple[str, bool]]:
    """What a record lists outside the cluster, and whether the original of a restored owner may have it."""
    resource, *key = owner.split("/")
    kind = Kind(resource.partition(".")[2], "", "", resource.partition(".")[0], True)
    for entry in record.externals:
        if not is_living or entry.held or entry.superseded:
            token = token_of(kind, Key(*key), entry)
            yield f"{entry}, outside the cluster, with the token {token}", entry.restored
    for stray in record.strays:
        yield (
            f"Perhaps {stray.what}, which was asked for with the token {stray.token} and has never shown",
            False,
        )
    for child in record.data:
        if child.cluster and (child.held or not is_living):
            yield f"{child} in {cluster_called(child.cluster)}", False
    if is_living:
        return
    data = {(each.cluster, each.resource, each.name) for each in record.data}
    for cluster in record.clusters:
        for other in cluster.children:
            if (cluster.secret.name, other.kind.resource, other.key.name) not in data:
                yield f"{other} in {cluster_called(cluster.secret.name)}", False


def _spelled(owner: str) -> str:
    resource, namespace, name = owner.split("/")
    spelled = f"{resource}/{name}" if resource else "an object under an earlier release"
    return f"{spelled} in {namespace}" if namespace else spelled


def _deletion(kind: Kind, key: Key) -> str:
    words = ["kubectl", "delete", kind.resource, key.name]
    if key.namespace:
        words += ["-n", key.namespace]
    return shlex.join(words)
