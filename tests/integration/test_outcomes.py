"""The table of outcomes, and what wakes a handler."""

import asyncio
import itertools
import time

import kopf
import pytest

from kopfstand import NotReady, Operator, Stalled, StatusReporter
from kopfstand.testing.waiting import until
from tests.support.widgets import Widget, WidgetStatus, conditions, stated, widget


def operator(handler, **keywords):
    app = Operator("outcomes")
    app.reconcile(Widget, **keywords)(handler)
    return app


async def by_mode(obj, ctx):
    match obj.spec.mode:
        case "wait":
            raise NotReady("Waiting", "for the paint", status=WidgetStatus(phase="painting"))
        case "stall":
            raise Stalled("Hopeless", "no such colour")
        case "temporary":
            raise kopf.TemporaryError("later", delay=30)
        case "permanent":
            raise kopf.PermanentError("never")
        case "crash":
            raise KeyError("hunter2")
        case "hang":
            await asyncio.Event().wait()
    return WidgetStatus(size=obj.spec.size)


@pytest.mark.parametrize(
    ("mode", "reason", "message", "abnormal", "laid_over"),
    [
        ("wait", "Waiting", "for the paint", "Reconciling", {"phase": "painting"}),
        ("stall", "Hopeless", "no such colour", "Stalled", {}),
        ("temporary", "TemporaryError", "later", "Reconciling", {}),
        ("permanent", "PermanentError", "never", "Stalled", {}),
        ("crash", "KeyError", "The pass failed with KeyError: see the operator's log.", "Reconciling", {}),
        (
            "hang",
            "TimeoutError",
            "The pass failed with TimeoutError: see the operator's log.",
            "Reconciling",
            {},
        ),
    ],
)
async def test_a_failed_pass_keeps_the_last_good_fields(box, mode, reason, message, abnormal, laid_over):
    await box.run(operator(by_mode), pass_timeout=0.5)
    await box.ready(await box.apply(widget(size=2)))

    failed = await box.not_ready(await box.apply(widget(size=3, mode=mode)), reason)
    assert conditions(failed) == {"Ready": "False", abnormal: "True"}
    assert failed.status.condition("Ready").message == message
    assert (
        {c.observed_generation for c in failed.status.conditions}
        == {failed.status.observed_generation}
        == {2}
    )
    assert stated(failed) == {"size": 2, **laid_over}

    mended = await box.ready(await box.apply(widget(size=4)))
    assert (conditions(mended), stated(mended)) == ({"Ready": "True"}, {"size": 4})


async def test_not_ready_runs_again_and_stalled_does_not(box):
    calls = {"backoff": [], "after": [], "stalled": []}

    async def handler(obj, ctx):
        calls[obj.metadata.name].append(time.monotonic())
        if obj.metadata.name == "stalled":
            raise Stalled("Hopeless")
        raise NotReady("Waiting", after=0.4 if obj.metadata.name == "after" else None)

    await box.run(operator(handler), backoff_min=0.1)
    for name in calls:
        await box.apply(widget(name))
    await until(lambda: len(calls["backoff"]) >= 5 and len(calls["after"]) >= 3, lambda: str(calls))

    gaps = {name: [b - a for a, b in itertools.pairwise(times)] for name, times in calls.items()}
    assert all(gap >= 0.079 * 2**n for n, gap in enumerate(gaps["backoff"]))
    assert min(gaps["after"]) >= 0.399
    assert len(calls["stalled"]) == 1
    assert len(box.writes) == 3


async def test_the_transition_time_moves_only_when_the_status_flips(box):
    await box.run(operator(by_mode))
    first = (await box.ready(await box.apply(widget(size=1)))).status.condition("Ready")
    await asyncio.sleep(1.1)
    second = (await box.ready(await box.apply(widget(size=2)))).status.condition("Ready")
    third = (await box.not_ready(await box.apply(widget(mode="stall")))).status.condition("Ready")
    assert first.last_transition_time == second.last_transition_time < third.last_transition_time


async def test_labels_and_annotations_wake_it_and_status_does_not(box):
    calls = []

    async def handler(obj, ctx):
        calls.append(obj)
        return WidgetStatus(size=len(calls))

    await box.run(operator(handler))
    obj = await box.ready(await box.apply(widget()))
    await StatusReporter(box.client, "other").report(obj, {"text": "theirs"})
    await box.idle()
    assert len(calls) == 1
    for count, part in enumerate(("labels", "annotations"), 2):
        await box.client.patch(obj, {"metadata": {part: {"a": "b"}}})
        await box.idle()
        assert len(calls) == count


async def test_every_runs_it_again_with_no_finalizer_and_no_write(box):
    calls = []

    async def handler(obj, ctx):
        calls.append(obj)
        await ctx.progress("Checking")

    await box.run(operator(handler, every=0.1))
    await box.ready(await box.apply(widget()))
    before = box.writes
    await until(lambda: len(calls) > 5, lambda: str(len(calls)))
    assert box.writes == before
    assert calls[-1].metadata.finalizers == []


