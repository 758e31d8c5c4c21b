"""Each piece of work, as one round that returns its figures."""

import asyncio
import base64
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from kopfstand.controlplane.cluster import connection_of, user_of
from kopfstand.controlplane.plane import kubeconfig_for
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing import until
from tests.benchmarks.rig import KIND, rig_with, sample
from tests.support.pods import IMAGES, container, stateful_set
from tests.support.process import BIN, ROOT, Process, as_variables, http_get, in_batches
from tests.support.usage import cpu_seconds, megabytes, open_files

COUNT, MANY, EDITS, WITH_WORKLOADS, READERS, COMPUTED = 5000, 50_000, 500, 1500, 2000, 2000
WITH_EXTERNALS, CLUSTERS = 1000, 100


async def cold_start(rig, peer, count, **variables):
    with rig.running(peer, **variables) as process:
        wall = await rig.until_reported(count)
        await rig.until_quiet()
        figures = {"wall": wall, "cpu": cpu_seconds(process), "rss": megabytes(process, peak=True)}
    await rig.check(count)
    return figures | {"writes": rig.writes / count, "open files": rig.open_files}


async def timed_edits(rig):
    """Each step edits another object, and gives the milliseconds until its status shows that."""
    labelled = await rig.client.patch(sample(0), {"metadata": {"labels": {"a": "b"}}})
    events = rig.client.watch(KIND, resource_version=labelled["metadata"]["resourceVersion"])
    async with contextlib.aclosing(events):
        for number in itertools.count(1):
            await asyncio.sleep(0.02)
            edited, started = sample(number, "edited"), time.perf_counter()
            await rig.client.patch(edited, {"spec": edited["spec"]})
            async for event in events:
                name, status = event.object["metadata"]["name"], event.object["status"]
                if (name, status["observedGeneration"]) == (edited["metadata"]["name"], 2):
                    break
            yield 1000 * (time.perf_counter() - started)


async def edit_latencies(*rigs):
    """The figures of each rig. They take turns edit by edit, so the machine's drift is the same for all."""
    edits = [timed_edits(rig) for rig in rigs]
    turns = [[await anext(each) for each in edits] for _ in range(EDITS)]
    for each in edits:
        await each.aclose()
    return [
        {"edit median": statistics.median(times), "edit p99": statistics.quantiles(times, n=100)[98]}
        for times in zip(*turns, strict=True)
    ]


async def latency_beside(earlier):
    """The time from an edit to its status, of that with the source in `earlier`."""
    async with contextlib.AsyncExitStack() as stack:
        rigs = []
        for source in (ROOT / "operator", earlier):
            rigs.append(rig := await stack.enter_async_context(rig_with(COUNT)))
            stack.enter_context(rig.running("ours", source=source))
            await rig.until_reported(COUNT)
            await rig.until_quiet()
        ours, before = await edit_latencies(*rigs)
        for rig in rigs:
            await rig.check(COUNT)
    return {figure: ours[figure] / before[figure] for figure in ours}


async def compare(peer):
    async with rig_with(COUNT) as rig:
        figures = await cold_start(rig, peer, COUNT)
        with rig.running(peer) as process:
            await rig.until_quiet()
            figures |= {"restart cpu": cpu_seconds(process), "restart writes": rig.writes}
            figures |= (await edit_latencies(rig))[0]
        await rig.check(COUNT)
    return figures


async def cheapest_restart(rig, peer, source):
    """A restart takes a second, so a busy moment of the machine would decide a single one."""
    costs = []
    for _ in range(3):
        with rig.running(peer, source=source) as process:
            await rig.until_quiet()
            costs.append((cpu_seconds(process), megabytes(process, peak=True), rig.writes))
    cpu, rss, writes = zip(*costs, strict=True)
    return {"restart cpu": min(cpu), "restart rss": max(rss), "restart writes": sum(writes)}


async def cold_and_restart(peer, count, source):
    """`source` is the folder with the Kopfstand to measure."""
    async with rig_with(count) as rig:
        figures = await cold_start(rig, peer, count, source=source)
        figures |= await cheapest_restart(rig, peer, source)
        await rig.check(count)
    return figures


