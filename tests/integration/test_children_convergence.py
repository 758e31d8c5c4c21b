"""A child becomes what was stated, whatever defaults and edits are in the way. Others' fields stay."""

import copy
import random
from typing import Annotated

import pytest
from kubernetes_asyncio.client import V1Deployment, V1Service, V1StatefulSet

from kopfstand import Invalid, Model, Operator, Resource, Rule, Status
from tests.support import audit
from tests.support.widgets import Widget, widget
from tests.support.workloads import deployment, workload

POD = "/spec/template/spec"
MAIN = f"{POD}/containers/0"


@Rule("self.mode == 'disk' || (!has(self.size) && !has(self.speed))", "only a disk has a size and a speed")
class StoreSpec(Model):
    mode: str
    size: int | None = None
    speed: int | None = None
    note: Annotated[str | None, "Anyone may set this."] = None


class Store(Resource[StoreSpec, Status], api="test.example.com/v1"):
    pass


class Rig:
    """An operator whose one child is whatever was last given to `state`."""

    def __init__(self, box):
        self.box, self.size, self.child = box, 13, None
        self.app = Operator("converger")

        @self.app.reconcile(Widget, owns=[V1Deployment, V1StatefulSet, V1Service, Store], data=[])
        async def reconcile(obj, ctx):
            await ctx.apply(self.child)

    async def state(self, child):
        self.child, self.size = child, self.size + 1
        await self.box.ready(await self.box.apply(widget(size=self.size)))
        return await self.settled()

    async def edit(self, *steps):
        patch = [
            {"op": "remove", "path": s[0]} if len(s) == 1 else {"op": "add", "path": s[0], "value": s[1]}
            for s in steps
        ]
        await self.box.client.patch(await self.live(), patch, manager="kubectl-edit")
        return await self.settled()

    async def live(self):
        return await self.box.client.get(self.child, "w")

    async def settled(self):
        await self.box.idle()
        await self.box.ready(widget(), timeout=15)
        live = await self.live()
        assert contains(live, self.child), live["spec"]
        return live["spec"]

    async def assert_quiet(self):
        written = len(self.box.writes)
        await self.box.restart()
        assert self.box.writes[written:] == []


def contains(live, stated):
    """Whether all that is stated is there, with the items of each list in their order."""
    if isinstance(stated, dict):
        return isinstance(live, dict) and all(contains(live.get(key), value) for key, value in stated.items())
    if isinstance(stated, list):
        rest = iter(live or ())
        return all(any(contains(item, wanted) for item in rest) for wanted in stated)
    return live == stated


@pytest.fixture
async def rig(box):
    await box.run((rig := Rig(box)).app, backoff_min=0.05, backoff_max=0.2)
    return rig


def service(*ports, **spec):
    return {"apiVersion": "v1", "kind": "Service", "spec": {"ports": list(ports), **spec}}


