"""Replicas that divide the objects among them."""

import asyncio
import contextlib
import itertools
from collections import Counter

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Lease

from kopfstand import Operator, Settings, Unavailable
from kopfstand.client.client import client_on
from kopfstand.controlplane.processes import free_ports
from kopfstand.host.operator import declarations_of
from kopfstand.model.shards import shard_of
from kopfstand.testing.running import Running
from kopfstand.testing.waiting import until
from tests.support.process import BIN, QUICK, SIZER, as_variables, http_get, script
from tests.support.widgets import Widget, WidgetStatus, widget

# These Leases outlast a test. So only a release explains a hand-over, and a stall of the machine loses none.
LASTING = QUICK | {"lease_duration": 600, "lease_renew_deadline": 500}


class Fleet:
    """Replicas in this process, and a record of their passes.

    A pass lasts for as long as `hold` has its name. While `stubborn` has it, cancelling does not end it.
    A test of what happens when a Lease runs out sets `timing` to `QUICK`.
    """

    def __init__(self, box):
        self.box, self.replicas, self.hold, self.stubborn = box, {}, set(), set()
        self.running, self.ended, self.overlaps, self.clients = {}, [], [], {}
        self.timing = LASTING

    def app(self, name):
        app = Operator("sharded")

        @app.reconcile(Widget)
        async def reconcile(obj, ctx):
            key = obj.metadata.name
            if key in self.running:
                self.overlaps.append((key, self.running[key], name))
            self.running[key], self.clients[name, key] = name, ctx.client
            try:
                await asyncio.sleep(0.02)
                while key in self.stubborn:
                    with contextlib.suppress(asyncio.CancelledError):
                        await asyncio.sleep(0.02)
                while key in self.hold:
                    await asyncio.sleep(0.02)
            finally:
                self.running.pop(key, None)
            self.ended.append((name, key))
            return WidgetStatus(text=name, size=obj.spec.size)

        return app

    async def start(self, name, **settings):
        chosen = Settings(
            **self.timing | {"lease_namespace": self.box.namespace, "shards": 4, "workers": 64} | settings
        )
        kubeconfig, namespaces = self.box.cluster.kubeconfig, [self.box.namespace]
        self.replicas[name] = Running(declarations_of(self.app(name)), chosen, kubeconfig, namespaces)
        await self.replicas[name].start()

    async def stop(self, name):
        await self.replicas.pop(name).stop()

    async def holders(self):
        leases = await self.box.client.list(V1Lease, self.box.namespace)
        return [lease.spec.holder_identity for lease in leases if "-shard-" in lease.metadata.name]

    async def until_shares(self, *shares):
        async def are_reached():
            return sorted(Counter(filter(None, await self.holders())).values()) == sorted(shares)

        await until(are_reached, lambda: f"the shares are not {shares}")

    async def edit_all(self, size, count=40):
        """Return the objects once each has been reconciled."""
        applied = [await self.box.apply(widget(f"w{number}", size=size)) for number in range(count)]

        async def reconciled():
            objects = await self.box.client.list(Widget, self.box.namespace)
            return all(obj.status and obj.status.size == size for obj in objects) and objects

        assert applied
        return await until(reconciled, lambda: "not every object was reconciled")


@pytest.fixture
async def fleet(box):
    yield (fleet := Fleet(box))
    fleet.hold.clear()
    fleet.stubborn.clear()
    for name in list(fleet.replicas):
        await fleet.stop(name)
    assert not fleet.overlaps


async def test_replicas_that_come_and_go_share_the_shards_evenly_and_each_works_on_its_own(fleet):
    await fleet.start("a")
    await fleet.until_shares(4)
    await fleet.edit_all(1)
    await fleet.start("b")
    await fleet.start("c")
    await fleet.until_shares(2, 1, 1)

    objects = await fleet.edit_all(2)
    served_by = {(shard_of(obj.metadata.uid, 4), obj.status.text) for obj in objects}
    assert sorted(Counter(name for _, name in served_by).values()) == [1, 1, 2]
    assert all(not obj.metadata.labels and not obj.metadata.annotations for obj in objects)
    assert all(write.endswith("/status") for each in fleet.replicas.values() for write in each.writes)

    await fleet.stop("a")
    await fleet.until_shares(2, 2)
    assert {obj.status.text for obj in await fleet.edit_all(3)} == {"b", "c"}
    # The status that another replica writes is not taken for a rival's.
    events = await fleet.box.client.list("events", fleet.box.namespace)
    assert [event["reason"] for event in events] == []


