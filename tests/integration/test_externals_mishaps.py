"""Typos, unusual models and unusual handlers must not leak an `External`, double it or delete another."""

import asyncio
import datetime
from typing import Any, ClassVar

import pytest
from pydantic import Field, SecretStr, field_validator

from kopfstand import External, Model, NotReady, Operator, Predecessor, UsageError
from kopfstand.testing import call, until
from tests.support.audit import events
from tests.support.backups import erase
from tests.support.cloud import Cloud, stating
from tests.support.process import kopfstand, script
from tests.support.widgets import Widget, conditions, saying, widget


def regional(regions):
    """A bucket that is looked up in its region. A region that does not exist raises KeyError."""

    class Bucket(External[str]):
        holds_data = True
        settles_in: ClassVar[float] = 0
        region: str
        size: int = 1

        async def find(self, ctx):
            return regions[self.region].get(ctx.token)

        async def create(self, ctx):
            return regions[self.region].setdefault(ctx.token, self.region)

        async def update(self, ctx, found):
            return found

        async def delete(self, ctx, found):
            del regions[self.region][ctx.token]

    return Bucket


def moving(regions, waits=False, **options):
    """An operator that deletes the bucket in each of `names`, and states one in `mode`."""
    app, bucket = Operator("clouds", **options), regional(regions)

    @app.reconcile(Widget, owns=[bucket])
    async def reconcile(obj, ctx):
        if waits:
            raise NotReady("Waiting")
        for region in obj.spec.names:
            await ctx.delete(bucket(region=region))
        await ctx.apply(bucket(region=obj.spec.mode, size=obj.spec.size))

    return app


async def test_a_hold_outlasts_other_edits_and_ctx_delete_ends_it_by_its_fields(box):
    await box.run(moving(regions := {"eu": {}, "us": {}}))
    for spec in {"mode": "eu"}, {"mode": "us"}, {"mode": "us", "size": 2}:
        obj = await box.ready(await box.apply(widget(**spec)))
    assert '"region":"eu"' in obj.status.condition("DeletionHeld").message
    obj = await box.ready(await box.apply(widget(mode="us", size=2, names=["eu"])), timeout=15)
    await box.restart()
    assert not regions["eu"] and regions["us"] and "DeletionHeld" not in conditions(await box.ready(obj))


async def test_a_typo_on_which_find_fails_can_be_corrected(box):
    await box.run(moving(regions := {"eu": {}}))
    await box.not_ready(await box.apply(widget(mode="ue")))
    obj = await box.ready(await box.apply(widget(mode="eu")), timeout=15)
    await erase(box, obj)
    assert regions == {"eu": {}}


async def test_with_such_a_typo_nothing_was_made_and_the_owner_can_be_deleted(box):
    await box.run(moving({}))
    await box.client.delete(obj := await box.not_ready(await box.apply(widget(mode="ue"))))
    await box.gone(obj, timeout=15)


async def test_one_that_was_found_is_not_forgotten_because_its_region_is_down(box):
    await box.run(moving(regions := {"eu": {}, "us": {}}))
    await box.ready(await box.apply(widget(mode="eu")))
    down = regions.pop("eu")
    obj = await box.wait(await box.apply(widget(mode="us")), saying("find of the earlier Bucket"), timeout=15)
    regions["eu"] = down
    assert "DeletionHeld" in conditions(await box.ready(obj))


class Place(Model): ...


class Town(Place):
    name: str


class Prefixed(regional({})):
    @field_validator("region")
    @classmethod
    def _prefixed(cls, region):
        return f"acme-{region}"


class Excluded(regional({})):
    region: str = Field("us", exclude=True)


class Aliased(regional({})):
    home_zone: str = Field("a", validation_alias="Zone")


class Nested(regional({})):
    place: Place


class Site(Model):
    zone: str = Field("a", exclude=True)


class Mapped(regional({})):
    sites: dict[str, Site]


@pytest.mark.parametrize(
    ("stated", "field"),
    [
        (Prefixed(region="eu"), "region"),
        (Excluded(region="eu"), "region"),
        (Aliased(region="eu", home_zone="b"), "home_zone"),
        (Nested(region="eu", place=Town(name="Ulm")), "place"),
        (Mapped(region="eu", sites={"main": Site(zone="b")}), "sites.zone"),
    ],
)
async def test_fields_that_would_not_come_back_from_the_record_are_refused(stated, field):
    @(app := Operator("clouds")).reconcile(Widget, owns=[type(stated)])
    async def reconcile(obj, ctx):
        await ctx.apply(stated)

    with pytest.raises(UsageError, match=f"{type(stated).__name__}.{field} does not come back"):
        await call(app, reconcile, widget())


