"""kopf inside another program, and kopf's own peering."""

import sys

import pytest

from tests.support.process import ROOT, SIZER, script
from tests.support.widgets import widget

EMBEDDED = """
async def main():
    try:
        await kopf.operator(namespaces=[os.environ["NAMESPACE"]], standalone=True)
    except Exception as error:
        print("the host caught:", error.__cause__)
    await asyncio.sleep(0.2)  # Time for a signal to arrive, had one been sent.
    print("the host goes on")

asyncio.run(main())
"""
RUNNER = """
import kopf.testing, time
try:
    with kopf.testing.KopfRunner(["run", "-A"]) as runner:
        while not runner.future.done():
            time.sleep(0.05)
except Exception as error:
    print("the host caught:", error.__cause__)
print("the host goes on")
"""
SABOTAGE = """
@app.report(Widget, manager="saboteur")
async def sabotage(obj, ctx):
    if obj.spec.mode:
        next(task for task in asyncio.all_tasks() if task.get_name().startswith("the watch of")).cancel()
"""


@pytest.fixture
def host(box, spawn, tmp_path):
    def start(source, **variables):
        variables |= {"PYTHONPATH": str(ROOT), "NAMESPACE": box.namespace}
        return spawn(
            [sys.executable, script(tmp_path, SIZER + source)], box.cluster.environment() | variables
        )

    return start


@pytest.mark.parametrize(
    ("source", "variables", "cause"),
    [(EMBEDDED, {}, "Settings(namespaces=[...])"), (RUNNER, {"KOPFSTAND_WORKERS": "many"}, "bad setting")],
    ids=["kopf.operator", "KopfRunner"],
)
async def test_a_failed_start_is_an_exception_in_the_host_program(host, source, variables, cause):
    process = host(source, **variables)
    assert await process.exit_code() == 0
    assert cause in process.log.partition("the host caught:")[2].splitlines()[0]
    assert "the host goes on" in process.log


async def test_it_serves_the_namespaces_in_its_settings_and_a_later_failure_is_an_exception_too(box, host):
    process = host(SABOTAGE + EMBEDDED, KOPFSTAND_NAMESPACES=box.namespace)
    await box.ready(await box.apply(widget()))
    await box.apply(widget(mode="sabotage"))
    assert await process.exit_code() == 0
    assert "the host caught: the watch of widgets" in process.log and "the host goes on" in process.log


@pytest.mark.parametrize("flag", ["--dev", "--priority=5", "--peering=ours"])
async def test_counting_on_kopfs_peering_to_pause_reconcilers_gets_a_warning(box, kopf_run, tmp_path, flag):
    process = kopf_run(flag, "-n", box.namespace, script(tmp_path, SIZER))
    await process.says("does not pause Kopfstand's reconcilers", timeout=30)


NEIGHBOURS = """
import concurrent.futures, threading

async def main():
    loop, registry = asyncio.get_running_loop(), kopf.OperatorRegistry()
    loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(4, "the-hosts"))
    started, factory = asyncio.Event(), loop.get_task_factory()

    @kopf.on.login(registry=registry)
    async def never(**_):
        await asyncio.Event().wait()

    options = {"namespaces": [os.environ["NAMESPACE"]], "standalone": True}
    other = asyncio.create_task(kopf.operator(registry=registry, ready_flag=started, **options))
    await started.wait()
    try:
        await kopf.operator(**options)
    except Exception:
        print("the other one runs:", not other.done())
    print("the thread is", await asyncio.to_thread(lambda: threading.current_thread().name))
    print("the task factory is the host's:", loop.get_task_factory() is factory, flush=True)
    os._exit(0)

asyncio.run(main())
"""


async def test_the_hosts_executor_and_its_other_kopf_operators_are_left_alone(box, host):
    process = host(SABOTAGE + NEIGHBOURS, KOPFSTAND_NAMESPACES=box.namespace)
    await box.ready(await box.apply(widget()))
    await box.apply(widget(mode="sabotage"))
    assert await process.exit_code() == 0
    for words in ("the other one runs: True", "the thread is the-hosts", "is the host's: True"):
        assert words in process.log
