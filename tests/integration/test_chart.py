"""Charts, with the real helm. Each test that installs one has a control plane of its own."""

import json
import textwrap

import pytest
import yaml

import greeter
from kopfstand import Invalid
from kopfstand.controlplane.processes import free_ports
from kopfstand.manifests.rights_guard import rights_guard
from kopfstand.testing import until
from tests.support import audit
from tests.support.charts import CHART, rendered
from tests.support.ingress import GATEWAY, prefix, root, route, service, tls_secret
from tests.support.pod import as_pod, container_of
from tests.support.process import BIN, ROOT, kopfstand, script, until_status

pytestmark = pytest.mark.usefixtures("helm_version")
TRICKY = "{{ .name }} and a lone {{ and <no value>"


@pytest.mark.parametrize("scope", ["cluster", "one namespace"])
async def test_the_stored_deployment_runs_with_its_accounts_rights_and_serves_its_webhook(
    own, spawn, tmp_path, scope
):
    plane, client, name = own.cluster, own.client, "kopfstand-ingress"
    http, webhook = free_ports(2)
    values = [f"--set=settings.httpPort={http},settings.webhookPort={webhook},settings.passTimeout=1000000"]
    values += ["--set=namespaces={default}"] if scope == "one namespace" else []
    plane.run("helm", "install", name, CHART, "-n", "system", "--create-namespace", *values)
    assert (name in plane.run("kubectl", "get", "clusterroles,clusterrolebindings")) == (scope == "cluster")

    ip = (await client.get("services", f"{name}-webhook", "system"))["spec"]["clusterIP"]
    deployment = await client.get("deployments", name, "system")
    command, variables = await container_of(client, deployment, tmp_path, ip)
    account = deployment["spec"]["template"]["spec"]["serviceAccountName"]
    token = plane.run("kubectl", "create", "token", account, "-n", "system").strip()
    process = spawn(command, as_pod(plane, tmp_path, "system", token) | variables)
    await until_status(http, "/readyz", 200, host=ip)

    with pytest.raises(Invalid, match="start the path with /"):
        await own.apply(root("r", routes=[route(prefix("api"))]))
    await own.not_ready(await own.apply(root("r", secret="tls")))
    for obj in (service("web"), tls_secret("tls"), GATEWAY):
        await own.apply(obj)
    await own.ready(root("r"))
    await own.not_ready(GATEWAY, "DeploymentUnavailable")
    assert await process.stop() == 0

    user = f"system:serviceaccount:system:{account}"
    assert audit.refusals(plane, user) == []
    used = {
        entry["objectRef"]["resource"]
        for entry in plane.audit()
        if entry["user"]["username"] == user and "objectRef" in entry
    }
    assert used > {"leases", "events", "secrets", "deployments", "httpproxies"}
    assert all(json.loads(line)["message"] for line in process.log.splitlines())


async def test_it_installs_with_no_values_passes_restricted_and_keeps_its_certificate(own):
    plane, client = own.cluster, own.client
    plane.run("kubectl", "label", "namespace/default", "pod-security.kubernetes.io/enforce=restricted")
    plane.run("helm", "lint", "--strict", CHART)
    plane.run("helm", "install", "x", CHART)
    deployment = await client.get("deployments", "x-kopfstand-ingress")
    pod = deployment["spec"]["template"]["spec"]
    await client.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": pod})
    assert (
        deployment["spec"]["replicas"],
        pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"],
    ) == (2, True)
    assert len(await client.list("poddisruptionbudgets", "default")) == 1

    before = (await client.get("secrets", "x-kopfstand-ingress-webhook"))["data"]
    plane.run("helm", "upgrade", "x", CHART, "--set=replicas=3")
    assert (await client.get("secrets", "x-kopfstand-ingress-webhook"))["data"] == before
    [configuration] = await client.list("validatingwebhookconfigurations")
    assert configuration["webhooks"][0]["clientConfig"]["caBundle"] == before["ca.crt"]


def test_the_server_takes_an_odd_release_name_and_values_that_overlap_the_charts_own(cluster):
    overlapping = (
        "--set=env[0].name=KOPFSTAND_BIND_ADDRESS,env[0].value=127.0.0.1,crds.install=false",
        "--set=volumes[0].name=tmp,volumes[0].emptyDir.medium=Memory",
        "--set=volumeMounts[0].name=tmp,volumeMounts[0].mountPath=/tmp",
    )
    text = cluster.run("helm", "template", "1st", CHART, *overlapping)
    assert "service/" in cluster.run(
        "kubectl", "apply", "--server-side", "--dry-run=server", "-f", "-", input=text
    )


