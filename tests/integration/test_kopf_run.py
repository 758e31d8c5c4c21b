"""Operators as whole processes, under the real `kopf run`."""

import contextlib
import json
import os
import re
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from kopfstand.controlplane.plane import kubeconfig_for
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing.waiting import until
from tests.support import audit
from tests.support.process import SIZER, http_get, script, until_status
from tests.support.widgets import Widget, fresh_group, widget

KOPFS = "kopf.zalando.org/KopfFinalizerMarker"


async def test_a_new_object_costs_one_apply_on_status_and_a_restart_none(box, kopf_run, tmp_path):
    arguments, port = ("-n", box.namespace, script(tmp_path, SIZER)), free_ports(1)[0]
    process = kopf_run(*arguments)
    obj = await box.ready(await box.apply(Widget(metadata={"name": "w", "finalizers": [KOPFS]})))
    assert await process.stop() == 0

    again = kopf_run(*arguments, KOPFSTAND_HTTP_PORT=port)
    skipped = 'kopfstand_status_writes_total{controller="widget",result="skipped"} 1.0'
    await until(lambda: contains(port, skipped), lambda: again.log)
    assert await again.stop() == 0

    # kopf's own agent is `kopf/...`, and this test's is a bare `kopfstand`.
    asked = audit.requests(box.cluster, box.namespace, ("kopf/", "kopfstand/"))
    [write] = [entry for entry in asked if entry["verb"] in audit.WRITES]
    assert (write["verb"], write["objectRef"]["subresource"]) == ("patch", "status")
    # Only an apply may be forced.
    assert parse_qs(urlsplit(write["requestURI"]).query) == {"fieldManager": ["sizer"], "force": ["true"]}
    assert (obj.metadata.finalizers, obj.metadata.annotations) == ([KOPFS], {})
    assert "Traceback" not in process.log + again.log


async def has_tried_often(port):
    failures = re.findall(r'code="(?:404|<error>)".*} (\d+)', (await http_get(port, "/metrics"))[1])
    return sum(map(int, failures)) >= 4


async def contains(port, line):
    return line in (await http_get(port, "/metrics"))[1]


async def test_kubectl_waits_for_the_current_generation(box, kopf_run, tmp_path):
    slow = SIZER.replace("    return", "    await asyncio.sleep(1)\n    return")
    script(tmp_path, slow, "slow_module.py")
    kopf_run("-n", box.namespace, "-m", "slow_module", PYTHONPATH=f"{tmp_path}:{Path.cwd()}")
    for size in (1, 2):
        await box.apply(widget(size=size))
        box.cluster.run(
            "kubectl", "wait", "--for=condition=Ready", "widgets.test.example.com/w", "-n", box.namespace
        )
        assert (await box.client.get(Widget, "w")).status.size == size


@pytest.mark.parametrize("how", ["-n", "-A", "nothing", "variable"])
async def test_it_serves_the_namespaces_that_kopf_was_told(box, kopf_run, tmp_path, how):
    spaces = [box.namespace, f"{box.namespace}-2", f"{box.namespace}-3"]
    for name in spaces:
        await box.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        await box.apply(Widget(metadata={"name": "w", "namespace": name, "labels": {"of": box.namespace}}))
    flags, served = {
        "-n": (["-n", spaces[0], "-n", spaces[1]], 2),
        "-A": (["-A"], 3),
        "nothing": ([], 3),
    }.get(how, ([], 1))
    variables = {"KOPF_RUN_NAMESPACE": spaces[0]} if how == "variable" else {}
    process = kopf_run(
        *flags, script(tmp_path, SIZER), KOPFSTAND_LABEL_SELECTOR=f"of={box.namespace}", **variables
    )
    for name in spaces[:served]:
        await box.ready(Widget(metadata={"name": "w", "namespace": name}))
    assert await process.stop() == 0
    assert [(await box.client.get(Widget, "w", name)).status for name in spaces[served:]] == [None] * (
        3 - served
    )


async def test_sigterm_lets_a_running_pass_finish(box, kopf_run, tmp_path):
    slow = SIZER.replace("    return", "    ctx.log.info('begun')\n    await asyncio.sleep(1.5)\n    return")
    process = kopf_run("-n", box.namespace, script(tmp_path, slow))
    await box.apply(widget(size=5))
    await process.says("begun")
    assert await process.stop() == 0
    assert (await box.client.get(Widget, "w")).status.size == 5


async def test_a_task_of_ours_that_dies_ends_the_process(box, kopf_run, tmp_path):
    sabotage = (
        "for task in asyncio.all_tasks():\n        task.get_name().startswith('the watch') and task.cancel()"
    )
    process = kopf_run(
        "-n", box.namespace, script(tmp_path, SIZER.replace("return", f"{sabotage}\n    return"))
    )
    await box.apply(widget())
    assert await process.exit_code() == 1
    assert "the watch of widgets.test.example.com" in process.log