async def test_more_replicas_than_shards_leave_one_idle_until_it_is_needed(fleet):
    for name in "abc":
        await fleet.start(name, shards=2)
    await fleet.until_shares(1, 1)
    await fleet.stop("a")
    await fleet.until_shares(1, 1)
    assert {obj.status.text for obj in await fleet.edit_all(1)} == {"b", "c"}


async def test_a_shard_is_handed_over_only_when_its_passes_have_ended(fleet):
    fleet.timing = QUICK | {"lease_duration": 6, "lease_renew_deadline": 5}
    await fleet.start("a", drain_timeout=60)
    fleet.hold = {f"w{number}" for number in range(40)}
    for name in fleet.hold:
        await fleet.box.apply(widget(name))
    await until(lambda: len(fleet.running) == 40)
    await fleet.start("b")
    # This is longer than a Lease lasts, so the draining shards must be renewed meanwhile.
    await asyncio.sleep(fleet.timing["lease_duration"] + 2)
    assert len(set(await fleet.holders())) == 1 and set(fleet.running.values()) == {"a"}

    fleet.hold.clear()
    await fleet.until_shares(2, 2)
    assert len({key for name, key in fleet.ended if name == "a"}) == 40


async def test_a_pass_that_outlasts_the_drain_is_cancelled_and_those_of_other_shards_go_on(fleet):
    await fleet.start("a", drain_timeout=0.2)
    fleet.hold = {f"w{number}" for number in range(40)}
    uids = {name: (await fleet.box.apply(widget(name))).metadata.uid for name in fleet.hold}
    await until(lambda: len(fleet.running) == 40)
    clients = dict(fleet.clients)
    await fleet.start("b")
    await fleet.until_shares(2, 2)
    await until(lambda: len(fleet.running) == 40)
    assert len({(shard_of(uids[key], 4), name) for key, name in fleet.running.items()}) == 4

    moved, kept = (next(key for key, by in fleet.running.items() if by == name) for name in "ba")
    assert fleet.clients["a", kept] is clients["a", kept]
    with pytest.raises(Unavailable, match="does not hold the Lease"):
        await clients["a", moved].create(
            V1ConfigMap(metadata={"name": "m", "namespace": fleet.box.namespace})
        )
    await clients["a", kept].create(V1ConfigMap(metadata={"name": "k", "namespace": fleet.box.namespace}))


async def test_a_pass_that_ignores_its_cancellation_keeps_its_shard_in_service_and_another_goes(
    fleet, caplog
):
    await fleet.start("a", shards=2, drain_timeout=0.2)
    objects = await fleet.edit_all(1)
    first_to_go = next(iter(fleet.replicas["a"].manager.leadership.term.balancer._held)).shard
    names = [obj.metadata.name for obj in objects if shard_of(obj.metadata.uid, 2) == first_to_go]
    fleet.stubborn = {names[0]}
    await fleet.box.apply(widget(names[0], size=2))
    await until(lambda: names[0] in fleet.running)

    await fleet.start("b", shards=2)
    await fleet.until_shares(1, 1)
    neighbour = await fleet.box.ready(await fleet.box.apply(widget(names[1], size=2)))
    assert neighbour.status.text == "a"
    assert f"Shard {first_to_go} stays here" in caplog.text

    fleet.stubborn.clear()
    await until(lambda: fleet.ended.count(("a", names[0])) > 1)
    await fleet.edit_all(2)


