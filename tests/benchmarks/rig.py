"""A fresh control plane with objects in it, and one peer at a time running against it."""

import asyncio
import contextlib
import hashlib
import json
import tempfile
import time
from pathlib import Path

from kopfstand import Client
from kopfstand.testing import ControlPlane, Sandbox, until
from tests.benchmarks.peers.sample import Sample
from tests.support.process import BIN, ROOT, Process, in_batches
from tests.support.usage import cpu_seconds, open_files

KIND = "bench.example.com/v1/Sample"


def sample(number, salt=""):
    spec = {"payload": f"{salt}{number}".ljust(500, "x")}
    return {
        "apiVersion": "bench.example.com/v1",
        "kind": "Sample",
        "metadata": {"name": f"s{number:05}"},
        "spec": spec,
    }


class Rig:
    def __init__(self, plane, client, folder, audit):
        self.client, self.plane, self._folder, self._audit = client, plane, folder, audit
        self._rest = b""

    @contextlib.contextmanager
    def running(self, peer, source=ROOT / "operator", replicas=1, **variables):
        """Counts the peer's requests from its start. `source` is the folder with the Kopfstand to measure."""
        self._new_entries()
        self.requests, self.writes, self.reported, self.open_files = [], 0, {}, 0
        command = [
            BIN / "kopf",
            "run",
            "--standalone",
            "--quiet",
            "-A",
            Path(__file__).with_name("peers") / f"{peer}.py",
        ]
        self.started = time.monotonic()
        environment = (
            self.plane.environment()
            | {"PYTHONPATH": f"{source}:{ROOT}", "KOPFSTAND_LEADER_ELECTION": "false"}
            | variables
        )
        processes = [Process(command, environment, self._folder / f"log{n}") for n in range(replicas)]
        self.process = processes[0]
        try:
            yield self.process
        finally:
            for process in processes:
                process.kill()

    def follow(self):
        """The audit log is the cheapest witness: a watch would take CPU from the server under test."""
        assert self.process.running, self.process.log[-3000:]
        for entry in self._new_entries():
            where = entry.get("objectRef", {})
            self.requests.append((entry["verb"], where.get("resource")))
            if entry["verb"] not in ("get", "list", "watch") and where.get("resource") in (
                "samples",
                "configmaps",
                "services",
                "deployments",
            ):
                self.writes += 1
            if where.get("subresource") == "status" and entry["responseStatus"]["code"] == 200:
                self.reported.setdefault(where["name"], len(self.reported))

    async def until_reported(self, count):
        """Seconds from the peer's start."""
        while self.follow() or len(self.reported) < count:
            assert time.monotonic() < self.started + 1800, "the peer does not finish"
            self.open_files = max(self.open_files, open_files(self.process))
            await asyncio.sleep(0.05)
        return time.monotonic() - self.started

    async def until_quiet(self):
        await until(lambda: self.follow() or ("watch", "samples") in self.requests, timeout=600)
        used = -1
        while cpu_seconds(self.process) - used > 0.011:
            used = cpu_seconds(self.process)
            await asyncio.sleep(1.5)
        self.follow()

    async def check(self, count, salt=""):
        objects = await self.client.list(KIND)
        assert len(objects) == count
        for obj in objects:
            status = obj["status"]
            assert status["digest"] == hashlib.sha256((obj["spec"]["payload"] + salt).encode()).hexdigest()
            assert status["observedGeneration"] == obj["metadata"]["generation"]
            assert [(c["type"], c["status"]) for c in status["conditions"]] == [("Ready", "True")]

    def _new_entries(self):
        *lines, self._rest = (self._rest + self._audit.read()).split(b"\n")
        # That agent is the rig's own.
        return [json.loads(line) for line in lines if b'"userAgent":"kopfstand",' not in line]


@contextlib.asynccontextmanager
async def rig_with(count):
    with ControlPlane() as plane, tempfile.TemporaryDirectory() as folder:
        async with Client(plane.kubeconfig, timeout=120) as client:
            await Sandbox(plane, client, "default", Path(folder)).install(Sample)
            await in_batches(lambda number: client.apply(sample(number), manager="rig"), range(count))
            with plane.kubeconfig.with_name("audit.log").open("rb") as audit:
                yield Rig(plane, client, Path(folder), audit)