async def test_unusual_fields_that_do_come_back_are_taken(box):
    class User(Model):
        login: str
        password: SecretStr = Field(min_length=12)

    regions = {"eu": {}}

    class Rich(regional(regions)):
        users: list[User]
        keys: set[SecretStr]
        extra: dict[str, Any]

        async def delete(self, ctx, found):
            assert self.users[0].login == "ann"
            await super().delete(ctx, found)

    @(app := Operator("clouds")).reconcile(Widget, owns=[Rich])
    async def reconcile(obj, ctx):
        extra = {"since": datetime.datetime.fromisoformat("2020-01-01T00:00:00+01:00"), "pair": (1, 2)}
        users = [User(login="ann", password="x" * 20)]
        await ctx.apply(Rich(region="eu", users=users, keys={"one!", "two!"}, extra=extra))

    await box.run(app)
    await erase(box, await box.ready(await box.apply(widget()), timeout=15), timeout=15)
    assert regions == {"eu": {}}


async def test_a_hold_outlasts_a_find_that_fails_during_an_update(box):
    await box.run(moving(regions := {"eu": {}, "us": {}}))
    for mode in ("eu", "us"):
        await box.ready(await box.apply(widget(mode=mode)))
    down = regions.pop("eu")
    obj = await box.not_ready(await box.apply(widget(mode="us", size=2)), timeout=15)
    regions["eu"] = down
    assert "DeletionHeld" in conditions(await box.ready(obj))


async def test_a_restored_owner_that_never_came_to_state_them_says_what_may_stay(box):
    await box.run(moving({}, waits=True))
    obj = await box.apply(Widget(metadata={"name": "w", "finalizers": ["kopfstand.dev/clouds"]}))
    await box.client.delete(await box.not_ready(obj, "Waiting"))
    await box.gone(obj)
    assert "RecordMissing" in [reason for _, reason, _ in await events(box)]


async def test_a_let_go_annotation_that_was_left_behind_is_warned_of(box):
    await box.run(moving({"eu": {}}))
    metadata = {"name": "w", "annotations": {"kopfstand.dev/let-go": "clouds"}}
    await box.ready(await box.apply(Widget(metadata=metadata, spec={"mode": "eu"})))
    await box.restart()
    assert [reason for _, reason, _ in await events(box)].count("LetGoAllowed") == 1


@pytest.mark.parametrize("reason", ["NoLongerStated", "NoLongerSelected"])
async def test_a_hold_that_a_restore_has_brought_back_goes_when_it_is_not_true(box, reason):
    hold = {
        "type": "DeletionHeld",
        "status": "True",
        "reason": reason,
        "message": "The filter of clouds no longer selects this object, so it is not reconciled.",
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    }
    obj = await box.apply(widget(mode="eu"))
    await box.client.patch(obj, {"status": {"conditions": [hold]}}, subresource="status")
    await box.run(moving({"eu": {}}))
    await box.wait(obj, lambda live: conditions(live) == {"Ready": "True"}, timeout=15)


async def test_a_create_that_gather_has_left_running_is_waited_for(box):
    made, began, may_end, finds = [], asyncio.Event(), asyncio.Event(), []

    class Slow(External[str]):
        holds_data = True
        settles_in: ClassVar[float] = 0

        async def find(self, ctx):
            return ctx.token if made else None

        async def create(self, ctx):
            began.set()
            await may_end.wait()
            made.append(ctx.token)
            return ctx.token

        async def delete(self, ctx, found): ...

    async def fail_once():
        finds.append(None)
        if len(finds) == 1:
            await began.wait()
            raise ConnectionError

    @(app := Operator("clouds")).reconcile(Widget, owns=[Slow])
    async def reconcile(obj, ctx):
        await asyncio.gather(ctx.apply(Slow()), fail_once())

    await box.run(app)
    obj = await box.apply(widget())
    await until(lambda: len(finds) > 1)
    await asyncio.sleep(0.5)
    may_end.set()
    await box.ready(obj)
    assert len(made) == 1


