"""`exec`, `logs`, `evict` and `forward`, against the embedded node."""

import pytest

from kopfstand import Forbidden, Operator
from kopfstand.testing import until
from tests.support import pod_calls
from tests.support.pod_calls import FINAL, HARMLESS, PROBE, SERVER, python
from tests.support.pods import container, pod, started
from tests.support.process import kopfstand, script
from tests.support.widgets import Widget, WidgetStatus, widget


@pytest.mark.parametrize("check", [*HARMLESS, *FINAL])
async def test_the_call(pods, check):
    await check(pods, await started(pods, pod("p", container(SERVER, **PROBE))))


async def test_each_call_needs_just_the_rights_that_the_manual_names(pods):
    await started(pods, pod("p", container(pod_calls.SERVER, **PROBE)))

    async def forward(client):
        async with client.forward("p", 7000):
            pass

    calls = {
        "exec": (("get", "create"), lambda client: client.exec("p", ["true"])),
        "portforward": (("get", "create"), forward),
        "log": (("get",), lambda client: client.logs("p")),
        "eviction": (("create",), lambda client: client.evict("p")),
    }
    for is_allowed in (False, True):
        app, results = Operator(f"caller-{is_allowed}".lower()), {}
        for subresource, (verbs, _) in calls.items() if is_allowed else ():
            app.allow("pods", *verbs, subresource=subresource)

        @app.reconcile(Widget)
        async def reconcile(obj, ctx, results=results):
            for name in [name for name in calls if name not in results]:
                try:
                    await calls[name][1](ctx.client)
                    results[name] = True
                except Forbidden:
                    results[name] = False
            return WidgetStatus()

        await pods.run(app)
        await pods.apply(widget())
        await until(lambda results=results: len(results) == len(calls))
        assert results == dict.fromkeys(calls, is_allowed)


async def test_plan_shows_a_command_and_does_not_run_it(pods, tmp_path):
    source = """
    app = Operator("toucher")

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        await ctx.client.exec("p", ["touch", "/tmp/touched"])
    """
    await started(pods, pod("p"))
    await pods.install(Widget)
    name = (await pods.apply(widget())).metadata.name
    shown = await kopfstand(pods, "plan", script(tmp_path, source), f"widget/{name}", "-n", pods.namespace)
    assert "exec" in shown
    assert (await pods.client.exec("p", python("open('/tmp/touched')"))).code == 1
