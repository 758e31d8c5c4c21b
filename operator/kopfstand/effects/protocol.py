"""The interface between one pass and the world."""

import datetime
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from kopfstand.cache.bodies import Bodies
from kopfstand.cache.remote import RemoteWatch, Wanted
from kopfstand.cache.store import Store
from kopfstand.client.chain import Link
from kopfstand.client.client import Client
from kopfstand.client.errors import NotFound
from kopfstand.client.scope import Scope
from kopfstand.declarations.external import External
from kopfstand.model.calls import Call
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.applying import Reported
from kopfstand.status.intent import Intent
from kopfstand.status.record import StepEntry
from kopfstand.telemetry.events import Event
from kopfstand.telemetry.logs import ObjectLog


class NotYet(Exception):
    """A step has done what it can for now. The text says what it is waiting for."""


class Connected(NamedTuple):
    """Another cluster. `hub` and `via` are what placements there say of the owner's cluster and of this."""

    effects: "Effects"
    watch: Callable[[Wanted], RemoteWatch]
    bodies: Bodies
    hub: str
    via: str


class Effects(Protocol):
    """The effects of one pass. Those about objects are in one cluster, under the handler's field manager."""

    # What `ctx.dry_run` tells the handler.
    dry_run: bool
    # The most that any `settles_in` counts for.
    longest_settling: float
    # The writes that a server has taken, like "PATCH /apis/...".
    writes: Sequence[str] = ()

    def now(self) -> datetime.datetime:
        """The present, on the clock of the owner's API server."""

    def post(self, event: Event) -> None:
        """Send an Event of the handler's on its way."""

    def announce(self, event: Event, message: str, log: ObjectLog) -> None:
        """Tell of something that the pass has done or found, in the log and as an Event."""

    async def get(self, kind: Kind, key: Key, uid: str = "") -> Json:
        """An object as the server has it now. Raises `NotFound` if there is none, or it has another `uid`."""

    def list(self, scope: Scope) -> AsyncIterator[Json]:
        """The objects that the server has now."""

    async def can_scale(self, kind: Kind) -> bool:
        """Whether a kind has the scale subresource."""

    async def write(self, how: str, kind: Kind, key: Key, body: Any) -> Json:
        """Write an object, and return it. `how` is as for `Api.write`, and an apply is forced."""

    async def preview(self, how: str, kind: Kind, key: Key, body: Any) -> Json:
        """What that write would return. Nothing is stored."""

    def snapshot_of(self, answer: Json, store: Store) -> Snapshot:
        """The snapshot of what a write has returned, as a store would keep it."""

    async def delete(self, kind: Kind, obj: Snapshot, propagation: str) -> None:
        """Delete one version of an object. Raises `Conflict` if the server has another."""

    async def evict(self, pod: Snapshot) -> None:
        """Delete a pod if its disruption budget allows that. Raises `EvictionRefused`."""

    async def report(self, onto: Snapshot, intent: Intent) -> Reported:
        """Give the owner a status. Raises `NotFound` if it is gone."""

    async def withdraw(self, onto: Snapshot, manager: str) -> Snapshot:
        """Remove the owner's status under another manager of ours. Raises `Conflict` as `record` does."""

    async def record(self, onto: Snapshot, record: Json) -> Snapshot:
        """Replace the owner's record. Raises `Conflict` if the owner has moved on from `onto`."""

    async def call_external(self, call: Call, external: External[Any], *arguments: Any) -> Any:
        """Call a method of an `External`."""

    async def call_step(self, call: Call, function: Callable[[], Any]) -> Any:
        """Call the function of `run.call`."""

    async def wait_for_call(self, about: Hashable, subject: str) -> None:
        """Wait for a call that an earlier pass has left running. Raises `NotReady` if that takes long."""

    def presume(self, step: StepEntry) -> StepEntry | None:
        """How a step that is not recorded is known to have ended, or None if it has to be taken."""

    async def prepare_member(self, before: Callable[[], Awaitable[object]]) -> bool:
        """Call the `before=` of a roll, which may change something. Return whether the member may go."""
        return bool(await before())

    def rely_on_write(self, what_would_happen: str) -> None:
        """A step is about to go on from a write that it has made. Raises `NotYet` if that was not stored."""

    async def connect(
        self, secret: Key, kubeconfig: Callable[[], Awaitable[bytes]], has_children: bool
    ) -> Connected:
        """The cluster that a Secret leads to. Raises `LoginError`, or what `kubeconfig` does."""

    def client(self, *links: Link) -> Client:
        """The client for the handler's own requests, which pass `links` first."""


async def fetch(effects: Effects, kind: Kind, key: Key, uid: str = "") -> Json | None:
    """What `Effects.get` returns, or None if there is no such object."""
    try:
        return await effects.get(kind, key, uid)
    except NotFound:
        return None
