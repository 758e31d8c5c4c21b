"""The real pass, driven through seeded histories of edits, slips, crashes, deletions and restores with no
server.
"""

import contextlib
import datetime
import functools
import itertools
import json
import random
from collections import Counter
from typing import ClassVar, NamedTuple

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1PersistentVolumeClaim, V1Secret

from kopfstand import ApiError, External, Model, NotReady, Operator, Paused, Resource
from kopfstand.decide import gate
from kopfstand.decide.gate import ONLY_IN_THE_COPY
from kopfstand.status.outcome import State
from tests.support.serverless import IMMUTABLE, Process, World, patched

DATA = {"claim", "initial", "never", "adopted", "bucket"}
NAMES = [*sorted(DATA), "plain", "key"]
KINDS = {"claim": "PersistentVolumeClaim", "initial": "Secret", "never": "Secret"}
MODES = ["", "", "", "return early", "raise", "wait", "pause", "swallow errors"]
FILTERS = [{}, {"labels": "tier=gold"}, {"labels": "teir=gold"}, {"when": lambda obj: obj.spec.mode[9]}]
LET_GO, DELETE_DATA = "kopfstand.dev/let-go", "kopfstand.dev/delete-data"
passwords = map(str, itertools.count())


class Spec(Model):
    names: list[str] = []
    discard: list[str] = []
    size: int = 1
    mode: str = ""


class Store(Resource[Spec], api="histories.example.com/v1"): ...


class Thing(External[str]):
    """It shows ten seconds after it was made."""

    holds_data = True
    history: ClassVar["History"]

    def find(self, ctx):
        shown = (
            id
            for id, (name, since) in self.history.cloud.items()
            if name == self.name and since <= self.history.world.now
        )
        return next(shown, None)

    def create(self, ctx):
        self.history.cloud[id := next(passwords)] = (
            self.name,
            self.history.world.now + datetime.timedelta(seconds=10),
        )
        return id

    def delete(self, ctx, found):
        self.history.check_deletion(self.history.cloud.pop(found)[0])


class Key(Thing):
    holds_data: ClassVar[bool] = False


class Release(NamedTuple):
    filter: int = 1
    # A child that this release has forgotten.
    unknown: str = ""


def child_of(name, size):
    head = {"apiVersion": "v1", "kind": KINDS.get(name, "ConfigMap"), "metadata": {"name": name}}
    match name:
        case "claim":
            return head | {"spec": {IMMUTABLE: f"class-{size // 3}"}}, {"update": "recreate"}
        case "initial":
            return head | {"data": {"password": next(passwords)}}, {"initial": ["data.password"]}
        case "never":
            return head | {"data": {"password": next(passwords)}}, {"update": "never"}
        case "adopted":
            return head, {"adopt": True}
        case "plain":
            return head | {"spec": {IMMUTABLE: str(size)}}, {"update": "recreate"}
    return (Thing if name == "bucket" else Key)(name=name), {}


async def upgrade(run, ctx):
    if run.previous:
        await run.call("prepare", lambda: None)
        for name in ("initial", "never"):
            if await ctx.get(V1Secret, name):
                await run.apply(name, child_of(name, run.input)[0])


@functools.cache
def operator(release):
    app = Operator("historic")

    @app.reconcile(
        Store,
        owns=[V1ConfigMap, V1PersistentVolumeClaim, V1Secret, Thing, Key],
        reads=[V1Secret],
        **FILTERS[release.filter],
    )
    async def reconcile(obj, ctx):
        spec = obj.spec
        with contextlib.suppress(*[ApiError, NotReady] if spec.mode == "swallow errors" else ()):
            await ctx.workflow(upgrade, spec.size)
        for name in spec.discard:
            await ctx.delete(child_of(name, spec.size)[0])
        for count, name in enumerate(
            each for each in spec.names if each not in (release.unknown, *spec.discard)
        ):
            if count == 2 and (
                ending := {"raise": KeyError(), "wait": NotReady("Wait"), "pause": Paused()}.get(spec.mode)
            ):
                raise ending
            if count == 2 and spec.mode == "return early":
                return
            child, options = child_of(name, spec.size)
            with contextlib.suppress(*[ApiError, NotReady] if spec.mode == "swallow errors" else ()):
                await ctx.apply(child, **options)

    return app


