"""A resource outside Kubernetes belongs to one owner in one cluster."""

import asyncio
import base64
import time

import pytest
from kubernetes_asyncio.client import V1Secret

from kopfstand import External, NotReady, Operator
from kopfstand.testing import until
from kopfstand.testing.sandbox import opened
from tests.support.audit import events, writes
from tests.support.backups import DELETE_DATA, annotated, back_up, restore
from tests.support.cloud import Cloud, stating
from tests.support.process import kopfstand
from tests.support.widgets import Widget, conditions, verdict, widget


@pytest.fixture
def cloud():
    return Cloud()


@pytest.fixture
async def other(box, second_plane, tmp_path):
    """A namespace of the same name in another cluster."""
    async with opened(second_plane, tmp_path, box.namespace) as other:
        yield other


@pytest.mark.parametrize("source", ["git", "export", "backup", "backup with status"])
async def test_a_second_cluster_never_deletes_the_resources_of_the_first(box, other, cloud, source):
    for each in (box, other):
        await each.run(stating(cloud.external(), protect_data=False))
    await box.ready(await box.apply(widget(names=["a", "b"])))
    if source == "git":
        await other.apply(widget(names=["a", "b"]))
    else:
        kinds = [Widget] if source == "export" else ["configmaps", Widget]
        await restore(other, await back_up(box, *kinds), "status" in source, by_velero=source != "export")
    await other.idle()
    copy = await other.ready(widget())
    assert (copy.status.items == ["1", "2"]) == ("Restored" in conditions(copy)) == ("backup" in source)
    await other.ready(await other.apply(widget(names=["a", "c"])))
    await other.client.delete(await other.client.patch(copy, DELETE_DATA))
    await other.gone(copy)
    assert list(cloud.things) == [1, 2]


def vouched_widget():
    return Widget(
        metadata={"name": "w", **annotated("original-gone", "true")["metadata"]}, spec={"names": ["a"]}
    )


async def test_a_restored_owner_deletes_once_a_person_says_that_the_original_is_gone(box, other, cloud):
    for each in (box, other):
        await each.run(stating(cloud.external(), protect_data=False))
    # The original was once restored too, and its annotation is in the backup. One pass has made all of that.
    await box.ready(await box.client.create(vouched_widget()))
    await box.idle()
    await restore(other, await back_up(box, "configmaps", Widget))
    await other.ready(widget())
    obj = await other.ready(await other.client.patch(widget(), {"spec": {"names": []}}))
    assert "remove it first" in obj.status.condition("Restored").message and list(cloud.things) == [1]
    for value in (None, "true"):
        await other.client.patch(obj, annotated("original-gone", value))
        await other.idle()
    assert cloud.things == {}


async def test_the_word_counts_if_the_original_had_taken_its_own_back(box, other, cloud):
    for each in (box, other):
        await each.run(stating(cloud.external(), protect_data=False))
    await box.ready(await box.client.create(vouched_widget()))
    await box.ready(await box.client.patch(widget(), {"spec": {"names": []}}))
    taken_back = annotated("original-gone", None) | {"spec": {"names": ["b"]}}
    await box.ready(await box.client.patch(widget(), taken_back))
    await box.idle()
    copy, owner = await back_up(box, "configmaps", Widget)
    owner["metadata"] |= annotated("original-gone", "true")["metadata"]
    await restore(other, [copy, owner])
    assert "Restored" not in conditions(await other.ready(widget())) and cloud.contents == [("b", "")]


async def test_verify_on_an_exported_object_does_not_reach_the_original(box, other, cloud):
    await box.run(app := stating(cloud.external(), protect_data=False))
    await box.ready(await box.apply(widget(names=["a"])))
    await box.stop()
    await other.verify(app, *await back_up(box, Widget), only="none")
    assert list(cloud.things) == [1]


def by_name(buckets):
    class Bucket(External[str]):
        holds_data = False
        bucket: str

        def find(self, ctx):
            return self.bucket if self.bucket in buckets else None

        def create(self, ctx):
            if "_" in self.bucket:
                raise ValueError("that is no name")
            buckets.add(self.bucket)
            return self.bucket

        def delete(self, ctx, found):
            buckets.remove(found)

    app = Operator("names")

    @app.reconcile(Widget, owns=[Bucket])
    async def reconcile(obj, ctx):
        await ctx.apply(Bucket(bucket=obj.spec.mode))

    return app


