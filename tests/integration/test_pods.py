"""Pods on the embedded node, under Kubernetes' own controllers."""

import asyncio
import os
import signal
import uuid
from pathlib import Path

import pytest

from kopfstand import Client, Unavailable, UsageError
from kopfstand.testing import ControlPlane, until
from kopfstand.testing.sandbox import opened
from tests.support.effort import one_quick
from tests.support.pod_calls import PROBE, SERVER, python
from tests.support.pods import (
    IMAGES,
    claim,
    container,
    has_phase,
    is_ready,
    pod,
    service,
    started,
    stateful_set,
    template,
)
from tests.support.process import BIN, http_get

COUNTER = """
import http.server, os
with open("/data/starts", "a") as starts:
    starts.write(os.environ["HOSTNAME"] + "\\n")
os.chdir("/data")
http.server.ThreadingHTTPServer(("0.0.0.0", 8000), http.server.SimpleHTTPRequestHandler).serve_forever()
"""
STRICT = {"periodSeconds": 1, "timeoutSeconds": 4, "failureThreshold": 1}
SERVES = {"readinessProbe": {"httpGet": {"port": 8000}, **STRICT}}
STAND_IN = {"name": "main", "image": "anything"}


def restarts(count):
    return lambda live: is_ready(live) and live["status"]["containerStatuses"][0]["restartCount"] == count


async def test_a_stateful_set_finds_its_files_again_and_is_reached_through_its_service(pods):
    address = (await pods.apply(service("db", 8000)))["spec"]["clusterIP"]
    assert await http_get(8000, "/starts", address) == (0, "")
    await pods.apply(stateful_set("db", container(COUNTER, **SERVES)))
    first = await pods.wait(pod("db-0"), is_ready)
    assert await http_get(8000, "/starts", address) == (200, "db-0\n")
    await pods.client.delete(first)
    await pods.gone(first)
    second = await pods.wait(pod("db-0"), is_ready)
    for host in (address, second["status"]["podIP"]):
        assert await http_get(8000, "/starts", host) == (200, "db-0\ndb-0\n")
    await pods.kill_pod("db-0")
    await pods.wait(second, restarts(1))
    assert (await pods.claim_folder("data-db-0") / "starts").read_text() == "db-0\n" * 3


async def test_pods_share_a_port_find_each_other_by_name_and_a_frozen_one_leaves_its_service(pods):
    await pods.apply(service("db", 8000, clusterIP="None"))
    await pods.apply(service("any", 80, selector={"app": "db"}, ports=[{"port": 80, "targetPort": 8000}]))
    await pods.apply(stateful_set("db", container(COUNTER, **SERVES), 2, podManagementPolicy="Parallel"))
    for name in ("db-0", "db-1"):
        await pods.wait(pod(name), is_ready)

    async def asked(*hosts):
        fetch = "import sys, urllib.request as u\nfor host in sys.argv[1:]: "
        fetch += "print(u.urlopen(f'http://{host}/starts').read().decode())"
        return set((await pods.client.exec("db-0", python(fetch, *hosts), timeout=30)).stdout.split())

    assert await asked("db-1.db:8000", f"db-1.db.{pods.namespace}.svc.cluster.local:8000") == {b"db-1"}
    assert await asked("any", "any") == {b"db-0", b"db-1"}
    await pods.freeze_pod("db-1")
    await pods.wait(pod("db-1"), lambda live: not is_ready(live))
    assert await asked("any", "any") == {b"db-0"}
    await pods.thaw_pod("db-1")
    await pods.wait(pod("db-1"), restarts(0))


async def test_a_process_gets_its_variables_its_files_and_its_init_containers(pods):
    head = {"apiVersion": "v1", "metadata": {"name": "given"}}
    mounts = [
        {"name": name, "mountPath": path} for name, path in (("work", "/work/x"), ("given", "/etc/given"))
    ]
    env = [
        {"name": "A", "valueFrom": {"secretKeyRef": {"name": "given", "key": "word"}}},
        {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "C", "value": "$(A)-$(B)-$$(A)-$(NONE)"},
    ]
    code = "import os, sys; print(os.environ['C'], sys.argv[1], "
    code += "open('/work/x/f').read(), open('/etc/given/k').read())"
    obj = pod(
        "p",
        container(code, env=env, args=["$(B)"], volumeMounts=mounts),
        initContainers=[container("open('/work/x/f', 'w').write('first')", "init", volumeMounts=mounts)],
        volumes=[{"name": "work", "emptyDir": {}}, {"name": "given", "configMap": {"name": "given"}}],
        restartPolicy="Never",
    )
    await pods.apply(head | {"kind": "ConfigMap", "data": {"k": "file"}})
    await pods.wait(
        await pods.apply(obj), lambda live: "the Secret given does not exist" in str(live["status"])
    )
    await pods.apply(head | {"kind": "Secret", "stringData": {"word": "w"}})
    await pods.wait(obj, has_phase("Succeeded"))
    assert await pods.client.logs("p", container="main") == "w-p-$(A)-$(NONE) p first file\n"


