"""Lists that other controllers write too, and conditions at any depth."""

import asyncio
import itertools
import random
from typing import Annotated

import pytest

from kopfstand import Condition, Conflict, Operator, SharedList, Stalled, StatusReporter, UsageError, to_dict
from kopfstand.testing import until
from tests.support import audit
from tests.support.routes import CRD, OURS, Entry, Lane, PlainRoute, PlainStatus, Route, RouteStatus
from tests.support.widgets import widget

THEIRS = "example.com/theirs"


@pytest.fixture
async def box(sandbox):
    await sandbox.install(CRD)
    return sandbox


def entry(name, accepted=True, **fields):
    return Entry(
        target={"name": name},
        conditions=[Condition(type="Accepted", status=str(accepted), reason="R")],
        **fields,
    )


async def entries(box):
    return to_dict(await box.client.get(Route, "w")).get("status", {}).get("entries", [])


async def names(box):
    return [each["target"]["name"] for each in await entries(box)]


async def foreign_edit(box, edit):
    """As a controller in Go does it: read, change, and update under the version that was read."""
    while True:
        obj = to_dict(await box.client.get(Route, "w"))
        edit(obj.setdefault("status", {}).setdefault("entries", []))
        try:
            return await box.client.update(obj, subresource="status", manager="foreign")
        except Conflict:
            continue


async def foreign_add(box, name):
    await foreign_edit(
        box, lambda stored: stored.append({"controllerName": THEIRS, "target": {"name": name}})
    )


def operator(handler, kind=Route, **keywords):
    app = Operator("ours")
    app.reconcile(kind, **keywords)(handler)
    return app


async def by_names(obj, ctx):
    if obj.spec.mode == "fail":
        raise Stalled("Hopeless")
    return RouteStatus(entries=[entry(name) for name in obj.spec.names]) if obj.spec.names else None


@pytest.mark.parametrize("kind", [Route, PlainRoute], ids=["marked", "not marked"])
async def test_an_entry_that_arrives_during_our_pass_is_kept(box, kind):
    calls = []

    async def handler(obj, ctx):
        calls.append(obj)
        if len(calls) == 1:
            await foreign_add(box, "theirs")
        copied = [each for each in (obj.status.entries if obj.status else ()) if each.controller_name != OURS]
        return PlainStatus(entries=[*copied, entry("ours")])

    await box.run(operator(handler, kind), backoff_min=300)
    await box.wait(
        await box.apply(widget(cls=kind)), lambda live: live.status and len(live.status.entries) == 2
    )
    await box.idle()
    assert (await names(box), len(calls)) == (["theirs", "ours"], 1 if kind is Route else 2)
    assert await audit.events(box) == []


async def test_a_list_that_is_always_overtaken_gets_a_warning(box, caplog):
    async def handler(obj, ctx):
        await foreign_add(box, "more")
        return PlainStatus(entries=[entry("ours")])

    await box.run(operator(handler, PlainRoute))
    await box.apply(widget(cls=PlainRoute))
    await until(lambda: "has changed status.entries" in caplog.text and "SharedList" in caplog.text)
    assert "ours" not in await names(box)


async def test_a_script_gets_a_conflict_for_a_stale_list_unless_it_is_marked(box):
    plain, marked = await box.apply(widget(cls=PlainRoute)), await box.client.get(Route, "w")
    await foreign_add(box, "theirs")
    with pytest.raises(Conflict, match=r"status\.entries"):
        await StatusReporter(box.client, "script").report(plain, PlainStatus(entries=[entry("ours")]))
    await StatusReporter(box.client, "script", force=False).report(
        marked, RouteStatus(entries=[entry("ours")])
    )
    assert await names(box) == ["theirs", "ours"]


@pytest.mark.parametrize("last_writer", ["we", "they"])
@pytest.mark.parametrize("how", ["None", "release"])
async def test_letting_go_removes_only_our_entries(box, how, last_writer):
    obj = await box.apply(widget(cls=Route, names=["a"]))
    await foreign_add(box, "x")
    await box.run(operator(by_names))
    await box.idle()
    await box.stop()
    if last_writer == "they":
        await foreign_add(box, "y")
    if how == "release":
        await StatusReporter(box.client, "ours").release(obj)
    await box.apply(widget(cls=Route, names=[]))
    for _ in range(2 * (how == "None")):
        await box.restart()
    assert await names(box) == ["x", "y"][: 1 + (last_writer == "they")]


async def test_our_entries_survive_a_failed_pass_come_back_when_erased_and_untouched_routes_stay_so(box):
    await box.run(operator(by_names))
    await box.apply(widget("other", Route))
    await box.wait(await box.apply(widget(cls=Route, names=["a"])), lambda live: live.status)
    await foreign_add(box, "x")
    await foreign_edit(box, lambda stored: stored.pop(0))
    await box.idle()
    await box.apply(widget(cls=Route, mode="fail"))
    await box.idle()
    assert await names(box) == ["x", "a"]
    assert (await box.client.get(Route, "other")).status is None


async def test_a_report_that_shares_the_model_leaves_the_reconcilers_entries_alone(box):
    app = operator(by_names)

    @app.report(Route, manager="ours-text", on_status=True)
    async def describe(obj, ctx):
        return obj.status and {"text": f"{len(obj.status.entries)} entries"}

    await box.run(app)
    obj = await box.wait(
        await box.apply(widget(cls=Route, names=["a"])), lambda live: live.status and live.status.text
    )
    await foreign_add(box, "x")
    await box.wait(obj, lambda live: live.status.text == "2 entries")
    await box.restart()
    assert (await names(box), len(box.writes)) == (["a", "x"], 3)


