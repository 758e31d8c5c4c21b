"""Random histories of edits, releases, other writers, outages and restarts, with the audit log as witness."""

import contextlib
import datetime
import itertools
import random
import secrets
from typing import NamedTuple

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Job, V1PersistentVolumeClaim, V1Secret

from kopfstand import NotFound, Operator
from kopfstand.testing import until
from tests.support import audit
from tests.support.effort import one_quick
from tests.support.widgets import Widget
from tests.support.workloads import autoscaler, claim, job

KINDS = {
    "plain": V1ConfigMap,
    "adopted": V1ConfigMap,
    "never": V1Secret,
    "initial": V1Secret,
    "claim": V1PersistentVolumeClaim,
    "job": V1Job,
    "scaler": "autoscaling/v2/HorizontalPodAutoscaler",
}
DATA = {"adopted", "never", "initial", "claim"}
FILTERS = [{}, {"labels": "tier=gold"}, {"labels": "teir=gold"}, {"when": lambda obj: None}]


class Release(NamedTuple):
    filter: int = 1
    # The child whose kind is not in `owns=`, and one that the handler does not know yet.
    unowned: str = ""
    unknown: str = ""
    scaler: str = "v1"

    def states(self, tier, spec):
        is_selected = self.filter == 0 or (self.filter == 1 and tier == "gold")
        names = [
            name for name in spec["names"] if name != self.unknown and KINDS[name] != KINDS.get(self.unowned)
        ]
        return names if is_selected and spec["mode"] != "return early" else []


def child_of(name, size, release):
    token = {"string_data": {"key": secrets.token_hex()}, "metadata": {"name": name}}
    return {
        "plain": (V1ConfigMap(metadata={"name": name}, data={"size": str(size)}), {"update": "recreate"}),
        "adopted": (V1ConfigMap(metadata={"name": name}), {"adopt": True}),
        "never": (V1Secret(**token), {"update": "never"}),
        "initial": (V1Secret(**token), {"initial": ["data.key"]}),
        "claim": (claim(name, f"{1 + size // 3}Gi"), {"update": "recreate"}),
        "job": (job(image=f"image-{size}") | {"metadata": {"name": name}}, {"update": "recreate"}),
        "scaler": (autoscaler(release.scaler) | {"metadata": {"name": name}}, {}),
    }[name]


def operator(release, cleaned):
    app, owns = Operator("historic"), [kind for kind in KINDS.values() if kind != KINDS.get(release.unowned)]

    @app.reconcile(Widget, owns=[*owns, "autoscaling/v1/HorizontalPodAutoscaler"], **FILTERS[release.filter])
    async def reconcile(obj, ctx):
        for name in release.states(obj.metadata.labels["tier"], obj.spec.model_dump()):
            if ctx.serves(KINDS[name]):
                child, options = child_of(name, obj.spec.size, release)
                await ctx.apply(child, **options)

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        cleaned.append(obj.metadata.name)

    return app


class History:
    def __init__(self, box, proxy, run_behind, seed, protect_data):
        self.box, self.proxy, self.run_behind, self.protect_data = box, proxy, run_behind, protect_data
        self.random, self.release, self.running = random.Random(seed), Release(), None
        self.tier, self.spec, self.cleaned = "gold", {"names": list(KINDS), "size": 1, "mode": ""}, []
        # When each step began, what it was, and what was stated after it.
        self.steps = []

    async def edit(self):
        choose = self.random.choice
        self.tier = choose(["gold", "gold", "gold", "tin"])
        self.spec |= choose(
            [
                {"names": self.random.sample(list(KINDS), self.random.randint(4, 7)), "mode": ""},
                {"size": self.random.randint(1, 3), "mode": ""},
                {"mode": "return early"},
            ]
        )
        await self.apply()

    async def apply(self):
        await self.box.apply(Widget(metadata={"name": "w", "labels": {"tier": self.tier}}, spec=self.spec))

    async def upgrade(self):
        choose, names = self.random.choice, ["", "", "", "never", "claim", "job"]
        self.release = Release(choose([0, 0, 1, 1, 2, 3]), choose(names), choose(names), choose(["v1", "v2"]))
        await self.restart()

    async def restart(self):
        if self.running:
            await self.running.stop()
        app = operator(self.release, self.cleaned)
        self.running = await self.run_behind(app, protect_data=self.protect_data, backoff_min=300)

    async def meddle(self):
        name = self.random.choice(list(KINDS))
        metadata = self.random.choice(
            [{"labels": None}, {"annotations": {"kopfstand.dev/intent": None}}, {"labels": {"a": "b"}}]
        )
        with contextlib.suppress(NotFound):
            child = await self.box.client.get(KINDS[name], name)
            await self.box.client.patch(child, {"metadata": metadata}, manager="meddler")

    async def outage(self):
        self.proxy.refused.clear()
        self.proxy.refuse(self.random.choice([404, 503]))
        await self.box.client.patch(
            Widget(metadata={"name": "w"}), {"metadata": {"annotations": {"a": secrets.token_hex()}}}
        )
        await until(lambda: len(self.proxy.refused) >= 12)
        self.proxy.fault = None

    async def take(self, step):
        began = datetime.datetime.now(datetime.UTC)
        await step()
        await self.running.idle(30)
        self.steps.append(
            (began, step.__name__, self.release.states(self.tier, self.spec), self.spec["size"])
        )


@pytest.mark.parametrize(("seed", "protect_data"), one_quick(*itertools.product(range(3), [True, False])))
async def test_nothing_stated_and_no_data_is_ever_deleted(box, proxy, run_behind, seed, protect_data):
    history = History(box, proxy, run_behind, seed * 2 + bool(protect_data), protect_data)
    await box.apply(V1ConfigMap(metadata={"name": "adopted"}, data={"files": "precious"}))
    await history.apply()
    await history.take(history.restart)
    steps = [history.edit] * 4 + [history.upgrade] * 2 + [history.meddle, history.outage, history.restart]
    for _ in range(25):
        await history.take(history.random.choice(steps))
    history.release, history.tier, history.spec = (
        Release(),
        "gold",
        {"names": ["plain"], "size": 1, "mode": ""},
    )
    await history.running.stop()
    await history.apply()
    await history.take(history.restart)

    # The size for which each child was last written, which tells whether its intent has changed.
    written, deletions = {}, 0
    for entry in audit.requests(box.cluster, box.namespace):
        if (
            entry["verb"] not in audit.WRITES
            or entry["responseStatus"]["code"] >= 300
            or "dryRun" in entry["requestURI"]
        ):
            continue
        when, name = (
            datetime.datetime.fromisoformat(entry["requestReceivedTimestamp"]),
            entry["objectRef"].get("name"),
        )
        _, step, stated, size = [each for each in history.steps if each[0] <= when][-1]
        if entry["verb"] == "delete":
            deletions += 1
            assert not (protect_data and name in DATA), (name, step)
            assert name not in stated or (name in ("job", "claim") and written[name] != size), (name, step)
        elif entry["responseStatus"]["code"] == 201:
            written[name] = size
    assert deletions and not (protect_data and history.cleaned)
