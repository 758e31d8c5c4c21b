"""Whether an object has reached what its spec asks for, by the rules of kstatus. Pure.

kstatus is the library with which Helm, Flux and kpt wait for objects. These rules follow its own, but
are stricter where kstatus is satisfied too soon: a Job must have completed, a Pod must not have failed, a
claim must have its size, a controller must have reported at all, and a Ready condition must be about the
present generation.
"""

import datetime
import math
from collections.abc import Callable, Container
from typing import NamedTuple

from kopfstand.model.json import Json, as_object
from kopfstand.model.names import RECORD_FIELD
from kopfstand.model.quantity import quantity_of
from kopfstand.model.shape import value_at
from kopfstand.model.snapshot import conditions_in

# An unschedulable Pod counts as failed from this age on.
SCHEDULING_WINDOW = datetime.timedelta(seconds=15)
# The value of progressDeadlineSeconds that turns a Deployment's Progressing condition off.
_NO_DEADLINE = 2**31 - 1


class Unready(NamedTuple):
    """Why an object is not ready. If it has `failed`, waiting alone will not help."""

    why: str
    failed: bool = False
    # The verdict changes after this many seconds even if the object does not.
    changes_in: float | None = None


class _View(NamedTuple):
    metadata: Json
    spec: Json
    status: Json
    conditions: dict[str, Json]
    now: datetime.datetime

    def holds(self, type: str, status: str = "True") -> bool:
        return self.conditions.get(type, {}).get("status") == status

    def says(self, type: str) -> str:
        condition = self.conditions[type]
        return (
            ": ".join(str(condition[member]) for member in ("reason", "message") if condition.get(member))
            or f"{type} is {condition.get('status')}"
        )

    def short_of(self, wanted: int, **words: str) -> Unready | None:
        """The first of some counts in the status that is below `wanted`. Each keyword names one."""
        for field, word in words.items():
            if (count := self.status.get(field, 0)) < wanted:
                return Unready(f"{count} of {wanted} replicas {word}")
        return None

    @property
    def replicas(self) -> int:
        return int(self.spec.get("replicas", 1))

    def surplus(self) -> Unready | None:
        extra = self.status.get("replicas", 0) - self.replicas
        return Unready(f"{extra} old replicas have yet to end") if extra > 0 else None


def unreadiness(
    obj: Json, now: datetime.datetime, with_status: Container[tuple[str, str]] = ()
) -> Unready | None:
    """Why an object in its wire form is not ready, or None if it is.

    `with_status` has the API version and the name of the custom kinds that have a status to wait for.
    """
    metadata, spec, status = (as_object(obj.get(part)) for part in ("metadata", "spec", "status"))
    view = _View(metadata, spec, status, {c["type"]: c for c in conditions_in(status)}, now)
    generation = metadata.get("generation")
    if metadata.get("deletionTimestamp"):
        return Unready("it is being deleted")
    reports = status, view.conditions.get("Ready", {})
    if generation is not None and any(
        each.get("observedGeneration", generation) != generation for each in reports
    ):
        return Unready(f"its controller has not yet seen generation {generation}")
    api_version, kind = obj.get("apiVersion", ""), obj.get("kind", "")
    if (api_version, kind) in with_status and not status.keys() - {RECORD_FIELD}:
        return Unready("its controller has not reported on it yet")
    for type in view.conditions:
        if type in ("Reconciling", "Stalled") and view.holds(type):
            return Unready(view.says(type), failed=type == "Stalled")
    return _RULES.get((api_version.rpartition("/")[0], kind), _any_other)(view)


def _any_other(view: _View) -> Unready | None:
    if view.holds("Ready", "False") or view.holds("Ready", "Unknown"):
        return Unready(view.says("Ready"))
    return None


def _deployment(view: _View) -> Unready | None:
    if (unready := _rollout(view)) and view.holds("ReplicaFailure"):
        return unready._replace(why=f"{unready.why} ({view.says('ReplicaFailure')})")
    return unready


def _rollout(view: _View) -> Unready | None:
    reason = view.conditions.get("Progressing", {}).get("reason")
    if reason == "ProgressDeadlineExceeded":
        return Unready("its rollout has passed its progress deadline", failed=True)
    rolled_out = view.spec.get("progressDeadlineSeconds", _NO_DEADLINE) == _NO_DEADLINE or (
        view.holds("Progressing") and reason == "NewReplicaSetAvailable"
    )
    return (
        view.short_of(view.replicas, replicas="exist", updatedReplicas="are up to date")
        or view.surplus()
        or view.short_of(view.status.get("updatedReplicas", 0), availableReplicas="are available")
        or view.short_of(view.replicas, readyReplicas="are ready")
        or (None if rolled_out else Unready("its new ReplicaSet is not available yet"))
        or (None if view.holds("Available") else Unready("it is not available yet"))
    )


