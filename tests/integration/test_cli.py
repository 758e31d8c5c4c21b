"""The commands that need a cluster, or make one."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Secret

from kopfstand import StatusReporter, to_dict
from kopfstand.controlplane.binaries import program
from kopfstand.controlplane.plane import kubeconfig_for
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing.waiting import until
from tests.support.process import BIN, ROOT, script
from tests.support.widgets import Widget, widget

KOPFSTAND = BIN / "kopfstand"


async def test_owners_shows_a_tree_and_json(box):
    await StatusReporter(box.client, "reporter").report(
        await box.apply(widget(size=2)), {"counts": {"[b]": 1}}
    )
    command = KOPFSTAND, "owners", "widgets.test.example.com/w", "-n", box.namespace
    tree = box.cluster.run(*command)
    assert re.search(r"── size  kopfstand-test \(Apply\)\n", tree)
    assert re.search(r"── counts\n.*── \[b\]  reporter \(Apply on /status\)\n", tree)
    rows = json.loads(box.cluster.run(*command, "-o", "json"))
    assert [row["field"] for row in rows if row["manager"] == "kopfstand-test"] == ["spec.size"]


PLANNED = """
app = Operator("planned")

@app.reconcile(Widget, owns=[V1ConfigMap, V1Secret])
async def reconcile(obj, ctx):
    for name in obj.spec.names:
        await ctx.apply(V1ConfigMap(metadata={"name": name}, data={"size": str(obj.spec.size)}))
    await ctx.apply(V1Secret(string_data={"password": f"hunter{obj.spec.size}"}))
    if ctx.dry_run:
        await ctx.client.create(V1ConfigMap(metadata={"name": "direct"}))
        ctx.event("Planned")
    return WidgetStatus(size=obj.spec.size, on=ctx.dry_run)
"""


async def test_plan_shows_what_a_pass_would_do_and_changes_nothing(box, kopf_run, tmp_path):
    async def everything():
        kinds = Widget, V1ConfigMap, V1Secret, "events"
        return [to_dict(obj) for kind in kinds for obj in await box.client.list(kind, box.namespace)]

    file = script(tmp_path, PLANNED)
    process = kopf_run("-n", box.namespace, file)
    await box.ready(await box.apply(widget(size=1, names=["changed", "dropped"])))
    await process.stop()
    await box.apply(widget(size=2, names=["changed", "added"]))

    before = await everything()
    command = "env", f"PYTHONPATH={ROOT}", KOPFSTAND, "plan", file, "widgets.test.example.com/w"
    shown = box.cluster.run(*command, "-n", box.namespace).replace(f"{box.namespace}/", "")
    assert await everything() == before
    for line in ("~ ConfigMap changed", "+ ConfigMap added (create)", "- ConfigMap dropped (prune)"):
        assert f"\n{line}\n" in shown
    for line in ("-  size: 1", "+  size: 2", "+  'on': true", "+  password: (masked, changed)"):
        assert f"{line}\n" in shown
    assert "aHVudGVy" not in shown and "hunter" not in shown
    assert "still happen" in box.cluster.run(KOPFSTAND, "plan", "--help")


@pytest.mark.parametrize(
    ("kubeconfig", "line"),
    [
        ("absent", "no kubeconfig at"),
        ("unreachable", "cannot reach the API server"),
        ("good", "CRD installed?"),
    ],
)
def test_a_command_that_cannot_work_says_so_in_one_line(cluster, tmp_path, kubeconfig, line):
    (tmp_path / "good").symlink_to(cluster.kubeconfig)
    nowhere = {"server": f"https://127.0.0.1:{free_ports(1)[0]}"}
    (tmp_path / "unreachable").write_text(kubeconfig_for(nowhere, {}, "default"))
    environment = os.environ | {"KUBECONFIG": str(tmp_path / kubeconfig)}
    done = subprocess.run(
        [KOPFSTAND, "owners", "nothing/x"], env=environment, capture_output=True, text=True, timeout=600
    )
    assert (done.returncode, [line in text for text in done.stderr.splitlines()]) == (1, [True])


def processes_in(folder):
    """Those whose environment or arguments name `folder`."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.fsencode(folder) in (process / "environ").read_bytes():
                found.append((process / "cmdline").read_text())
        except OSError:
            continue
    return found


def test_the_demo_repairs_a_child_and_leaves_nothing_running(tmp_path):
    command = [KOPFSTAND, "cluster", "--", ROOT / "examples" / "demo.sh"]
    done = subprocess.run(
        command, env=os.environ | {"TMPDIR": str(tmp_path)}, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"NAME +READY +REASON +AGE\nhello +True", done.stdout)
    assert "text  greeter (Apply on /status)" in done.stdout
    assert "\nHello, Kubernetes\n" in done.stdout
    assert (processes_in(tmp_path), list(tmp_path.iterdir())) == ([], [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
async def test_cluster_takes_its_servers_with_it(spawn, tmp_path, number):
    process = spawn([KOPFSTAND, "cluster"], os.environ | {"TMPDIR": str(tmp_path)})
    await process.says("export KUBECONFIG=")
    assert len(processes_in(tmp_path)) == 3
    await process.stop(number)
    await until(lambda: not processes_in(tmp_path), lambda: str(processes_in(tmp_path)))


def test_a_failed_start_shows_the_servers_own_error_and_reaps_etcd(tmp_path):
    (tmp_path / "etcd").symlink_to(program("etcd"))
    (tmp_path / "kube-apiserver").write_text(
        f'#!/bin/sh\nexec "{program("kube-apiserver")}" --no-such-flag\n'
    )
    (tmp_path / "kube-apiserver").chmod(0o755)
    environment = os.environ | {"KUBEBUILDER_ASSETS": str(tmp_path)}
    done = subprocess.run(
        [KOPFSTAND, "cluster", "--", "true"], env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 1 and "unknown flag: --no-such-flag" in done.stderr
    assert processes_in(tmp_path) == []


PLANNED_REPAIRS = """
from kubernetes_asyncio.client import V1Deployment, V1Job
from tests.support.workloads import job, workload
app = Operator("planned")

@app.reconcile(Widget, owns=[V1Deployment, V1Job])
async def reconcile(obj, ctx):
    if obj.spec.mode == "pause":
        raise Paused("by hand")
    await ctx.apply(job(image=f"image-{obj.spec.size}"), update="recreate")
    strategy = {"type": "Recreate"} if obj.spec.mode else {}
    ctx.require_ready(await ctx.apply(workload(strategy=strategy)))
"""


async def test_plan_shows_a_recreation_a_cleared_field_and_a_pause(box, kopf_run, tmp_path):
    process = kopf_run("-n", box.namespace, file := script(tmp_path, PLANNED_REPAIRS))
    await box.not_ready(await box.apply(widget()))
    await process.stop()
    before = [await box.client.get(kind, "w") for kind in ("jobs", "deployments")]

    async def plan(**spec):
        await box.apply(widget(**spec))
        command = KOPFSTAND, "plan", file, "widgets.test.example.com/w", "-n", box.namespace
        return box.cluster.run("env", f"PYTHONPATH={ROOT}", *command)

    shown = await plan(size=2, mode="disk")
    assert (
        f"! Job {box.namespace}/w (delete, and create anew)" in shown
        and "planned: DeploymentNotReady" in shown
    )
    assert re.search(r"- +rollingUpdate:", shown) and re.search(r"\+ +type: Recreate", shown)
    assert "type: Paused" in await plan(mode="pause")
    assert [await box.client.get(kind, "w") for kind in ("jobs", "deployments")] == before
