"""What Kubernetes leaves undone for a StatefulSet: growing its claims, and replacing a stuck pod."""

from kopfstand.children.deletions import Deletions
from kopfstand.children.objects.pods import pods_of
from kopfstand.children.objects.site import Site
from kopfstand.children.objects.stored import StoredChild
from kopfstand.client.errors import Forbidden, Invalid
from kopfstand.client.scope import Scope
from kopfstand.decide.gate import Candidate, Motive
from kopfstand.decide.objects.intent import Child
from kopfstand.decide.objects.workloads import SIZE, is_larger, template_sizes
from kopfstand.decide.pods import may_be_stuck, ordinal_of, stuck_pod
from kopfstand.decide.problems import Trouble
from kopfstand.model.data import prefix_of_claim
from kopfstand.model.json import Json
from kopfstand.model.kinds import CLAIM, POD, key_of
from kopfstand.model.selector import selector_of
from kopfstand.model.shape import value_at, with_value
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.result import ChildChange
from kopfstand.pass_state.status import RECHECK

_LOOK_AGAIN, _MOST_REMEMBERED = 2.0, 100


async def look_after(site: Site, child: Child, stored: Snapshot) -> None:
    """Grow the claims of a StatefulSet that has been applied, and replace a pod of it that is stuck."""
    memory, version = site.scene.memory, (stored.uid, stored.version, child.digest)
    if version in memory.sound_sets or stored.deleting or site.scene.owner.seen.deleting:
        return
    live = stored.parse()
    try:
        is_sound = all([await _grow_claims(site, child, live), await _replace_stuck_pod(site, live)])
    except Forbidden:
        # The rights in another cluster are not generated, so they are needed only for a template that grew.
        if not site.name or template_sizes(child.body) != template_sizes(live):
            raise
        is_sound = True
    if is_sound:
        others = (each for each in site.scene.memory.sound_sets if each[0] != stored.uid)
        site.scene.memory = site.scene.memory._replace(sound_sets=(*others, version)[-_MOST_REMEMBERED:])
    else:
        is_refused = any(each.trouble is Trouble.STALLED for each in site.scene.journal.problems)
        site.scene.journal.run_after(RECHECK if is_refused else _LOOK_AGAIN)


async def _grow_claims(site: Site, child: Child, live: Json) -> bool:
    """Return whether each claim has the size of its template, or has yet to be used."""
    if not (sizes := template_sizes(child.body)):
        return True
    journal, is_done = site.scene.journal, True
    in_use = (value_at(live, ("spec", "ordinals", "start")) or 0) + live["spec"].get("replicas", 1)
    labels = selector_of(value_at(live, ("spec", "selector", "matchLabels"))).text
    with site.guard():
        claims = [each async for each in site.effects.list(Scope(CLAIM, child.key.namespace, labels))]
    for claim in claims:
        key, status = key_of(claim), claim.get("status") or {}
        size = sizes.get(prefix_of_claim(key.name) or "")
        if not size or "deletionTimestamp" in claim["metadata"]:
            continue
        subject, is_used = site.parent.describe(CLAIM, key), ordinal_of(claim) < in_use
        is_short = is_larger(size, value_at(claim, SIZE))
        if is_short and status.get("phase") == "Bound":
            if refusal := await _grow(site, claim, size):
                message = f"{subject} cannot grow to {size}: {refusal}"
                journal.not_ready("ClaimNotGrown", message, stalled=True)
                is_done = False
                continue
            journal.announce("ClaimGrown", f"Asked for {size} in {subject}.")
        # A file system grows only while it is mounted.
        if is_used and (is_short or is_larger(size, value_at(status, ("capacity", "storage")))):
            journal.not_ready("ClaimGrowing", f"{subject} has not grown to {size} yet.")
            is_done = False
    return is_done


async def _grow(site: Site, claim: Json, size: object) -> str | None:
    """Return the server's refusal, if there is one."""
    # With the version, a larger size that someone else has just asked for is not cut back.
    patch = with_value({"metadata": {"resourceVersion": claim["metadata"]["resourceVersion"]}}, SIZE, size)
    try:
        after = await site.effects.write("merge", CLAIM, key_of(claim), patch)
    except (Forbidden, Invalid) as error:
        return str(error)
    change = ChildChange(CLAIM, key_of(claim), Snapshot(claim), Snapshot(after), cluster=site.name)
    site.scene.journal.note_child(change)
    return None


async def _replace_stuck_pod(site: Site, live: Json) -> bool:
    """Return whether no pod can be stuck."""
    if not may_be_stuck(live):
        return True
    with site.guard():
        pods = await pods_of(site.effects, live)
    if pod := stuck_pod(live, pods):
        stored = StoredChild.of(site, POD, pod)
        candidate = Candidate(stored.candidate.uid, stored.candidate.name)
        await Deletions(site.scene, Motive.REPLACE).delete([stored._replace(candidate=candidate)])
    return False
