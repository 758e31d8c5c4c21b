"""The replicas under soak, each behind a proxy of its own, and what can be done to them."""

import asyncio
import itertools
import signal
import time
from collections import Counter, defaultdict

from kopfstand import ApiError
from kopfstand.model.shards import shard_lease_name, shard_of
from kopfstand.testing import until
from tests.support.process import BIN, ROOT, Process
from tests.support.proxy import Proxy

NAMESPACES = ("default", "doomed")


class Replica(Process):
    def __init__(self, proxy, environment, stem):
        self.proxy, self.pauses, self._passes = proxy, [], stem.with_suffix(".passes")
        self._passes.touch()
        self._read_up_to, self._latest = 0, {}
        command = [
            BIN / "kopf",
            "run",
            *(f"--namespace={name}" for name in NAMESPACES),
            "-m",
            "tests.soak.churned",
        ]
        super().__init__(command, environment | {"SOAK_PASSES": str(self._passes)}, stem.with_suffix(".log"))

    def uids_served_since(self, moment):
        with self._passes.open() as record:
            record.seek(self._read_up_to)
            text = record.read().rpartition("\n")[0]
        self._read_up_to += len(text) + bool(text)
        self._latest |= {uid: float(start) for uid, start, _ in map(str.split, text.splitlines())}
        return [uid for uid, start in self._latest.items() if start > moment]

    def passes(self):
        """The uid, start and end of each. A pass that was frozen with its process ran until that moment."""
        for line in self._passes.read_text().split("\n")[:-1]:
            uid, start, end = line.split()
            start, end = float(start), float(end)
            yield uid, start, min([end, *(paused for paused in self.pauses if start < paused)])


class Replicas:
    def __init__(self, plane, client, token, variables, folder, shards):
        self._plane, self._client, self._token, self._folder = plane, client, token, folder
        self._environment = plane.environment() | variables
        # The folder with the Kopfstand that new replicas run.
        self.started, self.shards = [], shards
        # By signal, the seconds until all the Leases were taken, and until each had had a pass.
        self.takeovers, self.served_again = defaultdict(list), defaultdict(list)

    async def add(self):
        await (proxy := Proxy(self._plane)).start()
        stem = self._folder / str(len(self.started))
        kubeconfig = proxy.kubeconfig(stem.with_suffix(".config"), "default", {"token": self._token})
        variables = {"KUBECONFIG": str(kubeconfig), "KOPFSTAND_SHARDS": str(self.shards)}
        variables["PYTHONPATH"] = str(ROOT)
        self.started.append(Replica(proxy, self._environment | variables, stem))

    async def close(self):
        for replica in self.started:
            replica.kill()
            await replica.proxy.stop()

    @property
    def living(self):
        return [replica for replica in self.started if replica.running]

    async def holders(self):
        """For each shard, the living replica that its Lease names, or None."""
        try:
            leases = await self._client.list("leases", "default")
        except ApiError:
            leases = []
        holders = {lease["metadata"]["name"]: lease["spec"]["holderIdentity"] for lease in leases}
        names = [shard_lease_name("soak", n) for n in range(self.shards)] if self.shards > 1 else ["soak"]
        logs = {replica: replica.log for replica in self.living}
        return [
            next((replica for replica, log in logs.items() if f"Leading: {holders.get(name)} " in log), None)
            for name in names
        ]

    async def settled_holders(self):
        """Wait until every shard is held, and the shares are even within one."""
        shares = None

        async def even():
            nonlocal shares
            holders = await self.holders()
            shares = [Counter(holders)[replica] for replica in self.living]
            return all(holders) and max(shares) - min(shares) <= 1 and holders

        def why_not():
            return "\n\n".join([f"the shares are {shares}", *(each.log[-2000:] for each in self.living)])

        await until(lambda: all("the Lease" in replica.log for replica in self.living), timeout=60)
        return await until(even, why_not, 60)

    async def replace(self, how, old=None):
        """Send a replica a signal, and wait for the takeover. One that was only paused then comes back."""
        holders = await self.settled_holders()
        old, started = old or holders[0], time.monotonic()
        old.popen.send_signal(signal.Signals[how])
        if how == "SIGSTOP":
            old.pauses.append(time.monotonic() + 0.1)
        left = {shard for shard, holder in enumerate(holders) if holder is old}

        async def taken():
            return not {None, old} & {holder for n, holder in enumerate(await self.holders()) if n in left}

        def served():
            uids = (uid for each in self.living if each is not old for uid in each.uids_served_since(started))
            return left <= {shard_of(uid, self.shards) for uid in uids}

        await until(taken, lambda: "nobody took over", 60)
        self.takeovers[how].append(round(time.monotonic() - started, 1))
        await until(served, lambda: "the objects are not served again", 60)
        self.served_again[how].append(round(time.monotonic() - started, 1))
        if how == "SIGSTOP":
            losses = old.log.count("Lost the Lease")
            old.popen.send_signal(signal.SIGCONT)
            await until(lambda: old.log.count("Lost the Lease") > losses, lambda: old.log[-2000:])
        else:
            assert await old.exit_code() == (0 if how == "SIGTERM" else -signal.SIGKILL), old.log
            await self.add()

    async def hand_to_lagging_replicas(self, seconds):
        """The others hear of children but not of their owners for a while, and then have to take over."""
        leaving = (await self.settled_holders())[0]
        for replica in self.living:
            if replica is not leaving:
                replica.proxy.silence_watches("/widgets")
        await asyncio.sleep(seconds)
        await self.replace("SIGTERM", leaving)

    async def scale_up_and_down(self):
        await self.add()
        await self.settled_holders()
        assert await self.living[0].stop() == 0
        await self.settled_holders()

    async def roll_out(self, shards):
        """Replace one replica after the other, as a Deployment does, by ones with this many shards."""
        self.shards = shards
        for old in self.living:
            await self.add()
            await self.living[-1].says("the Lease")
            assert await old.stop() == 0, old.log
        await self.settled_holders()

    def lines_about(self, names):
        lines = (line for replica in self.started for line in replica.log.splitlines())
        return [line for line in lines if any(name in line for name in names)]

    def overlaps(self):
        """Each pair of passes that ran on one object at the same time."""
        passes = sorted(each for replica in self.started for each in replica.passes())
        assert passes
        return [(a, b) for a, b in itertools.pairwise(passes) if a[0] == b[0] and b[1] < a[2]]
