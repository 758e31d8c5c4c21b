"""Connections to other clusters, and the watches there.

Both are opened when a pass first needs them, are shared by all owners that name the same kubeconfig, and are
closed with their last user. No fault of theirs touches the probes, or any task but their own.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from kopfstand.cache.allowance import Allowance
from kopfstand.cache.bodies import Bodies
from kopfstand.cache.cache import is_bulky, take_echo
from kopfstand.cache.facets import By
from kopfstand.cache.informer import Informer
from kopfstand.cache.partition import Sync
from kopfstand.cache.queries import Tracker
from kopfstand.cache.store import Store
from kopfstand.client.api import Api
from kopfstand.client.chain import Link, Request, Response, Send
from kopfstand.client.errors import ApiError, is_outage, lacks_rights
from kopfstand.client.tenant import TenantCredentials
from kopfstand.client.transport import Transport
from kopfstand.declarations.only import Narrowing
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.declarations.settings import Settings
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.kinds import HUB_NAMESPACE, NAMESPACE, Key, Kind
from kopfstand.model.names import digest
from kopfstand.telemetry.outages import OutageLog

# In bytes. One answer has room for the first page of a list of the largest objects that etcd takes.
MAX_ANSWER, MAX_WATCHED = 48 << 20, 64 << 20
_LONGEST_REQUEST = 10.0
# A watch that has been broken for less than this is waited for, since most come back at once.
_BLIP = 2.0
# Given the name of a Secret, returns the kubeconfig that `verify` uses in place of its own, or none.
StandIn = Callable[[str], Awaitable[bytes]]


class Wanted(NamedTuple):
    """What one watch is about. The namespace "" is all of them."""

    kind: Kind
    narrowing: Narrowing
    namespace: str
    is_owned: bool
    is_guessed: bool


class RemoteWatch:
    """One store with one partition, and the task that feeds it."""

    def __init__(self, informer: Informer) -> None:
        self.informer, self.partition, self.tracker = informer, informer.partition, Tracker(informer.store)
        self._moved = asyncio.Event()
        informer.store.sync_listeners.append(lambda *_: self._moved.set())
        self.task = asyncio.create_task(informer.run(), name=f"the watch of {informer.subject}")

    async def settled(self) -> None:
        """Return when the objects are current, or when it is clear that they are not about to be."""
        while self.partition.sync in (Sync.LISTING, Sync.STALE) and self.informer.broken_for < _BLIP:
            self._moved.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_BLIP / 4):
                    await self._moved.wait()


class Connection:
    """One cluster under one kubeconfig."""

    def __init__(self, identity: str, api: Api) -> None:
        self.identity, self.watch_api, self.bodies = identity, api, Bodies()
        self.api = api.through(self._echo)
        # It stands for the server in the record, where its address must not be.
        self.server = digest(api.transport.credentials.server.encode(), 16)
        self.watches: dict[Wanted, RemoteWatch] = {}
        self._has_failed = False

    @property
    def is_up(self) -> bool:
        """Whether it has taken the last request, and every watch of a kind that it has is working."""
        watches = (each for each in self.watches.values() if each.partition.sync is not Sync.ABSENT)
        return not self._has_failed and all(each.informer.broken_for < 0 for each in watches)

    async def _echo(self, request: Request, send: Send) -> Response:
        watches = [watch for wanted, watch in self.watches.items() if wanted.kind == request.kind]
        try:
            response = await send(request)
        except ApiError as error:
            self._has_failed = is_outage(error) or lacks_rights(error)
            if self._has_failed:
                for watch in watches:
                    watch.informer.reopen_watch()
            raise
        self._has_failed = False
        take_echo((watch.tracker.store for watch in watches), request, response.body)
        return response


class User(NamedTuple):
    """One handler's work on the object with this uid."""

    handler: Handler
    uid: str


class Use(NamedTuple):
    """A connection that was opened through a Secret, or one of its watches."""

    secret: Key
    connection: Connection
    wanted: Wanted | None = None