async def test_a_pod_gets_sigterm_and_then_sigkill(pods):
    code = """
    import signal, time
    signal.signal(signal.SIGTERM, lambda *_: open("/data/asked", "w"))
    open("/data/up", "w")
    time.sleep(9999)
    """
    await pods.apply(claim("c"))
    main = container(
        code,
        volumeMounts=[{"name": "c", "mountPath": "/data"}],
        readinessProbe={"exec": {"command": ["cat", "/data/up"]}},
    )
    obj = await started(
        pods, pod("p", main, volumes=[{"name": "c", "persistentVolumeClaim": {"claimName": "c"}}])
    )
    await pods.client.delete(obj, grace_period=6)
    await until((await pods.claim_folder("c") / "asked").exists)
    assert (await pods.client.exec(obj, ["true"])).code == 0
    await pods.gone(obj, 20)


async def test_a_failed_liveness_probe_restarts_a_container(pods):
    probe = {"exec": {"command": ["test", "!", "-e", "/tmp/sick"]}, **STRICT}
    obj = await started(pods, pod("p", container(livenessProbe=probe)))
    await pods.client.exec(obj, ["touch", "/tmp/sick"])
    await pods.wait(obj, restarts(1))


async def test_stand_ins_become_ready_and_complete(pods):
    spec = {"selector": {"matchLabels": {"app": "d"}}, "replicas": 2, "template": template("d", STAND_IN)}
    deployment = await pods.apply(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}, "spec": spec}
    )
    spec = {"template": template("j", STAND_IN, restartPolicy="Never")}
    job = await pods.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec})
    await pods.wait(deployment, lambda live: live["status"].get("availableReplicas") == 2)
    await pods.wait(job, lambda live: live["status"].get("completionTime"))
    with pytest.raises(Unavailable, match="stand-in"):
        await pods.client.exec(
            (await pods.client.list("pods", pods.namespace, labels={"app": "d"}))[0], ["true"]
        )
    with pytest.raises(UsageError, match="pods run here"):
        await pods.make_workloads_ready()


async def test_what_the_node_lacks_fails_the_pod_and_is_named(pods):
    lacking = {
        "hostPath": pod(
            "a",
            container(volumeMounts=[{"name": "v", "mountPath": "/v"}]),
            volumes=[{"name": "v", "hostPath": {"path": "/"}}],
        ),
        "give it a command": pod("b", {"name": "main", "image": "python"}),
        "No such file": pod("c", container() | {"command": ["absent"]}, restartPolicy="Never"),
    }
    for words, obj in lacking.items():
        assert words in str((await pods.wait(await pods.apply(obj), has_phase("Failed")))["status"])


async def test_kubectl_shows_logs_runs_commands_and_forwards(pods, spawn):
    await started(pods, pod("p", container(SERVER.replace("\\xff", ""), **PROBE)))

    def kubectl(*words, **more):
        return asyncio.to_thread(pods.cluster.run, "kubectl", "-n", pods.namespace, *words, **more)

    assert await kubectl("logs", "p", "--tail=1") == "three\n"
    assert await kubectl("exec", "-i", "p", "--", "cat", input="there") == "there"
    with pytest.raises(AssertionError, match="exited with 3"):
        await kubectl("exec", "p", "--", "sh", "-c", "exit 3")
    forward = spawn(
        ["kubectl", "-n", pods.namespace, "port-forward", "--address=127.0.0.1", "p", ":7000"],
        pods.cluster.environment(),
    )
    await forward.says("-> 7000")
    reader, writer = await asyncio.open_connection("127.0.0.1", int(forward.log.split(":")[1].split()[0]))
    writer.write(b"hello")
    assert await reader.readexactly(5) == b"hello"
    writer.close()


async def test_without_pods_the_test_kit_says_how_to_get_them(sandbox):
    with pytest.raises(UsageError, match="pods=True"):
        await sandbox.kill_pod("p")


async def test_without_user_namespaces_a_process_says_so_and_stand_ins_work(tmp_path, monkeypatch):
    (refusing := tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    refusing.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with ControlPlane(images=IMAGES) as plane:
        async with opened(plane, tmp_path) as box:
            await started(box, pod("a", STAND_IN))
            failed = await box.wait(await box.apply(pod("b")), has_phase("Failed"))
            assert "does not allow user namespaces" in failed["status"]["message"]


def processes_with(text):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [int(path.parent.name)] * (text.encode() in path.read_bytes())
        except OSError:
            continue
    return found


@pytest.mark.parametrize("ending", one_quick(signal.SIGKILL, signal.SIGTERM, signal.SIGINT))
async def test_nothing_outlives_the_command(spawn, tmp_path, ending):
    command = spawn(
        [BIN / "kopfstand", "cluster", "--pods", f"--image=python={IMAGES['python']}"],
        os.environ | {"TMPDIR": str(tmp_path)},
    )
    await command.says("export KUBECONFIG=")
    kubeconfig, mark = Path(command.log.split("KUBECONFIG=")[1].split()[0]), uuid.uuid4().hex
    # A daemon that has left its session, and ignores all that can be ignored.
    code = f"""
    import os, signal, time
    for number in (1, 2, 15):
        signal.signal(number, signal.SIG_IGN)
    os.fork() or os.setsid()
    time.sleep(9999)  # {mark}
    """
    async with Client(kubeconfig) as client:
        await client.create(pod("p", container(code), volumes=[{"name": "v", "emptyDir": {}}]))
    await until(lambda: len({*processes_with(mark)} - {*processes_with("bwrap")}) == 2)
    await command.stop(ending)
    await until(lambda: not processes_with(mark) and not processes_with(str(kubeconfig.parent)), timeout=10)
    assert str(tmp_path) not in Path("/proc/self/mountinfo").read_text()
    assert ending == signal.SIGKILL or not kubeconfig.parent.exists()
