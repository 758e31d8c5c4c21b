"""What the record says of the data that an owner has in clusters, and when that counts as lost."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from kopfstand.decide.marks import Marks, annotation_of
from kopfstand.decide.objects.generated import generated_keys, keys_of
from kopfstand.decide.objects.intent import Child
from kopfstand.model.data import GENERATED, NO_DATA, claim_prefixes, data_in
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import SECRET, STATEFUL_SET, Key, Kind
from kopfstand.model.names import LAST_APPLIED, RETRY_ANNOTATION, digest
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.outcome import Stalled
from kopfstand.status.record import ClaimsEntry, DataEntry, Record

DATA_LOST = "DataLost"
# Stands for the retry annotation while there is none.
_NO_RETRY = "none"


class Holding(NamedTuple):
    """A child as a pass last saw it. The owner's own cluster is ""."""

    kind: Kind
    child: Snapshot
    cluster: str = ""
    is_stated: bool = False


def data_entry(kind: Kind, key: Key, owner: Key, cluster: str = "") -> DataEntry:
    """The bare entry of a child."""
    namespace = "" if key.namespace == owner.namespace else key.namespace
    return DataEntry(resource=kind.resource, name=key.name, namespace=namespace, cluster=cluster)


def with_holdings(
    record: Record, holdings: Iterable[Holding], owner: Key, held: Collection[str] | None
) -> Record:
    """A record that lists these children if they hold data.

    `held` has the uids of those whose deletion is held. It is None if the pass has ended too early to know.
    """
    data = {each.identity: each for each in record.data}
    claims = {each.identity: each for each in record.claims}
    for kind, child, cluster, is_stated in holdings:
        live, entry = child.parse(), data_entry(kind, child.key, owner, cluster)
        before, marks = data.get(entry.identity), Marks.of(live)
        if not data_in(kind, live, marks.data or NO_DATA):
            data.pop(entry.identity, None)
        elif not child.deleting:
            keys = generated_keys(kind, live)
            is_held = bool(before and before.held and not is_stated) if held is None else child.uid in held
            if held is None and before and (missing := set(before.keys) - keys_of(live).keys()):
                # The pass has not come to these keys, so they stay listed.
                entry, keys = entry.but(lost=before.lost), sorted({*keys, *missing})
            data[entry.identity] = entry.but(
                generated=marks.data == GENERATED,
                keys=tuple(keys),
                held=is_held,
                goes=bool(child.placement and child.placement.goes),
                by=marks.reconciler or "",
            )
        if not cluster:
            for namespace, prefix in claims_named_by(live, child.key, owner):
                claims.setdefault((namespace, prefix), ClaimsEntry(prefix=prefix, namespace=namespace))
    return record.but(
        data=tuple(data[each] for each in sorted(data)), claims=tuple(claims[each] for each in sorted(claims))
    )


def claims_named_by(stateful_set: Json, key: Key, owner: Key) -> list[tuple[str, str]]:
    """The identities of the entries for the claims of a StatefulSet. Any other object has none."""
    namespace = "" if key.namespace == owner.namespace else key.namespace
    return [(namespace, prefix) for prefix in claim_prefixes(stateful_set)]


def with_claim_options(record: Record, orphans: Mapping[tuple[str, str], bool | None]) -> Record:
    """A record whose claims share the fate of the StatefulSets that were stated. `orphans` is by identity."""
    claims = (
        each.but(orphan=orphans[each.identity] is True, goes=orphans[each.identity] is False, copied=False)
        if each.identity in orphans
        else each
        for each in record.claims
    )
    return record.but(claims=tuple(claims))


def with_unstated_claims(
    record: Record, unstated: Collection[tuple[str, str]], ended: Collection[tuple[str, str]]
) -> Record:
    """A record without the claims that have `ended`. Like other data, `unstated` ones lose `orphan=False`."""
    claims = (each for each in record.claims if each.identity not in ended)
    return record.but(
        claims=tuple(each.but(goes=False) if each.identity in unstated else each for each in claims)
    )


def what_is_missing(entry: DataEntry, child: Child, live: Json | None) -> str | None:
    """What a stated child has lost, as the words that go before its name, like "the key a of ".

    They are empty if the whole child has gone. This is None if it has all its data.
    """
    if not live or "deletionTimestamp" in live["metadata"]:
        return ""
    lost = set(entry.keys).intersection(generated_keys(child.kind, child.body)) - keys_of(live).keys()
    return f"the key {', '.join(sorted(lost))} of " if lost else None


def is_all_there_is(entry: DataEntry, record: Record) -> bool:
    """Whether an entry is a generated Secret that has nothing to protect, so that another will do."""
    others = len(record.data) > 1 or record.claims or any(each.data for each in record.externals)
    # The claims of a StatefulSet in another cluster are not recorded.
    others = others or any(
        each.kind == STATEFUL_SET for cluster in record.clusters for each in cluster.children
    )
    return entry.generated and entry.resource == SECRET.resource and not others


def retry_of(owner: Snapshot) -> str | None:
    """A digest of the retry annotation, if the owner has it."""
    value = annotation_of(owner, RETRY_ANNOTATION)
    return None if value is None else digest(value.encode())


def noticed(owner: Snapshot) -> str:
    """What `lost` becomes when a loss is first seen. Only a later retry annotation is about that loss."""
    return retry_of(owner) or _NO_RETRY


def is_given_up(lost: str | None, owner: Snapshot) -> bool:
    """Whether a person has asked to go on without something, since its loss was noticed."""
    return lost is not None and retry_of(owner) not in (None, lost)


def data_lost(names: Sequence[str]) -> Stalled:
    """The verdict on an owner whose data has vanished."""
    return Stalled(
        DATA_LOST,
        f"Data has vanished, or is being deleted: {', '.join(names)}. Nothing empty is made in its place. "
        f"Bring it back, or give the annotation {RETRY_ANNOTATION} a new value to go on without it.",
    )


def wishes_of(owner: Snapshot) -> str:
    """A digest of all in an owner from which a handler could decide whether its data goes with it."""
    obj = owner.parse()
    annotations = {
        name: text for name, text in obj["metadata"].get("annotations", {}).items() if name != LAST_APPLIED
    }
    content = {name: value for name, value in obj.items() if name not in ("metadata", "status")}
    return digest(serialised([content, owner.labels, annotations], sort_keys=True), 16)
