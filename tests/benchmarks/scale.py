"""Work at sizes that a real server on two cores could not feed, so the server is in memory.

Everything on the operator's side is real, down to the parsing of each page of a list.
"""

import asyncio
import gc
import time
import uuid
from collections import Counter

import orjson
from kubernetes_asyncio.client import V1Pod, V1Service

from kopfstand import Operator, Settings
from kopfstand.client.chain import Response
from kopfstand.client.errors import ApiError
from kopfstand.declarations.namespaces import Namespaces
from kopfstand.host.operator import declarations_of
from kopfstand.model.kinds import LEASE
from kopfstand.model.shards import shard_of
from kopfstand.runtime.manager import Manager
from kopfstand.testing import until
from tests.simulation.server import Server
from tests.support.in_memory import CREDENTIALS, InMemory
from tests.support.virtual_time import Timeline

OBJECTS, SHARDS, EVENTS = 100_000, 128, 3000


async def pod_event(owners):
    """The CPU for a Pod's event and the pass that it wakes. Each owner lists its own three by label."""
    app = Operator("bench")

    @app.reconcile(V1Service, reads=[V1Pod])
    async def reconcile(obj, ctx):
        assert len(await ctx.list(V1Pod, labels={"app": "web", "of": obj.metadata.name})) == 3

    def put_pod(number, phase):
        labels = {"app": "web", "of": f"s{number % owners}"}
        operator.put("Pod", f"p{number}", labels=labels, status={"phase": phase})

    operator = InMemory(app)
    for number in range(3 * owners):
        put_pod(number, "Pending")
    for number in range(owners):
        operator.put("Service", f"s{number}")
    await operator.rest()
    gc.collect()
    started = time.process_time()
    for number in range(EVENTS):
        put_pod(number * 7 % (3 * owners), f"phase {number}")
        await operator.rest()
    used = time.process_time() - started
    assert len(operator.passes) == owners + EVENTS and not operator.events
    operator.close()
    return {"microseconds": 1e6 * used / EVENTS}


class _Transport:
    """Lists Services, keeps Leases, and opens watches on which nothing happens."""

    credentials = CREDENTIALS

    def __init__(self, uids):
        self._leases = Server(Timeline())
        self._items = [
            orjson.dumps({"metadata": {"name": uid, "namespace": "n", "uid": uid, "resourceVersion": "1"}})
            for uid in uids
        ]

    async def send(self, request):
        await asyncio.sleep(0.001)
        if request.kind == LEASE:
            how = {"GET": "get", "POST": "create", "PUT": "update"}[request.method]
            if isinstance(answer := self._leases.answer(how, request.key, request.body), ApiError):
                raise answer
            return Response(200, answer)
        if request.max_silence:
            return Response(200, {}, events=self)
        start = request.params.get("continue", 0)
        end = start + request.params["limit"]
        items = b"[" + b",".join(self._items[start:end]) + b"]"
        metadata = {"resourceVersion": "1", "continue": end if end < len(self._items) else None}
        return Response(200, {"items": orjson.loads(items), "metadata": metadata}, len(items))

    def __aiter__(self):
        return self

    async def __anext__(self):
        await asyncio.Event().wait()

    def close(self):
        """This ends both a watch and the transport, of which only the second is awaited."""
        (done := asyncio.get_running_loop().create_future()).set_result(None)
        return done


async def joining():
    """A second replica joins, and leaves again. Both are on one loop, so a turn has the work of both."""
    uids = [str(uuid.uuid4()) for _ in range(OBJECTS)]
    transport, passes, longest = _Transport(uids), [Counter(), Counter()], 0

    async def start(number):
        app = Operator("bench")

        @app.reconcile(V1Service)
        async def reconcile(obj, ctx):
            passes[number][shard_of(obj.metadata.uid, SHARDS)] += 1

        manager = Manager(declarations_of(app), Settings(shards=SHARDS), transport, Namespaces())
        await manager.start()
        manager.begin()
        return manager

    async def rest(manager, share):
        await until(lambda: len(manager.shards.served) == share, timeout=300)
        quiet = 0
        while quiet < 5:
            await asyncio.sleep(0.1)
            quiet = 0 if manager.problems() or manager.leadership.controllers[0].busy else quiet + 1

    async def time_turns():
        nonlocal longest
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.001)
            longest = max(longest, time.perf_counter() - before)

    first = await start(0)
    await rest(first, SHARDS)
    sizes = passes[0].copy()
    assert sizes.total() == OBJECTS
    passes[0].clear()
    # In production each replica collects its own garbage, so neither pays for the objects of the other.
    gc.freeze()
    timing = asyncio.create_task(time_turns())
    second = await start(1)
    await rest(second, SHARDS // 2)
    moved = Counter({shard: sizes[shard] for shard in second.shards.served})
    await second.stop()
    await rest(first, SHARDS)
    timing.cancel()
    await first.stop()
    gc.unfreeze()
    assert all(each >= moved for each in passes)
    return {"longest turn": longest, "further passes": sum((each - moved).total() for each in passes)}
