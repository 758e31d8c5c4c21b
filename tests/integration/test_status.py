"""Status under the faults that other frameworks are known for."""

import asyncio
import logging
from typing import Any

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Service
from pydantic import field_validator

from kopfstand import Model, NotReady, Operator, Resource, Stalled, StatusReporter, field_owners, to_dict
from kopfstand.testing.waiting import until
from tests.support.widgets import Detail, Port, Widget, WidgetStatus, conditions, stated, variant, widget


def operator(handler, kind=Widget, **keywords):
    app = Operator("ours", **keywords)
    app.reconcile(kind)(handler)
    return app


async def sizer(obj, ctx):
    return WidgetStatus(size=obj.spec.size)


def foreign_condition(type="Foreign"):
    return {"type": type, "status": "True", "reason": "Theirs"}


async def test_a_slow_handler_that_repeats_itself_writes_once(box):
    async def slow(obj, ctx):
        await asyncio.sleep(1.2)
        ctx.set_condition("Warm", True, "Slept")
        return WidgetStatus(size=1, ports=[Port(name="b"), Port(name="a")], free={"x": [{}, 1.0]})

    await box.run(operator(slow))
    await box.assert_converges(await box.apply(widget()))
    assert len(box.writes) == 1


async def test_a_pass_reports_the_generation_that_it_saw(box):
    gates, entered = {1: asyncio.Event(), 2: asyncio.Event()}, asyncio.Event()

    async def gated(obj, ctx):
        entered.set()
        await gates[obj.spec.size].wait()
        return WidgetStatus(size=obj.spec.size)

    await box.run(operator(gated))
    await box.apply(widget(size=1))
    await until(entered.is_set)
    obj = await box.apply(widget(size=2))
    gates[1].set()
    first = await box.wait(obj, lambda live: live.status)
    assert (first.metadata.generation, first.status.observed_generation, first.status.size) == (2, 1, 1)
    gates[2].set()
    assert (await box.ready(obj)).status.size == 2


@pytest.mark.parametrize("recreate", [True, False])
@pytest.mark.parametrize("watch", ["prompt", "silent"])
async def test_status_never_lands_on_a_recreated_object(box, proxy, run_behind, recreate, watch):
    entered, release, replaced = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def gated(obj, ctx):
        if obj.spec.size == 2:
            replaced.set()
            await asyncio.Event().wait()
        entered.set()
        await release.wait()
        return WidgetStatus(text="the old one's")

    running = await run_behind(operator(gated))
    old = await box.apply(widget(size=1))
    await until(entered.is_set)
    if watch == "silent":
        proxy.silence_watches()
    await box.client.delete(old)
    if recreate:
        await box.apply(widget(size=2))
    release.set()
    if watch == "silent":
        await until(lambda: running.writes, lambda: "the stale write was not tried")
    # The old object's pass has ended when the next begins, or when there is none left to run.
    proxy.cut_watches()
    await (until(replaced.is_set) if recreate else running.idle(30))
    assert [(w.spec.size, w.status) for w in await box.client.list(Widget, box.namespace)] == [
        (2, None)
    ] * recreate


async def test_status_lands_while_a_label_changes_twenty_times_a_second(box, caplog):
    async def slow(obj, ctx):
        await asyncio.sleep(0.15)
        return WidgetStatus(size=obj.spec.size)

    async def churn():
        for number in range(10_000):
            await box.client.patch(widget(), {"metadata": {"labels": {"n": str(number)}}})
            await asyncio.sleep(0.04)

    await box.run(operator(slow))
    await box.apply(widget())
    task = asyncio.create_task(churn())
    for size in range(1, 6):
        assert (await box.ready(await box.apply(widget(size=size)))).status.size == size
    assert task.cancel()
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


