"""`ctx.get` and `ctx.list` wake exactly the objects whose answer changed."""

import asyncio
import base64

from kubernetes_asyncio.client import V1ConfigMap, V1Secret, V1ServiceAccount

from kopfstand import NotReady, Operator
from kopfstand.testing.waiting import until
from tests.support.process import in_batches
from tests.support.widgets import Widget, WidgetStatus, widget


def secret(name, value="v"):
    return V1Secret(metadata={"name": name}, string_data={"key": value})


def secret_reader():
    app, calls = Operator("reader"), []

    @app.reconcile(Widget, reads=[V1Secret])
    async def read(obj, ctx):
        calls.append(obj.metadata.name)
        if not (found := await ctx.get(V1Secret, obj.spec.mode)):
            raise NotReady("SecretMissing")
        return WidgetStatus(size=len(base64.b64decode(found.data["key"])))

    return app, calls


async def passes_after(box, calls, change):
    await box.idle()
    calls.clear()
    await change
    await box.idle()
    return sorted(calls)


async def test_a_secret_wakes_its_readers_at_once_even_in_backoff(box):
    app, calls = secret_reader()
    await box.run(app, backoff_min=300)
    for name, wanted in (("a", "one"), ("b", "one"), ("c", "two")):
        await box.not_ready(await box.apply(widget(name, mode=wanted)), "SecretMissing")

    assert await passes_after(box, calls, box.apply(secret("one"))) == ["a", "b"]
    assert await passes_after(box, calls, box.apply(secret("one", "longer"))) == ["a", "b"]
    assert (await box.ready(widget("a"))).status.size == 6
    assert await passes_after(box, calls, box.apply(secret("unrelated"))) == []
    await box.client.delete(widget("b"))
    assert await passes_after(box, calls, box.client.delete(secret("one"))) == ["a"]
    await box.not_ready(widget("a"), "SecretMissing")
    await box.apply(widget("a", mode="two"))
    assert await passes_after(box, calls, box.apply(secret("one"))) == []


async def test_one_secret_of_a_thousand_runs_one_pass(box):
    async def pair(number):
        await box.apply(secret(f"s{number}"))
        await box.apply(widget(f"w{number}", mode=f"s{number}"))

    await in_batches(pair, range(1000))
    app, calls = secret_reader()
    await box.run(app)
    await box.idle(120)
    assert len(calls) == 1000
    assert await passes_after(box, calls, box.apply(secret("s500", "changed"))) == ["w500"]


async def test_secrets_are_watched_as_metadata_and_fetched_on_use(box, proxy, run_behind):
    accepted = {}

    async def note(request):
        accepted[request.path.partition("/secrets")[2]] = request.headers["Accept"]

    for name in ("used", "unused"):
        await box.apply(secret(name))
    proxy.fault = lambda request: note(request) if "/secrets" in request.path else asyncio.sleep(0)
    await run_behind(secret_reader()[0])
    await box.ready(await box.apply(widget(mode="used")))
    assert {path: "PartialObjectMetadata" in form for path, form in accepted.items()} == {
        "": True,
        "/used": False,
    }


async def test_a_change_between_the_read_and_the_end_of_the_pass_is_not_lost(box):
    app, read, release = Operator("reader"), asyncio.Event(), asyncio.Event()

    contexts = []

    async def seen_in_cache(ctx):
        return (await ctx.get(V1ConfigMap, "c")).data["key"] == "new"

    @app.reconcile(Widget, reads=[V1ConfigMap])
    async def slow(obj, ctx):
        found = await ctx.get(V1ConfigMap, "c")
        contexts.append(ctx)
        read.set()
        await release.wait()
        return WidgetStatus(text=found.data["key"])

    await box.apply(V1ConfigMap(metadata={"name": "c"}, data={"key": "old"}))
    await box.run(app)
    obj = await box.apply(widget())
    await until(read.is_set)
    await box.apply(V1ConfigMap(metadata={"name": "c"}, data={"key": "new"}))
    await until(lambda: seen_in_cache(contexts[0]))
    release.set()
    await box.wait(obj, lambda live: live.status and live.status.text == "new")


async def test_lists_follow_labels_and_indexes(box):
    app, calls = Operator("reader"), []

    @app.index(V1ServiceAccount)
    def by_team(account):
        return (account.metadata.annotations or {}).get("team")

    @app.reconcile(Widget, reads=[V1ServiceAccount])
    async def listing(obj, ctx):
        calls.append(name := obj.metadata.name)
        query = {"labels": {"labels": {"tier": "gold"}}, "index": {"index": by_team, "key": "red"}, "all": {}}
        found = await ctx.list(V1ServiceAccount, **query[name])
        return WidgetStatus(items=[account.metadata.name for account in found])

    def account(name, **metadata):
        return box.apply(V1ServiceAccount(metadata={"name": name, **metadata}))

    await box.run(app)
    for name in ("labels", "index", "all"):
        await box.apply(widget(name))
    assert await passes_after(box, calls, account("plain")) == ["all"]
    assert await passes_after(box, calls, account("a", labels={"tier": "gold"})) == ["all", "labels"]
    assert (await box.ready(widget("labels"))).status.items == ["a"]
    assert await passes_after(box, calls, account("a", annotations={"team": "red"})) == [
        "all",
        "index",
        "labels",
    ]
    assert [(await box.ready(widget(name))).status.items for name in ("labels", "index")] == [[], ["a"]]


async def test_a_handler_cannot_corrupt_the_cache(box):
    app, seen = Operator("reader"), []

    @app.reconcile(Widget, reads=[V1ConfigMap], every=0.05)
    async def vandal(obj, ctx):
        found = await ctx.get(V1ConfigMap, "c")
        seen.append((list(obj.spec.names), dict(found.data)))
        obj.spec.names.append("more")
        found.data.clear()

    await box.apply(V1ConfigMap(metadata={"name": "c"}, data={"key": "v"}))
    await box.run(app)
    await box.apply(widget(names=["a"]))
    await until(lambda: len(seen) > 2, lambda: str(seen))
    assert seen[:3] == [(["a"], {"key": "v"})] * 3


async def test_no_pass_starts_before_its_caches_have_synced(box, proxy, run_behind):
    async def slow_secrets(request):
        await asyncio.sleep(1 if request.path.endswith("/secrets") and "watch" not in request.query else 0)

    await box.apply(secret("s"))
    obj = await box.apply(widget(mode="s"))
    proxy.fault = slow_secrets
    app, calls = secret_reader()
    await run_behind(app)
    await box.ready(obj)
    assert calls == ["w"]


async def test_an_undeclared_kind_names_the_declaration_to_add(box):
    app = Operator("reader")

    @app.reconcile(Widget)
    async def forgetful(obj, ctx):
        await ctx.get(V1Secret, "s")

    await box.run(app)
    message = (await box.not_ready(await box.apply(widget()))).status.condition("Ready").message
    assert "add reads=[V1Secret] to @app.reconcile(Widget)" in message


async def test_an_index_on_status_wakes_a_reader_that_leaves_status_out(box):
    app = Operator("reader")

    @app.index(Widget)
    def by_phase(obj):
        return obj.status and obj.status.phase

    @app.reconcile(Widget, reads=[Widget])
    async def count(obj, ctx):
        return WidgetStatus(size=len(await ctx.list(Widget, index=by_phase, key="done", status=False)))

    await box.run(app)
    counter, other = [await box.ready(await box.apply(widget(name))) for name in "ab"]
    await box.client.patch(other, {"status": {"phase": "done"}}, subresource="status")
    await box.wait(counter, lambda live: live.status.size == 1)
