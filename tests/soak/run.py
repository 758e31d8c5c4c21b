"""`make soak`: churn objects while replicas die, pause and scale, and the server and watches fail."""

import argparse
import asyncio
import contextlib
import itertools
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from kopfstand import ApiError, Client
from kopfstand.declarations.namespaces import Namespaces
from kopfstand.host.operator import declarations_of
from kopfstand.testing import ControlPlane, Sandbox, until
from kopfstand.testing.install import install_account
from tests.soak.churned import app
from tests.soak.replicas import NAMESPACES, Replicas
from tests.soak.world import World
from tests.support.process import as_variables, in_batches
from tests.support.usage import megabytes
from tests.support.widgets import Widget

TAKEOVER = {"SIGTERM": 3, "SIGKILL": 20, "SIGSTOP": 20}
FAULTS = [*TAKEOVER, "restart", "cut", "lag", "namespace", "scale"]
SERVED_AGAIN = 20
DOOMED = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "doomed"}}
MEMORY_GROWTH = 1.05


async def soak(count, seconds, seed, replica_count, shards, **settings):
    """Return the replicas, with their takeover times, and the growth in memory. Raises on a fault."""
    with ControlPlane() as plane, tempfile.TemporaryDirectory() as name:
        async with Client(plane.kubeconfig) as client:
            await Sandbox(plane, client, "default", folder := Path(name)).install(Widget)
            plane.start_controllers()
            await client.create(DOOMED)
            await client.create(Widget(metadata={"name": "w", "namespace": "doomed"}))
            token, _ = await install_account(client, declarations_of(app), "default", Namespaces(NAMESPACES))
            world = World(client, random.Random(seed), count)
            await in_batches(world.put, range(count))
            variables = as_variables(leader_election=True, **settings)
            replicas = Replicas(plane, client, token, variables, folder, shards)
            churn = asyncio.create_task(world.churn())
            witnesses = [
                asyncio.create_task(work) for work in (world.watch_statuses(), world.watch_children())
            ]
            try:
                for _ in range(replica_count):
                    await replicas.add()
                growth = await disturb(plane, client, replicas, random.Random(seed), seconds)
                world.is_churning = False
                await churn
                await settle(world)
                assert all(witness.cancel() for witness in witnesses)
                assert world.statuses_seen > count and not world.misplaced, world.misplaced
                lost = world.wrongly_deleted()
                assert world.vanished and not lost, (lost, replicas.lines_about(lost))
                assert not (overlaps := replicas.overlaps()), overlaps
                assert len(replicas.living) == replica_count
                await replicas.settled_holders()
                for replica in replicas.started:
                    assert "Traceback" not in replica.log, replica.log.partition("Traceback")[2][:3000]
            finally:
                for task in (churn, *witnesses):
                    task.cancel()
                await replicas.close()
    print(f"{world.changes} changes, {world.statuses_seen} statuses seen, {len(replicas.started)} processes")
    return replicas, growth


async def disturb(plane, client, replicas, rng, seconds):
    """Replicas are killed only in the first half, so that the second shows one process's memory."""

    async def inflict(fault):
        if fault == "restart":
            # The server dies with the thread that starts it, and the pool's threads last for the run.
            await asyncio.to_thread(plane.restart)
            # A takeover is timed from a leader that is renewing.
            await asyncio.sleep(pause)
        elif fault == "cut":
            for replica in replicas.living:
                replica.proxy.cut_watches()
        elif fault == "lag":
            await replicas.hand_to_lagging_replicas(max(pause, 3))
        elif fault == "scale":
            await replicas.scale_up_and_down()
        elif fault == "namespace":
            # Its Role goes with it, so from here on every replica is denied there.
            with contextlib.suppress(ApiError):
                await client.delete(DOOMED)
        else:
            await replicas.replace(fault)
        await asyncio.sleep(rng.uniform(0.5, 1) * pause)

    pause, started = seconds / 60, time.monotonic()
    while time.monotonic() < started + seconds / 2:
        for fault in rng.sample(FAULTS, len(FAULTS)):
            await inflict(fault)
    if (shards := replicas.shards) > 1:
        await replicas.roll_out(shards // 2 - 1)
        await replicas.roll_out(shards)
    ends = time.monotonic() + seconds / 2
    sizes, faults = [], itertools.cycle(["cut", "cut", "cut", "restart"])
    while time.monotonic() < ends or len(sizes) < 3:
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
    parser.add_argument("--replicas", type=int, default=3)
    parser.add_argument("--shards", type=int, default=12)
    options = parser.parse_args()
    replicas, growth = asyncio.run(
        soak(options.objects, options.seconds, options.seed, options.replicas, options.shards)
    )
    print("Every status, child and finalizer is right, and no object had two passes at once.")
    print(f"Takeovers in s: {dict(replicas.takeovers)}\nServed again in s: {dict(replicas.served_again)}")
    print(f"Memory: x{growth:.3f}")
    is_slow = any(
        max(replicas.takeovers[how]) > limit or max(replicas.served_again[how]) > SERVED_AGAIN
        for how, limit in TAKEOVER.items()
    )
    if growth > MEMORY_GROWTH or is_slow:
        sys.exit(f"Past the limits: takeover {TAKEOVER}, served in {SERVED_AGAIN} s, memory x{MEMORY_GROWTH}")


if __name__ == "__main__":
    main()
