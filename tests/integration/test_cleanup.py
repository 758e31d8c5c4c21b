"""`@app.cleanup`, and our finalizer."""

import asyncio
import shlex
import subprocess

from kopfstand import NotReady, Operator
from kopfstand.testing import until
from tests.support.process import BIN
from tests.support.widgets import Widget, WidgetStatus, widget

OURS = "kopfstand.dev/tidy"
KOPFS = "kopf.zalando.org/KopfFinalizerMarker"


async def nothing(obj, ctx):
    pass


def operator(reconcile=nothing, cleanup=nothing):
    app = Operator("tidy")
    app.reconcile(Widget)(reconcile)
    if cleanup:
        app.cleanup(Widget)(cleanup)
    return app


def held(*finalizers, name="w"):
    return Widget(metadata={"name": name, "finalizers": list(finalizers)})


async def test_the_finalizer_is_there_before_the_first_pass_and_cleanup_shows_its_progress(box):
    first, done = [], asyncio.Event()

    async def reconcile(obj, ctx):
        first.append((await ctx.client.get(Widget, "w")).metadata.finalizers)
        return WidgetStatus(size=1)

    async def cleanup(obj, ctx):
        if not done.is_set():
            raise NotReady("Draining", after=0.1, status=WidgetStatus(phase="draining"))

    await box.run(operator(reconcile, cleanup))
    obj = await box.ready(await box.apply(widget()))
    await box.client.delete(obj)
    status = (await box.not_ready(obj, "Draining")).status
    assert (first, status.size, status.phase) == ([[OURS]], 1, "draining")
    done.set()
    await box.gone(obj)


async def test_a_foreign_finalizer_that_goes_during_cleanup_stays_gone(box):
    entered, release = asyncio.Event(), asyncio.Event()

    async def cleanup(obj, ctx):
        entered.set()
        await release.wait()

    await box.run(operator(cleanup=cleanup))
    obj = await box.ready(await box.apply(held("example.com/first", "example.com/second")))
    await box.client.delete(obj)
    await until(entered.is_set)
    await box.client.patch(obj, [{"op": "remove", "path": "/metadata/finalizers/0"}])
    release.set()
    obj = await box.wait(obj, lambda live: OURS not in live.metadata.finalizers)
    assert obj.metadata.finalizers == ["example.com/second"]
    await box.client.patch(obj, {"metadata": {"finalizers": None}})
    await box.gone(obj)


async def test_deletion_does_not_wait_out_a_backoff(box):
    async def failing(obj, ctx):
        raise RuntimeError

    await box.run(operator(failing), backoff_min=300)
    obj = await box.not_ready(await box.apply(widget()))
    await box.client.delete(obj)
    await box.gone(obj)


async def test_an_object_deleted_while_we_were_down_is_cleaned_up(box):
    cleaned = []

    async def cleanup(obj, ctx):
        cleaned.append(obj.metadata.name)

    await box.run(operator(cleanup=cleanup))
    obj = await box.ready(await box.apply(widget()))
    await box.stop()
    await box.client.delete(obj)
    await box.restart()
    await box.gone(obj)
    assert cleaned == ["w"]


async def test_our_finalizer_goes_with_the_cleanup_handler(box):
    living, dying = await box.apply(held(OURS, KOPFS)), await box.apply(held(OURS, name="dying"))
    await box.client.delete(dying)
    app = operator(cleanup=None)
    app.allow(Widget, "patch")
    await box.run(app)
    await box.gone(dying)
    assert (await box.ready(living)).metadata.finalizers == [KOPFS]


async def test_without_the_right_to_remove_it_the_status_names_a_command_that_works(box):
    obj = await box.apply(held(OURS))
    await box.run(operator(cleanup=None))
    assert "kopfstand release" in (await box.ready(obj)).status.condition("FinalizerReleased").message
    await box.client.delete(obj)
    message = (await box.not_ready(obj, "FinalizerStuck")).status.condition("Ready").message
    _, *arguments = shlex.split(message.split("`")[1])
    box.cluster.run(BIN / "kopfstand", *arguments, input="y\n")
    await box.gone(obj)


async def test_release_lists_asks_and_removes_our_finalizer_alone(box):
    await box.apply(held(KOPFS, OURS, "kopfstand.dev/other"))
    await box.apply(held(KOPFS, name="bystander"))
    command = [
        BIN / "kopfstand",
        "release",
        "widgets.test.example.com",
        "--operator=tidy",
        "-n",
        box.namespace,
    ]

    refused = subprocess.run(
        command, input="n\n", text=True, timeout=60, capture_output=True, env=box.cluster.environment()
    )
    assert refused.returncode == 1
    assert f"Widget {box.namespace}/w\n" in refused.stdout and "bystander" not in refused.stdout
    assert OURS in (await box.client.get(Widget, "w")).metadata.finalizers

    box.cluster.run(*command, input="y\n")
    left = [obj.metadata.finalizers for obj in await box.client.list(Widget, box.namespace)]
    assert left == [[KOPFS], [KOPFS, "kopfstand.dev/other"]]