async def test_what_is_no_longer_stated_goes_and_zero_values_stay(box):
    steps = [
        WidgetStatus(
            detail=Detail(left="l"), counts={"a": 1}, nested={"a": {"b": "c"}}, ports=[Port(name="p")]
        ),
        WidgetStatus(
            detail=Detail(), counts={}, nested={"a": {}}, ports=[], size=0, on=False, text="", items=[]
        ),
        None,
    ]

    async def stepper(obj, ctx):
        return steps[obj.spec.size]

    await box.run(operator(stepper))
    results = [stated(await box.ready(await box.apply(widget(size=step)))) for step in range(3)]
    assert results == [
        {"detail": {"left": "l"}, "counts": {"a": 1}, "nested": {"a": {"b": "c"}}, "ports": [{"name": "p"}]},
        {"size": 0, "on": False, "text": "", "items": []},
        {},
    ]


async def test_text_round_trips_and_a_long_message_is_cut_on_a_character(box):
    text = "🎉 \x00\x07\x7f\x85\u2028\ufeff\uffff\t\n'\"\\ {{ é"

    async def talker(obj, ctx):
        ctx.set_condition("Long", True, "Long", "x" + "€" * 17_000)
        return WidgetStatus(text=text, counts={text: 1})

    await box.run(operator(talker))
    obj = await box.assert_converges(await box.apply(widget()))
    assert stated(obj) == {"text": text, "counts": {text: 1}}
    assert obj.status.condition("Long").message == "x" + "€" * 10_922


async def test_a_reason_with_spaces_is_a_clear_error(box):
    async def wordy(obj, ctx):
        raise NotReady("not there yet")

    await box.run(operator(wordy))
    obj = await box.not_ready(await box.apply(widget()))
    assert "'not there yet' is not a reason: use one CamelCase word" in obj.status.condition("Ready").message


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (WidgetStatus(phase="new"), ".status.phase: field not declared in schema: the installed CRD lacks"),
        (WidgetStatus(text="x" * 1_700_000), "too large"),
        (WidgetStatus(text="x" * 2_200_000), "too large"),
        (WidgetStatus(text="x" * 3_300_000), "too large"),
        ({"size": "big"}, ".status.size: expected numeric"),
    ],
    ids=["undeclared", "1.7MB", "2.2MB", "3.3MB", "mistyped"],
)
async def test_a_status_that_the_server_refuses_says_why_without_a_retry_storm(box, status, cause):
    kind, crd = variant(lambda version, status: status["properties"].pop("phase"))

    async def refused(obj, ctx):
        return status

    await box.install(crd)
    await box.run(operator(refused, kind), backoff_min=0.01)
    obj = await box.not_ready(await box.apply(widget(cls=kind)), "StatusRejected")
    assert cause in obj.status.condition("Ready").message
    await box.idle()
    assert len(box.writes) == 2


async def test_a_crd_without_the_subresource_is_named_and_the_object_is_left_alone(box, caplog):
    kind, crd = variant(lambda version, status: version.pop("subresources"))
    await box.install(crd)
    await box.run(operator(sizer, kind))
    before = await box.apply(widget(cls=kind))
    fix = 'has no status subresource: add "subresources: {status: {}}" to version v1 of its CRD'
    await until(lambda: fix in caplog.text, lambda: caplog.text)
    assert to_dict(await box.client.get(kind, "w")) == to_dict(before)
    assert all(write.endswith("/status") for write in box.writes)


async def test_an_atomic_conditions_list_is_named_and_no_foreign_condition_is_erased(box, caplog):
    def make_atomic(version, status):
        for key in ("x-kubernetes-list-type", "x-kubernetes-list-map-keys"):
            del status["properties"]["conditions"][key]

    kind, crd = variant(make_atomic)
    await box.install(crd)
    shared = await box.apply(widget("shared", kind))
    await StatusReporter(box.client, "foreign").report(shared, {"conditions": [foreign_condition()]})
    await box.run(operator(sizer, kind))

    shared = await box.wait(shared, lambda live: live.status.size)
    assert conditions(shared) == {"Foreign": "True"}
    await until(lambda: '"x-kubernetes-list-type: map"' in caplog.text, lambda: caplog.text)
    # With nobody to erase, the list is ours.
    await box.assert_converges(await box.apply(widget("alone", kind)))


