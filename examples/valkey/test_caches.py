"""The operator on real Valkey processes, under a writer that waits for one replica's acknowledgement."""

import asyncio
import base64
import contextlib
import itertools

import pytest
from valkey.asyncio import Valkey
from valkey.exceptions import ValkeyError

from examples.valkey.caches import Cache, app
from kopfstand.controlplane.binaries import fetched
from kopfstand.testing import ControlPlane, until
from kopfstand.testing.sandbox import opened


def control_plane():
    return ControlPlane(images={"valkey/valkey": fetched("valkey", ["valkey-server"])})


@pytest.fixture(scope="module")
def plane():
    with control_plane() as plane:
        yield plane


def cache(**spec):
    return Cache(metadata={"name": "c"}, spec=spec)


class Writer:
    """Writes through the Service, and notes each write that a replica has acknowledged."""

    def __init__(self, box):
        self.box, self.acknowledged, self.most_behind_service = box, [], 0
        self.primaries = set()
        # The client can swallow a cancellation, so the writer is asked to stop.
        self.is_wanted = True

    async def connect(self):
        service, secret = [await self.box.client.get(kind, "c") for kind in ("services", "secrets")]
        password = base64.b64decode(secret["data"]["password"]).decode()
        return Valkey(
            host=service["spec"]["clusterIP"],
            password=password,
            socket_timeout=0.5,
            single_connection_client=True,
        )

    async def run(self):
        numbers = itertools.count()
        while self.is_wanted:
            with contextlib.suppress(ValkeyError, OSError):
                async with await self.connect() as server:
                    while self.is_wanted:
                        await server.sadd("numbers", number := next(numbers))
                        if await server.wait(1, 300):
                            self.acknowledged.append(number)
                        await asyncio.sleep(0.02)
            await asyncio.sleep(0.05)

    async def watch_service(self):
        while self.is_wanted:
            selector = (await self.box.client.get("services", "c"))["spec"]["selector"]
            self.primaries.add(selector["member"])
            behind = len(await self.box.client.list("pods", self.box.namespace, labels=selector))
            self.most_behind_service = max(self.most_behind_service, behind)
            await asyncio.sleep(0.1)

    async def goes_on(self):
        count = len(self.acknowledged)
        await until(lambda: len(self.acknowledged) > count + 3, timeout=60)


@contextlib.asynccontextmanager
async def writing(box):
    writer = Writer(box)
    tasks = [asyncio.create_task(each) for each in (writer.run(), writer.watch_service())]
    try:
        await writer.goes_on()
        yield writer
        await writer.goes_on()
    finally:
        writer.is_wanted = False
        await asyncio.gather(*tasks)
    async with await writer.connect() as server:
        assert set(writer.acknowledged) <= set(map(int, await server.smembers("numbers")))
    assert writer.most_behind_service == 1


async def images_in(box):
    return [pod["spec"]["containers"][0]["image"] for pod in await box.client.list("pods", box.namespace)]


async def primary_in(box):
    """It is the first member, unless that has been slow to answer."""
    return (await box.client.get(Cache, "c")).status.primary


async def killed(box, writer):
    name = await primary_in(box)
    await box.client.delete(await box.client.get("pods", name), grace_period=1)
    await box.kill_pod(name)


async def frozen(box, writer):
    await box.freeze_pod(name := await primary_in(box))
    await box.wait(cache(), lambda live: live.status.primary != name)
    await writer.goes_on()
    await box.thaw_pod(name)


async def updated(box, writer):
    await box.ready(await box.apply(cache(image="valkey/valkey:9", storage="2Gi")), 120)
    assert await images_in(box) == ["valkey/valkey:9"] * 3 and len(writer.primaries) > 1


async def bad_image(box, writer):
    await box.apply(cache(image="typo"))

    async def has_one_bad():
        return (await images_in(box)).count("typo") == 1

    await until(has_one_bad)
    await asyncio.sleep(3)
    assert await has_one_bad()
    await box.ready(await box.apply(cache()), 120)


async def scaled_down(box, writer):
    await box.ready(await box.apply(cache(members=2)), 120)
    assert len(await images_in(box)) == 2 and len(await box.client.list("pvc", box.namespace)) == 3


async def crash_often(box):
    while True:
        await asyncio.sleep(1.7)
        await box.run(app, drain_timeout=0)


@pytest.mark.parametrize("is_crashing", [False, pytest.param(True, marks=pytest.mark.thorough)])
@pytest.mark.parametrize(
    "mishap",
    [
        frozen,
        updated,
        *(pytest.param(each, marks=pytest.mark.thorough) for each in (killed, bad_image, scaled_down)),
    ],
)
async def test_no_acknowledged_write_is_lost(plane, tmp_path, mishap, is_crashing):
    async with opened(plane, tmp_path) as box:
        await box.run(app)
        await box.ready(await box.apply(cache()), 60)
        async with writing(box) as writer:
            crashes = asyncio.create_task(crash_often(box) if is_crashing else asyncio.sleep(0))
            try:
                await mishap(box, writer)
                await writer.goes_on()
                await box.ready(cache(), 120)
            finally:
                crashes.cancel()
                await asyncio.wait([crashes])
            await box.run(app)