async def test_the_role_names_each_shards_lease_and_keeps_them_through_a_rollout_to_fewer(own):
    async def names_after(*command):
        own.cluster.run("helm", *command, "x", CHART)
        [role] = [
            r for r in await own.client.list("roles", "default") if r["metadata"]["name"].endswith(".lease")
        ]
        return [name.removeprefix("x-kopfstand-ingress") for name in role["rules"][1]["resourceNames"]]

    assert await names_after("install") == [""]
    three = ["", "-shard-0", "-shard-1", "-shard-2"]
    assert await names_after("upgrade", "--set=settings.shards=3") == three
    deployment = await own.client.get("deployments", "x-kopfstand-ingress")
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert {"name": "KOPFSTAND_SHARDS", "value": "3"} in container["env"]
    assert await names_after("upgrade", "--set=settings.shards=1") == three


async def test_the_plain_manifests_and_crds_apply(own):
    own.cluster.run("kubectl", "apply", "-f", ROOT / "deploy" / "install.yaml")
    own.cluster.run("kubectl", "apply", "-f", ROOT / "crds")
    assert await own.client.list("deployments", "kopfstand-ingress-system")


def one_file(path, more_fields="", more_kinds=""):
    source = f"""\
        from __future__ import annotations
        from pydantic import Field
        from kopfstand import Model, Operator, Resource, Status

        class Spec(Model):
            text: str = Field(default={TRICKY!r}, description={TRICKY!r})
            later: Later | None = None
            {more_fields}

        class Later(Model):
            n: int = 1

        class Note(Resource[Spec, Status], api="notes.example.com/v1"): ...
        {more_kinds}

        app = Operator("notes")

        @app.reconcile(Note)
        async def reconcile(note: Note, ctx) -> None: ...
    """
    path.write_text(textwrap.dedent(source))
    return path


async def test_crds_follow_upgrades_and_objects_outlive_an_uninstall(own, kopf_run, tmp_path):
    plane, chart, note = (
        own.cluster,
        tmp_path / "chart",
        {"apiVersion": "notes.example.com/v1", "kind": "Note"},
    )
    plane.run(BIN / "kopfstand", "generate", one_file(tmp_path / "notes.py"), "--chart", chart)
    plane.run("helm", "install", "notes", chart)
    plane.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
    first = await own.apply(note | {"metadata": {"name": "n"}})
    assert first["spec"] == {"text": TRICKY}
    [crd] = await own.client.list("crds")
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert spec["properties"]["text"]["description"] == TRICKY
    kopf_run("-A", tmp_path / "notes.py", KUBECONFIG=plane.kubeconfig)
    await own.ready(first)

    one_file(tmp_path / "notes.py", "size: int = 4", 'class Box(Resource, api="notes.example.com/v1"): ...')
    plane.run(BIN / "kopfstand", "generate", tmp_path / "notes.py", "--chart", chart)
    plane.run(BIN / "kopfstand", "generate", tmp_path / "notes.py", "--crds", tmp_path / "crds")
    assert "No breaking changes in 1 CRD" in plane.run(
        BIN / "kopfstand", "crd-check", "cluster", tmp_path / "crds"
    )
    plane.run("helm", "upgrade", "notes", chart)
    await own.wait(first, lambda live: live["spec"].get("size") == 4)
    assert "boxes.notes.example.com" in plane.run("kubectl", "get", "crds")

    plane.run("helm", "uninstall", "notes")
    assert await own.client.list("deployments") == []
    plane.run("helm", "install", "notes", chart)
    assert (await own.client.get(note, "n"))["metadata"]["uid"] == first["metadata"]["uid"]


def test_values_reach_the_pod_and_the_optional_objects(cluster):
    documents = rendered(
        cluster,
        "--set=image.repository=mine,image.tag=20260101,labels.team=a,nodeSelector.disk=ssd,settings.workers=4",
        "--set=env[0].name=A,env[0].value=b,resources.limits.memory=1Gi,crds.install=false",
        "--set=serviceMonitor.enabled=true,webhook.certManager.enabled=true",
    )
    by_kind = {document["kind"]: document for document in documents}
    pod = by_kind["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert (container["image"], pod["nodeSelector"]) == ("mine:20260101", {"disk": "ssd"})
    assert container["resources"]["limits"] == {"memory": "1Gi"}
    assert {("A", "b"), ("KOPFSTAND_WORKERS", "4")} < {(v["name"], v.get("value")) for v in container["env"]}
    assert {document["metadata"]["labels"]["team"] for document in documents} == {"a"}
    assert by_kind.keys() >= {"ServiceMonitor", "Certificate", "Issuer"}
    assert not by_kind.keys() & {"Secret", "CustomResourceDefinition"}
    assert "caBundle" not in by_kind["ValidatingWebhookConfiguration"]["webhooks"][0]["clientConfig"]


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("settings.wrokers=2", "wrokers"),
        ("settings.httpPort=null", "httpPort"),
        ("replicas=many", "replicas"),
        ("settings.shards=129", "shards"),
        ("settings.shards=2,settings.leaderElection=false,replicas=1", "held by Leases"),
        ("settings.leaderElection=false", "replicas=1"),
    ],
)
def test_bad_values_are_refused(cluster, value, complaint):
    with pytest.raises(AssertionError, match=complaint):
        rendered(cluster, f"--set={value}")


