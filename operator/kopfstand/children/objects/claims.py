"""The volume claims that an owner's StatefulSets have made. They are data, though they are no children."""

import functools
from collections.abc import Sequence

from kopfstand.children.objects.site import Site
from kopfstand.children.objects.stored import StoredChild
from kopfstand.client.scope import Scope
from kopfstand.decide.gate import ONLY_IN_THE_COPY, Candidate
from kopfstand.decide.holdings import claims_named_by
from kopfstand.decide.marks import Marks, reconciler_of
from kopfstand.model.data import claim_prefixes, prefix_of_claim
from kopfstand.model.json import Json
from kopfstand.model.kinds import CLAIM, STATEFUL_SET, key_of
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.scene import Scene
from kopfstand.status.record import ClaimsEntry, UnreadableRecord, record_of


async def claims_of(scene: Scene, entries: Sequence[ClaimsEntry]) -> dict[ClaimsEntry, list[Json]]:
    """The claims that the server has for each entry, but for those that are being deleted."""
    found, own = {entry: list[Json]() for entry in entries}, scene.owner.seen.key.namespace
    for namespace in {entry.namespace for entry in entries}:
        by_prefix = {entry.prefix: entry for entry in entries if entry.namespace == namespace}
        async for claim in scene.effects.list(Scope(CLAIM, namespace or own)):
            entry = by_prefix.get(prefix_of_claim(claim["metadata"]["name"]) or "")
            if entry and "deletionTimestamp" not in claim["metadata"]:
                found[entry].append(claim)
    return found


async def unstated_claims(site: Site) -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
    """The recorded claims whose StatefulSet is not stated, and those of which nothing at all is left."""
    scene, entries = site.scene, site.scene.recorder.current.claims
    if not entries or STATEFUL_SET not in scene.handler.owns:
        return set(), set()
    existing, stated = set[tuple[str, str]](), set[tuple[str, str]]()
    for _, child in site.children(STATEFUL_SET):
        existing.update(named := claims_named_by(child.parse(), child.key, scene.owner.seen.key))
        if child.uid in scene.journal.stated_uids or not scene.siblings.is_ours(reconciler_of(child)):
            stated.update(named)
    remaining = await claims_of(scene, [each for each in entries if each.identity not in existing])
    ended = {each.identity for each, claims in remaining.items() if not claims}
    return {each.identity for each in entries} - stated, ended


async def outliving_claims(site: Site) -> list[StoredChild]:
    """The recorded claims as the gate sees them, but for those that are some owner's children."""
    residents = []
    for entry, claims in (await claims_of(site.scene, site.scene.recorder.current.claims)).items():
        doubt = ONLY_IN_THE_COPY if entry.copied else None
        if claims and not doubt and (other := await _other_user_of(site, entry)):
            doubt = f"{other} may use it too"
        judge = functools.partial(_candidate_under, entry, doubt)
        for claim in claims:
            if not Marks.of(claim).owner:
                stored = StoredChild.of(site, CLAIM, claim)
                residents.append(stored._replace(candidate=judge(stored), judge=judge))
    return residents


async def _other_user_of(site: Site, entry: ClaimsEntry) -> str | None:
    """Another's StatefulSet whose claims have these names, or another owner that has recorded them."""
    scene, own = site.scene, site.scene.owner.seen
    namespace = entry.namespace or own.key.namespace
    if STATEFUL_SET in scene.handler.owns:
        async for live in scene.effects.list(Scope(STATEFUL_SET, namespace)):
            if entry.prefix in claim_prefixes(live) and Marks.of(live).owner != own.uid:
                return STATEFUL_SET.describe(key_of(live))
    for kind, store in scene.cache.handled.items():
        for other in store.objects.values():
            if other.uid != own.uid and _has_recorded(other, namespace, entry.prefix):
                return kind.describe(other.key)
    return None


def _has_recorded(owner: Snapshot, namespace: str, prefix: str) -> bool:
    try:
        entries = record_of(owner).claims if prefix.encode() in owner.body else ()
    except UnreadableRecord:
        return True
    return any(
        (each.namespace or owner.key.namespace, each.prefix) == (namespace, prefix) for each in entries
    )


def _candidate_under(entry: ClaimsEntry, doubt: str | None, claim: StoredChild) -> Candidate:
    """Only the record says whose such a claim is, unless it has become someone's child."""
    if Marks.of(claim.snapshot.parse()).owner:
        return claim.candidate
    return Candidate(
        claim.candidate.uid,
        claim.candidate.name,
        data=claim.candidate.data,
        goes=entry.goes,
        is_orphan=entry.orphan,
        doubt=doubt,
        is_beside=True,
    )