async def test_a_hung_or_failing_object_holds_up_no_other(box):
    await box.run(operator(by_mode), workers=2)
    await box.apply(widget("hung", mode="hang"))
    await box.apply(widget("broken", mode="crash"))
    for number in range(5):
        await box.ready(await box.apply(widget(f"fine-{number}")))
    assert (await box.client.get(Widget, "hung")).status is None


async def test_one_object_has_one_pass_at_a_time_and_workers_are_bounded(box):
    active, most = [], 0

    async def handler(obj, ctx):
        nonlocal most
        assert obj.metadata.name not in active
        active.append(obj.metadata.name)
        most = max(most, len(active))
        await asyncio.sleep(0.2)
        active.remove(obj.metadata.name)

    await box.run(operator(handler), workers=3, backoff_min=300)
    for size in range(3):
        await asyncio.gather(*(box.apply(widget(f"w{n}", size=size)) for n in range(6)))
    for number in range(6):
        await box.ready(widget(f"w{number}"))
    assert most == 3


async def test_an_edit_goes_ahead_of_the_start_up_backlog(box):
    order, contexts, gate = [], [], asyncio.Event()

    async def edit_is_cached():
        return (await contexts[0].get(Widget, "w29", status=False)).spec.size == 2

    async def handler(obj, ctx):
        contexts.append(ctx)
        order.append(obj.metadata.name)
        await gate.wait()

    for number in range(30):
        await box.apply(widget(f"w{number:02}"))
    await box.run(operator(handler, reads=[Widget]), workers=1)
    await until(lambda: order, lambda: "no pass began")
    await box.apply(widget("w29", size=2))
    await until(edit_is_cached)
    gate.set()
    await box.idle()
    assert order[:2] == ["w00", "w29"]


async def test_progress_and_conditions_show_in_mid_pass_and_go_when_no_longer_stated(box):
    gate = asyncio.Event()

    async def handler(obj, ctx):
        if obj.spec.mode == "slow":
            ctx.set_condition("Painted", False, "Wet")
            await ctx.progress("Painting", "first coat", status=WidgetStatus(phase="painting"))
            await gate.wait()
            ctx.set_condition("Painted", True, "Dry")
        return WidgetStatus(size=obj.spec.size)

    await box.run(operator(handler))
    await box.ready(await box.apply(widget()))
    during = await box.not_ready(await box.apply(widget(size=2, mode="slow")), "Painting")
    assert stated(during) == {"size": 1, "phase": "painting"}
    assert conditions(during) == {"Ready": "False", "Reconciling": "True", "Painted": "False"}
    gate.set()
    after = await box.ready(during)
    assert (stated(after), conditions(after)) == ({"size": 2}, {"Ready": "True", "Painted": "True"})
    assert conditions(await box.ready(await box.apply(widget()))) == {"Ready": "True"}


async def test_a_label_selector_divides_the_objects(box):
    await box.run(operator(by_mode), label_selector="shard=a")
    theirs = await box.apply(Widget(metadata={"name": "theirs", "labels": {"shard": "b"}}))
    await box.ready(await box.apply(Widget(metadata={"name": "ours", "labels": {"shard": "a"}})))
    await box.idle()
    assert (await box.client.get(Widget, "theirs")).status is None
    await box.ready(await box.client.patch(theirs, {"metadata": {"labels": {"shard": "a"}}}))


async def test_progress_does_not_make_a_quick_or_waiting_pass_flap(box):
    waits = []

    async def handler(obj, ctx):
        await ctx.list(Widget)
        await ctx.progress("Working")
        if obj.spec.mode:
            waits.append(obj)
            raise NotReady("Waiting", after=0.05)

    await box.run(operator(handler, reads=[Widget]))
    for obj in (widget("a"), widget("b"), widget("waiting", mode="wait")):
        await box.apply(obj)
    await box.client.patch(await box.ready(widget("a")), {"metadata": {"labels": {"a": "b"}}})
    await until(lambda: len(waits) > 30)
    assert len(box.writes) == 6


async def test_progress_shows_when_a_woken_pass_goes_on(box):
    gate = asyncio.Event()

    async def handler(obj, ctx):
        await ctx.progress("Working")
        if obj.metadata.labels:
            await gate.wait()

    await box.run(operator(handler))
    obj = await box.ready(await box.apply(widget()))
    await box.not_ready(await box.client.patch(obj, {"metadata": {"labels": {"a": "b"}}}), "Working")
    gate.set()
    await box.ready(obj)


async def test_a_task_group_neither_hides_a_verdict_nor_costs_a_worker(box):
    async def stall():
        raise Stalled("Hopeless")

    async def handler(obj, ctx):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(stall())
        except ExceptionGroup:
            if not obj.spec.mode:
                raise
            await asyncio.Event().wait()

    await box.run(operator(handler), workers=1, pass_timeout=0.2, backoff_min=300)
    await box.not_ready(await box.apply(widget("hung", mode="hang")), "TimeoutError")
    await box.not_ready(await box.apply(widget()), "Hopeless")
