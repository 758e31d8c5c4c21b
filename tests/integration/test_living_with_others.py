"""Children that webhooks, platforms and Kubernetes' own controllers write to as well."""

import itertools
import random

import pytest
from kubernetes_asyncio import client as k8s

from kopfstand import Anywhere, Operator, Resource, UsageError, from_dict
from kopfstand.host.operator import declarations_of
from kopfstand.manifests.crd.definition import crd_of, crds_of
from kopfstand.manifests.crd.reading import read_crds
from kopfstand.manifests.models import module_for
from kopfstand.manifests.rbac import rules_of
from kopfstand.manifests.yaml import to_yaml
from kopfstand.testing import call
from tests.support import pages
from tests.support.admission import mutating
from tests.support.audit import events
from tests.support.process import kopfstand
from tests.support.widgets import Widget, WidgetSpec, fresh_group, saying, verdict, widget
from tests.support.workloads import workload

STAMPS = itertools.count()


def stating(kind, child, waits=False, **options):
    """An operator whose only child is `child(spec)`."""
    app = Operator("neighbour")

    @app.reconcile(Widget, owns=[kind], data=[])
    async def reconcile(obj, ctx):
        live = await ctx.apply(child(obj.spec), **options)
        if waits:
            ctx.require_ready(live)

    return app


def writes_to(box, plural):
    return sum(f"/{plural}/" in write for write in box.writes)


async def pass_again_and_restart(box, obj):
    await box.client.patch(obj, {"metadata": {"labels": {"again": str(next(STAMPS))}}})
    await box.idle()
    await box.restart()


def pod_of(obj):
    return obj["spec"]["template"]["spec"]


def main_of(obj):
    return next(each for each in pod_of(obj)["containers"] if each["name"] == "a")


def add_sidecar(obj):
    if len(containers := pod_of(obj)["containers"]) == 1:
        containers.insert(0, {"name": "proxy", "image": "proxy"})


POLICIES = [
    add_sidecar,
    lambda obj: main_of(obj).update(env=[each for each in main_of(obj)["env"] if each["name"] != "DEBUG"]),
    lambda obj: main_of(obj)["env"].sort(key=lambda each: each["name"]),
    lambda obj: main_of(obj).update(image=main_of(obj)["image"].replace("origin", "mirror")),
    lambda obj: main_of(obj).pop("resources", None),
    lambda obj: main_of(obj).pop("ports", None),
    lambda obj: pod_of(obj).pop("tolerations", None),
    lambda obj: pod_of(obj)["initContainers"].sort(key=lambda each: each["name"]),
    lambda obj: obj["spec"]["template"]["metadata"].update(annotations={"stamp": str(next(STAMPS))}),
]


@pytest.mark.parametrize("seed", range(12))
async def test_what_admission_makes_of_a_write_counts_as_stated(box, seed):
    chance = random.Random(seed)
    kind, policies = (
        chance.choice(["Deployment", "StatefulSet"]),
        chance.sample(POLICIES, chance.randint(2, 6)),
    )
    plural = f"{kind.lower()}s"

    def child(spec):
        env = [{"name": name, "value": "1"} for name in ("ZONE", "DEBUG", "AREA")]
        container = {"image": f"origin/shop:{spec.size}", "env": env, "ports": [{"containerPort": 80}]}
        first = [{"name": name, "image": name} for name in ("second", "first")]
        pod = {"tolerations": [{"key": "mine", "operator": "Exists"}], "initContainers": first}
        return workload(kind, pod, container | {"resources": {"limits": {"cpu": "1"}}})

    async with mutating(box, [plural], lambda obj, _: [policy(obj) for policy in policies]):
        await box.run(stating(f"apps/v1/{kind}", child))
        for size in (1, 2):
            await pass_again_and_restart(box, await box.ready(await box.apply(widget(size=size))))
            assert writes_to(box, plural) == size
        live = await box.client.get(plural, "w")
        main = main_of(live)
        main["env"] = [each for each in main["env"] if each["name"] != "ZONE"]
        await box.client.patch(live, {"spec": live["spec"]})
        await box.wait(live, lambda now: "ZONE" in str(main_of(now)["env"]))
        await pass_again_and_restart(box, widget())
        assert writes_to(box, plural) == 3


def account(spec):
    return k8s.V1ServiceAccount(image_pull_secrets=[{"name": name} for name in spec.names] or None)