async def test_a_resource_that_another_owner_has_recorded_is_refused(box):
    await box.run(by_name(buckets := set()))
    await box.ready(await box.apply(widget("first", mode="photos")))
    second = await box.not_ready(await box.apply(widget("second", mode="photos")), "ChildNotOwned")
    assert "first" in verdict(second)
    await box.client.delete(second)
    await box.gone(second)
    assert buckets == {"photos"}


@pytest.mark.parametrize("earlier", ["pho_tos", "vanishing"])
async def test_it_is_refused_too_if_the_owner_has_had_other_fields_which_find_nothing(box, earlier):
    await box.run(by_name(buckets := set()))
    await box.ready(await box.apply(widget("first", mode="photos")))
    await box.wait(await box.apply(widget("second", mode=earlier)), conditions)
    await box.idle()
    await box.stop()
    buckets.discard(earlier)
    second = await box.apply(widget("second", mode="photos"))
    await box.restart()
    assert "first" in verdict(await box.not_ready(second, "ChildNotOwned"))


@pytest.mark.parametrize(
    ("name_of", "count"),
    [
        (lambda owner, known: known[owner.namespace], 2),
        (lambda owner, known: (known[owner.namespace], owner.name), 2),
        (lambda owner, known: owner.name, 1),
        (lambda owner, known: owner.namespace in known, 1),
    ],
    ids=["by namespace", "by both", "by name", "by neither, with the namespace's credentials"],
)
async def test_owners_of_one_name_in_two_namespaces_may_have_one_resource_or_two(box, name_of, count):
    made, elsewhere = set(), f"{box.namespace}-2"
    known = {box.namespace: "first", elsewhere: "second"}

    class Schema(External[bool]):
        holds_data = False

        def find(self, ctx):
            return name_of(ctx.metadata, known) in made or None

        def create(self, ctx):
            return not made.add(name_of(ctx.metadata, known))

        def delete(self, ctx, found):
            made.remove(name_of(ctx.metadata, known))

    @(app := Operator("schemas")).reconcile(Widget, owns=[Schema])
    async def reconcile(obj, ctx):
        await ctx.apply(Schema())

    await box.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": elsewhere}})
    await box.run(app, namespaces=[box.namespace, elsewhere])
    first = await box.ready(await box.apply(widget()))
    second = await box.apply(Widget(metadata={"name": "w", "namespace": elsewhere}))
    await (box.ready(second) if count == 2 else box.not_ready(second, "ChildNotOwned"))
    assert len(made) == count
    await box.client.delete(second)
    await box.gone(second)
    assert name_of(first.metadata, known) in made


async def test_kept_does_not_advise_deleting_what_the_original_of_a_trial_restore_has(box, other, cloud):
    for each in (box, other):
        await each.run(stating(cloud.external(), protect_data=True))
    await box.ready(await box.apply(widget(names=["a"])))
    await restore(other, await back_up(box, "configmaps", Widget))
    await other.client.delete(await other.ready(widget()))
    await other.gone(widget())
    advice = await kopfstand(other, "kept", "-n", other.namespace)
    assert "original may still use it" in advice and "by hand" not in advice


async def test_a_status_that_a_restore_writes_late_makes_nothing_twice(box, other, cloud):
    thing, is_made, may_return = cloud.external(), asyncio.Event(), asyncio.Event()

    class Thing(thing):
        async def create(self, ctx):
            made = await super().create(ctx)
            is_made.set()
            await may_return.wait()
            return made

    await box.run(stating(thing))
    await box.ready(await box.apply(widget(names=["a"])))
    copy, owner = await back_up(box, "configmaps", "widgets.test.example.com")
    await other.run(stating(Thing))
    await restore(other, [copy, owner | {"spec": {"names": ["a", "b"]}}])
    await until(is_made.is_set)
    late = [{"op": "add", "path": "/status", "value": owner["status"]}]
    await other.client.patch(widget(), late, subresource="status", manager="restorer")
    may_return.set()
    await other.idle()
    await other.wait(widget(), lambda live: len(live.status.items) == 2)
    assert cloud.called("create") == ["a", "b"]