async def test_an_entry_under_another_name_is_refused(box):
    status = RouteStatus(entries=[entry("a", controller_name="example.com/typo")])
    with pytest.raises(UsageError, match=r"controllerName='example\.com/typo', which is not ours"):
        await StatusReporter(box.client, "script").report(await box.apply(widget(cls=Route)), status)


async def test_nested_conditions_keep_their_time_until_they_flip_and_report_the_generation(box):
    async def handler(obj, ctx):
        lanes = [Lane(name="l", load=obj.spec.size, conditions=[Condition(type="Open", status="True")])]
        return RouteStatus(
            lanes=lanes, entries=[entry(name, name != obj.spec.mode) for name in obj.spec.names]
        )

    def age(stored):
        for each in stored:
            each["conditions"][0]["lastTransitionTime"] = "2001-01-01T00:00:00Z"

    await box.run(operator(handler))
    obj = await box.wait(await box.apply(widget(cls=Route, names=["a", "b"])), lambda live: live.status)
    opened = obj.status.lanes[0].conditions[0].last_transition_time
    await foreign_edit(box, age)
    await box.idle()
    await box.apply(widget(cls=Route, names=["c", "b", "a"], mode="b", size=2))
    await box.idle()
    status = (await box.client.get(Route, "w")).status
    found = [
        (e.target.name, c.last_transition_time.year == 2001, c.observed_generation)
        for e in status.entries
        for c in e.conditions
    ]
    assert found == [("a", True, 2), ("b", False, 2), ("c", False, 2)]
    assert opened and status.lanes[0].conditions[0].last_transition_time == opened


async def test_a_member_that_is_dropped_from_an_entry_goes_though_defaults_stay(box):
    obj, reporter = await box.apply(widget(cls=Route)), StatusReporter(box.client, "script")
    for note in ("first", None):
        await reporter.report(obj, RouteStatus(entries=[entry("a", note=note)]))
    [stored] = await entries(box)
    assert "note" not in stored and stored["target"] == {"name": "a", "kind": "Gateway"}


@pytest.mark.parametrize("seed", range(3))
async def test_no_entry_is_lost_and_the_order_is_stable_whenever_the_others_write(box, seed):
    """An operator, a script with its own key, a manager of another field, and a foreign writer."""

    class ScriptStatus(PlainStatus):
        entries: Annotated[list[Entry], SharedList("controller_name", "example.com/script")] = []

    rng, wanted, orders = random.Random(seed), {"op": [], "script": [], "foreign": []}, []

    async def handler(obj, ctx):
        await asyncio.sleep(rng.uniform(0, 0.02))
        return await by_names(obj, ctx)

    def move(who):
        """Each name is used once, so one that is stored twice apart was lost in between."""
        kept = [name for name in wanted[who] if rng.random() < 0.7]
        wanted[who] = rng.sample(chosen := [*kept, f"{who}-{rng.getrandbits(32)}"], len(chosen))
        return wanted[who]

    def rewrite(stored):
        stored[:] = [
            e for e in stored if e["controllerName"] != THEIRS or e["target"]["name"] in wanted["foreign"]
        ]
        present = {e["target"]["name"] for e in stored}
        stored += [
            {"controllerName": THEIRS, "target": {"name": n}} for n in wanted["foreign"] if n not in present
        ]

    async def script_step():
        status = ScriptStatus(
            entries=[entry(n, controller_name="example.com/script") for n in move("script")]
        )
        await script.report(obj, status)

    async def repeat(step):
        for _ in range(20):
            await step()
            await asyncio.sleep(rng.uniform(0, 0.03))

    async def witness():
        async for event in box.client.watch(Route, box.namespace):
            orders.append([e.target.name for e in event.object.status.entries] if event.object.status else [])

    await box.run(operator(handler))
    obj, script, texter = (
        await box.apply(widget(cls=Route)),
        *(StatusReporter(box.client, m) for m in ("s", "t")),
    )
    await script_step()
    watching = asyncio.create_task(witness())
    steps = [
        script_step,
        lambda: box.apply(widget(cls=Route, names=move("op"))),
        lambda: (move("foreign"), foreign_edit(box, rewrite))[1],
        lambda: texter.report(obj, {"text": str(rng.random())}),
    ]
    await asyncio.wait_for(asyncio.gather(*map(repeat, steps)), 120)
    await box.idle()
    final = await names(box)
    await until(lambda: orders[-1] == final)
    watching.cancel()

    assert sorted(final) == sorted(name for each in wanted.values() for name in each)
    gone = set()
    for before, after in itertools.pairwise(orders):
        assert [name for name in before if name in after] == [name for name in after if name in before]
        assert not gone & set(after)
        gone |= set(before) - set(after)
    version = (await box.client.get(Route, "w")).metadata.resource_version
    written = len(box.writes)
    await box.restart()
    status = ScriptStatus(entries=[entry(n, controller_name="example.com/script") for n in wanted["script"]])
    await StatusReporter(box.client, "s").report(await box.client.get(Route, "w"), status)
    assert (len(box.writes), (await box.client.get(Route, "w")).metadata.resource_version) == (
        written,
        version,
    )
