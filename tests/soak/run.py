"""`make soak`: churn objects under two replicas, while leaders die, the server restarts and watches break."""

import argparse
import asyncio
import itertools
import random
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from kopfstand import Client, NotFound
from kopfstand.testing import ControlPlane, Sandbox, until
from tests.soak.world import World
from tests.support.process import BIN, ROOT, Process, in_batches
from tests.support.proxy import Proxy
from tests.support.usage import megabytes
from tests.support.widgets import Widget

TAKEOVER = {"SIGTERM": 3, "SIGKILL": 20}
MEMORY_GROWTH = 1.05


class Replicas:
    def __init__(self, client, environment, folder):
        self._client, self._environment, self._folder = client, environment, folder
        self.started = []
        self.takeovers = {name: [] for name in TAKEOVER}

    def add(self):
        command = [BIN / "kopf", "run", "-n", "default", "-m", "tests.soak.churned"]
        self.started.append(Process(command, self._environment, self._folder / f"{len(self.started)}.log"))

    @property
    def living(self):
        return [process for process in self.started if process.running]

    async def leader(self):
        try:
            holder = (await self._client.get("leases", "soak"))["spec"]["holderIdentity"]
        except NotFound:
            return None
        return next((process for process in self.living if f"Leading: {holder} " in process.log), None)

    async def replace_leader(self, how):
        await until(lambda: all("the Lease" in process.log for process in self.living), timeout=60)
        old, started = await until(self.leader, timeout=60), time.monotonic()
        old.popen.send_signal(signal.Signals[how])

        async def taken():
            return await self.leader() not in (None, old)

        await until(taken, lambda: "nobody took over", 60)
        self.takeovers[how].append(round(time.monotonic() - started, 1))
        assert await old.exit_code() == (0 if how == "SIGTERM" else -signal.SIGKILL), old.log
        self.add()


async def soak(count, seconds, seed, **settings):
    """Raises unless all ends well. Returns the takeover times and the leader's growth in memory."""
    rng = random.Random(seed)
    with ControlPlane() as plane, tempfile.TemporaryDirectory() as name:
        await (proxy := Proxy(plane)).start()
        async with Client(plane.kubeconfig) as client:
            await Sandbox(plane, client, "default", folder := Path(name)).install(Widget)
            plane.start_controllers()
            world = World(client, random.Random(seed), count)
            await in_batches(world.put, range(count))
            variables = {"KUBECONFIG": proxy.kubeconfig(folder / "config", "default"), "PYTHONPATH": ROOT}
            variables |= {f"KOPFSTAND_{key.upper()}": value for key, value in settings.items()}
            variables = {key: str(value) for key, value in variables.items()}
            replicas = Replicas(
                client, plane.environment() | variables | {"KOPFSTAND_LEADER_ELECTION": "1"}, folder
            )
            witness, churn = asyncio.create_task(world.witness()), asyncio.create_task(world.churn())
            try:
                replicas.add()
                replicas.add()
                growth = await disturb(plane, proxy, replicas, rng, seconds)
                assert churn.cancel()
                await settle(world)
                assert witness.cancel() and world.statuses_seen > count and not world.misplaced, (
                    world.misplaced
                )
                assert len(replicas.living) == 2
                for process in replicas.started:
                    assert "Traceback" not in process.log, process.log[process.log.index("Traceback") :][
                        :3000
                    ]
            finally:
                witness.cancel()
                churn.cancel()
                for process in replicas.started:
                    process.kill()
                await proxy.stop()
    print(f"{world.changes} changes, {world.statuses_seen} statuses seen, {len(replicas.started)} processes")
    return replicas.takeovers, growth


async def disturb(plane, proxy, replicas, rng, seconds):
    """Leaders are killed only in the first half, so that the second shows one process's memory."""

    async def inflict(fault):
        if fault == "restart":
            # The server dies with the thread that starts it, and the pool's threads last for the run.
            await asyncio.to_thread(plane.restart)
            # A takeover is timed from a leader that is renewing.
            await asyncio.sleep(pause)
        elif fault == "cut":
            proxy.cut_watches()
        else:
            await replicas.replace_leader(fault)
        await asyncio.sleep(rng.uniform(0.5, 1) * pause)

    pause, started = seconds / 60, time.monotonic()
    while time.monotonic() < started + seconds / 2:
        for fault in rng.sample([*TAKEOVER, "restart", "cut"], 4):
            await inflict(fault)
    sizes, faults = [], itertools.cycle(["cut", "cut", "cut", "restart"])
    while time.monotonic() < started + seconds or len(sizes) < 3:
        await inflict(next(faults))
        sizes.append(max(map(megabytes, replicas.living)))
    third = len(sizes) // 3
    print("RSS in MB:", *(f"{size:.0f}" for size in sizes))
    return statistics.median(sizes[-third:]) / statistics.median(sizes[third : 2 * third])


async def settle(world):
    faults = []

    async def settled():
        faults[:] = await world.faults()
        return not faults

    await until(settled, lambda: f"{len(faults)} faults, such as {faults[:5]}", 120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=540)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    takeovers, growth = asyncio.run(soak(options.objects, options.seconds, options.seed))
    print(f"Every status, child and finalizer is right.\nTakeovers in s: {takeovers}\nMemory: x{growth:.3f}")
    if growth > MEMORY_GROWTH or any(max(takeovers[how]) > limit for how, limit in TAKEOVER.items()):
        sys.exit(f"Past the limits: takeover {TAKEOVER}, memory x{MEMORY_GROWTH}")


if __name__ == "__main__":
    main()
