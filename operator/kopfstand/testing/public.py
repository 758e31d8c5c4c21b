"""The names that `kopfstand.testing` exports."""

from kopfstand.controlplane.cluster import Cluster
from kopfstand.controlplane.plane import ControlPlane
from kopfstand.testing.offline import Result, call
from kopfstand.testing.round_trips import assert_round_trips
from kopfstand.testing.sandbox import Sandbox
from kopfstand.testing.verification.verifier import Verification
from kopfstand.testing.waiting import until

__all__ = [
    "Cluster",
    "ControlPlane",
    "Result",
    "Sandbox",
    "Verification",
    "assert_round_trips",
    "call",
    "until",
]
