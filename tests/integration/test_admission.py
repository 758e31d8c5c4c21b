"""`@app.validate` and `@app.mutate`, called by the real server."""

import asyncio
import ssl

import pytest
from kubernetes_asyncio.client import V1Deployment, V1Lease

from kopfstand import ApiError, Invalid, Operator, to_dict
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing.waiting import until
from kopfstand_ingress import IngressGateway
from tests.support.certificates import certificate_for
from tests.support.pod import project
from tests.support.process import SIZER, http_get, script, until_status
from tests.support.widgets import Widget, widget


def operator():
    app = Operator("guard")

    @app.mutate(Widget)
    async def default(obj, admission):
        if not obj.spec.mode:
            obj.spec.mode = f"by {admission.user}"

    @app.validate(Widget)
    async def check(obj, admission):
        if obj.spec.mode == "crash":
            raise KeyError("hunter2")
        if admission.old and obj.spec.size < admission.old.spec.size:
            admission.deny("spec.size", "cannot shrink")
        if obj.spec.names:
            admission.warn("names are\nold-fashioned")

    return app


async def test_handlers_change_warn_and_deny(box, caplog):
    await box.run(operator())
    obj = await box.apply(widget(size=5, names=["a"]))
    assert obj.spec.mode == "by admin"
    assert "names are old-fashioned" in caplog.text
    with pytest.raises(Invalid, match=r"spec\.size: cannot shrink") as caught:
        await box.apply(widget(size=4))
    assert [cause["field"] for cause in caught.value.details["causes"]] == ["spec.size"]


async def test_the_models_own_validators_run(box):
    await box.run(operator())
    with pytest.raises(Invalid, match=r"spec\.size: must not be 13"):
        await box.apply(to_dict(widget()) | {"spec": {"size": 13}})


async def test_a_handler_that_fails_denies_without_quoting_its_error(box):
    await box.run(operator())
    with pytest.raises(ApiError, match="failed with KeyError") as caught:
        await box.apply(widget(mode="crash"))
    assert "hunter2" not in str(caught.value)


async def test_an_object_older_than_the_rule_can_still_be_deleted(box):
    metadata = {"name": "w", "finalizers": ["example.com/hold"]}
    obj = await box.apply(to_dict(widget()) | {"metadata": metadata, "spec": {"size": 13}})
    await box.run(operator())
    await box.client.delete(obj)
    await box.client.patch(obj, {"metadata": {"finalizers": None}})
    await box.gone(obj)


async def test_a_standby_serves_admission(box):
    await box.apply(
        V1Lease(metadata={"name": "guard"}, spec={"holderIdentity": "x", "leaseDurationSeconds": 600})
    )
    await box.run(operator(), leader_election=True)
    assert (await box.apply(widget())).spec.mode == "by admin"


async def test_the_largest_object_can_be_updated_and_deleted(box):
    await box.run(operator())
    metadata = {"name": "w", "finalizers": ["example.com/hold"]}
    # The server escapes each of these, so the review is over 2 MB.
    obj = await box.client.create(to_dict(widget(mode="<" * 200_000)) | {"metadata": metadata})
    await box.client.patch(obj, {"spec": {"mode": "x" * 1_400_000}})
    await box.client.delete(obj)
    await box.client.patch(obj, {"metadata": {"finalizers": None}})
    await box.gone(obj)


@pytest.mark.parametrize("kind", [IngressGateway, V1Deployment])
async def test_scaling_is_validated(box, kind):
    app = Operator("bounds")

    @app.validate(kind)
    async def check(obj, admission):
        if admission.old and not 1 <= obj.spec.replicas <= admission.old.spec.replicas + 2:
            admission.deny("spec.replicas", "out of bounds")

    await box.run(app)
    pod = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "c"}]}}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": pod} if kind is V1Deployment else {}
    obj = await box.apply(kind(metadata={"name": "x"}, spec=spec))
    for replicas in (0, 4):
        with pytest.raises(Invalid, match="out of bounds"):
            await box.client.patch(obj, {"spec": {"replicas": replicas}}, subresource="scale")
    await box.client.patch(obj, {"spec": {"replicas": 3}}, subresource="scale")
    assert (await box.client.get(kind, "x")).spec.replicas == 3


async def test_a_replica_that_cannot_watch_stays_ready_to_admit(box):
    app, port = operator(), free_ports(1)[0]

    @app.reconcile(Widget)
    async def reconcile(obj, ctx): ...

    await box.run(app, http_port=port, watch_timeout=2)
    await box.client.patch(await box.client.get("roles", f"guard.{box.namespace}"), {"rules": []})

    async def told():
        status, body = await http_get(port, "/readyz")
        assert status == 200
        return "forbidden" in body

    await until(told, lambda: "/readyz does not name the fault")
    assert (await box.apply(widget())).spec.mode == "by admin"


async def test_no_call_is_refused_while_the_certificate_is_renewed(box, kopf_run, tmp_path):
    authority, (http, port) = certificate_for("ca", ca=True), free_ports(2)

    async def renew():
        certificate, key = certificate_for("127.0.0.1", issuer=authority)
        await project(tmp_path / "tls", {"tls.crt": certificate, "tls.key": key})
        return ssl.PEM_cert_to_DER_cert(certificate)

    async def served():
        trust = ssl.create_default_context(cadata=authority.certificate)
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        _, connection = await asyncio.open_connection("127.0.0.1", port, ssl=trust)
        certificate = connection.get_extra_info("ssl_object").getpeercert(True)
        connection.close()
        return certificate

    first = await renew()
    source = script(tmp_path, SIZER + "\n@app.validate(Widget)\nasync def check(obj, admission): ...\n")
    settings = {"KOPFSTAND_WEBHOOK_PORT": port, "KOPFSTAND_WEBHOOK_CERT_DIR": tmp_path / "tls"}
    kopf_run("-n", box.namespace, source, KOPFSTAND_HTTP_PORT=http, **settings)
    await until_status(http, "/readyz", 200)
    assert await served() == first
    second = await renew()
    async with asyncio.timeout(30):
        while (certificate := await served()) != second:
            assert certificate == first
