"""Whether an object is ready, for each kind that kstatus has rules for."""

import datetime

import pytest

from kopfstand.status.readiness import unreadiness

NOW = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)
READY, WAITING, FAILED = "ready", "waiting", "failed"


def has(*conditions):
    """Each is written like `Progressing=True/Reason`."""
    parts = (text.replace("=", "/").split("/") for text in conditions)
    return {"conditions": [dict(zip(("type", "status", "reason"), part, strict=False)) for part in parts]}


def judged(kind, status, spec=None, **metadata):
    api_version, _, name = kind.rpartition("/")
    obj = {
        "apiVersion": api_version,
        "kind": name,
        "metadata": {"generation": 2, **metadata},
        "spec": spec,
        "status": status,
    }
    unready = unreadiness(obj, NOW)
    return READY if not unready else FAILED if unready.failed else WAITING


TWO = {
    "observedGeneration": 2,
    "replicas": 2,
    "readyReplicas": 2,
    "updatedReplicas": 2,
    "availableReplicas": 2,
}
ROLLED = TWO | has("Available=True", "Progressing=True/NewReplicaSetAvailable")


@pytest.mark.parametrize(
    ("status", "spec", "expected"),
    [
        (ROLLED, {}, READY),
        ({}, {}, WAITING),
        ({}, {"replicas": 0}, WAITING),
        *((ROLLED | {count: 1}, {}, WAITING) for count in TWO),
        (ROLLED | {"replicas": 3}, {}, WAITING),
        (TWO | has("Available=True", "Progressing=True/ReplicaSetUpdated"), {}, WAITING),
        (TWO | has("Available=True"), {"progressDeadlineSeconds": 2**31 - 1}, READY),
        (TWO | has("Available=False", "Progressing=True/NewReplicaSetAvailable"), {}, WAITING),
        (TWO | has("Progressing=False/ProgressDeadlineExceeded"), {}, FAILED),
        (has("Progressing=False/ProgressDeadlineExceeded") | {"observedGeneration": 1}, {}, WAITING),
    ],
)
def test_a_deployment(status, spec, expected):
    assert (
        judged("apps/v1/Deployment", status, {"replicas": 2, "progressDeadlineSeconds": 600} | spec)
        == expected
    )


SETTLED = TWO | {"currentReplicas": 2, "currentRevision": "a", "updateRevision": "a"}


@pytest.mark.parametrize(
    ("status", "strategy", "expected"),
    [
        (SETTLED, {}, READY),
        ({}, {"type": "OnDelete"}, WAITING),
        (SETTLED | {"updateRevision": "newer"}, {"type": "OnDelete"}, READY),
        *((SETTLED | {count: 1}, {}, WAITING) for count in ("replicas", "readyReplicas", "currentReplicas")),
        (SETTLED | {"replicas": 3}, {}, WAITING),
        (SETTLED | {"updateRevision": "b"}, {}, WAITING),
        (TWO | {"updatedReplicas": 1, "updateRevision": "b"}, {"rollingUpdate": {"partition": 1}}, READY),
        (TWO | {"updatedReplicas": 1}, {"rollingUpdate": {"partition": 0}}, WAITING),
    ],
)
def test_a_stateful_set(status, strategy, expected):
    assert judged("apps/v1/StatefulSet", status, {"replicas": 2, "updateStrategy": strategy}) == expected


COUNTS = dict.fromkeys(
    ("currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady"), 2
)
SPREAD = COUNTS | {"observedGeneration": 2, "desiredNumberScheduled": 2}
CRASHING = {"containerStatuses": [{"name": "a", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}
CRD, CUSTOM = "apiextensions.k8s.io/v1/CustomResourceDefinition", "example.com/v1/Deployment"


@pytest.mark.parametrize(
    ("kind", "status", "expected"),
    [
        ("apps/v1/DaemonSet", SPREAD, READY),
        ("apps/v1/DaemonSet", {"desiredNumberScheduled": 0}, WAITING),
        *(("apps/v1/DaemonSet", SPREAD | {count: 1}, WAITING) for count in COUNTS),
        (
            "apps/v1/ReplicaSet",
            {"fullyLabeledReplicas": 1, "availableReplicas": 1, "readyReplicas": 1},
            READY,
        ),
        ("apps/v1/ReplicaSet", {"fullyLabeledReplicas": 1}, WAITING),
        ("v1/Pod", {}, WAITING),
        ("v1/Pod", {"phase": "Pending"}, WAITING),
        ("v1/Pod", {"phase": "Running"} | has("Ready=False"), WAITING),
        ("v1/Pod", {"phase": "Running"} | has("Ready=True"), READY),
        ("v1/Pod", {"phase": "Running"} | CRASHING, FAILED),
        ("v1/Pod", {"phase": "Succeeded"} | has("Ready=False"), READY),
        ("v1/Pod", {"phase": "Failed"}, FAILED),
        ("v1/PersistentVolumeClaim", {"phase": "Pending"}, WAITING),
        ("v1/PersistentVolumeClaim", {"phase": "Bound"}, READY),
        ("batch/v1/Job", {"startTime": "then", "active": 1}, WAITING),
        ("batch/v1/Job", {"failed": 3} | has("Suspended=True"), WAITING),
        ("batch/v1/Job", has("Complete=True"), READY),
        ("batch/v1/Job", has("Failed=True/BackoffLimitExceeded"), FAILED),
        (CRD, {}, WAITING),
        (CRD, has("Established=False/Installing"), WAITING),
        (CRD, has("NamesAccepted=True", "Established=True"), READY),
        (CRD, has("NamesAccepted=False/Conflict"), FAILED),
        (CRD, has("Established=False/NotAccepted"), FAILED),
        ("v1/ConfigMap", None, READY),
        (CUSTOM, None, READY),
        (CUSTOM, {"observedGeneration": -1}, WAITING),
        (CUSTOM, has("Ready=True") | {"observedGeneration": 2}, READY),
        (CUSTOM, has("Ready=True", "Reconciling=True"), WAITING),
        (CUSTOM, has("Ready=Unknown"), WAITING),
        (CUSTOM, has("Ready=False", "Stalled=True"), FAILED),
        (CUSTOM, has("Ready=True", "Stalled=False"), READY),
    ],
)
def test_the_other_kinds(kind, status, expected):
    assert judged(kind, status) == expected


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, READY),
        ({"type": "LoadBalancer"}, WAITING),
        ({"type": "LoadBalancer", "clusterIP": "127.0.0.1"}, READY),
    ],
)
def test_a_service(spec, expected):
    assert judged("v1/Service", {}, spec) == expected


@pytest.mark.parametrize(("second", "expected"), [(50, WAITING), (40, FAILED)])
def test_an_unschedulable_pod_gets_fifteen_seconds(second, expected):
    status = {"phase": "Pending"} | has("PodScheduled=False/Unschedulable")
    assert judged("v1/Pod", status, creationTimestamp=f"2029-12-31T23:59:{second}Z") == expected


def test_nothing_is_ready_while_it_is_being_deleted():
    assert judged("v1/ConfigMap", None, deletionTimestamp="2029-01-01T00:00:00Z") == WAITING