def main_of(spec):
    return spec["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("before", [{}, {"strategy": {}}, {"strategy": {"type": "RollingUpdate"}}], ids=str)
async def test_a_default_in_the_way_of_a_union_goes_and_that_is_announced(rig, before):
    await rig.state(workload(**before))
    await rig.edit(("/spec/minReadySeconds", 7))
    spec = await rig.state(workload(strategy={"type": "Recreate"}))
    assert (spec["strategy"], spec["minReadySeconds"]) == ({"type": "Recreate"}, 7)
    await rig.assert_quiet()
    [(type, reason, message)] = await audit.events(rig.box)
    assert (type, reason) == (
        "Normal",
        "FieldsCleared",
    ) and "Removed spec.strategy.rollingUpdate from" in message


@pytest.mark.parametrize("edit", [("/spec/ports/0/port", 81), ("/spec/ports/0/protocol", "UDP")])
async def test_an_item_whose_key_was_edited_goes_and_another_that_was_added_stays(rig, edit):
    await rig.state(service({"name": "web", "port": 80}))
    spec = await rig.edit(edit, ("/spec/ports/-", {"name": "debug", "port": 9}))
    assert {(p["name"], p["port"], p["protocol"]) for p in spec["ports"]} == {
        ("web", 80, "TCP"),
        ("debug", 9, "TCP"),
    }
    await rig.assert_quiet()


async def test_one_port_under_two_protocols_goes_quiet_though_one_is_left_to_the_default(rig):
    await rig.state(
        service(
            {"name": "a", "port": 53, "protocol": "SCTP"},
            {"name": "b", "port": 53},
            {"name": "c", "port": 53, "protocol": "UDP"},
        )
    )
    await rig.assert_quiet()


async def test_several_unions_that_were_switched_by_hand_return_at_once(rig):
    container = {"env": [{"name": "A", "value": "a"}], "livenessProbe": {"tcpSocket": {"port": 1}}}
    before = await rig.state(workload(container=container, pod={"volumes": [{"name": "v", "emptyDir": {}}]}))
    assert before == await rig.edit(
        (f"{MAIN}/env", [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]),
        (f"{MAIN}/livenessProbe", {"exec": {"command": ["true"]}}),
        (f"{POD}/volumes", [{"name": "v", "configMap": {"name": "c"}}]),
    )


async def test_only_the_piece_that_is_in_the_way_goes(rig):
    await rig.state(deployment())
    await rig.edit((f"{MAIN}/resources", {"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "1"}}))
    spec = await rig.state(deployment(resources={"requests": {"cpu": "2"}}))
    assert main_of(spec)["resources"] == {"limits": {"memory": "1Gi"}, "requests": {"cpu": "2"}}


async def test_a_custom_resources_rule_is_a_union_too(rig):
    head = {"apiVersion": "test.example.com/v1", "kind": "Store"}
    await rig.state(head | {"spec": {"mode": "disk"}})
    await rig.edit(("/spec/size", 1), ("/spec/speed", 2), ("/spec/note", "stays"))
    assert await rig.state(head | {"spec": {"mode": "memory"}}) == {"mode": "memory", "note": "stays"}


@pytest.mark.parametrize(
    ("before", "after", "account"),
    [
        ({"serviceAccountName": "a"}, {}, None),
        ({"serviceAccount": "a"}, {}, None),
        ({"serviceAccount": "a"}, {"serviceAccount": "b"}, "b"),
    ],
    ids=str,
)
async def test_a_deprecated_twin_does_not_bring_a_value_back(rig, before, after, account):
    await rig.state(workload(pod=before))
    await rig.edit((f"{POD}/hostname", "a"))
    pod = (await rig.state(workload(pod=after)))["template"]["spec"]
    assert (pod.get("serviceAccountName"), pod.get("serviceAccount"), pod["hostname"]) == (
        account,
        account,
        "a",
    )
    await rig.assert_quiet()


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
async def test_the_count_stays_when_replicas_is_no_longer_stated(rig, kind):
    await rig.state(workload(kind, replicas=6))
    assert (await rig.state(workload(kind)))["replicas"] == 6
    assert (await rig.state(workload(kind, minReadySeconds=1)))["replicas"] == 6
    await rig.assert_quiet()
    await rig.box.client.scale(await rig.live(), replicas=9, manager="autoscaler")
    assert (await rig.state(workload(kind)))["replicas"] == 9


async def test_our_order_returns(rig):
    first, second = ({"name": name, "image": "i"} for name in ("first", "second"))
    before = await rig.state(workload(pod={"initContainers": [first, second]}))
    assert await rig.edit((f"{POD}/initContainers", [second, first])) == before
    await rig.assert_quiet()


async def test_what_gos_tools_print_for_nothing_counts_as_absent(box):
    printed = workload(container={"env": None, "resources": {}}, replicas=None, strategy={})
    printed |= {"metadata": {"creationTimestamp": None, "annotations": None}, "status": {"replicas": 0}}
    printed["spec"]["template"]["metadata"]["creationTimestamp"] = None
    balancer = service({"port": 80, "nodePort": None}, clusterIP=None) | {"status": {"loadBalancer": {}}}
    app = Operator("printed")

    @app.reconcile(Widget, owns=[V1Deployment, V1Service])
    async def reconcile(obj, ctx):
        for child in (printed, balancer):
            await ctx.apply(child)

    await box.run(app)
    await box.assert_converges(await box.apply(widget()))


def random_workload(rng, kind):
    def some(**options):
        return {name: rng.choice(choices) for name, choices in options.items() if rng.random() < 0.6}

    env = [{"name": name, **rng.choice(VALUES)} for name in rng.sample("ABC", rng.randint(1, 3))]
    ports = [
        {"name": name, "containerPort": number}
        for name, number in zip("pq", rng.sample(range(80, 84), 2), strict=True)
    ]
    container = some(
        env=[env], ports=[ports], livenessProbe=PROBES, resources=[{"requests": {"cpu": c}} for c in "13"]
    )
    pod = some(volumes=[[{"name": "v", **source}] for source in SOURCES], serviceAccountName=["x", "y"])
    name, strategies = STRATEGIES[kind]
    return workload(kind, pod, container, **some(replicas=[2, 3], **{name: strategies}))


def random_service(rng, _):
    numbers = rng.sample(range(80, 84), rng.randint(1, 2))
    ports = [
        {"name": name, "port": number} for name, number in zip(rng.sample("pq", 2), numbers, strict=False)
    ]
    return service(*ports, **rng.choice(EXPOSURES), **rng.choice(AFFINITIES))


VALUES = [{"value": "v"}, {"valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]
PROBES = [{"tcpSocket": {"port": 1}}, {"exec": {"command": ["true"]}}, {"httpGet": {"port": 2}}]
SOURCES = [{"emptyDir": {}}, {"configMap": {"name": "c"}}, {"secret": {"secretName": "s"}}]
STRATEGIES = {
    "Deployment": (
        "strategy",
        [{"type": "Recreate"}, {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}],
    ),
    "StatefulSet": (
        "updateStrategy",
        [{"type": "OnDelete"}, {"type": "RollingUpdate", "rollingUpdate": {"partition": 1}}],
    ),
}
EXPOSURES = [
    {},
    {"type": "ClusterIP"},
    {"type": "NodePort", "externalTrafficPolicy": "Local"},
    {"type": "LoadBalancer"},
]
AFFINITIES = [{}, {"sessionAffinity": "ClientIP"}, {"sessionAffinity": "None"}]


def random_edit(rng, kind, make):
    """Parts of another valid object are pasted over the stored one, as a person would in an editor."""
    other = make(rng, kind)["spec"]
    if kind == "Service":
        choices = [(f"/spec/{name}", value) for name, value in other.items()]
    else:
        choices = [
            (f"/spec/{name}", value) for name, value in other.items() if name not in ("selector", "template")
        ]
        choices += [(f"{POD}/{name}", value) for name, value in other["template"]["spec"].items()]
        choices += [(f"{MAIN}/{name}", value) for name, value in main_of(other).items()]
        choices += [
            (f"{MAIN}/resources", {"limits": {"cpu": "2"}}),
            (f"{MAIN}/volumeMounts", [{"name": "v", "mountPath": "/v"}]),
        ]
    return copy.deepcopy(rng.sample(choices, rng.randint(1, min(3, len(choices)))))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "Service"])
async def test_every_stated_field_returns_over_random_edits_and_intents(rig, kind, seed):
    rng, make, edits = random.Random(seed), random_service if kind == "Service" else random_workload, 0
    await rig.state(make(rng, kind))
    await rig.edit(("/metadata/annotations/theirs", "stays"), BYSTANDER[kind == "Service"])
    for _ in range(30):
        if rng.random() < 0.4:
            await rig.state(make(rng, kind))
        else:
            try:
                await rig.edit(*random_edit(rng, kind, make))
                edits += 1
            except Invalid:
                continue  # Not every paste is valid.
    live = await rig.live()
    assert edits >= 8 and live["metadata"]["annotations"]["theirs"] == "stays"
    assert live["spec"].get("minReadySeconds") or live["spec"].get("publishNotReadyAddresses")
    await rig.assert_quiet()
    assert not [write for write in rig.box.writes if write.startswith("DELETE")]


BYSTANDER = [("/spec/minReadySeconds", 7), ("/spec/publishNotReadyAddresses", True)]
