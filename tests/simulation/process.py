"""One simulated replica: the real Leases, balancer, term and leadership, around passes that only write."""

import asyncio
import contextlib
import functools
import itertools
from types import SimpleNamespace

from kopfstand.client.chain import Request, chained
from kopfstand.client.errors import Unavailable
from kopfstand.controller.share import Everything
from kopfstand.controller.workers import Workers
from kopfstand.leases.election import Election
from kopfstand.leases.record import Replica
from kopfstand.leases.shards import Shards
from kopfstand.model.kinds import Key
from kopfstand.model.shards import shard_of
from kopfstand.runtime.leadership import Leadership
from kopfstand.runtime.supervisor import Supervisor
from kopfstand.runtime.term import Term
from kopfstand.telemetry.outages import OutageLog
from tests.simulation.server import Connection
from tests.support.virtual_time import VirtualLoop

MAIN = Key("operators", "simulated")


@functools.cache
def uid_in(shard, shards):
    return next(uid for n in itertools.count() if shard_of(uid := f"{n}-{n * 7919}", shards) == shard)


class Process:
    """It is running, paused, stopping or ended. One that has crashed is paused for ever."""

    def __init__(self, fleet, name):
        self.fleet, self.name, chance = fleet, name, fleet.chance
        self.loop = VirtualLoop(
            fleet.timeline, 1 + chance.uniform(-1, 1) * fleet.drift, chance.uniform(0, 1e4)
        )
        self.connection = Connection(fleet.server, chance)
        self.is_blind = self.is_stopping = self.has_ended = False
        self.last_paused = -1.0
        replica = Replica(name, self.connection, fleet.settings, OutageLog(), self.loop.time, chance)
        self.shards = Shards(replica, MAIN, {}, lambda: self.is_blind) if fleet.settings.shards > 1 else None
        self.election = self.shards.membership if self.shards else Election(replica, MAIN, {})
        self.share = self.shards or Everything(lambda: self.election.is_held)
        self._supervisor = Supervisor(self._fail)
        self._leadership = Leadership(
            self.election, self._make_term, self, self._supervisor, fleet.settings, lambda: None
        )
        # The real one has a thread, which has no place on virtual time.
        self._leadership._loop_watch = SimpleNamespace(start=list, stop=list, blockers_within=lambda _: [])
        self.loop.call_soon(lambda: self._supervisor.spawn("leader election", self._leadership.run()))

    @property
    def served(self):
        """The shards in which it has a pass that may write."""
        controllers = [] if self.loop.is_paused else self._leadership.controllers
        passes = [each for controller in controllers for each in controller.workers.running.values()]
        return [int(p.key.name) for p in passes if self.share.includes(p.uid) and self.share.may_work(p.uid)]

    def crash(self):
        self.loop.is_paused = self.has_ended = True

    def pause(self):
        self.loop.is_paused = True

    def resume(self):
        if self.loop.is_paused and not self.has_ended:
            self.last_paused = self.fleet.timeline.now
            self.loop.resume()

    def stop(self):
        self.is_stopping = True
        self.loop.create_task(self._stop())

    def distrust(self):
        """There are no caches."""

    async def catch_up(self):
        await asyncio.sleep(self.fleet.chance.uniform(0, 1))

    async def _stop(self):
        if self.shards:
            self.shards.membership.is_leaving = True
        all_ended = await self._leadership.finish()
        await self._supervisor.stop()
        await self.election.resign(release=all_ended)
        self.crash()

    def _make_term(self, held_back):
        return Term([_Controller(self)], [], self._supervisor, self.shards, self)

    def _fail(self, failure):
        assert failure.urgent, failure.reason
        self.crash()
        self.fleet.start()


class _Controller:
    """Each shard has one object, on which a pass is always running."""

    handler = SimpleNamespace(name="simulated")

    def __init__(self, process):
        self._process, self._fleet, self.queue = process, process.fleet, ()
        self.workers, self._is_draining = Workers(1000, self._on_done), False

    async def run(self):
        if not self._process.shards:
            self.queue_shard(0)
        try:
            await asyncio.Event().wait()
        finally:
            self._is_draining = True

    def queue_shard(self, shard):
        key, uid = Key("", str(shard)), uid_in(shard, self._fleet.settings.shards)
        share = self._process.share
        if key not in self.workers.running and not self._is_draining and share.includes(uid):
            self.workers.start(key, uid, f"the pass in shard {shard}", self._pass(shard, uid))

    async def forget_shard(self, shard):
        """Nothing is kept."""

    def drain(self):
        self._is_draining = True
        return [running.task for running in self.workers.running.values()]

    def cancel(self):
        self.drain()
        return self.workers.cancel(lambda _: True)

    def _on_done(self, key, task):
        if not task.cancelled():
            task.result()
        # The workers still count the last pass as cancelled until this has returned.
        self._process.loop.call_soon(self.queue_shard, int(key.name))

    async def _pass(self, shard, uid):
        process, chance = self._process, self._fleet.chance
        while not process.share.may_work(uid):
            await asyncio.sleep(0.05)
        with self._fleet.at_work(process, shard) as write:
            fenced = chained([*process.share.fences(uid), process.election.fence], write)
            try:
                while process.share.includes(uid) and not self._is_draining:
                    await asyncio.sleep(chance.uniform(1, 20))
                    with contextlib.suppress(Unavailable):
                        await fenced(Request("PATCH", uid))
            except asyncio.CancelledError:
                await asyncio.sleep(self._fleet.time_to_unwind())
                raise