async def test_letting_go_names_one_that_has_never_shown(box, cloud):
    cloud.delay, thing = lambda: 3600, cloud.external()

    @(app := Operator("late")).reconcile(Widget, owns=[thing], when=lambda obj: obj.spec.mode)
    async def reconcile(obj, ctx):
        await ctx.apply(thing(name="a"))

    await box.run(app, protect_data=False)
    await box.not_ready(await box.apply(widget(mode="on")), "ExternalLate")
    await box.wait(await box.apply(widget(mode="")), lambda live: not live.metadata.finalizers)
    assert any("has never shown" in message for _, _, message in await events(box))


@pytest.mark.parametrize("by_id", [False, True])
async def test_one_that_shows_late_is_never_made_twice_unasked(box, cloud, by_id):
    cloud.delay = lambda: 3600
    await box.run(stating(cloud.external(settles=3, by_id=by_id), protect_data=False))
    obj = await box.ready(await box.apply(widget(names=["a"])))
    await box.restart()
    assert conditions(await box.wait(obj))["Ready"] == "True"
    await box.not_ready(obj, "ExternalLate")
    assert list(cloud.things) == [1]
    cloud.delay = lambda: 0
    assert (await box.ready(await box.client.patch(obj, annotated("retry", "1")))).status.items == ["2"]
    await box.client.delete(obj)
    await box.gone(obj)
    assert cloud.things[1].tag in await kopfstand(box, "kept", "-n", box.namespace)


async def test_what_a_class_finds_is_recorded_only_if_it_reads_ctx_last(box):
    class Key(External[dict[str, str]]):
        holds_data = False

        def find(self, ctx):
            return {"secret": "hunter2"}

        def create(self, ctx): ...
        def delete(self, ctx, found): ...

    @(app := Operator("keys")).reconcile(Widget, owns=[Key])
    async def reconcile(obj, ctx):
        await ctx.apply(Key())

    await box.run(app)
    await box.ready(await box.apply(widget()))
    assert "hunter2" not in str(await back_up(box, "configmaps", "widgets.test.example.com"))


async def test_a_changed_secret_leads_to_an_update_and_a_restart_does_not(box, cloud):
    app, thing = Operator("users"), cloud.external()

    @app.reconcile(Widget, owns=[thing], reads=[V1Secret])
    async def reconcile(obj, ctx):
        await ctx.apply(
            thing(password=base64.b64decode((await ctx.get(V1Secret, "login")).data["password"]).decode())
        )

    async def set_password(text):
        await box.apply(V1Secret(metadata={"name": "login"}, string_data={"password": text}))

    await set_password("leaked")
    await box.run(app)
    await box.ready(await box.apply(widget()))
    await box.restart()
    assert len(cloud.called("update")) == 0
    await box.stop()
    await set_password("rotated")
    await box.restart()
    assert len(cloud.called("update")) == 1


async def test_a_delay_that_an_explanation_names_holds_for_every_call(box, cloud):
    app = stating(cloud.external())
    app.explain(ConnectionError)(lambda error: NotReady("Throttled", after=120))

    def throttle(method):
        raise ConnectionError

    cloud.after = throttle
    await box.run(app)
    for size in range(1, 5):
        await box.not_ready(await box.apply(widget(names=["a"], size=size)), "Throttled")
    assert len(cloud.calls) == 1


async def test_those_that_are_stated_together_share_two_writes_and_go_without_a_backoff(box, cloud):
    app = Operator("together")

    class Thing(cloud.external()):
        holds_data = False

        def create(self, ctx):
            time.sleep(0.01)
            return asyncio.run(super().create(ctx))

        async def delete(self, ctx, found):
            asyncio.get_running_loop().call_later(0.02, cloud.things.pop, found.id, None)

    @app.reconcile(Widget, owns=[Thing])
    async def reconcile(obj, ctx):
        await asyncio.gather(*(ctx.apply(Thing(name=str(number))) for number in range(50)))

    await box.run(app)
    obj = await box.ready(await box.apply(widget()))
    assert (
        len(
            [
                each
                for each in writes(box.cluster, box.namespace, "widgets")
                if "kopfstand-record" in each["requestURI"]
            ]
        )
        == 2
    )
    await box.client.delete(obj)
    await box.gone(obj, 60)
    await until(lambda: not cloud.things)
    assert "ExternalLate" not in str(await events(box))
