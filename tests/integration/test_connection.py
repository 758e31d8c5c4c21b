"""Recovery from a bad connection, through the fault proxy."""

import asyncio
import datetime
import itertools
import json
import sys

import pytest
from kubernetes_asyncio.client import V1ServiceAccount

from kopfstand import Client, Invalid, Operator
from kopfstand.controlplane.plane import serving_certificate
from kopfstand.controlplane.processes import free_ports
from kopfstand.declarations.settings import Settings
from kopfstand.host.operator import declarations_of
from kopfstand.testing import ControlPlane, Sandbox
from kopfstand.testing.install import install_webhooks
from kopfstand.testing.running import Running
from kopfstand.testing.waiting import until
from tests.support import audit
from tests.support.pod import as_pod
from tests.support.process import SIZER, http_get, script, until_status
from tests.support.proxy import Proxy
from tests.support.widgets import Widget, WidgetStatus, widget

HOOK = """
@app.validate(Widget)
async def check(obj, admission):
    if obj.spec.size > 8:
        admission.deny("spec.size", "big")
"""


def sizer():
    app = Operator("sizer")

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        return WidgetStatus(size=obj.spec.size)

    return app


async def test_a_silent_watch_is_replaced_and_the_missed_object_handled(box, proxy, run_behind):
    await run_behind(sizer(), watch_timeout=2)
    await box.ready(await box.apply(widget("before")))
    proxy.silence_watches()
    await box.ready(await box.apply(widget("missed")))


async def test_after_history_has_expired_the_cache_equals_the_server(tmp_path):
    with ControlPlane() as plane:
        await (proxy := Proxy(plane)).start()
        async with Client(plane.kubeconfig) as client:
            box = Sandbox(plane, client, "default", tmp_path)
            await box.install(Widget)
            kubeconfig = proxy.kubeconfig(tmp_path / "config", "default")
            await (running := Running(declarations_of(sizer()), Settings(), kubeconfig, [])).start()
            for name in ("kept", "deleted", "recreated"):
                await box.ready(await box.apply(widget(name)))

            await proxy.stop()
            for name in ("deleted", "recreated"):
                await client.delete(widget(name))
            for name in ("recreated", "new"):
                await box.apply(widget(name, size=2))
            plane.restart()
            lists = len(proxy.seen)
            await proxy.start()

            await running.idle(60)
            assert any("limit=" in path for _, _, path in proxy.seen[lists:])
            [cache] = running.manager.cache
            stored = await client.list(Widget)
            assert {obj.uid for obj in cache.objects.values()} == {obj.metadata.uid for obj in stored}
            assert [(obj.metadata.name, obj.status.size) for obj in stored] == [
                ("kept", 1),
                ("new", 2),
                ("recreated", 2),
            ]
            await running.stop()
        await proxy.stop()


@pytest.mark.parametrize("code", [429, 503])
async def test_an_outage_makes_it_unready_not_dead_and_retry_after_is_honoured(
    box, proxy, run_behind, caplog, code
):
    port = free_ports(1)[0]
    await run_behind(sizer(), http_port=port)
    proxy.refuse(code, **{"Retry-After": "2"})
    since = len(proxy.seen)
    obj = await box.apply(widget())
    await until(lambda: len(proxy.seen) >= since + 4, lambda: str(proxy.seen))
    assert f"HTTP {code}: try later" in await until_status(port, "/readyz", 503)
    assert (await http_get(port, "/healthz"))[0] == 200
    assert 'kopfstand_watch_up{kind="widgets.test.example.com"} 0' in (await http_get(port, "/metrics"))[1]
    assert caplog.text.count(f"Not ready, and will keep trying: HTTP {code}") == 1
    assert min(b[0] - a[0] for a, b in itertools.pairwise(proxy.seen[since:])) >= 1.99

    proxy.fault = None
    await box.ready(obj)
    await until_status(port, "/readyz", 200)


async def test_it_waits_for_a_server_that_is_down_at_start(box, proxy, kopf_run, tmp_path):
    await proxy.stop()
    port, kubeconfig = free_ports(1)[0], proxy.kubeconfig(tmp_path / "config", box.namespace)
    process = kopf_run(
        "-n", box.namespace, script(tmp_path, SIZER), KUBECONFIG=kubeconfig, KOPFSTAND_HTTP_PORT=port
    )
    await process.says("cannot reach the API server")
    assert [(await http_get(port, path))[0] for path in ("/healthz", "/readyz")] == [200, 503]
    await proxy.start()
    await box.ready(await box.apply(widget()))
    await until_status(port, "/readyz", 200)


