"""One Lease as this replica last saw it, and the requests about it.

The times in a Lease are for people. To us it has expired when we have seen it unchanged for its duration
on our own clock, so clocks need not agree.
"""

import asyncio
import math
import random
import socket
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from kopfstand.client.api import Api
from kopfstand.client.chain import reserve
from kopfstand.client.errors import AlreadyExists, ApiError, Conflict, Forbidden, NotFound
from kopfstand.declarations.operator import Declarations
from kopfstand.declarations.settings import Settings
from kopfstand.model.json import Json
from kopfstand.model.kinds import LEASE, Key, Kind
from kopfstand.model.names import KINDS_ANNOTATION, digest
from kopfstand.telemetry.outages import OutageLog

_NO_RIGHT = (
    "No handler runs without it: grant get, create and update on leases.coordination.k8s.io, or set "
    "KOPFSTAND_LEASE_NAMESPACE, or KOPFSTAND_LEADER_ELECTION=false if this is the only process"
)


class Replica(NamedTuple):
    """All that this package takes from outside. A simulation brings its own clock, chance and server."""

    name: str
    api: Api
    settings: Settings
    outages: OutageLog
    # It must run on while the event loop is blocked or the process is paused, which uvloop's does not.
    clock: Callable[[], float]
    chance: random.Random


def this_replica(api: Api, settings: Settings, outages: OutageLog) -> Replica:
    """The replica that this process is."""
    name = f"{socket.gethostname()}_{uuid.uuid4()}"
    return Replica(name, api.through(reserve), settings, outages, time.monotonic, random.Random())


def lease_key(operator: Declarations, settings: Settings, default_namespace: str) -> Key:
    """Which Lease an install uses. Installs that divide the objects by labels each need their own."""
    selectors = settings.label_selector
    if settings.namespace_selector:
        selectors += f" in {settings.namespace_selector}"
    suffix = f"-{digest(selectors.encode())}" if selectors else ""
    return Key(settings.lease_namespace or default_namespace, settings.lease_name or operator.slug + suffix)


def kinds_annotation(kinds: Iterable[Kind]) -> dict[str, str]:
    """The annotation by which `kopfstand why` finds the Leases that cover a kind."""
    return {KINDS_ANNOTATION: ",".join(sorted({kind.resource for kind in kinds}))}


class SeenLease:
    """What is known of one Lease. `problem` says why it cannot be reached, if it cannot."""

    def __init__(self, replica: Replica, key: Key, annotations: dict[str, str], subject: str) -> None:
        """Each write carries the `annotations`. The log calls the Lease `subject`."""
        self.key = key
        self.problem: str | None = None
        # Deleting a Lease does not stop its holder, so these outlast it, and its time must still run out.
        self.spec: Json = {}
        self.metadata: Json = {}
        # When the Lease was, or will be, free.
        self.expires = replica.clock()
        # Since when a Lease that we had seen has been missing.
        self.vanished = -math.inf
        # The earliest time at which the server wants to be asked again.
        self.not_before = -math.inf
        # Whether our last write has had no answer, so that the Lease may be ours without our knowing.
        self.is_in_doubt = False
        self._replica, self._annotations, self._subject = replica, annotations, subject
        self._lease: Json | None = None

    @property
    def holder(self) -> str:
        """Whom the Lease named when it was last seen. It is empty if that was nobody."""
        return self.spec.get("holderIdentity") or ""

    @property
    def is_known(self) -> bool:
        """Whether the last request returned the Lease, so that a write needs no read before it."""
        return self._lease is not None

    def annotation(self, name: str) -> str:
        """The text of an annotation, which is empty if the Lease has none of that name."""
        return str(self.metadata.get("annotations", {}).get(name, ""))

    def renewal(self, holder: str, duration: float) -> Json:
        """The spec that says that the Lease is `holder`'s from now on."""
        now = self._replica.api.now().isoformat(timespec="microseconds").replace("+00:00", "Z")
        spec = self.spec | {
            "holderIdentity": holder,
            "leaseDurationSeconds": math.ceil(duration),
            "renewTime": now,
        }
        if self.holder != holder:
            spec |= {"acquireTime": now, "leaseTransitions": self.spec.get("leaseTransitions", -1) + 1}
        return spec

    async def attempt(self, requests: Callable[[], Awaitable[None]], seconds: float) -> None:
        """Make some requests about the Lease, for at most `seconds`, and note the problem if they fail."""
        try:
            async with asyncio.timeout(seconds):
                await requests()
        except (Conflict, AlreadyExists, NotFound) as error:
            # This is only a race with another replica, unless it is the namespace that is missing.
            self._lease = None
            self.problem = str(error) if error.details.get("kind") == "namespaces" else None
        except (ApiError, TimeoutError) as error:
            self._lease, self.problem = None, str(error) or "no answer in time about the Lease"
            if isinstance(error, Forbidden):
                self.problem += f". {_NO_RIGHT}"
            self.not_before = self._replica.clock() + (getattr(error, "retry_after", None) or 0)
        else:
            self.problem = None
        if self.problem:
            self._replica.outages.report(self._subject, self.problem, everywhere=True)
        else:
            self._replica.outages.end(self._subject)

    async def read(self) -> None:
        """Fetch the Lease."""
        try:
            self._observe(await self._replica.api.get(LEASE, self.key))
        except NotFound:
            self._lease = None
            if self.metadata and self.vanished == -math.inf:
                self.vanished = self._replica.clock()

    async def write(self, spec: Json, annotations: dict[str, str]) -> None:
        """Replace the Lease. The server refuses that if it has changed since it was last seen."""
        how, lease = ("update", self._lease) if self._lease else ("create", LEASE.stub(self.key))
        annotations = lease["metadata"].get("annotations", {}) | self._annotations | annotations
        body = {**lease, "metadata": {**lease["metadata"], "annotations": annotations}, "spec": spec}
        self.is_in_doubt = True
        self._observe(await self._replica.api.write(how, LEASE, self.key, body))
        self.is_in_doubt = False

    def _observe(self, lease: Json) -> None:
        self._lease, self.metadata, spec = lease, lease["metadata"], lease.get("spec", {})
        self.vanished = -math.inf
        if spec != self.spec:
            self.spec = spec
            self.expires = self._replica.clock() + (spec.get("leaseDurationSeconds", 0) if self.holder else 0)
