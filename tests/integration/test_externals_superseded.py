"""An `External` whose changed fields make `find` look for another resource."""

from typing import ClassVar

import pytest

from kopfstand import External, Operator
from tests.support.process import kopfstand
from tests.support.widgets import Widget, widget


def storing(buckets):
    """An operator whose `mode` names a bucket and whose `size` it stores there. Size 0 makes an orphan."""
    app = Operator("clouds")

    class Bucket(External[str]):
        holds_data = True
        settles_in: ClassVar[float] = 0
        bucket: str
        size: int

        def find(self, ctx):
            # The answer depends on a field that does not identify the bucket.
            return f"{self.bucket} {self.size}" if self.bucket in buckets else None

        def create(self, ctx):
            buckets.add(self.bucket)
            return self.bucket

        def update(self, ctx, found):
            return found

        def delete(self, ctx, found):
            buckets.remove(self.bucket)

    @app.reconcile(Widget, owns=[Bucket])
    async def reconcile(obj, ctx):
        await ctx.apply(Bucket(bucket=obj.spec.mode, size=obj.spec.size), orphan=not obj.spec.size)
        for size in obj.spec.names:
            await ctx.delete(Bucket(bucket=obj.spec.mode, size=int(size)))

    return app


@pytest.mark.parametrize(
    ("edits", "in_the_end", "without_owner"),
    [
        ([("theirs", 0), ("ours", 1)], {"ours", "theirs"}, {"theirs"}),
        ([("ours", 1), ("new", 1)], {"new", "theirs"}, {"theirs"}),
        ([("ours", 1), ("theirs", 1)], {"ours", "theirs"}, set()),
        ([("ours", 1), ("ours", 2), ("ours", 1)], {"ours", "theirs"}, {"theirs"}),
        ([("ours", 1), ("ours", 2), ("ours", 0)], {"ours", "theirs"}, {"ours", "theirs"}),
    ],
)
async def test_none_leaks_and_none_that_may_be_the_stated_one_goes(box, edits, in_the_end, without_owner):
    await box.run(storing(buckets := {"theirs"}), protect_data=False)
    for mode, size in edits:
        obj = await box.ready(await box.apply(widget(mode=mode, size=size)))
    assert buckets == in_the_end
    await box.client.delete(obj)
    await box.gone(obj)
    assert buckets == without_owner


async def test_why_names_each_that_may_be_another_and_forgets_none(box):
    await box.run(storing(set()))
    for size in range(1, 9):
        await box.ready(await box.apply(widget(mode="ours", size=size)))
    live = await box.client.get("widgets.test.example.com", "w")
    assert len(live["status"]["kopfstand"]["externals"]) == 8
    assert (await kopfstand(box, "why", "wg/w", "-n", box.namespace)).count("(superseded") == 7


async def test_ctx_delete_does_not_take_one_that_may_be_the_stated_one(box):
    await box.run(storing(buckets := set()))
    for size in (1, 2):
        await box.ready(await box.apply(widget(mode="ours", size=size)))
    await box.not_ready(await box.apply(widget(mode="ours", size=2, names=["1"])), "UsageError", timeout=15)
    assert buckets == {"ours"}
