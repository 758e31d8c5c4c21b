"""Replicas whose own clocks disagree go by the API server's."""

import contextlib
import datetime
import functools
import time

import pytest
from kubernetes_asyncio.client import V1Job

from kopfstand import Operator, to_dict
from kopfstand.testing.waiting import until
from tests.support.cloud import Cloud, stating
from tests.support.widgets import Widget, widget
from tests.support.workloads import job


@contextlib.contextmanager
def wall_clock(off_by):
    """Makes this process's wall clock wrong, as on a node without NTP."""
    real, real_time = datetime.datetime, time.time

    class Alike(type):
        def __instancecheck__(cls, value):
            return isinstance(value, real)

    class Wrong(real, metaclass=Alike):
        @classmethod
        def now(cls, tz=None):
            return real.now(tz) + datetime.timedelta(seconds=off_by)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datetime, "datetime", Wrong)
        patch.setattr(time, "time", lambda: real_time() + off_by)
        yield


@pytest.mark.parametrize(("first", "second"), [(0, 3600), (-3600, 0)])
async def test_a_successor_makes_no_second_resource(box, first, second):
    (cloud := Cloud()).delay = lambda: 600
    with wall_clock(first):
        await box.run(stating(cloud.external(settles=600)))
        obj = await box.ready(await box.apply(widget(names=["disk"])))
        await box.stop()
    with wall_clock(second):
        await box.restart()
    assert cloud.called("create") == ["disk"]
    assert (await box.ready(obj)).status.items == ["1"]


@pytest.mark.parametrize(("first", "second"), [(0, 3600), (-3600, 0)])
async def test_a_successor_does_not_time_a_step_out_early(box, first, second):
    async def migrate(run, ctx):
        await run.job("migrate", job(), timeout=600)

    @(app := Operator("timed")).reconcile(Widget, owns=[V1Job])
    async def reconcile(obj, ctx):
        await ctx.workflow(migrate)

    with wall_clock(first):
        await box.run(app)
        obj = await box.not_ready(await box.apply(widget()), "WorkflowRunning")
        await box.stop()
    with wall_clock(second):
        await box.restart()
        await box.finish_step(obj, "migrate", timeout=5)
        await box.ready(obj)


async def test_conditions_events_and_leases_have_the_servers_time(box):
    @(app := Operator("timed")).reconcile(Widget)
    async def reconcile(obj, ctx):
        ctx.event("Seen")

    with wall_clock(-3600):
        await box.run(app, leader_election=True)
        obj = await box.ready(await box.apply(widget()))
        [event], [lease] = [
            await until(functools.partial(box.client.list, kind, box.namespace))
            for kind in ("v1/Event", "leases")
        ]
    times = (
        to_dict(obj)["status"]["conditions"][0]["lastTransitionTime"],
        event["lastTimestamp"],
        lease["spec"]["renewTime"],
    )
    for each in times:
        assert (
            abs((datetime.datetime.fromisoformat(each) - obj.metadata.creation_timestamp).total_seconds())
            < 600
        )