async def test_it_resumes_when_revoked_rights_are_restored(box):
    port = free_ports(1)[0]
    await box.run(sizer(), http_port=port, watch_timeout=2, backoff_min=300)
    role = await box.client.get("roles", f"sizer.{box.namespace}")
    await box.client.patch(role, {"rules": []})
    assert "forbidden" in await until_status(port, "/readyz", 503)
    obj = await box.apply(widget())
    await box.client.patch(role, {"rules": role["rules"]})
    await box.ready(obj)
    await until_status(port, "/readyz", 200)


async def account(box, name):
    """The token of an account that may do anything in the sandbox."""
    await box.apply(V1ServiceAccount(metadata={"name": name}))
    subject = f"--serviceaccount={box.namespace}:{name}"
    box.cluster.run(
        "kubectl", "create", "rolebinding", name, "--clusterrole=cluster-admin", subject, "-n", box.namespace
    )
    return box.cluster.run("kubectl", "create", "token", name, "-n", box.namespace).strip()


def expire(proxy, token):
    """The server would go on taking a deleted account's token from its cache for some seconds."""
    proxy.refuse(401, when=lambda request: token in request.headers.get("Authorization", ""))


async def test_it_carries_on_when_the_pods_token_file_rotates(box, proxy, spawn, tmp_path):
    old, new = await account(box, "old"), await account(box, "new")
    environment = as_pod(box.cluster, tmp_path, box.namespace, old) | {
        "KUBERNETES_SERVICE_PORT": str(proxy.port)
    }
    process = spawn(["kopf", "run", "-n", box.namespace, script(tmp_path, SIZER)], environment)
    await box.ready(await box.apply(widget(size=1)))
    (tmp_path / "token").write_text(new)
    expire(proxy, old)
    await box.ready(await box.apply(widget(size=2)))
    assert process.running


@pytest.mark.parametrize("announced", [True, False])
async def test_it_carries_on_when_an_exec_plugins_token_expires(box, proxy, run_behind, tmp_path, announced):
    credential = tmp_path / "credential.json"

    def issue(token, seconds):
        expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)
        status = {"token": token, "expirationTimestamp": expiry.strftime("%Y-%m-%dT%H:%M:%SZ")}
        credential.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    version = "client.authentication.k8s.io/v1"
    old, new = await account(box, "old"), await account(box, "new")
    issue(old, 2 if announced else 3600)
    plugin = {
        "apiVersion": version,
        "command": sys.executable,
        "args": ["-c", f"print(open({str(credential)!r}).read())"],
    }
    await run_behind(sizer(), user={"exec": plugin})
    await box.ready(await box.apply(widget(size=1)))
    issue(new, 3600)
    if announced:
        await asyncio.sleep(2)
    else:
        expire(proxy, old)
    await box.ready(await box.apply(widget(size=2)))
    assert audit.writes(box.cluster, box.namespace, "widgets")[-1]["user"]["username"].endswith(":new")


async def test_a_late_crd_is_picked_up_by_handlers_and_webhooks_despite_a_broken_group(kopf_run, tmp_path):
    async def refuse(obj, admission):
        pass

    (stand_in := Operator("sizer")).validate(Widget)(refuse)
    with ControlPlane() as plane:
        async with Client(plane.kubeconfig) as client:
            box = Sandbox(plane, client, "default", tmp_path)
            spec = {
                "group": "broken.example.com",
                "version": "v1",
                "groupPriorityMinimum": 1,
                "versionPriority": 1,
            }
            spec |= {"service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": True}
            head = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}
            await box.apply(head | {"metadata": {"name": "v1.broken.example.com"}, "spec": spec})

            certificate, key = serving_certificate(plane)
            (tmp_path / "tls.crt").symlink_to(certificate)
            (tmp_path / "tls.key").symlink_to(key)
            port = free_ports(1)[0]
            await install_webhooks(client, declarations_of(stand_in), "default", port, certificate)
            settings = {"KOPFSTAND_WEBHOOK_PORT": port, "KOPFSTAND_WEBHOOK_CERT_DIR": tmp_path}
            process = kopf_run("-A", script(tmp_path, SIZER + HOOK), KUBECONFIG=plane.kubeconfig, **settings)
            await process.says("install its CRD")

            await box.install(Widget)
            await box.ready(await box.apply(widget()))
            with pytest.raises(Invalid, match=r"spec\.size: big"):
                await box.apply(widget(size=9))
            assert process.running
