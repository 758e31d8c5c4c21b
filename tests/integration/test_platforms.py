"""The chart under Argo CD, on managed clusters, and in the hands of a platform team."""

import base64
import json
import re

import pytest

from kopfstand.testing import until
from tests.support.certificates import certificate_for
from tests.support.charts import CHART, chart_of, rendered
from tests.support.process import ROOT

pytestmark = pytest.mark.usefixtures("helm_version")
DEPLOYING = (ROOT / "docs" / "deploying.md").read_text()


def of_kind(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def test_argo_cd_never_prunes_a_crd_and_applies_it_before_the_operator(cluster):
    crds = of_kind(rendered(cluster), "CustomResourceDefinition")
    assert len(crds) == 2
    for annotations in (crd["metadata"]["annotations"] for crd in crds):
        assert annotations["argocd.argoproj.io/sync-options"] == "Prune=false"
        assert annotations["argocd.argoproj.io/sync-wave"] == "-1"
    assert all("Prune=false" in path.read_text() for path in (ROOT / "crds").iterdir())


def test_two_renders_with_a_certificate_of_ones_own_are_identical(cluster, tmp_path):
    (ca := tmp_path / "tls.crt").write_text(certificate_for("any")[0])
    flags = "--set=webhook.existingSecret=mine", f"--set-file=webhook.caBundle={ca}"
    assert cluster.run("helm", "template", "r", CHART, *flags) == cluster.run(
        "helm", "template", "r", CHART, *flags
    )
    objects = rendered(cluster, *flags)
    [configuration] = of_kind(objects, "ValidatingWebhookConfiguration")
    assert base64.b64decode(configuration["webhooks"][0]["clientConfig"]["caBundle"]) == ca.read_bytes()
    assert not of_kind(objects, "Secret") and "'secretName': 'mine'" in str(of_kind(objects, "Deployment"))


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ("webhook.existingSecret=mine", "needs webhook.caBundle"),
        ("webhook.existingSecret=mine,webhook.certManager.enabled=true", "two sources"),
        ("hostNetwork=true,settings.webhookPort=10250", "the kubelet's"),
        ("prometheusRule.disabled={Misspelled}", "KopfstandNoLeader"),
    ],
)
def test_values_that_cannot_work_are_refused(cluster, values, complaint):
    with pytest.raises(AssertionError, match=complaint):
        rendered(cluster, "--set", values)


async def test_upgrades_work_although_the_platform_edits_the_webhooks_selector(own):
    run, name = own.cluster.run, "validatingwebhookconfiguration/x-kopfstand-ingress.default"
    run("kubectl", "create", "namespace", "other")
    run("helm", "install", "x", CHART, "--set=namespaces={default},webhook.annotations.a=b")
    added = {"key": "control-plane", "operator": "DoesNotExist"}
    edit = [{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-", "value": added}]
    for namespaces in (["default"], ["default", "other"], ["other"]):
        run(
            "kubectl",
            "patch",
            name,
            "--type=json",
            "--field-manager=admissionsenforcer",
            "-p",
            json.dumps(edit),
        )
        run(
            "helm", "upgrade", "x", CHART, "--reuse-values", f"--set-json=namespaces={json.dumps(namespaces)}"
        )
        live = json.loads(run("kubectl", "get", name, "-o", "json"))
        [webhook] = live["webhooks"]
        assert webhook["namespaceSelector"]["matchExpressions"][0]["values"] == namespaces
        assert live["metadata"]["annotations"]["a"] == "b"


@pytest.mark.parametrize("how", ["--server-side=false", "--server-side"])
async def test_the_manuals_advice_hands_a_crd_to_helm_for_good(own, helm_version, tmp_path, how):
    run, source = own.cluster.run, "class Spec(Model):\n    {}: int = 1\n"
    source += "class Note(Resource[Spec], api='notes.example.com/v1'): ...\napp = Operator('notes')\n"
    chart = chart_of(own.cluster, tmp_path, source.format("first"))
    crd = next(
        obj
        for obj in rendered(own.cluster, chart=chart)
        if obj["metadata"]["name"].startswith("notes.notes.")
    )
    run(
        "kubectl",
        "apply",
        how,
        "-f",
        "-",
        input=json.dumps(crd | {"metadata": {"name": crd["metadata"]["name"]}}),
    )

    flags = re.search(rf"(--take-ownership[-\w ]*?) +# Helm {helm_version}", DEPLOYING)[1].split()
    for field, more in [("second" if how == "--server-side=false" else "first", flags), ("third", flags)]:
        run(
            "helm",
            "upgrade",
            "--install",
            "notes",
            chart_of(own.cluster, tmp_path, source.format(field)),
            *more,
        )
        assert field in run("kubectl", "get", "crds", "-o", "jsonpath={.items[*].spec}")
    run("helm", "upgrade", "notes", chart_of(own.cluster, tmp_path, source.format("fourth")))


async def test_the_server_takes_the_optional_objects_and_the_roles_aggregate(own, spawn):
    run = own.cluster.run
    assert not {"NetworkPolicy", "PrometheusRule"} & {obj["kind"] for obj in rendered(own.cluster)}
    assert "aggregate-to" not in str(rendered(own.cluster))
    egress = '--set-json=networkPolicy.egress=[{"ports": [{"port": 6443}]}]'
    run(
        "helm",
        "install",
        "x",
        CHART,
        "--set=networkPolicy.enabled=true,userRoles.enabled=true,hostNetwork=true",
        egress,
    )

    [policy] = [each["spec"] for each in await own.client.list("networkpolicies", "default")]
    assert policy["policyTypes"] == ["Ingress", "Egress"]
    assert [(rule["ports"][0]["port"], "from" in rule) for rule in policy["ingress"]] == [
        (8080, True),
        (9443, False),
    ]
    spec = (await own.client.get("deployments", "x-kopfstand-ingress"))["spec"]
    assert spec["template"]["spec"]["hostNetwork"] and spec["strategy"]["rollingUpdate"]["maxSurge"] == 0

    flags = (
        "--controllers=clusterrole-aggregation",
        "--leader-elect=false",
        "--bind-address=127.0.0.1",
        "--secure-port=0",
    )
    spawn(
        ["kube-controller-manager", f"--kubeconfig={own.cluster.kubeconfig}", *flags],
        own.cluster.environment(),
    )
    for role in ("view", "edit"):
        run("kubectl", "create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")

    def can(user, *words):
        return (
            run("sh", "-c", 'kubectl auth can-i "$@" || true', "-", f"--as={user}", *words).strip() == "yes"
        )

    await until(lambda: can("edit", "create", "httpproxies") and can("edit", "list", "httpproxies"))
    assert can("view", "watch", "httpproxies") and can(
        "edit", "patch", "ingressgateways", "--subresource=scale"
    )
    assert not can("view", "delete", "httpproxies") and not can(
        "edit", "patch", "httpproxies", "--subresource=status"
    )


def test_the_webhook_can_have_the_port_that_a_private_gke_cluster_reaches(cluster):
    objects = rendered(cluster, "--set=settings.webhookPort=10250")
    assert "9443" not in str([obj for obj in objects if obj["kind"] in ("Deployment", "Service")])
    [configuration] = of_kind(objects, "ValidatingWebhookConfiguration")
    assert configuration["webhooks"][0]["clientConfig"]["service"]["port"] == 10250
