"""Whether Kubernetes' own controllers and the pods still have work to do. Pure."""

from collections.abc import Collection, Sequence

from kopfstand.decide.pods import has_ended as has_pod_ended
from kopfstand.model.json import Json
from kopfstand.model.kinds import POD, WORKLOADS
from kopfstand.model.snapshot import conditions_in, controller_of
from kopfstand.testing.stand_ins import CLUSTER_FINALIZERS, has_ended

# How many seconds may pass without any change before we take it that nothing more will come. A Job's
# controller waits ten seconds before it tries again.
_FOR_A_PROGRAM, _FOR_A_CONTROLLER, _FOR_WHAT_IS_STUCK = 60.0, 12.0, 1.0
_STUCK = "CrashLoopBackOff", "CreateContainerError", "CreateContainerConfigError"
_NAMES = {kind.name for kind in WORKLOADS}


def patience_for(workloads: Sequence[Json]) -> float:
    """How long to wait for the next change among the workloads of some namespaces. 0 if they are at rest."""
    pods = [each for each in workloads if each["kind"] == POD.name]
    if any(_is_at_work(pod) for pod in pods):
        return _FOR_A_PROGRAM
    uids = {each["metadata"]["uid"] for each in workloads}
    if not any(_is_going(each, uids) or not _has_arrived(each) for each in workloads):
        return 0
    return _FOR_WHAT_IS_STUCK if any(map(_is_stuck, pods)) else _FOR_A_CONTROLLER


def _is_at_work(pod: Json) -> bool:
    if has_pod_ended(pod) or not pod["spec"].get("nodeName"):
        return False
    is_serving = pod["spec"]["restartPolicy"] == "Always" and _is_true(pod, "Ready")
    return "deletionTimestamp" in pod["metadata"] or not (is_serving or _is_stuck(pod))


def _is_stuck(pod: Json) -> bool:
    status = pod["status"]
    containers = *status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())
    is_unschedulable = any(
        each.get("reason") == "Unschedulable" and "unbound" not in each.get("message", "")
        for each in conditions_in(status)
    )
    return is_unschedulable or any(
        each["state"].get("waiting", {}).get("reason") in _STUCK for each in containers
    )


def _is_going(obj: Json, uids: Collection[str]) -> bool:
    metadata, controller = obj["metadata"], controller_of(obj["metadata"])
    if "deletionTimestamp" in metadata:
        # Any other finalizer waits for the operator.
        return all(name in CLUSTER_FINALIZERS for name in metadata.get("finalizers", ()))
    return bool(controller and controller.kind in _NAMES and controller.uid not in uids)


def _has_arrived(obj: Json) -> bool:
    spec, status = obj["spec"], obj.get("status", {})
    match obj["kind"]:
        case "Pod":
            return has_pod_ended(obj) or _is_true(obj, "Ready")
        case "PersistentVolumeClaim":
            return bool(status.get("phase") == "Bound")
        case "Job":
            return bool(has_ended(obj) or (spec.get("suspend") and not status.get("active")))
        case "DaemonSet":
            counts = {status.get(name, 0) for name in ("desiredNumberScheduled", "numberReady")}
        case _:
            counts = {spec["replicas"], *(status.get(name, 0) for name in ("replicas", "availableReplicas"))}
            is_rolled = obj["kind"] == "Deployment" or spec.get("updateStrategy", {}).get(
                "rollingUpdate"
            ) == {"partition": 0}
            counts |= {status.get("updatedReplicas", 0)} if is_rolled else set()
    return len(counts) == 1 and status.get("observedGeneration") == obj["metadata"]["generation"]


def _is_true(obj: Json, condition: str) -> bool:
    return any(
        each["type"] == condition and each["status"] == "True" for each in conditions_in(obj["status"])
    )