async def test_a_shared_list_keeps_our_items_and_theirs(box):
    async def names():
        return [each["name"] for each in (await box.client.get("sa", "w")).get("imagePullSecrets", ())]

    async def platform_sets(*names):
        patch = {"imagePullSecrets": [{"name": name} for name in names]}
        await box.client.patch(await box.client.get("sa", "w"), patch, manager="platform")
        await box.idle()

    await box.run(stating(k8s.V1ServiceAccount, account, shared=["imagePullSecrets"]))
    obj = await box.ready(await box.apply(widget(names=["a", "b"])))
    await platform_sets("a", "theirs", "b")
    await pass_again_and_restart(box, obj)
    assert writes_to(box, "serviceaccounts") == 1
    await platform_sets("theirs", "a")
    assert await names() == ["theirs", "a", "b"]
    for stated in (["b", "c"], []):
        await box.ready(await box.apply(widget(names=stated)))
        assert await names() == ["theirs", *stated]
    await pass_again_and_restart(box, obj)
    assert writes_to(box, "serviceaccounts") == 4


def binding(**subject):
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "nothing"}
    return lambda spec: k8s.V1RoleBinding(
        role_ref=role, subjects=[{"name": name, **subject} for name in spec.names]
    )


@pytest.mark.parametrize(
    ("subject", "is_shared_at_first"),
    [
        ({"kind": "ServiceAccount", "apiGroup": ""}, True),
        ({"kind": "User", "apiGroup": ""}, True),
        ({"kind": "User"}, False),
    ],
)
async def test_a_shared_item_that_the_server_has_rewritten_is_still_ours(box, subject, is_shared_at_first):
    await box.apply(k8s.V1Role(metadata={"name": "nothing"}))
    for is_shared, names in ((is_shared_at_first, ["a", "b"]), (True, ["a", "b"]), (True, ["a"])):
        await box.run(stating(k8s.V1RoleBinding, binding(**subject), shared=["subjects"] * is_shared))
        await box.ready(await box.apply(widget(names=names)))
        assert [each.name for each in (await box.client.get(k8s.V1RoleBinding, "w")).subjects] == names


async def test_a_shared_item_with_a_quantity_is_replaced(box):
    def limits(spec):
        most = {"cpu": f"{spec.size}000m", "memory": "1024Mi"}
        return k8s.V1LimitRange(spec={"limits": [{"type": "Container", "max": most}]})

    await box.run(stating(k8s.V1LimitRange, limits, shared=["spec.limits"]))
    for size in (1, 2):
        await box.ready(await box.apply(widget(size=size)))
    [limit] = (await box.client.get(k8s.V1LimitRange, "w")).spec.limits
    assert limit.max == {"cpu": "2", "memory": "1Gi"}


async def test_a_shared_list_may_be_in_each_item_of_another(box):
    def child(spec):
        return workload(container={"envFrom": [{"secretRef": {"name": spec.mode}}]})

    await box.run(stating(k8s.V1Deployment, child, shared=["spec.template.spec.containers.*.envFrom"]))
    await box.ready(await box.apply(widget(mode="old")))
    main_of(live := await box.client.get("deployments", "w"))["envFrom"].append(
        {"secretRef": {"name": "theirs"}}
    )
    add_sidecar(live)
    await box.client.patch(live, {"spec": live["spec"]})
    await box.ready(await box.apply(widget(mode="new")))
    sources = main_of(await box.client.get("deployments", "w"))["envFrom"]
    assert [each["secretRef"]["name"] for each in sources] == ["theirs", "new"]


@pytest.mark.parametrize(
    "shared", ["imagePullSecrets", ["image_pull_secrets"], ["spec.no"], ["metadata.finalizers"]]
)
async def test_a_path_that_names_no_list_is_refused(shared):
    app = stating(k8s.V1ServiceAccount, account, shared=shared)
    with pytest.raises(UsageError, match="shared="):
        await call(app, declarations_of(app).handlers[0].function, widget(names=["a"]))


async def test_a_fight_over_a_list_names_the_field_and_the_option(box):
    await box.run(stating(k8s.V1ServiceAccount, account))
    await box.ready(await box.apply(widget(names=["a"])))
    for _ in range(5):
        both = {"imagePullSecrets": [{"name": "a"}, {"name": "theirs"}]}
        live = await box.client.patch(await box.client.get("sa", "w"), both, manager="platform")
        await box.wait(live, lambda now: len(now["imagePullSecrets"]) == 1)
    [message] = {message for _, reason, message in await events(box) if reason == "ChildContested"}
    assert "imagePullSecrets" in message and "shared=" in message