class History:
    def __init__(self, seed, seen):
        self.random, self.seen, self.release, self.danger = random.Random(seed), seen, Release(), 0
        self.world, self.cloud, self.passwords, self.losses = World(), {}, {}, []
        self.world.on_delete = lambda obj: self.check_deletion(obj["metadata"]["name"], "data" in obj)
        Thing.history, self.has_stale_copy = self, False
        self.has_no_copy = False
        adopted = child_of("adopted", 1)[0] | {"data": {"files": "precious"}}
        self.world.put(adopted, "someone", owned=adopted)
        metadata = {"name": "w", "labels": {"tier": "gold"}}
        self.world.put(
            {
                "apiVersion": "histories.example.com/v1",
                "kind": "Store",
                "metadata": metadata,
                "spec": {"names": NAMES},
            }
        )
        self.restart()

    @property
    def owner(self):
        return self.world.objects["Store", "w"]

    def check_deletion(self, name, has_content=True):
        self.seen[f"deleted {name}"] += 1
        annotations = self.owner["metadata"].get("annotations", {})
        is_asked = name in self.owner["spec"].get("discard", ()) or LET_GO in annotations
        is_asked |= DELETE_DATA in annotations and "deletionTimestamp" in self.owner["metadata"]
        # Once the adopted ConfigMap has been discarded, the one that takes its place is ours, and empty.
        if name in DATA and (has_content or name != "adopted") and not is_asked:
            self.losses.append(f"{name} was deleted")

    def check_contents(self):
        for obj in self.world.objects.values():
            if (
                obj["kind"] == "Secret"
                and self.passwords.setdefault(obj["metadata"]["uid"], obj["data"]) != obj["data"]
            ):
                self.losses.append(f"{obj['metadata']['name']} has another password")
        # What the original has made since its copy was written remains its own.
        if (
            max(Counter(name for name, _ in self.cloud.values()).values(), default=0) > 1
            and not self.has_stale_copy
        ):
            self.losses.append("the cloud has something twice")

    def mishap(self):
        if self.random.random() >= self.danger:
            return None
        self.seen[mishap := self.random.choice(["crash", "fail"])] += 1
        return mishap

    def restart(self):
        self.process = Process(self.world, operator(self.release), self.mishap)

    def roll_out(self):
        self.release = Release(self.random.choice([0, 0, 1, 1, 2, 3]), self.random.choice(["", "", *NAMES]))
        self.restart()

    def edit(self):
        choose, sample = self.random.choice, self.random.sample
        spec = choose([{"names": sample(NAMES, choose([0, 4, 6, 7]))}, {"size": choose([1, 2, 3])}, {}])
        spec |= {"mode": choose(MODES), "discard": sample(NAMES, choose([0, 0, 0, 1]))}
        metadata = {
            "labels": {"tier": choose(["gold"] * 4 + [None])},
            "annotations": {LET_GO: choose(["historic"] + [None] * 9)},
        }
        self.world.patch("Store", "w", {"metadata": metadata, "spec": spec})

    def collect_garbage(self, uid):
        for name, obj in [*self.world.objects.items()]:
            if any(each["uid"] == uid for each in obj["metadata"].get("ownerReferences", ())):
                if name[1] in DATA and (name[1] != "adopted" or "data" in obj):
                    self.losses.append(f"{name[1]} was collected")
                self.world.remove(*name)

    def delete(self):
        if "deletionTimestamp" not in (metadata := self.owner["metadata"]):
            self.seen["deletion"] += 1
            self.deleted, consent = self.owner, self.random.choice(["true", None, None, None])
            self.world.patch(
                "Store",
                "w",
                {
                    "metadata": {
                        "deletionTimestamp": "2030-01-01T00:00:00Z",
                        "annotations": {DELETE_DATA: consent},
                    }
                },
            )
            if self.random.random() < 0.3:
                self.collect_garbage(metadata["uid"])  # In the foreground.
            self.make_anew()

    def make_anew(self):
        """Apply the owner's manifest again, once it has gone."""
        if ("Store", "w") not in self.world.objects:
            self.collect_garbage(self.deleted["metadata"]["uid"])
            head = {name: self.deleted[name] for name in ("apiVersion", "kind", "spec")}
            self.world.put(head | {"metadata": {"name": "w", "labels": {"tier": "gold"}}})

    def restore(self):
        """Move all objects to a new cluster, as Velero does."""
        if "deletionTimestamp" in self.owner["metadata"]:
            return
        self.seen["restore"] += 1
        backup, with_status = dict(self.world.objects), self.random.random() < 0.5
        # After a crash, the copy may still list what was deleted on purpose. That looks like a loss.
        copies = [
            json.loads(obj["data"]["record"]) for obj in backup.values() if "record" in obj.get("data", ())
        ]
        self.has_no_copy |= not copies
        self.has_stale_copy |= not copies or any(
            "deletion" in entry for copy in copies for entry in copy["externals"]
        )
        self.has_stale_copy |= any(copy != self.owner.get("status", {}).get("kopfstand") for copy in copies)
        for name in backup:
            self.world.remove(*name)
        for obj in backup.values():
            fresh = dict.fromkeys(["uid", "ownerReferences", "creationTimestamp"])
            restored = self.world.put(
                patched(obj, {"metadata": fresh} | ({} if with_status else {"status": None}))
            )
            if obj["metadata"]["uid"] in self.passwords:
                self.passwords[restored["metadata"]["uid"]] = self.passwords[obj["metadata"]["uid"]]
        self.restart()

    def meddle(self):
        name = self.random.choice(NAMES)
        mark = self.random.choice(["operator", "intent", "data", "paths", "owner"])
        section = "labels" if mark == "operator" else "annotations"
        self.world.patch(
            KINDS.get(name, "ConfigMap"), name, {"metadata": {section: {f"kopfstand.dev/{mark}": None}}}
        )

    async def run(self, lag=0):
        if self.process.is_dead:
            self.restart()
        self.process.catch_up(but=lag)
        self.world.now += datetime.timedelta(seconds=self.random.choice([1, 5, 40]))
        result = await self.process.run()
        self.check_contents()
        self.make_anew()
        self.seen["held"] += bool(result and result.hold)
        return result

    async def play(self):
        """Return what was lost."""
        for _ in range(10):
            self.danger = self.random.choice([0, 0.03, 0.1])
            for _ in range(self.random.choice([1, 2])):
                await self.run(lag=self.random.choice([0, 0, 1, 3]))
            self.random.choice(
                [self.edit] * 4 + [self.roll_out, self.meddle, self.restart, self.delete, self.restore]
            )()
        return self.losses

    async def recover(self):
        """Take every slip back, and return the outcome at which the object comes to rest."""
        self.danger, self.release = 0, Release()
        self.restart()
        for _ in range(30):
            if "deletionTimestamp" in self.owner["metadata"]:
                await self.run()
        # If it has lost the mark of its intent, nothing shows that a change is ours, and it is not recreated.
        self.world.remove("ConfigMap", "plain")
        claim = self.world.objects.get(("PersistentVolumeClaim", "claim"), {"spec": {IMMUTABLE: "class-0"}})
        spec = {
            "names": NAMES,
            "discard": [],
            "mode": "",
            "size": 1 if claim["spec"][IMMUTABLE] == "class-0" else 3,
        }
        self.world.put(
            patched(self.owner, {"metadata": {"labels": {"tier": "gold"}, "annotations": None}, "spec": spec})
        )
        self.restart()
        for _ in range(30):
            if (result := await self.run()).outcome.state is State.READY:
                break
            if result.outcome.reason in ("DataLost", "ExternalLate") and self.has_stale_copy:
                self.world.patch(
                    "Store", "w", {"metadata": {"annotations": {"kopfstand.dev/retry": next(passwords)}}}
                )
            if result.outcome.reason == "RecordMissing" and self.has_no_copy:
                self.world.patch("Store", "w", {"metadata": {"annotations": {"kopfstand.dev/reached": "{}"}}})
        return result