def test_crd_copy_takes_the_other_charts_labels_and_a_switch(cluster, tmp_path):
    chart = tmp_path / "their chart"
    cluster.run("helm", "create", tmp_path / "theirs")
    (tmp_path / "theirs").rename(chart)
    values = (chart / "values.yaml").read_text()
    cluster.run("sh", "-c", 'cd / && "$0" crd-copy --chart "$1"', BIN / "kopfstand", chart)
    cluster.run(BIN / "kopfstand", "crd-copy", one_file(tmp_path / "notes.py"), "--chart", chart)
    assert (chart / "values.yaml").read_text().startswith(values.rstrip())

    def crds(*flags):
        found = rendered(cluster, *flags, chart=chart)
        return {d["spec"]["names"]["kind"]: d for d in found if d["kind"] == "CustomResourceDefinition"}

    copied = crds()
    assert sorted(copied) == ["HTTPProxy", "IngressGateway", "Note"]
    assert copied["Note"]["metadata"]["labels"]["helm.sh/chart"] == "theirs-0.1.0"
    original = yaml.safe_load(cluster.run(BIN / "kopfstand", "crds", tmp_path / "notes.py"))
    assert copied["Note"]["spec"] == original["spec"]
    assert crds("--set=crds.install=false") == {}


# Helm 3 does not wait for custom kinds.
@pytest.mark.parametrize("helm_version", [4], indirect=True)
async def test_helm_waits_for_one_of_our_objects_until_the_operator_has_made_it_ready(own, spawn, tmp_path):
    own.cluster.run(
        "kubectl",
        "apply",
        "-f",
        "-",
        input=own.cluster.run(BIN / "kopfstand", "crds", ROOT / "examples/greeter.py"),
    )
    own.cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
    (tmp_path / "chart" / "templates").mkdir(parents=True)
    (tmp_path / "chart" / "Chart.yaml").write_text("apiVersion: v2\nname: user\nversion: 1.0.0\n")
    (tmp_path / "chart/templates/greeting.yaml").write_text((ROOT / "examples/greeting.yaml").read_text())
    install = "helm", "upgrade", "--install", "user", tmp_path / "chart", "--wait"
    with pytest.raises(AssertionError, match="InProgress"):
        own.cluster.run(*install, "--timeout=5s")

    helm = spawn(install, own.cluster.environment())
    await own.run(greeter.app)
    assert await helm.exit_code() == 0
    assert (await own.client.get(greeter.Greeting, "hello")).status.condition("Ready").status == "True"


@pytest.mark.parametrize(
    ("value", "is_guarded"),
    [("namespaces={a}", True), ("namespaces={a},crds.install=false", False), ("replicas=1", False)],
)
def test_roles_are_guarded_by_a_policy_if_the_installer_may_make_one(cluster, value, is_guarded):
    objects = rendered(
        cluster,
        "--set",
        value,
        "-n",
        "system",
        "--api-versions=admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy",
    )
    guard = [obj for obj in objects if obj["metadata"]["name"].startswith("rights.")]
    assert guard == rights_guard("r-kopfstand-ingress.system") * is_guarded
    assert not is_guarded or ("Role", "r-kopfstand-ingress.system") in [
        (obj["kind"], obj["metadata"]["name"]) for obj in objects
    ]


@pytest.mark.parametrize(
    ("value", "roles", "cluster_wide"),
    [("namespaces={a,!team-*}", [], True), ("namespaces={a},settings.namespaceSelector=x", ["a"], False)],
)
def test_patterns_and_a_namespace_selector_get_the_rights_that_they_need(cluster, value, roles, cluster_wide):
    objects = rendered(cluster, "--set", value, "-n", "system")
    [cluster_role] = [obj for obj in objects if obj["kind"] == "ClusterRole"]
    granted = [resource for rule in cluster_role["rules"] for resource in rule["resources"]]
    assert "namespaces" in granted and ("httpproxies" in granted) == cluster_wide
    assert [obj["metadata"]["namespace"] for obj in objects if obj["kind"] == "Role"] == [*roles, "system"]
    assert ("--namespace=!team-*" in str(objects)) == cluster_wide


async def test_anywhere_gets_rights_only_in_the_namespaces_that_it_names(own, tmp_path):
    source = """
    app = Operator("placer")

    @app.reconcile(Widget, owns=[Anywhere(V1ConfigMap, namespaces=["monitoring"])])
    async def reconcile(obj, ctx): ...
    """
    await kopfstand(own, "generate", script(tmp_path, source), "--chart", tmp_path / "chart")
    await own.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "monitoring"}})
    own.cluster.run("helm", "install", "placer", tmp_path / "chart")

    async def may(verb, namespace):
        attributes = {"verb": verb, "resource": "configmaps", "namespace": namespace}
        spec = {"user": "system:serviceaccount:default:placer", "resourceAttributes": attributes}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
        return (await own.client.create(review))["status"]["allowed"]

    await until(lambda: may("create", "monitoring"))
    for verb in ("get", "list", "watch", "create", "patch", "delete"):
        assert await may(verb, "monitoring") and not await may(verb, "default")
