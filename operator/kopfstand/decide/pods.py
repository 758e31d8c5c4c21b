"""Which pods are still running for something that should have ended, and which one holds up a rollout."""

import datetime
from collections.abc import Iterable, Sequence

from kopfstand.model.json import Json
from kopfstand.model.kinds import DAEMON_SET, DEPLOYMENT, POD, REPLICA_SET, STATEFUL_SET, key_of
from kopfstand.model.shape import value_at
from kopfstand.model.snapshot import conditions_in, controller_of

# The kinds whose pods a step waits for.
POD_MAKERS = frozenset(kind.resource for kind in (DEPLOYMENT, STATEFUL_SET, DAEMON_SET, REPLICA_SET))
REVISION_LABEL = "controller-revision-hash"
_STARTING = None, "ContainerCreating", "PodInitializing"


def has_ended(pod: Json) -> bool:
    """Whether a pod's node has reported that all its programs have ended."""
    return value_at(pod, ("status", "phase")) in ("Succeeded", "Failed")


def is_pod_ready(pod: Json) -> bool:
    """Whether a pod is ready, and is not being deleted."""
    conditions = conditions_in(pod.get("status") or {})
    is_ready = any((each["type"], each.get("status")) == ("Ready", "True") for each in conditions)
    return is_ready and "deletionTimestamp" not in pod["metadata"]


def is_pod_of(workload: Json, pod: Json) -> bool:
    """Whether a pod that a workload's selector matches is that workload's, and not, say, a Job's."""
    if not (controller := controller_of(pod["metadata"])):
        return False
    kind, name = controller.kind, controller.name
    if kind == REPLICA_SET.name and workload["kind"] == DEPLOYMENT.name:
        kind, name = DEPLOYMENT.name, name.rpartition("-")[0]
    return (kind, name) == (workload["kind"], workload["metadata"]["name"])


def lingering(workload: Json, pods: Iterable[Json]) -> list[Json]:
    """The pods of a workload that it no longer wants, and that may still be running."""
    is_stopped = value_at(workload, ("spec", "replicas")) == 0
    return [
        pod for pod in pods if not has_ended(pod) and (is_stopped or "deletionTimestamp" in pod["metadata"])
    ]


def still_running(pods: Iterable[Json]) -> str | None:
    """What a wait for these pods says, or None if all have ended."""
    running = [key_of(pod) for pod in pods if not has_ended(pod)]
    # A StatefulSet ends its first pod last, so this name seldom changes.
    return f"{POD.describe(min(running))} has not ended yet" if running else None


def time_to_recover(workload: Json, since: datetime.datetime, now: datetime.datetime) -> float:
    """For how many more seconds a Deployment's missed deadline is not held against a step that began `since`.

    Its controller reports a new generation before it drops the condition about the last one.
    """
    conditions = conditions_in(workload.get("status") or {})
    missed = next((each for each in conditions if each.get("reason") == "ProgressDeadlineExceeded"), {})
    if workload["kind"] != DEPLOYMENT.name or not missed.get("lastUpdateTime"):
        return 0
    if datetime.datetime.fromisoformat(missed["lastUpdateTime"]) > since:
        return 0
    return float(workload["spec"].get("progressDeadlineSeconds", 0)) - (now - since).total_seconds()


def may_be_stuck(stateful_set: Json) -> bool:
    """Whether a StatefulSet that rolls by itself has both unready pods and outdated ones."""
    status = stateful_set.get("status") or {}
    return (
        value_at(stateful_set, ("spec", "updateStrategy", "type")) != "OnDelete"
        and status.get("observedGeneration") == stateful_set["metadata"].get("generation")
        and bool(status.get("updateRevision"))
        and status.get("replicas", 0) > max(status.get("updatedReplicas", 0), status.get("readyReplicas", 0))
    )


def stuck_pod(stateful_set: Json, pods: Sequence[Json]) -> Json | None:
    """An unready pod of a superseded revision, for which Kubernetes would wait for ever.

    One of the revision that has worked may only be recovering, so it must be failing to start.
    """
    status = stateful_set["status"]
    partition = value_at(stateful_set, ("spec", "updateStrategy", "rollingUpdate", "partition")) or 0
    if any("deletionTimestamp" in pod["metadata"] for pod in pods):
        return None
    for pod in pods:
        revision = pod["metadata"].get("labels", {}).get(REVISION_LABEL)
        if (
            revision not in (None, status["updateRevision"])
            and ordinal_of(pod) >= partition
            and not is_pod_ready(pod)
            and (revision != status.get("currentRevision") or _cannot_start(pod))
        ):
            return pod
    return None


def is_held_back(stateful_set: Json, ordinal: int, pods: Iterable[Json]) -> bool:
    """Whether a StatefulSet makes the pod of this number only once an unready one has recovered."""
    is_ordered = stateful_set["spec"].get("podManagementPolicy") != "Parallel"
    return is_ordered and any(ordinal_of(pod) < ordinal and not is_pod_ready(pod) for pod in pods)


def ordinal_of(obj: Json) -> int:
    """The number at the end of the name of a StatefulSet's pod or claim."""
    return int(obj["metadata"]["name"].rpartition("-")[2])


def _cannot_start(pod: Json) -> bool:
    status = pod.get("status") or {}
    containers = *status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())
    is_unschedulable = any(each.get("reason") == "Unschedulable" for each in conditions_in(status))
    return is_unschedulable or any(
        value_at(each, ("state", "waiting", "reason")) not in _STARTING or each.get("restartCount", 0) > 1
        for each in containers
    )
