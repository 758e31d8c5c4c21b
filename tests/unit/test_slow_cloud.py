"""Seeded histories of crashes, lost answers and skewed clocks, in a cloud that lists up to an hour late."""

import datetime
import itertools
import json
import random
from collections import Counter
from typing import ClassVar

from kopfstand import External, Model, Operator, Resource
from kopfstand.decide.external import token_of
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.kinds import Key
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.record import record_of
from kopfstand.status.record_copy import Copy
from tests.support.serverless import Process, World


class Spec(Model):
    names: list[str] = []


class Owner(Resource[Spec], api="slow.example.com/v1"): ...


class Disk(External[int]):
    holds_data = False
    history: ClassVar["History"]

    def find(self, ctx):
        history = self.history
        return next(
            (
                id
                for id, (token, shows) in history.cloud.items()
                if token == ctx.token and shows <= history.time
            ),
            None,
        )

    def create(self, ctx):
        history = self.history
        if history.returned.get(self.name) in history.cloud and history.is_remembered(
            history.returned[self.name]
        ):
            history.faults.append("a second was made after create had returned")
        history.cloud[id := next(history.ids)] = (
            ctx.token,
            history.time + history.random.choice([0, 10, 100, 3600]),
        )
        return id

    def delete(self, ctx, found):
        del self.history.cloud[found]


app = Operator("slow")


@app.reconcile(Owner, owns=[Disk])
async def reconcile(obj, ctx):
    for name in obj.spec.names:
        Disk.history.returned[name] = await ctx.apply(Disk(name=name))


class History:
    def __init__(self, seed):
        self.random, self.world, self.ids, Disk.history = (
            random.Random(seed),
            World(),
            itertools.count(),
            self,
        )
        self.cloud, self.returned, self.faults, self.time, self.danger = {}, {}, [], 0, 0.05
        self.world.put(
            {"apiVersion": "slow.example.com/v1", "kind": "Owner", "metadata": {"name": "w"}, "spec": {}}
        )
        self.process = Process(self.world, app, self.mishap)

    @property
    def record(self):
        if owner := self.world.objects.get(("Owner", "w")):
            return record_of(Snapshot(owner))
        copies = [
            Copy.of(obj).record() for (kind, _), obj in self.world.objects.items() if kind == "ConfigMap"
        ]
        return copies[0] if copies else None

    def tokens(self):
        if not (record := self.record):
            return set()
        return {token_of(kind_of(Owner), Key("n", "w"), each) for each in record.externals} | {
            each.token for each in record.strays
        }

    def is_remembered(self, id):
        """Whether a disk is still the stated one, and was not given up when its name was dropped."""
        return any(
            token_of(kind_of(Owner), Key("n", "w"), each) == self.cloud[id][0] and not each.deletion
            for each in self.record.externals
        )

    def mishap(self):
        return self.random.choice(["crash", "fail"]) if self.random.random() < self.danger else None

    async def run(self):
        if self.process.is_dead:
            self.process = Process(self.world, app, self.mishap)
        self.time += (step := self.random.choice([1, 10, 60, 900]))
        # The server's clock is what counts, and even that may be off.
        self.world.now += datetime.timedelta(seconds=step + self.random.choice([0, 0, -120, 120]))
        self.process.catch_up()
        await self.process.run()
        if unlisted := {token for token, _ in self.cloud.values()} - self.tokens():
            self.faults.append(
                f"{unlisted} leak, and {json.dumps(self.record and self.record.wire())} does not list them"
            )

    async def play(self):
        for _ in range(8):
            self.world.patch(
                "Owner", "w", {"spec": {"names": self.random.sample("ab", self.random.randint(0, 2))}}
            )
            for _ in range(3):
                await self.run()
        self.world.patch("Owner", "w", {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})
        self.danger = 0
        for _ in range(40):
            if ("Owner", "w") in self.world.objects:
                await self.run()


async def test_nothing_is_made_twice_once_create_has_returned_and_nothing_leaks_unlisted():
    seen = Counter()
    for seed in range(250):
        await (history := History(seed)).play()
        assert (history.faults, ("Owner", "w") in history.world.objects) == ([], False), seed
        seen["listed" if history.cloud else "clean"] += 1
    assert seen["listed"] and seen["clean"]