async def test_json_log_lines_carry_the_object_manager_and_generation(box, kopf_run, tmp_path):
    talking = SIZER.replace("    return", "    ctx.log.info('mode %s', obj.spec.mode)\n    return")
    process = kopf_run("-n", box.namespace, "--log-format=json", script(tmp_path, talking))
    await box.ready(await box.apply(widget(mode="a\nb %s")))
    await process.stop()
    [line] = [entry for entry in map(json.loads, process.log.splitlines()) if "mode" in entry["message"]]
    assert (line["object"]["name"], line["manager"], line["generation"]) == ("w", "sizer", 1)
    assert line["message"].startswith(r"mode a\nb %s")


async def test_locally_no_port_opens_unless_asked_for(box, kopf_run, tmp_path):
    def listening(process):
        sockets = set()
        for descriptor in Path(f"/proc/{process.popen.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                sockets.add(str(descriptor.readlink()))
        rows = [
            row.split()
            for name in ("tcp", "tcp6")
            for row in Path("/proc/net", name).read_text().splitlines()
        ]
        return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]

    port, arguments = free_ports(1)[0], ("-n", box.namespace, script(tmp_path, SIZER))
    quiet, asked = kopf_run(*arguments), kopf_run(*arguments, KOPFSTAND_HTTP_PORT=port)
    await until_status(port, "/readyz", 200)
    await quiet.says("sizer serves")
    await quiet.says("Initial authentication has been initiated")
    assert (listening(quiet), listening(asked)) == ([], [f"0100007F:{port:04X}"])


@pytest.mark.parametrize(
    ("flags", "variables", "line"),
    [
        (["-A"], {"KUBECONFIG": "absent"}, "no kubeconfig at absent"),
        (["-A"], {"KUBECONFIG": __file__}, "cannot log in with the kubeconfig"),
        (["-n", "Team/*"], {}, "is neither a namespace nor a pattern"),
        (["-A"], {"KOPFSTAND_WORKERS": "many"}, "bad setting: KOPFSTAND_WORKERS"),
    ],
    ids=["no kubeconfig", "bad kubeconfig", "bad pattern", "bad setting"],
)
async def test_what_cannot_work_is_one_line_and_exit_1(kopf_run, tmp_path, flags, variables, line):
    process = kopf_run(*flags, script(tmp_path, SIZER), **variables)
    assert await process.exit_code() == 1
    assert process.log.count(line) == 1
    assert "Traceback" not in process.log


@pytest.mark.parametrize("missing", ["cluster", "crd"])
async def test_what_may_yet_work_is_one_line_and_a_wait(box, kopf_run, tmp_path, missing):
    kubeconfig, line = box.cluster.kubeconfig, "install its CRD"
    if missing == "cluster":
        kubeconfig, line = tmp_path / "config", "cannot reach the API server at https://127.0.0.1:"
        kubeconfig.write_text(
            kubeconfig_for({"server": f"https://127.0.0.1:{free_ports(1)[0]}"}, {}, "default")
        )
    source = f"class Widget(Resource, api='{fresh_group()}/v1'): pass\n{SIZER}"
    port = free_ports(1)[0]
    process = kopf_run(
        "-A", script(tmp_path, source), KUBECONFIG=os.fspath(kubeconfig), KOPFSTAND_HTTP_PORT=port
    )
    await process.says(line)
    await until(lambda: has_tried_often(port), lambda: process.log)
    assert process.running
    assert [line in text for text in process.log.splitlines() if "[INFO" not in text] == [True]
    assert await process.stop() == 0
    assert "Traceback" not in process.log


async def test_a_kopf_that_could_not_be_stopped_is_refused_at_the_start(box, kopf_run, tmp_path):
    renamed = "from kopfstand.host import kopf_internals\nkopf_internals._STOPPER = 'renamed'\n"
    process = kopf_run("-n", box.namespace, script(tmp_path, renamed + SIZER))
    assert await process.exit_code() == 1 and "could not stop kopf" in process.log


async def test_plain_handlers_run_while_a_kind_of_ours_is_not_installed(box, kopf_run, tmp_path):
    source = """
    class Absent(Resource[Model], api="never.example.com/v1"): ...

    app = Operator("half")

    @app.reconcile(Absent)
    async def reconcile(obj, ctx): ...

    @kopf.on.event("configmaps")
    async def plain(name, logger, **_):
        logger.warning("seen %s", name)
    """
    await box.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note"}})
    process = kopf_run("--standalone", "-n", box.namespace, script(tmp_path, source))
    await until(lambda: "seen note" in process.log, lambda: process.log)
