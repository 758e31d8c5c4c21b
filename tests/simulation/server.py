"""Leases in memory, behind a network that loses and delays requests and their answers."""

import asyncio
import itertools

from kopfstand.client.clock import ServerClock
from kopfstand.client.errors import AlreadyExists, Conflict, NotFound, Unavailable
from tests.support.virtual_time import VirtualLoop


class Server:
    """It keeps the one promise that the protocol rests on: a write lands only on the version it names."""

    def __init__(self, timeline):
        self.loop, self.leases, self.requests = VirtualLoop(timeline), {}, 0
        self._versions = itertools.count(1)

    def answer(self, how, key, body):
        self.requests += 1
        stored = self.leases.get(key)
        if how == "create" and stored:
            return AlreadyExists("it exists", code=409)
        if how != "create" and not stored:
            return NotFound("it does not exist", code=404)
        if how == "get":
            return stored
        if stored and body["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
            return Conflict("it has changed", code=409)
        version = str(next(self._versions))
        self.leases[key] = {
            **body,
            "metadata": {"uid": version, **body["metadata"], "resourceVersion": version},
        }
        return self.leases[key]


class Connection:
    """One replica's `Api`. A request that its sender has given up on may still land."""

    def __init__(self, server, chance):
        self._server, self._chance = server, chance
        self.now = ServerClock().now
        self.heal()

    def heal(self):
        # The share of requests that is refused, of messages that is lost, and of those that is late.
        self.refused = self.lost = self.late = 0.0
        self.only_shards = False

    async def get(self, kind, key):
        return await self.write("get", kind, key, None)

    async def write(self, how, kind, key, body):
        loop, server, chance = asyncio.get_running_loop(), self._server, self._chance
        answered, is_faulty = loop.create_future(), not self.only_shards or "-shard-" in key.name

        def send(receiver, callback, *arguments):
            if not is_faulty or chance.random() >= self.lost:
                is_late = is_faulty and chance.random() < self.late
                receiver.call_later(chance.uniform(0.001, 25 if is_late else 0.02), callback, *arguments)

        def arrive():
            is_refused = is_faulty and chance.random() < self.refused
            send(
                loop,
                deliver,
                Unavailable("refused", code=503) if is_refused else server.answer(how, key, body),
            )

        def deliver(answer):
            if not answered.done():
                answered.set_result(answer)

        send(server.loop, arrive)
        if isinstance(answer := await answered, Exception):
            raise answer
        return answer