async def test_a_running_pass_still_knows_what_the_cluster_serves_while_a_shard_is_taken(
    fleet, proxy, run_behind
):
    app, go_on, answers = Operator("sharded"), asyncio.Event(), []

    @app.reconcile(Widget, reads=[V1ConfigMap])
    async def reconcile(obj, ctx):
        answers.append("began")
        await go_on.wait()
        answers.append(ctx.serves(V1ConfigMap))

    await fleet.start("a")
    running = await run_behind(app, **LASTING, shards=4)
    await fleet.until_shares(2, 2)
    for number in range(40):
        await fleet.box.apply(widget(f"w{number}"))
    await until(lambda: answers)

    async def hold_lists(request):
        if request.path.endswith("/configmaps"):
            await asyncio.Event().wait()

    proxy.fault = hold_lists
    await fleet.stop("a")
    await until(lambda: all(claim.is_held for claim in running.manager.shards.claims))
    go_on.set()
    await until(lambda: True in answers)


async def test_a_replica_that_is_draining_no_longer_counts_for_a_share(fleet):
    await fleet.start("a", drain_timeout=60)
    await fleet.start("b")
    await fleet.until_shares(2, 2)
    fleet.hold = {f"w{number}" for number in range(40)}
    for name in fleet.hold:
        await fleet.box.apply(widget(name))
    await until(lambda: len(fleet.running) == 40)
    stopping = asyncio.create_task(fleet.stop("a"))
    try:
        await until(lambda: fleet.replicas["b"].manager.shards.membership.fair_share == 4)
        assert len(set(await fleet.holders())) == 2
    finally:
        fleet.hold.clear()
        await stopping


async def test_when_a_group_dies_its_shards_are_free_together_with_its_main_lease(fleet, proxy, run_behind):
    fleet.timing = QUICK
    await run_behind(fleet.app("old"), **QUICK, shards=4)
    await fleet.until_shares(4)
    await fleet.start("new", shards=3)
    proxy.black_hole()
    shards = fleet.replicas["new"].manager.shards
    await until(lambda: len(shards.served) == 3)
    # It has not had to wait out any claim, since it has itself struck off their holder.
    assert all(
        claim._absent_since > shards.replica.clock() - QUICK["lease_duration"] for claim in shards.claims
    )
    assert len(shards.membership.roster.gone) == 1
    proxy.fault = None


async def test_taking_a_shard_runs_its_objects_alone_and_holds_up_no_other(fleet, proxy, run_behind):
    await fleet.start("a")
    running = await run_behind(fleet.app("b"), **LASTING, shards=4)
    await fleet.until_shares(2, 2)
    await until(lambda: len(running.manager.shards.served) == 2)
    objects, lists_may_end = await fleet.edit_all(1), asyncio.Event()
    kept, taken = ([obj.metadata.name for obj in objects if obj.status.text == name] for name in "ba")
    await running.idle(30)

    async def hold_lists(request):
        if request.path.endswith("/widgets"):
            await lists_may_end.wait()

    proxy.fault = hold_lists
    await fleet.stop("a")
    await fleet.until_shares(4)
    fleet.ended.clear()
    await fleet.box.ready(await fleet.box.apply(widget(kept[0], size=2)))
    assert fleet.ended == [("b", kept[0])]
    lists_may_end.set()
    await running.idle(30)
    assert sorted(key for _, key in fleet.ended) == sorted([kept[0], *taken])


async def test_a_replica_takes_and_keeps_only_shards_that_it_can_serve(fleet, proxy, run_behind):
    def deny():
        proxy.refuse(403, when=lambda request: "/widgets" in request.path)

    fleet.timing = QUICK
    await fleet.start("a")
    deny()
    # Starting ends only when the replica is ready.
    starting = asyncio.create_task(run_behind(fleet.app("denied"), **QUICK, shards=4))
    await until(lambda: len(fleet.replicas["a"].manager.shards.membership.roster.members) == 2)
    await asyncio.sleep(2)
    assert {obj.status.text for obj in await fleet.edit_all(1)} == {"a"}
    await fleet.until_shares(4)

    proxy.fault = None
    await starting
    await fleet.until_shares(2, 2)
    deny()
    assert {obj.status.text for obj in await fleet.edit_all(2)} == {"a"}


