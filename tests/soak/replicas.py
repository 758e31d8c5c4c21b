"""The replicas under soak, each behind a proxy of its own, and what can be done to them."""

import asyncio
import itertools
import signal
import time
from collections import defaultdict

from kopfstand import ApiError
from kopfstand.testing import until
from tests.support.process import BIN, ROOT, Process
from tests.support.proxy import Proxy

NAMESPACES = ("default", "doomed")


class Replica(Process):
    def __init__(self, proxy, environment, stem):
        self.proxy, self.pauses, self._passes = proxy, [], stem.with_suffix(".passes")
        self._passes.touch()
        command = [
            BIN / "kopf",
            "run",
            *(f"--namespace={name}" for name in NAMESPACES),
            "-m",
            "tests.soak.churned",
        ]
        super().__init__(command, environment | {"SOAK_PASSES": str(self._passes)}, stem.with_suffix(".log"))

    def passes(self):
        """The uid, start and end of each. A pass that was frozen with its process ran until that moment."""
        for line in self._passes.read_text().split("\n")[:-1]:
            uid, start, end = line.split()
            start, end = float(start), float(end)
            yield uid, start, min([end, *(paused for paused in self.pauses if start < paused)])


class Replicas:
    def __init__(self, plane, client, token, variables, folder):
        self._plane, self._client, self._token, self._folder = plane, client, token, folder
        self._environment = plane.environment() | {"PYTHONPATH": str(ROOT)} | variables
        self.started = []
        self.takeovers = defaultdict(list)

    async def add(self):
        await (proxy := Proxy(self._plane)).start()
        stem = self._folder / str(len(self.started))
        kubeconfig = proxy.kubeconfig(stem.with_suffix(".config"), "default", {"token": self._token})
        self.started.append(Replica(proxy, self._environment | {"KUBECONFIG": str(kubeconfig)}, stem))

    async def close(self):
        for replica in self.started:
            replica.kill()
            await replica.proxy.stop()

    @property
    def living(self):
        return [replica for replica in self.started if replica.running]

    async def leader(self):
        try:
            holder = (await self._client.get("leases", "soak"))["spec"]["holderIdentity"]
        except ApiError:
            return None
        return next((replica for replica in self.living if f"Leading: {holder} " in replica.log), None)

    async def settled_leader(self):
        await until(lambda: all("the Lease" in replica.log for replica in self.living), timeout=60)
        return await until(self.leader, timeout=60)

    async def replace_leader(self, how):
        """Send the leader a signal, and wait for the takeover. One that was only paused then comes back."""
        old, started = await self.settled_leader(), time.monotonic()
        old.popen.send_signal(signal.Signals[how])
        if how == "SIGSTOP":
            old.pauses.append(time.monotonic() + 0.1)

        async def taken():
            return await self.leader() not in (None, old)

        await until(taken, lambda: "nobody took over", 60)
        self.takeovers[how].append(round(time.monotonic() - started, 1))
        if how == "SIGSTOP":
            losses = old.log.count("Lost the Lease")
            old.popen.send_signal(signal.SIGCONT)
            await until(lambda: old.log.count("Lost the Lease") > losses, lambda: old.log[-2000:])
        else:
            assert await old.exit_code() == (0 if how == "SIGTERM" else -signal.SIGKILL), old.log
            await self.add()

    async def hand_to_lagging_standby(self, seconds):
        """The standby hears of children but not of their owners for a while, and then has to lead."""
        leader = await self.settled_leader()
        for replica in self.living:
            if replica is not leader:
                replica.proxy.silence_watches("/widgets")
        await asyncio.sleep(seconds)
        await self.replace_leader("SIGTERM")

    def lines_about(self, names):
        lines = (line for replica in self.started for line in replica.log.splitlines())
        return [line for line in lines if any(name in line for name in names)]

    def overlaps(self):
        """Each pair of passes that ran on one object at the same time."""
        passes = sorted(each for replica in self.started for each in replica.passes())
        assert passes
        return [(a, b) for a, b in itertools.pairwise(passes) if a[0] == b[0] and b[1] < a[2]]
