"""Children outside Kubernetes, with a cloud in memory and the real server."""

import asyncio
import contextlib
import json
import logging
import runpy
import threading

import pytest
from pydantic import SecretStr

from kopfstand import NotReady, Operator, Settings, Stalled
from kopfstand.host.operator import declarations_of
from kopfstand.testing import call, until
from tests.support.audit import events
from tests.support.cloud import Cloud, stating
from tests.support.process import QUICK, kopfstand, script
from tests.support.widgets import Widget, conditions, saying, verdict, widget


@pytest.fixture
def cloud():
    return Cloud()


async def recorded(box):
    live = await box.client.get("widgets.test.example.com", "w")
    return [entry.get("name") for entry in live["status"]["kopfstand"]["externals"]]


def fail(cloud, method, error=ConnectionError):
    def after(called):
        if called == method:
            raise error

    cloud.after = after


async def test_it_is_created_updated_pruned_and_deleted_last_first(box, cloud):
    await box.run(stating(cloud.external()))
    obj = await box.assert_converges(await box.apply(widget(names=["a", "b"], mode="x")))
    assert (obj.status.items, obj.metadata.finalizers) == (["1", "2"], ["kopfstand.dev/clouds"])
    await box.ready(await box.apply(widget(names=["c", "a", "d"], mode="y")))
    assert cloud.contents == [("a", "y"), ("c", "y"), ("d", "y")]
    await box.client.delete(obj)
    await box.gone(obj)
    assert (cloud.things, cloud.called("delete")) == ({}, ["b", "d", "a", "c"])


async def test_a_restart_costs_one_find_each_and_no_write(box, cloud):
    await box.run(stating(cloud.external()))
    await box.ready(await box.apply(widget(names=["a", "b"])))
    await box.idle()
    before, cloud.calls = box.writes, []
    await box.restart()
    assert (cloud.calls, box.writes) == ([("find", "a"), ("find", "b")], before)


async def test_cleanup_runs_while_the_things_are_still_there(box, cloud):
    app, seen = stating(cloud.external()), []

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        seen.append(cloud.contents)

    await box.run(app)
    await box.client.delete(obj := await box.ready(await box.apply(widget(names=["a"]))))
    await box.gone(obj)
    assert (seen, cloud.contents) == ([[("a", "")]], [])


@pytest.mark.parametrize(
    ("options", "is_held", "outlives"),
    [({"protect_data": True}, True, True), ({"keep": True}, False, False), ({"orphan": True}, False, True)],
)
async def test_what_protects_a_child_protects_it_too(box, cloud, options, is_held, outlives):
    await box.run(stating(cloud.external(), **options))
    await box.ready(await box.apply(widget(names=["a"])))
    obj = await box.ready(await box.apply(widget(names=[])))
    assert cloud.contents == [("a", "")] and ("DeletionHeld" in conditions(obj)) == is_held
    await box.client.delete(obj)
    await box.gone(obj)
    assert bool(cloud.things) == outlives


async def test_a_copy_under_another_name_gets_its_own_things(box, cloud):
    await box.run(stating(cloud.external()))
    await box.ready(await box.apply(widget(names=["a"])))
    await box.stop()
    status = (await box.client.get("widgets.test.example.com", "w"))["status"]
    copy = await box.apply(widget("copy", names=["a"]))
    await box.client.patch(copy, {"status": {"kopfstand": status["kopfstand"]}}, subresource="status")
    await box.restart()
    assert (await box.ready(copy)).status.items == ["2"]
    await box.client.delete(copy)
    await box.gone(copy)
    assert list(cloud.things) == [1]


async def test_a_deletion_that_fails_or_takes_long_is_shown_and_not_forgotten(box, cloud):
    behaviour = ["fail"]

    class Thing(cloud.external()):
        async def delete(self, ctx, found):
            if behaviour == ["fail"]:
                raise ConnectionError("private words")

    await box.run(stating(Thing))
    await box.client.delete(obj := await box.ready(await box.apply(widget(names=["a"]))))
    await box.wait(obj, saying("delete of Thing a failed with ConnectionError"))
    behaviour.clear()
    await box.not_ready(obj, "ExternalDeleting")
    assert await recorded(box) == ["a"]
    cloud.things.clear()
    await box.gone(obj)