async def test_only_the_first_member_writes_for_plain_kopf_handlers(fleet):
    await fleet.start("a")
    await fleet.until_shares(4)
    await fleet.start("b")
    await fleet.until_shares(2, 2)
    first, second = (client_on(fleet.replicas[name].manager.plain_handler_api) for name in "ab")
    config = V1ConfigMap(metadata={"name": "m", "namespace": fleet.box.namespace})
    with pytest.raises(Unavailable, match="plain kopf handlers"):
        await second.create(config)
    await first.create(config)


async def test_a_claim_whose_answer_has_not_come_at_shutdown_is_released(fleet, proxy, tmp_path):
    async def lose_answer(request):
        if request.method == "POST" and b"-shard-" in await request.read():
            await fleet.box.client.create(await request.json())
            await asyncio.Event().wait()

    proxy.fault = lose_answer
    settings = Settings(shards=2, **LASTING | {"lease_retry_period": 5})
    kubeconfig = proxy.kubeconfig(tmp_path / "proxied", fleet.box.namespace)
    running = Running(declarations_of(fleet.app("a")), settings, kubeconfig, [fleet.box.namespace])
    await running.start()
    await fleet.until_shares(2)
    await running.stop()
    assert await fleet.holders() == ["", ""]


async def test_a_shard_whose_lease_is_taken_stops_alone_and_comes_back(fleet):
    await fleet.start("a")
    objects = await fleet.edit_all(1)
    lease = V1Lease(metadata={"name": "sharded-shard-1"})
    await fleet.box.client.patch(lease, {"spec": {"holderIdentity": "other", "leaseDurationSeconds": 600}})
    await until(lambda: sorted(fleet.replicas["a"].manager.shards.served) == [0, 2, 3])
    fleet.ended.clear()
    for obj in objects:
        await fleet.box.apply(widget(obj.metadata.name, size=2))
    others = {obj.metadata.name for obj in objects if shard_of(obj.metadata.uid, 4) != 1}
    await until(lambda: {key for _, key in fleet.ended} >= others)
    await asyncio.sleep(1)
    assert {key for _, key in fleet.ended} == others

    await fleet.box.client.patch(lease, {"spec": {"holderIdentity": ""}})
    await fleet.edit_all(2)


async def test_a_replica_whose_watch_lags_catches_up_before_it_serves_another_shard(fleet, proxy, run_behind):
    await fleet.start("a")
    await run_behind(fleet.app("lagging"), **LASTING, shards=4)
    await fleet.until_shares(2, 2)
    await fleet.edit_all(1)
    proxy.silence_watches()
    for number in range(40):
        await fleet.box.apply(widget(f"w{number}", size=2))
    await fleet.stop("a")
    await fleet.until_shares(4)
    assert {obj.status.text for obj in await fleet.edit_all(2)} <= {"a", "lagging"}


@pytest.mark.thorough
async def test_a_replica_that_is_cut_off_stops_before_the_others_take_its_shards(fleet, proxy, run_behind):
    fleet.timing = QUICK
    await run_behind(fleet.app("cut off"), **QUICK, shards=4, workers=64)
    await fleet.start("b")
    await fleet.until_shares(2, 2)
    fleet.hold = {f"w{number}" for number in range(40)}
    for name in fleet.hold:
        await fleet.box.apply(widget(name))
    await until(lambda: len(fleet.running) == 40)

    proxy.black_hole()
    await until(lambda: list(fleet.running.values()) == ["b"] * 40, lambda: "no takeover")
    fleet.hold.clear()
    proxy.fault = None
    proxy.cut_watches()
    await fleet.until_shares(2, 2)
    assert {obj.status.text for obj in await fleet.edit_all(2)} == {"b", "cut off"}