@pytest.mark.parametrize("placeholder", ["rules", "caBundle", "none"])
async def test_only_kubernetes_own_placeholders_are_left_to_whoever_fills_them(box, placeholder):
    rules, metadata = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}], {"name": box.namespace}
    child = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": []}
    filling = {"rules": rules}
    if placeholder == "rules":
        child["aggregationRule"] = {"clusterRoleSelectors": [{"matchLabels": {"part-of": "shop"}}]}
    if placeholder == "caBundle":
        hook = {"name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"]}
        child = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
        child["webhooks"], filled = (
            [hook | {"clientConfig": {"url": "https://127.0.0.1:1", "caBundle": text}}]
            for text in ("", "Y2E=")
        )
        filling = {"webhooks": filled}
    kind = f"{child['apiVersion']}/{child['kind']}"
    app = stating(Anywhere(kind), lambda _: child | {"metadata": metadata})
    app.allow("clusterroles.rbac.authorization.k8s.io", "escalate")
    await box.run(app)
    obj = await box.ready(await box.apply(widget()))
    await box.client.patch(child | {"metadata": metadata}, filling, manager="filler")
    await pass_again_and_restart(box, obj)
    assert sum(write.endswith(box.namespace) for write in box.writes) == (2 if placeholder == "none" else 1)
    await box.client.delete(obj)
    await box.gone(obj)


async def test_a_custom_child_is_ready_only_once_its_controller_has_seen_this_generation(box):
    class Certificate(Resource[WidgetSpec], api=f"{fresh_group()}/v1"): ...

    await box.run(stating(Certificate, lambda spec: Certificate(spec={"size": spec.size}), waits=True))
    obj = await box.not_ready(await box.apply(widget()), "CertificateNotReady")
    issued = {"type": "Ready", "status": "True", "reason": "Issued", "observedGeneration": 1}
    child = Certificate(metadata={"name": "w"})
    await box.client.patch(child, {"status": {"conditions": [issued]}}, subresource="status")
    await box.ready(obj)
    assert "generation 2" in verdict(await box.not_ready(await box.apply(widget(size=2))))


async def test_a_custom_child_whose_kind_has_no_status_is_ready_at_once(box):
    class Note(Resource[WidgetSpec], api=f"{fresh_group()}/v1"): ...

    del (crd := crd_of(Note))["spec"]["versions"][0]["subresources"]
    await box.install(crd)
    head = {"apiVersion": Note().api_version, "kind": "Note"}
    await box.run(stating(f"{head['apiVersion']}/Note", lambda _: dict(head), waits=True))
    await box.ready(await box.apply(widget()))


async def test_the_cause_of_missing_pods_is_passed_on(collected, start_controllers):
    box = collected
    start_controllers("deployment,replicaset,resourcequota")
    quota = await box.apply(k8s.V1ResourceQuota(metadata={"name": "team"}, spec={"hard": {"pods": "0"}}))
    await box.wait(quota, lambda live: live.status and live.status.used, 90)
    await box.run(stating(k8s.V1Deployment, lambda _: workload(), waits=True))
    await box.wait(await box.apply(widget()), saying("exceeded quota"), 60)


@pytest.mark.parametrize("is_selector_marked", [False, True])
async def test_our_marks_are_not_handed_down(box, is_selector_marked):
    class Pool(Resource[WidgetSpec], api=f"{fresh_group()}/v1"): ...

    def deployment(meta, size):
        child = workload(replicas=size) | {"metadata": {"name": "w", **meta}}
        child["spec"]["selector"]["matchLabels"], child["spec"]["template"]["metadata"] = meta["labels"], meta
        return child

    app = stating(
        Pool, lambda spec: Pool(metadata={"labels": {"app": "x"}}, spec={"size": spec.size}), keep=True
    )

    @app.reconcile(Pool, owns=[k8s.V1Deployment])
    async def hand_down(pool, ctx):
        meta = {"labels": pool.metadata.labels, "annotations": pool.metadata.annotations}
        await ctx.apply(deployment(meta, pool.spec.size), adopt=True)

    labels = {"app": "x"} | ({"kopfstand.dev/operator": "neighbour"} if is_selector_marked else {})
    if is_selector_marked:
        await box.apply(deployment({"labels": labels}, 1))
    await box.run(app)
    await box.ready(await box.apply(widget(size=1)))
    await box.ready(Pool(metadata={"name": "w"}))
    before = await box.client.get("deployments", "w")
    await box.apply(widget(size=2))
    after = await box.wait(before, lambda live: live["spec"]["replicas"] == 2)
    assert after["spec"]["template"] == before["spec"]["template"]
    assert after["spec"]["selector"]["matchLabels"] == labels
    assert "kopfstand.dev/keep" not in after["metadata"]["annotations"]
    assert not after["spec"]["template"]["metadata"].get("annotations")


def handing_down(kind, child, **options):
    """An operator whose Widget has a Pool, which has the child `child(labels of the Pool)`."""

    class Pool(Resource[WidgetSpec], api=f"{fresh_group()}/v1"): ...

    app = stating(Pool, lambda _: Pool())

    @app.reconcile(Pool, owns=[kind])
    async def hand_down(pool, ctx):
        await ctx.apply(child(pool.metadata.labels), **options)

    return app, Pool(metadata={"name": "w"})