async def workload(source):
    """The life of an operator with three children for each object: its start, a rollout, and its timer."""

    async def passes():
        lines = (await http_get(port, "/metrics"))[1].splitlines()
        return sum(
            float(line.split()[1]) for line in lines if line.startswith("controller_runtime_reconcile_total")
        )

    async def roll_out(number):
        deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": sample(number)["metadata"]}
        await rig.client.patch(deployment, {"status": status}, subresource="status")

    [port], count = free_ports(1), WITH_WORKLOADS
    async with rig_with(count) as rig:
        figures = await cold_start(rig, "workload", count, source=source)
        figures |= await cheapest_restart(rig, "workload", source)
        with rig.running("workload", source=source) as process:
            await rig.until_quiet()
            used, status = cpu_seconds(process), {}
            for name in (
                "observedGeneration",
                "replicas",
                "updatedReplicas",
                "readyReplicas",
                "availableReplicas",
            ):
                status[name] = 1
                await in_batches(roll_out, range(count))
            await rig.until_quiet()
            figures |= {
                "rollout cpu": cpu_seconds(process) - used,
                "rollout rss": megabytes(process, peak=True),
            }
            figures["rollout writes"] = rig.writes
        with rig.running(
            "workload", source=source, BENCH_EVERY="4", **as_variables(http_port=port)
        ) as process:
            while await passes() < count:
                await asyncio.sleep(0.5)
            done, used = await passes(), cpu_seconds(process)
            await asyncio.sleep(16)
            rounds = (await passes() - done) / count
            figures |= {
                "periodic cpu": (cpu_seconds(process) - used) / rounds,
                "periodic rss": megabytes(process, peak=True),
            }
            figures["periodic writes"] = rig.follow() or rig.writes
        await rig.check(count)
    return figures


async def save_to_effect():
    """Under `kopfstand dev`, the seconds from a save until the new status is shown."""
    with tempfile.TemporaryDirectory() as name:
        source, times = (ROOT / "examples/greeter.py").read_text(), []
        (path := Path(name, "greeter.py")).write_text(source)
        dev = Process(
            [BIN / "kopfstand", "dev", path, ROOT / "examples/greeting.yaml"], os.environ, Path(name, "log")
        )
        try:
            await dev.says("Ready (")
            for number in range(7):
                await asyncio.sleep(3)
                started = time.monotonic()
                path.write_text(source.replace("Hello", f"Hello{number}"))
                await dev.says(f"=Hello{number}")
                times.append(time.monotonic() - started)
        finally:
            await dev.stop()
    return {"median": statistics.median(times), "longest": max(times)}


async def first_process():
    """The seconds from `kopfstand cluster --pods` until a StatefulSet's process is ready."""
    probed = container(readinessProbe={"exec": {"command": ["true"]}})
    steps = "kubectl apply -f - && kubectl rollout status statefulset/db && date +%s.%N"
    command = BIN / "kopfstand", "cluster", f"--image=python={IMAGES['python']}", "--", "sh", "-c", steps
    started = time.time()
    output = subprocess.check_output(command, input=json.dumps(stateful_set("db", probed)), text=True)
    return {"wall": float(output.split()[-1]) - started}


async def many():
    async with rig_with(MANY) as rig:
        return await cold_start(rig, "ours", MANY)


async def children():
    async with rig_with(COUNT) as rig:
        with rig.running("ours", BENCH_WITH="children"):
            await rig.until_reported(COUNT)
        with rig.running("ours", BENCH_WITH="children") as process:
            await rig.until_quiet()
            figures = {"restart cpu": cpu_seconds(process), "rss": megabytes(process, peak=True)}
        await rig.check(COUNT)
        assert len(await rig.client.list("configmaps", "default")) == 2 * COUNT
        return figures | {"restart writes": rig.writes}


async def backlog_then_idle():
    async with rig_with(COUNT) as rig:
        with rig.running("ours", KOPFSTAND_LEADER_ELECTION="true") as process:
            await rig.until_reported(100)
            last = await rig.client.patch(sample(COUNT - 1), {"spec": sample(0, "edited")["spec"]})
            done = len(rig.follow() or rig.reported)
            await rig.until_reported(COUNT)
            ahead = max(0, rig.reported[last["metadata"]["name"]] - done)

            await rig.until_quiet()
            asked, used = len(rig.requests), cpu_seconds(process)
            await asyncio.sleep(60)
            rig.follow()
            others = [r for r in rig.requests[asked:] if r[0] != "watch" and r[1] != "leases"]
            idle = {"idle requests": len(others), "idle cpu": 100 * (cpu_seconds(process) - used) / 60}
        await rig.check(COUNT)
        return {"passes ahead": ahead, "backlog": COUNT - done, **idle}


async def secrets():
    def secret(number):
        data = {"key": base64.b64encode(os.urandom(100_000)).decode()}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": f"s{number}"}, "data": data}

    async def peak():
        with rig.running("ours", BENCH_WITH="secrets") as process:
            await rig.until_quiet()
            assert ("watch", "secrets") in rig.requests
            return megabytes(process, peak=True)

    async with rig_with(1) as rig:
        without = await peak()
        await in_batches(lambda number: rig.client.create(secret(number)), range(2000), size=4)
        return {"more rss": await peak() - without}


