"""What an owner takes over from an earlier one of its name, and how far that is trusted.

Only the operator can write the status, so a record that comes back with it is true, though the original may
still be alive in another cluster. A copy may also be forged. So what comes from a copy is marked, and until a
pass has confirmed it, the gate deletes none of it. Its tokens are derived from the new owner's own name, and
so cannot be those of another.
"""

import orjson

from kopfstand.decide.external import with_set_aside
from kopfstand.decide.marks import annotation_of
from kopfstand.declarations.operator import Handler
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import JOB
from kopfstand.model.names import ORIGINAL_GONE_ANNOTATION
from kopfstand.model.shape import value_at
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.conditions import cut
from kopfstand.status.record import Record, WorkflowEntry, blank_record

_RESTORED_BY_VELERO = "velero.io/restore-name"


def inherited(earlier: Record, owner: Snapshot, handler: Handler, is_copy: bool, is_left: bool) -> Record:
    """The record with which an owner goes on.

    `is_left` says that the earlier one has ended in this cluster.
    """
    blank = blank_record(owner).but(workflows=earlier.workflows, vouched=earlier.vouched)
    if is_copy:
        blank = blank.but(workflows=tuple(_within_reach(each, handler) for each in earlier.workflows))
    data = [each.but(lost=None) for each in earlier.data]
    claims = [each.but(copied=each.copied or is_copy) for each in earlier.claims]
    if earlier.owner != blank.owner:
        # Its data is as far as the original's was, but all that is elsewhere remains the original's.
        is_namesake = earlier.owner.rpartition("/")[2] == owner.key.name
        return blank.but(
            data=tuple(each for each in data if is_namesake and not (each.namespace or each.cluster)),
            claims=tuple(each for each in claims if is_namesake and not each.namespace),
        )
    externals = (
        each.but(
            copied=each.copied or is_copy, restored=each.restored or not is_left, deletion=None, lost=None
        )
        for each in earlier.externals
    )
    # A kubeconfig is only ever read beside its owner.
    clusters = (each for each in earlier.clusters if owner.key.namespace in ("", each.secret.namespace))
    return blank.but(
        data=tuple(data),
        claims=tuple(claims),
        externals=tuple(externals),
        clusters=tuple(clusters),
        strays=earlier.strays,
    )


def with_what_was_left(record: Record, left: Record) -> Record:
    """An inherited record with all that another lists. A backup can be older than its original's end."""
    for entry in left.externals:
        if not any(
            (each.type, each.name, each.salt) == (entry.type, entry.name, entry.salt)
            for each in record.externals
        ):
            is_taken = any(each.identity == entry.identity for each in record.externals)
            added = with_set_aside(record, entry).externals[-1] if is_taken else entry
            record = record.with_externals(added)
    for cluster in left.clusters:
        record = record.with_children(cluster, (*record.children_in(cluster), *cluster.children))
    data = {each.identity: each for each in (*left.data, *record.data)}
    claims = {each.identity: each for each in (*left.claims, *record.claims)}
    strays = dict.fromkeys((*record.strays, *left.strays))
    return record.but(data=tuple(data.values()), claims=tuple(claims.values()), strays=tuple(strays))


def _within_reach(workflow: WorkflowEntry, handler: Handler) -> WorkflowEntry:
    """A workflow whose steps name no Job in a namespace in which the handler could not have made one."""
    if not workflow.run or JOB in handler.placed_kinds or not handler.kind.namespaced:
        return workflow
    return workflow.but(
        run=workflow.run.but(steps=tuple(step.but(job_namespace=None) for step in workflow.run.steps))
    )


def vouched_for(record: Record, owner: Snapshot) -> Record:
    """A record after a person has said that the original is gone. The original's own word does not count.

    So every record says whether its owner has the annotation, from before it lists the first resource.
    """
    is_said = annotation_of(owner, ORIGINAL_GONE_ANNOTATION) == "true"
    if is_said and not record.vouched:
        record = record.but(externals=tuple(each.but(restored=False) for each in record.externals))
    return record.but(vouched=is_said)


def says_restored(owner: Snapshot) -> bool:
    """Whether a backup tool has labelled an object as its work."""
    return _RESTORED_BY_VELERO in (owner.labels or ())


def came_with_finalizer(live: Json, finalizer: str, manager: str) -> bool:
    """Whether an object was created with our finalizer, as one from an export or a backup is."""
    metadata, path = live["metadata"], ("fieldsV1", "f:metadata", "f:finalizers", f'v:"{finalizer}"')
    return finalizer in metadata.get("finalizers", ()) and not any(
        entry.get("manager") == manager
        and entry.get("time", "") >= metadata["creationTimestamp"]
        and value_at(entry, path) is not None
        for entry in metadata.get("managedFields", ())
    )


def as_reached(text: str) -> tuple[WorkflowEntry, ...]:
    """The workflows that the annotation `kopfstand.dev/reached` names. Raises `ValueError`."""
    if not isinstance(inputs := orjson.loads(text), dict):
        raise ValueError("it is no JSON object")
    return tuple(
        WorkflowEntry(name=name, reached=serialised(value, sort_keys=True).decode())
        for name, value in inputs.items()
    )


def restored_condition(record: Record) -> Json | None:
    """The condition of an owner whose resources outside the cluster may still be the original's."""
    if not (names := [str(each) for each in record.externals if each.restored]):
        return None
    again = "It was there in the backup, so remove it first. " if record.vouched else ""
    message = (
        "This object comes from a backup, so it deletes nothing that the original may still use. Once that "
        f"is gone for good, say so with the annotation {ORIGINAL_GONE_ANNOTATION}=true. {again}This "
        f"concerns: {', '.join(names)}."
    )
    return {"type": "Restored", "status": "True", "reason": "OriginalMayExist", "message": cut(message, 2000)}