async def test_a_cleanup_that_has_finished_is_not_run_again_while_they_go(box):
    region, cleanups = {}, []

    class Lingering(regional({"eu": region})):
        async def delete(self, ctx, found):
            asyncio.get_running_loop().call_later(0.1, region.clear)

    @(app := Operator("clouds")).reconcile(Widget, owns=[Lingering])
    async def reconcile(obj, ctx):
        await ctx.apply(Lingering(region="eu"))

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        cleanups.append(await ctx.apply(Lingering(region="eu")))

    await box.run(app)
    await erase(box, await box.ready(await box.apply(widget())), timeout=8)
    assert cleanups == ["eu"] and not region


async def test_an_object_that_was_deleted_under_a_predecessor_says_what_may_stay(box):
    obj = await box.apply(Widget(metadata={"name": "w", "finalizers": ["old.example.com/bucket"]}))
    await box.client.delete(obj)
    await box.run(moving({}, replaces=Predecessor(managers=["old"], finalizers=["old.example.com/bucket"])))
    await box.gone(obj)
    assert [
        message
        for _, reason, message in await events(box)
        if reason == "RecordMissing" and "Bucket" in message
    ]


async def test_plan_does_not_look_for_one_that_depends_on_another_that_is_yet_to_be_made(box, tmp_path):
    source = """
    class Net(External[str]):
        holds_data = True
        parent: str = ""
        def find(self, ctx):
            assert not self.parent, "no such id"
        def create(self, ctx): ...
        def delete(self, ctx, found): ...

    app = Operator("clouds")

    @app.reconcile(Widget, owns=[Net])
    async def reconcile(obj, ctx):
        outer = await ctx.apply(Net(name="outer"))
        await ctx.apply(Net(name="inner", parent=f"nets/{outer.id}"))
    """
    await box.apply(widget())
    plan = await kopfstand(
        box, "plan", script(tmp_path, source), "widgets.test.example.com/w", "-n", box.namespace
    )
    assert "Net inner" in plan


async def test_a_resource_that_is_found_without_a_record_is_made_as_stated(box):
    cloud = Cloud()
    await box.run(stating(cloud.external(), orphan=True))
    for mode in ("public", "private"):
        obj = await box.ready(await box.apply(widget(names=["a"], mode=mode)))
        assert cloud.contents == [("a", mode)]
        await box.assert_converges(obj)
        await box.client.delete(obj)
        await box.gone(obj)
    assert (cloud.called("create"), cloud.called("update")) == (["a"], ["a"])


@pytest.mark.parametrize("protect_data", [False, True])
async def test_a_typo_in_a_name_can_be_corrected(box, protect_data):
    class Named(Cloud().external()):
        async def find(self, ctx):
            if " " in self.name:
                raise ValueError("no name has a space")
            return await super().find(ctx)

    await box.run(stating(Named, protect_data))
    await box.wait(await box.apply(widget(names=["my thing"])), saying("ValueError"))
    await box.ready(await box.apply(widget(names=["my-thing"])), 10)
    live = await box.client.get("widgets.test.example.com", "w")
    assert [entry["name"] for entry in live["status"]["kopfstand"]["externals"]] == ["my-thing"]


async def test_a_release_that_changes_a_default_of_none_leaks_nothing(box):
    regions = {None: {}, "eu": {}}
    for default in (None, "eu"):

        class Bucket(regional(regions)):
            region: str | None = default

            async def create(self, ctx):
                return regions[self.region].setdefault(ctx.token, "made")

        @(app := Operator("buckets")).reconcile(Widget, owns=[Bucket])
        async def reconcile(obj, ctx, cls=Bucket):
            await ctx.apply(cls())

        await box.run(app)
        obj = await box.ready(await box.apply(widget(mode=str(default))))
    await erase(box, obj)
    assert regions == {None: {}, "eu": {}}


async def test_a_release_that_adds_an_optional_field_updates_nothing(box):
    cloud = Cloud()

    class Thing(cloud.external()):
        note: str | None = None

    for cls in (cloud.external(), Thing):
        await box.run(stating(cls))
        await box.ready(await box.apply(widget(names=["a"])))
        await box.idle()
    assert (cloud.called("create"), cloud.called("update")) == (["a"], [])