async def edit_among_readers():
    """How many of the objects that one Secret has woken get their status before an edited one does."""
    salt = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "salt"}, "data": {"salt": "c2FsdA=="}}
    async with rig_with(READERS + 1) as rig:
        with rig.running("ours", BENCH_WITH="secrets"):
            await rig.until_reported(READERS + 1)
            await rig.until_quiet()
            rig.reported.clear()
            await rig.client.create(salt)
            await rig.until_reported(100)
            waiting = [n for n in range(READERS + 1) if sample(n)["metadata"]["name"] not in rig.reported]
            edited = await rig.client.patch(sample(waiting[-1]), {"spec": sample(0, "edited")["spec"]})
            done = len(rig.follow() or rig.reported)
            await rig.until_reported(READERS + 1)
            await rig.until_quiet()
        await rig.check(READERS + 1, salt["data"]["salt"])
        return {"passes ahead": max(0, rig.reported[edited["metadata"]["name"]] - done)}


async def computing(replicas):
    """The time from starting the replicas together to the last status, with a handler that needs the CPU."""
    async with rig_with(COMPUTED) as rig:
        sharded = as_variables(leader_election=True, shards=12)
        with rig.running("ours", replicas=replicas, BENCH_WITH="computing", **sharded):
            wall = await rig.until_reported(COMPUTED)
        await rig.check(COMPUTED)
        return {"wall": wall}


async def verify(*words):
    command = [BIN / "kopfstand", "verify", *words, "--budget=600", "--strict"]
    started = time.monotonic()
    process = await asyncio.create_subprocess_exec(*command, cwd=ROOT)
    assert await process.wait() == 0
    return {"wall": time.monotonic() - started}


async def idle_shards(source):
    """The Lease requests a second of two replicas with 128 shards, over two minutes."""

    async def are_even():
        holders = Counter(
            lease["spec"]["holderIdentity"] for lease in await rig.client.list("leases", "default")
        )
        return sorted(holders.values()) == [1, 64, 64]

    async with rig_with(1) as rig:
        with rig.running("ours", source, replicas=2, **as_variables(shards=128)):
            await until(are_even, timeout=120)
            await asyncio.sleep(5)
            before = len(rig.follow() or rig.requests)
            await asyncio.sleep(120)
            requests = (rig.follow() or rig.requests)[before:]
            assert await are_even()
    return {"lease requests": sum(resource == "leases" for _, resource in requests) / 120}


async def other_pods():
    def pod(number, labels):
        spec = {"containers": [{"name": "c", "image": "image"}]}
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"p{number}", "labels": labels},
            "spec": spec,
        }

    async def peak():
        with rig.running("ours", BENCH_WITH="pods") as process:
            await rig.until_quiet()
            assert ("watch", "pods") in rig.requests
            return megabytes(process, peak=True)

    async with rig_with(1) as rig:
        await rig.client.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}, manager="rig"
        )
        await rig.client.create(pod("ours", {"bench": "yes"}))
        without = await peak()
        await in_batches(lambda number: rig.client.create(pod(number, {"app": "other"})), range(20_000))
        return {"more rss": await peak() - without}


async def externals():
    """A restart with 16 workers, over objects that have one `External` each."""
    with tempfile.TemporaryDirectory() as folder:
        log, variables = Path(folder) / "finds", {"BENCH_FOLDER": folder, **as_variables(workers=16)}
        async with rig_with(WITH_EXTERNALS) as rig:
            with rig.running("external", **variables):
                await rig.until_reported(WITH_EXTERNALS)
                await rig.until_quiet()
            log.unlink()
            with rig.running("external", **variables):
                await until(log.exists)
                await rig.until_quiet()
            await rig.check(WITH_EXTERNALS)
        at_once = [int(line) for line in log.read_text().split()]
    return {
        "finds": len(at_once) / WITH_EXTERNALS,
        "at once": statistics.median(at_once),
        "restart writes": rig.writes,
    }


async def remote_clusters():
    """The same objects with one kubeconfig among them, and then with one each. One server plays all."""

    async def give_kubeconfigs(distinct):
        for number in range(CLUSTERS):
            user = user_of(rig.plane) | {"as": f"user{number * distinct}", "as-groups": ["system:masters"]}
            text = kubeconfig_for(connection_of(rig.plane), user, "default")
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": sample(number)["metadata"]}
            await rig.client.apply(secret | {"stringData": {"kubeconfig": text}}, manager="rig")

    peaks = []
    for distinct in (False, True):
        async with rig_with(CLUSTERS) as rig:
            await give_kubeconfigs(distinct)
            with rig.running("remote") as process:
                await rig.until_reported(CLUSTERS)
                await rig.until_quiet()
                asked = len(rig.requests)
                await asyncio.sleep(70 * distinct)
                idle = [verb for verb, _ in (rig.follow() or rig.requests)[asked:] if verb != "watch"]
                peaks.append(megabytes(process, peak=True))
                assert open_files(process) > CLUSTERS * distinct
            await rig.check(CLUSTERS)
    return {"rss each": (peaks[1] - peaks[0]) / (CLUSTERS - 1), "idle requests": len(idle)}