async def test_one_whose_class_a_release_has_dropped_stalls_its_owner(box, cloud):
    await box.run(stating(cloud.external()))
    obj = await box.ready(await box.apply(widget(names=["a"])))
    without = Operator("clouds", settings=Settings(protect_data=False))

    @without.reconcile(Widget)
    async def reconcile(obj, ctx): ...

    await box.run(without)
    assert "Thing a" in verdict(await box.not_ready(obj, "ExternalClassMissing"))
    await box.client.delete(obj)
    await box.wait(obj, saying("kopfstand release"))
    await box.run(stating(cloud.external()))
    await box.gone(obj)
    assert cloud.things == {}


async def test_differs_repairs_drift(box, cloud):
    class Thing(cloud.external()):
        def differs(self, found):
            return found.mode != self.mode

    await box.run(stating(Thing))
    await box.ready(await box.apply(widget(names=["a"], mode="x")))
    cloud.things[1].mode = "by hand"
    await box.restart()
    assert cloud.contents == [("a", "x")]


@pytest.mark.parametrize("verdict_class", [NotReady, Stalled])
async def test_an_explanation_reaches_the_status(box, cloud, verdict_class):
    app = stating(cloud.external())

    @app.explain(OSError)
    def explain(error):
        return verdict_class("QuotaExceeded", str(error))

    fail(cloud, "find", ConnectionError("no more things"))
    await box.run(app)
    obj = await box.not_ready(await box.apply(widget(names=["a"])), "QuotaExceeded")
    assert verdict(obj) == "no more things"
    assert (conditions(obj).get("Stalled") == "True") == (verdict_class is Stalled)


async def test_no_secret_is_recorded_posted_or_logged(box, cloud, caplog):
    caplog.set_level(logging.DEBUG, "kopfstand")
    thing, app, secret = cloud.external(), Operator("clouds"), "hunter" + "2"

    @app.reconcile(Widget, owns=[thing])
    async def reconcile(obj, ctx):
        await ctx.apply(thing(name="a", mode=obj.spec.mode, password=SecretStr(secret)))

    @app.explain(PermissionError)
    def explain(error):
        return Stalled("Refused", str(error))

    fail(cloud, "create", ValueError(f"bad password {secret}"))
    await box.run(app)
    await box.ready(await box.apply(widget()))
    fail(cloud, "update", PermissionError(f"bad password {secret}"))
    await box.not_ready(await box.apply(widget(mode="x")), "Refused")
    shown = [await box.client.get("widgets.test.example.com", "w"), await events(box), caplog.text]
    assert "bad password" in caplog.text and secret not in str(shown)


async def test_a_thread_that_outlives_its_pass_is_waited_for(box, cloud):
    may_return, order = threading.Event(), []
    base = cloud.external()

    class Thing(base):
        def create(self, ctx):
            order.append("create")
            may_return.wait(30)
            order.append("created")
            return asyncio.run(base.create(self, ctx))

        async def find(self, ctx):
            order.append("find")
            return await base.find(self, ctx)

    await box.run(stating(Thing), pass_timeout=0.3)
    obj = await box.apply(widget(names=["a"]))
    await until(lambda: "create" in order)
    await box.wait(obj, lambda live: live.status and live.status.condition("Ready"))
    await box.restart()
    may_return.set()
    await box.ready(obj)
    assert (
        order[order.index("create") - 1 :][:4] == ["find", "create", "created", "find"]
        and len(cloud.things) == 1
    )


