"""An object that a filter stops selecting, by a slip or on purpose."""

import secrets
from typing import ClassVar

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Secret

from kopfstand import External, Operator, Paused
from kopfstand.testing import until
from tests.support import audit
from tests.support.widgets import Widget, WidgetStatus, conditions, widget


def operator(cleaned, name="databases", password=True, **selection):
    app = Operator(name)

    @app.reconcile(Widget, owns=[V1ConfigMap, V1Secret], **selection)
    async def reconcile(obj, ctx):
        if obj.spec.mode == "paused":
            raise Paused
        if password:
            await ctx.apply(V1Secret(string_data={"password": secrets.token_hex()}), update="never")
        await ctx.apply(V1ConfigMap())
        return WidgetStatus(text=name)

    async def cleanup(obj, ctx):
        cleaned.append(obj.metadata.name)

    if cleaned is not None:
        app.cleanup(Widget)(cleanup)
    return app


def labelled(side="blue", name="w", **spec):
    return Widget(metadata={"name": name, "labels": {"side": side}}, spec=spec)


def is_held(live):
    return "DeletionHeld" in conditions(live)


@pytest.mark.parametrize(
    "slip", [{"labels": "sdie=blue"}, {"when": lambda obj: None}], ids=["labels", "when"]
)
@pytest.mark.parametrize(("has_cleanup", "password"), [(True, False), (False, True)], ids=["cleanup", "data"])
async def test_a_slip_in_a_filter_deletes_nothing(box, slip, has_cleanup, password):
    cleaned = [] if has_cleanup else None
    await box.run(operator(cleaned, password=password, labels="side=blue"))
    obj = await box.ready(await box.apply(labelled()))
    await box.run(operator(cleaned, password=password, **slip))
    assert "let-go=databases" in (await box.wait(obj, is_held)).status.condition("DeletionHeld").message
    await box.restart()
    assert len(box.writes) == 1
    await box.run(operator(cleaned, password=password, labels="side=blue"))
    await box.wait(obj, lambda live: not is_held(live))
    assert not cleaned and not audit.deleted(box)


async def test_a_held_object_is_cleaned_up_when_it_is_deleted_or_let_go_on_purpose(box):
    await box.run(operator(cleaned := [], labels="side=blue"))
    for name in ("deleted", "freed"):
        await box.ready(await box.apply(labelled(name=name)))
        await box.wait(await box.apply(labelled("none", name)), is_held)
    await box.client.delete(labelled(name="deleted"))
    await box.gone(labelled(name="deleted"))
    for name, freed in (("another", []), ("databases", ["freed"])):
        await box.client.patch(
            labelled(name="freed"), {"metadata": {"annotations": {"kopfstand.dev/let-go": name}}}
        )
        await box.idle()
        assert (cleaned, audit.deleted(box)) == (["deleted", *freed], freed * 2)
    obj = await box.client.get(Widget, "freed")
    assert not obj.metadata.finalizers and not obj.status


async def test_an_object_with_nothing_to_lose_is_let_go(box):
    await box.run(operator(None, password=False, labels="side=blue"))
    await box.ready(await box.apply(labelled()))
    await box.wait(await box.apply(labelled("none")), lambda live: not live.status)
    assert audit.deleted(box) == ["w"]


async def test_a_paused_object_is_left_alone_without_protect_data_too(box):
    await box.run(operator(cleaned := [], labels="side=blue"), protect_data=False)
    await box.ready(await box.apply(labelled()))
    await box.wait(await box.apply(labelled(mode="paused")), lambda live: "Paused" in conditions(live))
    await box.run(operator(cleaned, labels="sdie=blue"), protect_data=False)
    await box.idle()
    assert not cleaned and not box.writes
    assert any("the object is paused" in message for _, _, message in await audit.events(box))


async def test_a_filter_on_our_own_status_gets_a_warning_and_costs_nothing(box):
    app = operator(cleaned := [], when=lambda obj: not (obj.status and obj.status.text))
    await box.run(app)
    await box.ready(await box.apply(labelled()))
    await box.wait(await box.apply(labelled("green")), is_held)
    await box.restart()
    assert not cleaned and not audit.deleted(box)
    assert ("Warning", "UnselectedByStatus") in [event[:2] for event in await audit.events(box)]