def _stateful_set(view: _View) -> Unready | None:
    strategy = view.spec.get("updateStrategy", {})
    short = view.short_of(view.replicas, replicas="exist", readyReplicas="are ready") or view.surplus()
    # With OnDelete, nothing but a person brings the pods up to date.
    if short or strategy.get("type") == "OnDelete":
        return short
    if (partition := strategy.get("rollingUpdate", {}).get("partition")) is not None:
        return view.short_of(view.replicas - partition, updatedReplicas="are up to date")
    settled = view.status.get("currentRevision") == view.status.get("updateRevision")
    return view.short_of(view.replicas, currentReplicas="are current") or (
        None if settled else Unready("its new revision is not the current one yet")
    )


def _daemon_set(view: _View) -> Unready | None:
    if not {"observedGeneration", "desiredNumberScheduled"} <= view.status.keys():
        return Unready("its controller has not seen it yet")
    return view.short_of(
        view.status["desiredNumberScheduled"],
        currentNumberScheduled="are scheduled",
        updatedNumberScheduled="are up to date",
        numberAvailable="are available",
        numberReady="are ready",
    )


def _replica_set(view: _View) -> Unready | None:
    if view.holds("ReplicaFailure"):
        return Unready(view.says("ReplicaFailure"))
    words = {
        "fullyLabeledReplicas": "exist",
        "availableReplicas": "are available",
        "readyReplicas": "are ready",
    }
    return view.short_of(view.replicas, **words) or view.surplus()


def _pod(view: _View) -> Unready | None:
    phase = view.status.get("phase")
    if phase == "Failed":
        return Unready(f"it has ended with {view.status.get('reason') or 'an error'}", failed=True)
    if phase == "Succeeded" or (phase == "Running" and view.holds("Ready")):
        return None
    crashing = [
        container["name"]
        for container in (
            *view.status.get("initContainerStatuses", ()),
            *view.status.get("containerStatuses", ()),
        )
        if container.get("state", {}).get("waiting", {}).get("reason") == "CrashLoopBackOff"
    ]
    if crashing:
        return Unready(f"{', '.join(crashing)} keeps crashing", failed=True)
    if phase == "Running":
        return Unready("it is running, but not ready")
    if (
        view.holds("PodScheduled", "False")
        and view.conditions["PodScheduled"].get("reason") == "Unschedulable"
    ):
        left = 0.0
        if created := view.metadata.get("creationTimestamp"):
            left = (datetime.datetime.fromisoformat(created) + SCHEDULING_WINDOW - view.now).total_seconds()
        return Unready("it cannot be scheduled", failed=left <= 0, changes_in=left if left > 0 else None)
    return Unready(f"its phase is {phase or 'not known yet'}")


def _claim(view: _View) -> Unready | None:
    if view.status.get("phase") != "Bound":
        return Unready("it is not bound to a volume")
    wanted = value_at(view.spec, ("resources", "requests", "storage"))
    size = value_at(view.status, ("capacity", "storage"))
    is_short = (quantity_of(size) or math.inf) < (quantity_of(wanted) or 0)
    return Unready(f"it has {size}, and has not grown to {wanted} yet") if is_short else None


def _service(view: _View) -> Unready | None:
    waiting = view.spec.get("type") == "LoadBalancer" and not view.spec.get("clusterIP")
    return Unready("it has no cluster IP yet") if waiting else None


def _api_service(view: _View) -> Unready | None:
    if view.holds("Available"):
        return None
    return Unready(view.says("Available") if "Available" in view.conditions else "it is not available yet")


def _job(view: _View) -> Unready | None:
    if view.holds("Complete"):
        return None
    if view.holds("Failed"):
        return Unready(view.says("Failed"), failed=True)
    return Unready("it has not completed yet")


def _crd(view: _View) -> Unready | None:
    if view.holds("NamesAccepted", "False"):
        return Unready(view.says("NamesAccepted"), failed=True)
    if view.holds("Established", "False") and view.conditions["Established"].get("reason") != "Installing":
        return Unready(view.says("Established"), failed=True)
    return None if view.holds("Established") else Unready("it is not established yet")


_RULES: dict[tuple[str, str], Callable[[_View], Unready | None]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "ReplicaSet"): _replica_set,
    ("", "ReplicationController"): _replica_set,
    ("apiregistration.k8s.io", "APIService"): _api_service,
    ("", "Pod"): _pod,
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Service"): _service,
    ("batch", "Job"): _job,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _crd,
}
