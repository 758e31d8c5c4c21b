"""Stand-ins for the controllers that a control plane without pods lacks."""

import contextlib

from kopfstand.client.api import Api
from kopfstand.client.errors import Conflict, NotFound
from kopfstand.model.fields import within
from kopfstand.model.json import Json
from kopfstand.model.kinds import JOB, WORKLOADS, Kind, key_of
from kopfstand.model.names import UNRECORDED_ANNOTATION
from kopfstand.model.snapshot import conditions_in

_MANAGER = "kopfstand-stand-in"
CLUSTER_FINALIZERS = (
    "orphan",
    "foregroundDeletion",
    "batch.kubernetes.io/job-tracking",
    "kubernetes.io/pvc-protection",
    "kubernetes.io/pv-protection",
)


async def make_ready(api: Api, kind: Kind, obj: Json) -> bool:
    """Write the status that a workload has once all is well. Return whether that changed anything."""
    if kind not in WORKLOADS or obj["metadata"].get("deletionTimestamp"):
        return False
    # The Job of a step is suspended only for the moment that it takes to record it.
    if obj["spec"].get("suspend") and UNRECORDED_ANNOTATION not in obj["metadata"].get("annotations", {}):
        return False
    if kind == JOB and has_ended(obj):
        return False
    status = _ready_status(kind.name, obj)
    # The server leaves out a count of zero.
    if within(status, dict.fromkeys(status, 0) | obj.get("status", {})):
        return False
    with contextlib.suppress(NotFound):
        after = await api.write(
            "merge", kind, key_of(obj), {"status": status}, subresource="status", manager=_MANAGER
        )
        return bool(after["metadata"]["resourceVersion"] != obj["metadata"]["resourceVersion"])
    return False


def has_ended(job: Json) -> bool:
    """Whether a Job has completed or failed."""
    ends = (c for c in conditions_in(job.get("status")) if c["type"] in ("Complete", "Failed"))
    return any(condition.get("status") == "True" for condition in ends)


async def make_fail(api: Api, kind: Kind, obj: Json) -> None:
    """Write the status that a Job or a Deployment has once it has failed for good."""
    if kind == JOB:
        why = {"status": "True", "reason": "BackoffLimitExceeded", "message": "It was made to fail."}
        conditions = [{"type": type_, **why} for type_ in ("FailureTarget", "Failed")]
        status = {"startTime": obj["metadata"]["creationTimestamp"], "failed": 1, "conditions": conditions}
    else:
        conditions = [{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]
        status = {"observedGeneration": obj["metadata"]["generation"], "conditions": conditions}
    await api.write("merge", kind, key_of(obj), {"status": status}, subresource="status", manager=_MANAGER)


async def finish_deleting(api: Api, kind: Kind, obj: Json) -> bool:
    """Remove the finalizers that the cluster's own controllers would. Return whether there were any."""
    metadata = obj["metadata"]
    left = [name for name in metadata.get("finalizers", ()) if name not in CLUSTER_FINALIZERS]
    if not metadata.get("deletionTimestamp") or left == metadata.get("finalizers", []):
        return False
    with contextlib.suppress(NotFound, Conflict):
        patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": left}}
        await api.write("merge", kind, key_of(obj), patch, manager=_MANAGER)
    return True


def _ready_status(kind: str, obj: Json) -> Json:
    spec, created = obj["spec"], obj["metadata"]["creationTimestamp"]
    count, seen = spec.get("replicas", 1), {"observedGeneration": obj["metadata"].get("generation")}
    replicas = seen | dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), count)

    def true(*types: str, **more: str) -> list[Json]:
        return [{"type": type_, "status": "True", **more} for type_ in types]

    match kind:
        case "Deployment":
            conditions = true("Available") + true("Progressing", reason="NewReplicaSetAvailable")
            return replicas | {"updatedReplicas": count, "conditions": conditions}
        case "StatefulSet":
            revisions = dict.fromkeys(("currentRevision", "updateRevision"), "stand-in")
            return replicas | revisions | {"updatedReplicas": count, "currentReplicas": count}
        case "ReplicaSet":
            return replicas | {"fullyLabeledReplicas": count}
        case "DaemonSet":
            scheduled = {f"{which}NumberScheduled": 1 for which in ("desired", "current", "updated")}
            return seen | scheduled | {"numberAvailable": 1, "numberReady": 1}
        case "Job":
            done = {"startTime": created, "completionTime": created, "succeeded": spec.get("completions", 1)}
            return done | {"conditions": true("SuccessCriteriaMet", "Complete")}
        case "Pod" if spec.get("restartPolicy") == "Always":
            return {"phase": "Running", "conditions": true("Ready")}
        case "Pod":
            return {"phase": "Succeeded"}
    return {"phase": "Bound", "accessModes": spec["accessModes"], "capacity": spec["resources"]["requests"]}
