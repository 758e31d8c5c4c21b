"""What is the same for all runs of one verification."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from kopfstand.client.api import Api
from kopfstand.client.client import Client
from kopfstand.client.target import Target
from kopfstand.testing.staging import Step
from kopfstand.testing.verification.driver import Driver
from kopfstand.testing.verification.states import Difference


class Scenario(NamedTuple):
    """The operator, the clusters, the author's steps and the author's checks."""

    driver: Driver
    # An administrator's view of each cluster, and the namespace that goes unsaid.
    admins: Mapping[str, Api]
    home: str
    steps: Sequence[Step]
    # The last form of the object that is verified.
    subject: Target[Any]
    observe: Callable[[], Any] | None
    is_accepted: Callable[[Difference], bool]
    runs_pods: bool
    invariant: Callable[..., Any] | None
    settled: Callable[..., Any] | None
    # What `invariant` and `settled` are given.
    client: Client