async def test_an_object_that_moves_between_two_operators_keeps_its_password(box, run_behind, caplog):
    cleaned = []
    blue, green = [
        await run_behind(operator(cleaned, side, labels={"side": side})) for side in ("blue", "green")
    ]
    await box.ready(await box.apply(labelled()))
    before = await box.client.get(V1Secret, "w")
    for size in range(1, 7):
        await box.wait(
            await box.apply(labelled("green", size=size)),
            lambda live: is_held(live) and live.status.text == "green",
        )
        for running in (blue, green):
            await running.idle(30)
    assert (await box.client.get(V1Secret, "w")).data == before.data
    assert not cleaned and not audit.deleted(box) and "keeps changing" not in caplog.text


async def test_the_next_operator_leaves_the_hold_of_the_last_one(box):
    await box.run(operator([], "blue", labels={"side": "blue"}))
    await box.ready(await box.apply(labelled()))
    obj = await box.wait(await box.apply(labelled("green")), is_held)
    await box.run(operator([], "green", labels={"side": "green"}))
    assert is_held(await box.wait(obj, lambda live: live.status.text == "green"))


async def test_two_operators_do_not_fight_over_whose_hold_is_shown(box, run_behind, caplog):
    blue = await run_behind(operator([], "blue", password=False, labels={"side": "blue"}))
    await box.ready(await box.apply(labelled()))
    await box.wait(await box.apply(labelled("green")), is_held)
    app = Operator("green")

    @app.reconcile(Widget, owns=[V1Secret], labels={"side": "green"})
    async def reconcile(obj, ctx):
        if obj.spec.size == 1:
            await ctx.apply(V1Secret(string_data={"password": "once"}), update="never")
        return WidgetStatus(size=obj.spec.size)

    green = await run_behind(app)
    for size in (1, 2):
        obj = await box.apply(labelled("green", size=size))
        await box.wait(obj, lambda live, size=size: live.status.size == size)
    for running in (blue, green) * 6:
        await running.idle(30)
    assert (await box.client.get(Widget, "w")).status.condition("DeletionHeld").reason == "NoLongerStated"
    assert "keeps changing" not in caplog.text


async def test_the_verdicts_of_another_operator_are_no_fight_for_one_that_does_not_select(
    box, run_behind, caplog
):
    green = await run_behind(operator(None, "green", labels={"side": "green"}))
    app = Operator("blue")

    @app.reconcile(Widget, labels={"side": "blue"})
    async def reconcile(obj, ctx):
        if obj.spec.size % 2:
            ctx.not_ready("Odd")

    await box.run(app)
    for size in range(1, 9):
        await (box.not_ready if size % 2 else box.ready)(await box.apply(labelled(size=size)))
        await green.idle(30)
    assert "keeps changing" not in caplog.text


async def test_two_installs_that_undo_each_other_are_slowed(box, run_behind, caplog):
    cleaned = []
    for side in ("blue", "green"):
        await run_behind(operator(cleaned, labels={"side": side}), backoff_min=300, protect_data=False)
    await box.apply(labelled())
    await until(lambda: "another install of this operator keeps taking it on" in caplog.text)
    assert len(cleaned) <= 4


async def test_a_cleanup_runs_once_for_each_time_that_the_object_was_selected(box):
    app, made, backups = Operator("databases"), [], []

    class Database(External[dict]):
        holds_data = True
        settles_in: ClassVar[float] = 0

        async def find(self, ctx):
            if made and made[-1].get("finds left") is not None:
                made[-1]["finds left"] -= 1
            return made[-1] if made and made[-1].get("finds left", 1) > 0 else None

        async def create(self, ctx):
            made.append({"number": len(made)})
            return made[-1]

        async def delete(self, ctx, found):
            found.setdefault("finds left", 2)

    async def farewell(run, ctx):
        await run.call("backup", lambda: backups.append(made[-1]["number"]))

    @app.reconcile(Widget, owns=[Database], when=lambda obj: obj.spec.mode != "off")
    async def reconcile(obj, ctx):
        await ctx.apply(Database())

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        await ctx.apply(Database())
        await ctx.workflow(farewell)

    await box.run(app, protect_data=False)
    obj = await box.ready(await box.apply(widget()))
    await box.wait(await box.apply(widget(mode="off")), lambda live: not live.metadata.finalizers, 10)
    assert (len(made), backups) == (1, [0])
    await box.client.delete(await box.ready(await box.apply(widget(mode="on"))))
    await box.gone(obj)
    assert (len(made), backups) == (2, [0, 1])
