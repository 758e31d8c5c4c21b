"""Policies and webhooks that act on one sandbox's namespace."""

import base64
import contextlib
import json
import ssl

import jsonpatch
from aiohttp import web

from kopfstand import ApiError
from kopfstand.controlplane.plane import serving_certificate
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing import until

API = "admissionregistration.k8s.io/v1"


async def is_refused(box, obj):
    try:
        await box.client.apply(obj, manager="probe", force=True, dry_run=True)
    except ApiError:
        return True
    return False


async def forbid(box, resource, operation, validation):
    head = {"apiVersion": API, "metadata": {"name": box.namespace}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}
    spec = {
        "matchConstraints": {"namespaceSelector": _here(box), "resourceRules": [rule]},
        "validations": [validation],
    }
    await box.apply(head | {"kind": "ValidatingAdmissionPolicy", "spec": spec})
    binding = {"policyName": box.namespace, "validationActions": ["Deny"]}
    await box.apply(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})


def _here(box):
    return {"matchLabels": {"kubernetes.io/metadata.name": box.namespace}}


@contextlib.asynccontextmanager
async def mutating(box, resources, change):
    """`change(obj, operation)` edits each object of these resources in place before it is stored."""
    probed = []

    async def review(http):
        request = (await http.json())["request"]
        changed = json.loads(json.dumps(request["object"]))
        if changed["metadata"].get("name") == "probe":
            probed.append(True)
        elif request["resource"]["resource"] in resources:
            change(changed, request["operation"])
        patch = jsonpatch.make_patch(request["object"], changed).to_string().encode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": _text(patch)}
        return web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    (certificate, key), port = serving_certificate(box.cluster), free_ports(1)[0]
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    await (runner := web.ServerRunner(web.Server(review, access_log=None), shutdown_timeout=0.01)).setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    rule = {
        "apiGroups": ["*"],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": [*{*resources, "configmaps"}],
    }
    webhook = {
        "name": "change.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "namespaceSelector": _here(box),
        "rules": [rule],
        "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": _text(certificate.read_bytes())},
    }
    head = {"apiVersion": API, "kind": "MutatingWebhookConfiguration", "metadata": {"name": box.namespace}}

    async def is_called():
        await is_refused(box, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "probe"}})
        return probed

    try:
        await box.apply(head | {"webhooks": [webhook]})
        await until(is_called)
        yield
    finally:
        await box.client.delete(head)
        await runner.cleanup()


def _text(data):
    return base64.b64encode(data).decode()