async def test_two_writers_of_ours_and_a_foreign_one_all_keep_their_part(box):
    app = operator(sizer)

    @app.report(Widget, manager="ours-text")
    async def text(obj, ctx):
        ctx.set_condition("Spelled", True, "Done")
        return WidgetStatus(text="x" * obj.spec.size)

    await box.run(app)
    for size in range(1, 7):
        obj = await box.apply(widget(size=size))
        theirs = {"phase": str(size), "conditions": [foreign_condition()]}
        await StatusReporter(box.client, "foreign").report(obj, theirs)
        if size == 3:
            await box.restart()
    obj = await box.assert_converges(obj)
    assert stated(obj) == {"size": 6, "text": "xxxxxx", "phase": "6"}
    assert conditions(obj) == {"Ready": "True", "Spelled": "True", "Foreign": "True"}
    owners = {o.field: o.manager for o in field_owners(await box.client.get(Widget, "w"))}
    assert [owners[f"status.{name}"] for name in ("size", "text", "phase")] == [
        "ours",
        "ours-text",
        "foreign",
    ]


async def test_a_failing_report_never_touches_ready(box):
    app = operator(sizer)

    @app.report(Widget, manager="ours-text")
    async def text(obj, ctx):
        raise Stalled("Hopeless", status=WidgetStatus(text="stuck"))

    await box.run(app)
    obj = await box.wait(await box.ready(await box.apply(widget())), lambda live: live.status.text)
    assert conditions(obj) == {"Ready": "True"}


async def test_migration_removes_what_kopf_wrote_and_keeps_a_third_managers_field(box):
    async def phase(obj, ctx):
        return WidgetStatus(phase="Running")

    obj = await box.apply(widget())
    old = {"status": {"phase": "Failed", "lastError": "boom", "detail": {"left": "l"}}}
    await box.client.patch(obj, old, subresource="status", manager="kopf")
    await box.client.patch(obj, {"metadata": {"annotations": {"kopf": "its own"}}}, manager="kopf")
    await box.client.patch(obj, {"status": {"text": "third"}}, subresource="status", manager="third")

    await box.run(operator(phase, migrate_from=["kopf"]))
    obj = await box.assert_converges(obj)
    assert stated(obj) == {"phase": "Running", "text": "third"}
    assert (obj.metadata.generation, obj.metadata.annotations) == (1, {"kopf": "its own"})
    assert [write.endswith("/status") for write in box.writes] == [False, True]


async def test_an_object_that_fails_its_model_is_stalled_and_can_be_mended_or_deleted(box):
    app, cleaned = operator(sizer), []

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        cleaned.append(obj.spec.size)

    await box.run(app)
    bad, doomed = [await box.ready(await box.apply(widget(name))) for name in ("bad", "doomed")]
    for obj in (bad, doomed):
        await box.client.patch(to_dict(obj), {"spec": {"size": 13}})
        stalled = (await box.not_ready(obj, "InvalidObject")).status.condition("Stalled")
        assert stalled.message == "spec.size: must not be 13"
    await box.ready(await box.apply(widget("good")))
    assert (await box.ready(await box.apply(widget("bad", size=14)))).status.size == 14
    await box.client.delete(doomed)
    await box.gone(doomed)
    assert cleaned == [13]


@pytest.mark.parametrize("wipe", [None, {"size": None}, {"size": 99}, {"conditions": []}])
async def test_a_wiped_status_comes_back(box, wipe):
    await box.run(operator(sizer))
    obj = await box.ready(await box.apply(widget(size=7)))
    await box.client.patch(obj, {"status": wipe}, subresource="status")
    await box.wait(obj, lambda live: stated(live) == {"size": 7} and conditions(live) == {"Ready": "True"})


async def test_an_external_kind_may_lack_conditions(box):
    def strip(version, status):
        del status["properties"]["conditions"], status["properties"]["observedGeneration"]

    kind, crd = variant(strip)
    await box.install(crd)
    await box.run(operator(sizer, kind))
    obj = await box.wait(await box.apply(widget(cls=kind)), lambda live: live.status)
    assert to_dict(obj)["status"] == {"size": 1}
    await box.restart()
    assert (await box.client.get(kind, "w")).metadata.resource_version == obj.metadata.resource_version