@pytest.mark.parametrize("seeds", [range(first, first + 250) for first in range(0, 1000, 250)], ids=str)
async def test_no_data_is_deleted_unasked_and_the_object_recovers(seeds):
    seen = Counter()
    for seed in seeds:
        history = History(seed, seen)
        await history.play()
        result = await history.recover()
        assert (history.losses, result.outcome.reason) == ([], "Reconciled"), seed
        # What a stale copy lists, and has not shown since, can be neither deleted nor forgotten.
        assert not result.hold or (
            history.has_stale_copy and ONLY_IN_THE_COPY in result.hold.condition["message"]
        ), seed
        made = sorted(name for name, _ in history.cloud.values())
        assert (sorted(set(made)) if history.has_stale_copy else made) == ["bucket", "key"], seed
    assert all(
        seen[what]
        for what in ("crash", "fail", "held", "deletion", "restore", *(f"deleted {name}" for name in NAMES))
    )


@pytest.mark.parametrize("rule", ["data", "owner changed"])
async def test_the_histories_find_a_loss_without_a_rule_of_the_gate(monkeypatch, rule):
    monkeypatch.setattr(gate, "RULES", [each for each in gate.RULES if each.name != rule])
    for seed in range(1000):
        if await History(seed, Counter()).play():
            return
    pytest.fail("no history has lost anything")
