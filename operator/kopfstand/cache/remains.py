"""Finding out whether anything is left of what the record of an earlier owner lists."""

from collections.abc import AsyncIterator, Callable, Iterable

from kopfstand.client.scope import Scope
from kopfstand.model.data import prefix_of_claim
from kopfstand.model.json import Json
from kopfstand.model.kinds import CLAIM, Key, Kind
from kopfstand.status.record import Record


async def is_spent(
    record: Record, owner: Key, kinds: Iterable[Kind], listed: Callable[[Scope], AsyncIterator[Json]]
) -> bool:
    """Whether the server has none of a record's data. What we cannot look at counts as still there."""
    known = {kind.resource: kind for kind in kinds}
    if record.externals or record.clusters or record.strays:
        return False
    for entry in record.data:
        if entry.cluster or not (kind := known.get(entry.resource)):
            return False
        key = entry.key_beside(owner, kind)
        scope = Scope(kind, key.namespace, fields=f"metadata.name={key.name}", metadata_only=True)
        if [item async for item in listed(scope)]:
            return False
    for claims in record.claims:
        async for claim in listed(Scope(CLAIM, claims.namespace or owner.namespace, metadata_only=True)):
            if prefix_of_claim(claim["metadata"]["name"]) == claims.prefix:
                return False
    return True