async def test_a_pod_that_has_our_label_in_its_fixed_spec_keeps_it(box):
    def pod(labels):
        term = {"topologyKey": "zone", "labelSelector": {"matchLabels": labels | {"part": "db"}}}
        affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        spec = {"containers": [{"name": "a", "image": "a"}], "affinity": affinity}
        return k8s.V1Pod(metadata={"name": "w"}, spec=spec)

    await box.apply(k8s.V1ServiceAccount(metadata={"name": "default"}))
    before = await box.apply(pod({"kopfstand.dev/operator": "neighbour"}))
    app, pool = handing_down(k8s.V1Pod, pod, adopt=True, update="recreate")
    await box.run(app)
    await box.ready(await box.apply(widget()))
    await box.ready(pool)
    after = await box.client.get(k8s.V1Pod, "w")
    assert (after.metadata.uid, after.spec) == (before.metadata.uid, before.spec)


async def test_a_selector_with_nothing_but_our_label_gets_a_warning(box):
    app, pool = handing_down(
        k8s.V1Service, lambda labels: k8s.V1Service(spec={"selector": labels, "ports": [{"port": 80}]})
    )
    await box.run(app)
    await box.ready(await box.apply(widget()))
    await box.ready(pool)
    assert [kind for kind, reason, _ in await events(box) if reason == "SelectorTooVague"] == ["Warning"]


async def test_a_role_that_is_refused_names_the_rights_to_allow(box):
    rule = {"apiGroups": ["batch"], "resources": ["cronjobs"], "verbs": ["list", "watch"]}
    await box.run(app := stating(k8s.V1Role, lambda _: k8s.V1Role(rules=[rule])))
    obj = await box.not_ready(await box.apply(widget()))
    assert "app.allow('cronjobs.batch', 'list', 'watch')" in verdict(obj)
    app.allow("cronjobs.batch", "list", "watch")
    await box.run(app)
    await box.ready(obj)


async def test_a_refusal_keeps_the_servers_own_words(box):
    container = {"imagePullPolicy": "Always", "env": [{"name": "A", "value": "OnFailure"}]}
    pod = {"restartPolicy": "Never"}
    await box.run(stating(k8s.V1Deployment, lambda _: workload(pod=pod, container=container)))
    assert 'supported values: "Always"' in verdict(await box.not_ready(await box.apply(widget())))


async def test_why_and_release_need_no_converter_and_take_a_kubeconfig_and_a_context(box, second_plane):
    names = pages.loaded(pages.RELEASES["both, storing old"], group := fresh_group())
    [crd] = crds_of((), [declarations_of(names["app"])])
    crd["spec"]["conversion"]["webhook"]["clientConfig"] = {"url": "https://127.0.0.1:1"}
    other = await box.add_cluster("other", second_plane)
    await other.install(crd)
    metadata = {"name": "p", "finalizers": ["kopfstand.dev/pages"]}
    page = await other.client.create(names["OldPage"](metadata=metadata, spec={"title": "t"}))
    try:
        await other.client.delete(page)
        there = "--kubeconfig", second_plane.kubeconfig, "--context", "kopfstand"
        assert "kopfstand release" in await kopfstand(
            box, "why", f"pages.{group}/p", "-n", box.namespace, *there
        )
        await kopfstand(
            box, "release", f"pages.{group}", "--operator=pages", "-n", box.namespace, "-y", *there
        )
        await other.gone(page)
    finally:
        await other.client.delete(crd)


def test_every_declaration_takes_the_same_spellings():
    def rules(spelled):
        app = Operator("speller")
        app.allow(spelled, "update")

        @app.reconcile(Widget, owns=[spelled], reads=[spelled])
        async def reconcile(obj, ctx): ...

        return rules_of(declarations_of(app))

    assert rules(k8s.V1Deployment) == rules("apps/v1/Deployment") == rules("deployments.apps")


async def test_a_spec_that_the_crd_leaves_optional_stays_absent(box):
    class Bare(Resource, api=f"{fresh_group()}/v1"): ...

    await box.install(crd := crd_of(Bare))
    bare = {"apiVersion": Bare().api_version, "kind": "Bare", "metadata": {"name": "b"}}
    assert "spec" not in await box.client.create(bare)

    spec = {"type": "object", "required": ["image"], "properties": {"image": {"type": "string"}}}
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = spec
    exec(module_for([crd]), names := {"__name__": __name__})
    assert from_dict(names["Bare"], bare).spec is None
    crd["spec"]["scope"] = None
    with pytest.raises(UsageError, match=r"spec\.scope"):
        read_crds([("crd.yaml", to_yaml(crd).encode())])