async def test_no_call_that_changes_something_starts_once_the_lease_is_lost(box, cloud, proxy, run_behind):
    is_waiting, has_tried, base = asyncio.Event(), asyncio.Event(), cloud.external()

    class Thing(base):
        async def differs(self, found):
            is_waiting.set()
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            return True

    app = Operator("clouds")

    @app.reconcile(Widget, owns=[Thing])
    async def reconcile(obj, ctx):
        await ctx.apply(Thing(name="a"))
        try:
            await ctx.apply(Thing(name="a"))
        finally:
            has_tried.set()

    await run_behind(app, **QUICK)
    await box.apply(widget())
    await is_waiting.wait()
    proxy.refuse(503, lambda request: "leases" in request.path, cut=False)
    await asyncio.wait_for(has_tried.wait(), 30)
    assert cloud.called("update") == []


async def test_every_worker_can_have_a_thread(box):
    app, together = Operator("threads"), threading.Barrier(40)

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        await asyncio.to_thread(together.wait, 30)

    await box.run(app, workers=40)
    for obj in [await box.apply(widget(f"w{number}")) for number in range(40)]:
        await box.ready(obj, 40)
    assert not together.broken


async def test_call_lists_what_is_stated_and_calls_nothing(cloud):
    app = stating(thing := cloud.external())
    result = await call(app, declarations_of(app).handlers[0].function, widget(names=["a"], mode="x"))
    assert (result.children, cloud.calls) == ([thing(name="a", mode="x")], [])


IN_FILES = """
import pathlib
from pydantic import SecretStr
folder = pathlib.Path(__file__).parent

class Note(External[str]):
    holds_data = True
    text: str
    password: SecretStr = SecretStr("hunter" + "2")

    def find(self, ctx):
        return self.text if (folder / f"{self.name}.note").exists() else None

    def create(self, ctx):
        return (folder / f"{self.name}.note").touch() or self.text

    def update(self, ctx, found):
        return (folder / "updated.note").touch() or self.text

    def delete(self, ctx, found):
        (folder / f"{self.name}.note").unlink()

app = Operator("notes", settings=Settings(protect_data=False))

@app.reconcile(Widget, owns=[Note])
async def reconcile(obj, ctx):
    for name in obj.spec.names:
        await ctx.apply(Note(name=name, text=obj.spec.mode))
"""


async def test_why_and_plan_show_them_and_plan_changes_nothing(box, tmp_path):
    await box.run(runpy.run_path(path := script(tmp_path, IN_FILES))["app"])
    await box.ready(await box.apply(widget(names=["a", "b"], mode="old")))
    await box.stop()
    await box.apply(widget(names=["a", "c"], mode="new"))
    subject = "widgets.test.example.com/w", "-n", box.namespace
    plan = await kopfstand(box, "plan", path, *subject)
    assert all(f"Note {name}" in plan for name in "abc") and "new" in plan and "hunter2" not in plan
    assert sorted(each.stem for each in tmp_path.glob("*.note")) == ["a", "b"]
    report = json.loads(await kopfstand(box, "why", *subject, "-o", "json"))
    assert [(each["name"], each["fields"]["text"]) for each in report["externals"]] == [
        ("a", "old"),
        ("b", "old"),
    ]
    assert "Note a (recorded, " in await kopfstand(box, "why", *subject)


@pytest.mark.parametrize(
    ("flaw", "words"),
    [("none", None), ("by id alone", "a second time"), ("blind when deleting", "never deleted")],
)
async def test_verify_finds_a_duplicate_or_a_leak_without_observe(box, cloud, flaw, words):
    base = cloud.external(by_id=flaw == "by id alone")

    class Thing(base):
        async def find(self, ctx):
            is_blind = flaw == "blind when deleting" and ctx.metadata.deletion_timestamp
            return None if is_blind else await base.find(self, ctx)

    check = box.verify(stating(Thing), widget(names=["a"]), only="crash-call-2")
    with pytest.raises(AssertionError, match=words) if words else contextlib.nullcontext():
        assert (await check).explored == ("crash-call-2",)