class Connections:
    """All that one operator has open."""

    def __init__(self, operator: Declarations, settings: Settings, links: Sequence[Link] = ()) -> None:
        """`links` see every request last."""
        self._operator, self._settings, self._links = operator, settings, links
        self.stand_in: StandIn | None = None
        self._open: dict[str, Connection] = {}
        self._uses: dict[User, set[Use]] = {}
        self._counts: Counter[tuple[Connection, Wanted | None]] = Counter()
        self._closing: set[asyncio.Task[None]] = set()
        self._outages, self._hub = OutageLog(), ""

    def informers(self) -> Iterator[Informer]:
        """The informer of each watch."""
        return (watch.informer for each in self._open.values() for watch in each.watches.values())

    def states(self) -> dict[Key, bool]:
        """For each Secret that is in use, whether its cluster is up."""
        used = {(use.secret, use.connection) for uses in self._uses.values() for use in uses}
        down = {secret for secret, connection in used if not connection.is_up}
        return {secret: secret not in down for secret, _ in used}

    async def hub(self, api: Api) -> str:
        """The identity of the operator's own cluster, which `api` leads to."""
        self._hub = self._hub or (await api.get(NAMESPACE, Key("", HUB_NAMESPACE)))["metadata"]["uid"]
        return self._hub

    async def connect(self, user: User, secret: Key, kubeconfig: bytes) -> Use:
        """Share or open the connection for a kubeconfig, which sends nothing yet. Raises `LoginError`."""
        identity = digest(kubeconfig, 64)
        if identity not in self._open:
            credentials = TenantCredentials()
            await credentials.load(kubeconfig)
            timeout = min(self._settings.request_timeout, _LONGEST_REQUEST)
            transport = Transport(credentials, timeout, f"kopfstand/{self._operator.slug}", MAX_ANSWER)
            self._open[identity] = Connection(identity, Api(transport, [_naming(secret.name), *self._links]))
        return self._hold(user, Use(secret, self._open[identity]))

    def watch(self, user: User, use: Use) -> RemoteWatch:
        """Share or start the watch that a use wants."""
        connection, wanted = use.connection, use.wanted
        assert wanted and connection.identity in self._open, "the pass that opened this cluster has ended"
        if wanted not in connection.watches:
            store = store_for(self._operator, wanted)
            cluster = f"the cluster of the Secret {'/'.join(use.secret)}"
            partition = store.add_partition(wanted.namespace)
            informer = Informer(
                connection.watch_api,
                store,
                partition,
                self._settings,
                self._outages,
                cluster,
                Allowance(store, MAX_WATCHED),
            )
            connection.watches[wanted] = RemoteWatch(informer)
        self._hold(user, use)
        return connection.watches[wanted]

    def uses_of(self, user: User) -> Collection[Use]:
        """What a user holds."""
        return self._uses.get(user, ())

    def keep_only(self, user: User, kept: Collection[Use] = ()) -> None:
        """Let go of a user's other uses, and close whatever nobody else has."""
        held = self._uses.pop(user, set())
        if staying := held.intersection(kept):
            self._uses[user] = staying
        for _, connection, wanted in held - staying:
            self._counts[connection, wanted] -= 1
            if self._counts[connection, wanted]:
                continue
            del self._counts[connection, wanted]
            if wanted:
                watch = connection.watches.pop(wanted)
                self._outages.forget(watch.informer.subject)
                watch.task.cancel()
                self._await_later(watch.task)
            else:
                del self._open[connection.identity]
                self._await_later(asyncio.create_task(connection.api.transport.close()))

    def release(self, handler: Handler) -> None:
        """Let go of all that a handler holds, for any object."""
        for user in [user for user in self._uses if user.handler is handler]:
            self.keep_only(user)

    async def close(self) -> None:
        """Close everything, and wait for that."""
        for handler in self._operator.handlers:
            self.release(handler)
        if self._closing:
            await asyncio.wait(self._closing)

    def _hold(self, user: User, use: Use) -> Use:
        uses = self._uses.setdefault(user, set())
        if use not in uses:
            uses.add(use)
            self._counts[use.connection, use.wanted] += 1
        return use

    def _await_later(self, task: asyncio.Task[None]) -> None:
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


def store_for(operator: Declarations, wanted: Wanted) -> Store:
    """The empty store that a watch fills."""
    kind = wanted.kind
    store = Store(
        kind,
        wanted.narrowing,
        field_managers=operator.child_managers if wanted.is_owned else (),
        fetches_bodies=not wanted.is_owned and is_bulky(operator, kind, wanted.narrowing),
        indexes=[index for index in operator.indexes if kind_of(index.cls) == kind],
        is_optional=True,
        is_guessed=wanted.is_guessed,
    )
    store.facets.prepare(By.OWNER)
    return store


def _naming(cluster: str) -> Link:
    return lambda request, send: send(request._replace(cluster=cluster))
