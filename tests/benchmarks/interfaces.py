"""The waits that users meet, and how the cost of single features grows with their size."""

import asyncio
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kubernetes_asyncio.client import V1ConfigMap, V1Pod

from kopfstand import Operator, to_dict
from kopfstand.client.api import Api
from kopfstand.client.credentials import Credentials
from kopfstand.client.transport import Transport
from kopfstand.decide.marks import Marks
from kopfstand.host.operator import declarations_of
from kopfstand.manifests.crd.definition import crd_of
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.kinds import Key
from kopfstand.model.placement import Placement, label_for
from kopfstand.testing import ControlPlane
from kopfstand.testing.sandbox import opened
from kopfstand.webhooks.admission import review
from tests.benchmarks.rig import rig_with
from tests.benchmarks.work import cold_start
from tests.support.backups import erase
from tests.support.cloud import Cloud, stating
from tests.support.pods import claim, pod
from tests.support.process import BIN, in_batches
from tests.support.widgets import Widget, widget


def least_time(*command, **options):
    def once():
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, **options)
        return time.perf_counter() - started

    return min(once() for _ in range(5))


async def starts():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_other.py").write_text("def test_it():\n    assert True\n")
        with_it, without = (
            least_time(sys.executable, "-m", "pytest", *flags, cwd=folder)
            for flags in ((), ("-pno:kopfstand",))
        )
    return {"help": least_time(BIN / "kopfstand", "--help"), "plugin": with_it - without}


async def mutation():
    """The milliseconds that it takes to change one item in the middle of an object of 183 KB."""

    @(app := Operator("mutator")).mutate(Widget)
    async def insert(obj, admission):
        obj.spec.names.insert(len(obj.spec.names) // 2, "new")

    obj = to_dict(widget(names=[f"name-{number:010}" for number in range(10_400)]))
    request = {"uid": "1", "operation": "CREATE", "object": obj, "userInfo": {}, "namespace": "n"}
    times, api = [], Api(transport := Transport(Credentials(), 1, "bench"), [])
    for _ in range(5):
        started = time.perf_counter()
        answer = await review(
            declarations_of(app).webhooks,
            api,
            {"apiVersion": "admission.k8s.io/v1", "request": request},
            {},
        )
        times.append(1000 * (time.perf_counter() - started))
        assert answer["response"]["patch"]
    await transport.close()
    return {"milliseconds": min(times)}


async def why_among_others():
    """The seconds for `kopfstand why` beside 60,000 objects in another namespace."""
    async with rig_with(1) as rig:
        await rig.client.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}}, manager="rig"
        )
        await in_batches(
            lambda n: rig.client.create(V1ConfigMap(metadata={"name": f"c{n}", "namespace": "other"})),
            range(60_000),
        )
        return {"wall": least_time(BIN / "kopfstand", "why", "samples/s00000", env=rig.plane.environment())}


def rolling():
    @(app := Operator("roller")).reconcile(Widget, owns=[V1Pod])
    async def reconcile(obj, ctx):
        await ctx.roll(
            "members", [pod(name, hostname=obj.spec.mode) for name in obj.spec.names], healthy=bool
        )

    return app


async def one_pass(box, obj):
    """The CPU of a pass that finds everything as it should be."""
    await box.idle()
    running, ended = box._running, asyncio.Queue()
    running.listeners.append(ended.put_nowait)
    started = time.process_time()
    for _ in range(50):
        running.wake(kind_of(Widget), Key(box.namespace, obj.metadata.name))
        assert not (await ended.get()).writes
    running.listeners.remove(ended.put_nowait)
    return (time.process_time() - started) / 50


async def growth():
    """The CPU for ten times the size, of that for one time: a roll, a life with `External`s, and `kept`."""

    async def roll(box, count):
        await box.run(rolling())
        names = [f"m{number}" for number in range(count)]
        await box.ready(await box.apply(widget(names=names, mode="old")), 300)
        started = time.process_time()
        obj = await box.ready(await box.apply(widget(names=names, mode="new")), 900)
        return {"roll": time.process_time() - started, "roll, one pass": await one_pass(box, obj)}

    async def externals(box, count):
        await box.run(stating(Cloud().external()))
        started = time.process_time()
        obj = await box.ready(await box.apply(widget(names=[*map(str, range(count))])), 300)
        making, at_rest = time.process_time() - started, await one_pass(box, obj)
        started = time.process_time()
        await erase(box, obj, timeout=300)
        return {"externals": making + time.process_time() - started, "externals, one pass": at_rest}

    async def kept(box, count):
        def left(name):
            placement = Placement(
                f"widgets.test.example.com/{box.namespace}/{name}",
                f"{box.namespace}/{name}",
                "",
                "",
                False,
                False,
                True,
            )
            marks = Marks(
                "keeper", label_for(placement.owner), owner="gone", data="none", placement=placement.text
            )
            return box.client.create(marks.onto(claim(name)))

        await in_batches(left, (f"c{number}" for number in range(count)))
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        listed = await asyncio.to_thread(box.cluster.run, BIN / "kopfstand", "kept", "-n", box.namespace)
        assert f"c{count - 1}" in listed
        return {"kept": resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before}

    figures = {}
    with ControlPlane() as plane, tempfile.TemporaryDirectory() as folder:
        for work, size in ((roll, 100), (externals, 200), (kept, 10_000)):
            costs = []
            for count in (size // 10, size):
                async with opened(plane, Path(folder)) as box:
                    await box.install(crd_of(Widget, judged=True))
                    costs.append(await work(box, count))
            figures |= {name: costs[1][name] / costs[0][name] for name in costs[0]}
    return figures


async def kopf_with_and_without():
    """A cold start of the tuned kopf operator with `kopf_status=True`, of that without."""
    found = []
    for variables in ({"BENCH_WITH": "kopf_status"}, {}):
        async with rig_with(2000) as rig:
            crd = await rig.client.get("crd", "samples.bench.example.com")
            status = "/spec/versions/0/schema/openAPIV3Schema/properties/status"
            path = f"{status}/x-kubernetes-preserve-unknown-fields"
            await rig.client.patch(crd, [{"op": "add", "path": path, "value": True}])
            await asyncio.sleep(2)
            found.append(await cold_start(rig, "tuned_kopf", 2000, **variables))
    return {figure: found[0][figure] / found[1][figure] for figure in ("cpu", "writes")}
