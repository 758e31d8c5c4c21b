"""What `kopfstand kept` makes of the objects that it has found. Pure."""

import datetime
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kopfstand.decide.external import token_of
from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.parent import cluster_called
from kopfstand.model.data import data_in, prefix_of_claim
from kopfstand.model.json import Json
from kopfstand.model.kinds import CLAIM, CONFIG_MAP, Key, Kind, key_of
from kopfstand.model.placement import is_copy, placement_of
from kopfstand.status.record import Record, UnreadableRecord
from kopfstand.status.record_copy import Copy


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
    now: datetime.datetime,
) -> list[Kept]:
    """All that is kept for the owners in a namespace, or in all.

    `living` has the names of those that exist.
    """
    found: dict[tuple[str, str], Kept] = {}
    # The owner, the resource and the name of each child that a record lists as held.
    held: set[tuple[str, str, str]] = set()
    by_prefix = defaultdict(list)
    for claim in (each for each in claims if "deletionTimestamp" not in each["metadata"]):
        by_prefix[key_of(claim).namespace, prefix_of_claim(key_of(claim).name)].append(key_of(claim))

    def add(owner: str, what: str, removal: str) -> None:
        earlier = found.get((owner, what))
        # The same resource may be listed in two copies, and then both have to be deleted after it.
        if earlier and ", and then " in removal:
            removal = f"{earlier.removal}, and {removal.partition(', and then ')[2]}"
        found[owner, what] = Kept(_spelled(owner), owner in living, what, removal)

    for copy in copies:
        if copy.owner.count("/") != 2 or namespace not in ("", copy.owner.split("/")[1]):
            continue
        try:
            record, is_living = copy.record().without_old_strays(now), copy.owner in living
        except UnreadableRecord as error:
            add(copy.owner, f"Something unknown, as {error}", _deletion(CONFIG_MAP, copy.key))
            continue
        held |= {(copy.owner, each.resource, each.name) for each in record.data if each.held}
        by_hand = "delete it by hand"
        if not is_living:
            by_hand += f", and then {_deletion(CONFIG_MAP, copy.key)}"
        for what in _outside(record, copy.owner, is_living):
            add(copy.owner, what, by_hand)
        for entry in () if is_living else record.claims:
            for key in by_prefix[entry.namespace or copy.owner.split("/")[1], entry.prefix]:
                add(copy.owner, CLAIM.describe(key), _deletion(CLAIM, key))
    for kind, child in children:
        key, placement = key_of(child), placement_of(child["metadata"])
        owner = placement.owner if placement else f"/{key.namespace}/"
        if namespace in ("", key.namespace, owner.split("/")[1]) and not (placement and placement.hub):
            if owner not in living or (owner, kind.resource, key.name) in held:
                add(owner, kind.describe(key), _deletion(kind, key))
            for name in filter(None, (Marks.of(child).held_keys or "").split(",")):
                add(owner, f"The key {name} of {kind.describe(key)}", "remove that key with kubectl edit")
    return sorted(found.values())


def _outside(record: Record, owner: str, is_living: bool) -> Iterator[str]:
    resource, *key = owner.split("/")
    kind = Kind(resource.partition(".")[2], "", "", resource.partition(".")[0], True)
    for entry in record.externals:
        if not is_living or entry.held or entry.superseded:
            yield f"{entry}, outside the cluster, with the token {token_of(kind, Key(*key), entry)}"
    for stray in record.strays:
        yield f"Perhaps {stray.what}, which was asked for with the token {stray.token} and has never shown"
    for child in record.data:
        if child.cluster and (child.held or not is_living):
            yield f"{child} in {cluster_called(child.cluster)}"
    if is_living:
        return
    data = {(each.cluster, each.resource, each.name) for each in record.data}
    for cluster in record.clusters:
        for other in cluster.children:
            if (cluster.secret.name, other.kind.resource, other.key.name) not in data:
                yield f"{other} in {cluster_called(cluster.secret.name)}"


def _spelled(owner: str) -> str:
    resource, namespace, name = owner.split("/")
    spelled = f"{resource}/{name}" if resource else "an object under an earlier release"
    return f"{spelled} in {namespace}" if namespace else spelled


def _deletion(kind: Kind, key: Key) -> str:
    words = ["kubectl", "delete", kind.resource, key.name]
    if key.namespace:
        words += ["-n", key.namespace]
    return shlex.join(words)