@pytest.mark.parametrize(("before", "after"), [(1, 4), (4, 1), (4, 3)])
async def test_in_a_rollout_that_changes_shards_the_new_replicas_wait_for_the_last_old_one(
    fleet, before, after
):
    fleet.timing = QUICK
    await fleet.start("old-1", shards=before)
    await fleet.edit_all(1)
    await fleet.start("old-2", shards=before)
    await fleet.start("new-1", shards=after)
    # Without shards this one is the standby, so the old leader is the last to go.
    await fleet.stop("old-2")
    await fleet.start("new-2", shards=after)
    await asyncio.sleep(QUICK["lease_duration"] + 1)
    assert {obj.status.text for obj in await fleet.edit_all(2)} == {"old-1"}

    await fleet.stop("old-1")
    assert {obj.status.text[:3] for obj in await fleet.edit_all(3)} == {"new"}
    assert [era for era, _ in itertools.groupby(name[:3] for name, _ in fleet.ended)] == ["old", "new"]


async def test_the_leases_can_be_deleted(fleet):
    fleet.timing = QUICK
    await fleet.start("a")
    await fleet.start("b")
    await fleet.until_shares(2, 2)
    for lease in await fleet.box.client.list(V1Lease, fleet.box.namespace):
        await fleet.box.client.delete(lease)
    await fleet.edit_all(1)
    await fleet.until_shares(2, 2)


async def test_a_replica_that_is_denied_its_shards_says_so(fleet, proxy, run_behind):
    running = await run_behind(fleet.app("a"), **QUICK, shards=4)
    proxy.refuse(403, when=lambda request: "-shard-" in request.path, cut=False)
    await until(lambda: "the Lease" in "".join(running.manager.unready()))
    proxy.fault = None
    await fleet.edit_all(1)


async def test_plain_kopf_handlers_run_on_one_replica_and_metrics_and_why_name_the_shards(
    box, kopf_run, tmp_path
):
    plain = """
@kopf.on.event('test.example.com', 'widgets')
def plain(logger, **_):
    logger.info('plain ran')

@app.background
async def follow(ctx):
    ctx.log.info('background ran')
"""
    arguments = "-n", box.namespace, script(tmp_path, SIZER + plain)
    # The Leases last so long that only a release explains a takeover.
    variables = as_variables(shards=4, lease_namespace=box.namespace, lease_duration=600)
    first = kopf_run(*arguments, **variables)
    obj = await box.ready(await box.apply(widget()))
    await first.says("plain ran")
    second = kopf_run(*arguments, **variables, KOPFSTAND_HTTP_PORT=(port := free_ports(1)[0]))
    await second.says("background ran")

    async def holds_two():
        lines = (await http_get(port, "/metrics"))[1].splitlines()
        held = [line for line in lines if line.startswith('leader_election_master_status{name="sizer-shard-')]
        return sorted(line[-3:] for line in held) == ["0.0", "0.0", "1.0", "1.0"]

    await until(holds_two)
    await box.ready(await box.apply(widget(size=2)))
    assert "plain ran" not in second.log
    why = BIN / "kopfstand", "why", "widgets.test.example.com/w", "-n", box.namespace
    told = await asyncio.to_thread(box.cluster.run, *why)
    shard = shard_of(obj.metadata.uid, 4)
    assert f"holds the Lease {box.namespace}/sizer-shard-{shard} of this object's shard" in told
    assert told.count(f"{box.namespace}/sizer") == 1

    assert await first.stop() == 0
    await second.says("plain ran")
    await box.ready(await box.apply(widget(size=3)))
    assert "Traceback" not in first.log + second.log


async def test_a_shard_is_not_handed_over_while_a_step_of_it_is_in_a_call(fleet):
    calls, may_end = [], asyncio.Event()

    def app(name):
        async def copy(run, ctx):
            await run.call("copy", lambda: calls.append(run.input) or may_end.wait())

        @(app := Operator("sharded")).reconcile(Widget)
        async def reconcile(obj, ctx):
            await ctx.workflow(copy, obj.metadata.name)

        return app

    fleet.app, options = app, {"pass_timeout": 0.5, "drain_timeout": 0.1}
    await fleet.start("a", **options)
    objects = [await fleet.box.apply(widget(f"w{number}")) for number in range(12)]
    await until(lambda: len(calls) == 12)
    await fleet.start("b", **options)
    await asyncio.sleep(3)
    may_end.set()
    for obj in objects:
        await fleet.box.ready(obj)
    assert len(calls) == 12