async def test_an_external_kinds_conditions_may_have_other_members(box):
    def reshape(version, status):
        members = status["properties"]["conditions"]["items"]["properties"]
        members["severity"] = {"type": "string"}
        del members["observedGeneration"]

    kind, crd = variant(reshape)
    await box.install(crd)
    obj = await box.apply(widget(cls=kind))
    theirs = {"conditions": [foreign_condition() | {"severity": "Info"}]}
    await StatusReporter(box.client, "foreign").report(obj, theirs)
    await box.run(operator(sizer, kind))
    assert (await box.ready(obj)).status.condition("Foreign").severity == "Info"


async def test_a_built_in_kind_without_status_can_be_reconciled(box):
    app, seen = Operator("reader"), []

    @app.reconcile(V1ConfigMap)
    async def read(obj, ctx):
        seen.append(obj.data["a"])

    await box.run(app)
    for value in "12":
        await box.apply(V1ConfigMap(metadata={"name": "c"}, data={"a": value}))
        await box.idle()
    assert (seen, box.writes) == (["1", "2"], [])


async def test_a_failed_pass_does_not_claim_what_another_manager_put_in_our_map(box):
    async def handler(obj, ctx):
        if obj.spec.mode:
            raise Stalled("Hopeless")
        return WidgetStatus(free={"map": {"x": "ours"}})

    await box.run(operator(handler))
    await box.ready(await box.apply(widget()))
    await box.stop()
    other, obj = StatusReporter(box.client, "other"), await box.apply(widget(mode="fail"))
    await other.report(obj, {"free": {"map": {"x": "theirs", "y": "theirs"}}})
    await box.restart()
    owners = field_owners(await box.client.get(Widget, "w"))
    assert {owner.manager for owner in owners if owner.field.startswith("status.free.map.")} == {"other"}


class TouchySpec(Model):
    key: str = "good"
    free: Any = None

    @field_validator("key")
    @classmethod
    def _known(cls, key):
        return {"good": key}[key]


class Touchy(Resource[TouchySpec, WidgetStatus], api="test.example.com/v1"):
    pass


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ('{"key": "bad"}', "a validator raised KeyError"),
        *(
            ('{"free": %s}' % ('["[\\"",' * depth + "1" + "]" * depth), "recursion limit")
            for depth in (260, 3000)
        ),
    ],
    ids=["validator", "deep", "deeper"],
)
async def test_an_object_that_cannot_be_read_stalls_alone_and_can_be_deleted(box, spec, cause):
    def kubectl(*words):
        return box.cluster.run("kubectl", "-n", box.namespace, *words)

    async def lister(obj, ctx):
        return WidgetStatus(size=len(await ctx.list(Touchy, status=False)))

    app = Operator("ours")
    app.reconcile(Touchy, reads=[Touchy])(lister)
    app.cleanup(Touchy)(lister)
    await box.run(app)
    await box.ready(await box.apply(widget("bad", Touchy)))
    kubectl("patch", "touchies/bad", "--type=merge", "-p", f'{{"spec": {spec}}}')
    await box.restart()
    assert cause in kubectl("get", "touchies/bad", "-o", "jsonpath={.status.conditions[0].message}")
    assert (await box.ready(await box.apply(widget("good", Touchy)))).status.size == 1
    await box.client.delete(widget("bad", Touchy))
    await box.gone(widget("bad", Touchy))


async def test_our_own_status_write_does_not_wake_a_kind_without_a_generation(box):
    app, calls = Operator("balancer"), []

    @app.reconcile(V1Service)
    async def assign(obj, ctx):
        calls.append(obj)
        return {"conditions": [foreign_condition("Assigned")]}

    await box.apply(V1Service(metadata={"name": "s"}, spec={"ports": [{"port": 80}]}))
    await box.run(app)
    await box.idle()
    assert (len(calls), len(box.writes)) == (1, 1)
