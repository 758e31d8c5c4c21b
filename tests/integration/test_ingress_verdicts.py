"""HTTPProxy's verdicts, and the way back to valid."""

import pytest
from kubernetes_asyncio.client import V1Secret, V1Service

from kopfstand import Invalid, to_dict
from kopfstand_ingress import HTTPProxy, app
from tests.support.certificates import certificate_for
from tests.support.ingress import include, prefix, proxy, root, route, service, tls_secret

CANARY = {"header": {"name": "x-canary", "exact": "yes"}}


def headless(target):
    return V1Service(
        metadata={"name": "pods"}, spec={"clusterIP": "None", "ports": [{"port": 80, "targetPort": target}]}
    )


# The objects, the reason that each faulty proxy gets, and the objects that mend them all.
CASES = {
    "no fqdn": (
        [
            root("r", include("only"), include("shared"), virtualhost={}),
            root("s", include("shared")),
            proxy("only"),
            proxy("shared"),
        ],
        {"r": "FQDNNotSpecified", "only": "Orphaned"},
        [root("r", include("only"), include("shared"))],
    ),
    "one fqdn twice": (
        [root("r", fqdn="a.example.com"), root("s", fqdn="A.Example.com")],
        {"r": "DuplicateVhost", "s": "DuplicateVhost"},
        [root("s")],
    ),
    "nothing defined": ([root("r", routes=[])], {"r": "NothingDefined"}, [root("r")]),
    "no service": (
        [root("r", include("child")), proxy("child", routes=[route(to="late")])],
        {"child": "ServiceUnresolvedReference"},
        [service("late")],
    ),
    "no such port": (
        [root("r", routes=[route(port=81)])],
        {"r": "ServiceUnresolvedReference"},
        [service("web", 81)],
    ),
    "port out of range": (
        [root("r", routes=[route(port=0)]), root("s", routes=[route(port=65536)])],
        {"r": "ServicePortInvalid", "s": "ServicePortInvalid"},
        [root("r"), root("s")],
    ),
    "no secret": ([root("r", secret="tls")], {"r": "SecretNotValid"}, [tls_secret("tls")]),
    "no key in the secret": (
        [V1Secret(metadata={"name": "tls"}, string_data={"tls.crt": "x"}), root("r", secret="tls")],
        {"r": "SecretNotValid"},
        [tls_secret("tls")],
    ),
    "two paths": (
        [root("r", routes=[route(prefix("/a"), {"exact": "/b"})])],
        {"r": "PathMatchConditionsNotValid"},
        [root("r")],
    ),
    "no leading slash": (
        [root("r", include("child", prefix("a"))), proxy("child")],
        {"r": "PathMatchConditionsNotValid", "child": "Orphaned"},
        [root("r", include("child", prefix("/a")))],
    ),
    "exact on an include": (
        [root("r", include("child", {"exact": "/a"})), proxy("child")],
        {"r": "PathMatchConditionsNotValid", "child": "Orphaned"},
        [root("r", include("child"))],
    ),
    "the same conditions twice": (
        [
            root("r", include("a", prefix("/x"), CANARY), include("b", CANARY, prefix("/x"))),
            proxy("a"),
            proxy("b"),
        ],
        {"r": "DuplicateMatchConditions", "b": "Orphaned"},
        [root("r", include("a", prefix("/")), include("b", prefix("/")), include("a"), include("b"))],
    ),
    "missing include": ([root("r", include("late"))], {"r": "IncludeNotFound"}, [proxy("late")]),
    "include outside the served namespaces": (
        [root("r", include("x", namespace="default"))],
        {"r": "IncludeNotFound"},
        [root("r")],
    ),
    "include of a root": (
        [root("r", include("s")), root("s"), root("self", include("self"))],
        {"r": "RootIncludesRoot", "self": "RootIncludesRoot"},
        [proxy("s"), root("self")],
    ),
    "cycle": (
        [root("r", include("a")), proxy("a", include("b")), proxy("b", include("a"))],
        {"b": "IncludeCreatesCycle"},
        [proxy("b")],
    ),
    "orphans, whatever else is wrong": (
        [proxy("a", include("b"), routes=[route(port=0)]), proxy("b", include("a"))],
        {"a": "Orphaned", "b": "Orphaned"},
        [root("r", include("b")), proxy("a")],
    ),
    "too deep": (
        [
            root("p0", include("p1")),
            *(proxy(f"p{n}", include(f"p{n + 1}")) for n in range(1, 11)),
            proxy("p11"),
        ],
        {"p10": "IncludeTooDeep", "p11": "Orphaned"},
        [root("p0", include("p2"), include("p1", prefix("/x"))), proxy("p1")],
    ),
    "includes that multiply": (
        [root("p0", include("p1"))]
        + [proxy(f"p{n}", *(include(f"p{n + 1}", prefix(f"/{k}")) for k in range(20))) for n in range(1, 10)]
        + [proxy("p10")],
        {"p0": "TooManyRoutes"},
        [proxy(f"p{n}", include(f"p{n + 1}")) for n in range(1, 10)],
    ),
    "headers that cannot match": (
        [
            root("r", routes=[route({"header": {"name": "Host", "exact": "a"}})]),
            root("s", routes=[route(CANARY, CANARY)]),
        ],
        {"r": "HeaderMatchConditionsNotValid", "s": "HeaderMatchConditionsNotValid"},
        [root("r"), root("s")],
    ),
    "headless with a named port": (
        [headless("http"), root("r", routes=[route(to="pods")])],
        {"r": "ServiceUnresolvedReference"},
        [headless(8080)],
    ),
    "unsupported field": (
        [root("r", routes=[route() | {"timeoutPolicy": {"response": "1s"}}])],
        {"r": "UnsupportedField"},
        [root("r")],
    ),
}


async def verdicts(sandbox):
    await sandbox.idle()
    found = {}
    for obj in await sandbox.client.list(HTTPProxy, sandbox.namespace):
        ready = obj.status.condition("Ready")
        expected = {"Reconciled": "valid", "Orphaned": "orphaned"}.get(ready.reason, "invalid")
        assert (obj.status.current_status, ready.status == "True") == (expected, expected == "valid")
        assert obj.status.description
        if expected != "valid":
            found[obj.metadata.name] = ready.reason
    return found


@pytest.mark.parametrize(("objects", "reasons", "mends"), CASES.values(), ids=CASES)
async def test_a_fault_marks_its_holder_until_it_is_mended(sandbox, objects, reasons, mends):
    await sandbox.run(app, webhooks=False)
    for obj in (service("web"), *objects):
        await sandbox.apply(obj)
    assert await verdicts(sandbox) == reasons
    for obj in mends:
        await sandbox.apply(obj)
    assert await verdicts(sandbox) == {}


async def test_verdicts_follow_deletions_across_namespaces(sandbox):
    other = f"{sandbox.namespace}-marketing"
    await sandbox.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other}})
    await sandbox.run(app, namespaces=[sandbox.namespace, other])
    top, blog = root("r", include("blog", namespace=other), routes=[]), proxy("blog", namespace=other)
    for obj in (service("web", namespace=other), top, blog):
        await sandbox.apply(obj)
    await sandbox.assert_converges(blog)
    await sandbox.client.delete(service("web", namespace=other))
    await sandbox.not_ready(blog, "ServiceUnresolvedReference")
    await sandbox.client.delete(await sandbox.ready(top))
    await sandbox.not_ready(blog, "Orphaned")


CONTOURS = """
apiVersion: ingress.kopfstand.dev/v1alpha1
kind: HTTPProxy
metadata:
  name: basic
spec:
  virtualhost:
    fqdn: basic.example.com
    tls:
      secretName: tls
  routes:
    - conditions:
      - prefix: /
      - header:
          name: x-os
          contains: ios
      services:
        - name: web
          port: 80
          weight: 10
    - services:
        - name: web
          port: 80
"""


async def test_a_contour_proxy_works_and_its_unsupported_fields_are_named(sandbox):
    def kubectl(*words, **keywords):
        return sandbox.cluster.run("kubectl", "-n", sandbox.namespace, *words, **keywords)

    await sandbox.run(app, webhooks=False)
    for obj in (service("web"), tls_secret("tls")):
        await sandbox.apply(obj)
    kubectl("apply", "-f", "-", input=CONTOURS)
    await sandbox.ready(proxy("basic"))
    head, row = kubectl("get", "httpproxies").splitlines()
    assert head.split()[:6] == ["NAME", "FQDN", "TLS", "SECRET", "STATUS", "DESCRIPTION"]
    assert row.split()[:4] == ["basic", "basic.example.com", "tls", "valid"]

    more = CONTOURS.replace("weight: 10", "protocol: h2c").replace(
        "secretName", "passthrough: true\n      secretName"
    )
    kubectl("apply", "-f", "-", input=more + "  tcpproxy: {}\n")
    description = (await sandbox.not_ready(proxy("basic"), "UnsupportedField")).status.description
    for field in ("spec.tcpproxy", "spec.virtualhost.tls.passthrough", "spec.routes[0].services[0].protocol"):
        assert f"{field}: is not supported" in description


async def test_the_webhook_refuses_what_one_object_shows_and_nothing_else(sandbox):
    await sandbox.run(app)
    with pytest.raises(Invalid, match=r"spec\.routes\[0\]\.conditions: start the path with /"):
        await sandbox.apply(root("r", routes=[route(prefix("api"))]))
    assert to_dict(await sandbox.apply(root("r", include("late"), secret="late")))["spec"]["includes"]


async def test_each_unsound_secret_gets_advice_that_can_be_followed(sandbox):
    own = certificate_for("victim.example.com")
    secrets = {
        "victim": (own, None),
        "junk": (("certificate", "key"), "a PEM certificate"),
        "mixed": ((certificate_for("mixed.example.com").certificate, own.key), "key that belongs to it"),
        "stranger": (certificate_for("else.example.org"), "names stranger.example.com"),
        "thief": (
            certificate_for("thief.example.com", "victim.example.com"),
            "also covers victim.example.com",
        ),
        "wild-1": (certificate_for("*.example.com"), None),
        "wild-2": (certificate_for("*.example.com"), "also covers wild-1.example.com"),
    }
    await sandbox.apply(service("web"))
    await sandbox.run(app, webhooks=False)
    for name, (pair, _) in secrets.items():
        await sandbox.apply(tls_secret(name, pair))
        await sandbox.apply(root(name, secret=name))
    await sandbox.apply(root("far", secret="certs/tls"))
    await sandbox.apply(root("through", virtualhost={"fqdn": "t.example.com", "tls": {"passthrough": True}}))
    await sandbox.idle()
    expected = {name: advice for name, (_, advice) in secrets.items()}
    for name, advice in (expected | {"far": "copy the Secret", "through": "TLS always ends at"}).items():
        assert (advice or "Valid") in (await sandbox.client.get(HTTPProxy, name)).status.description


async def test_two_exact_conditions_for_a_header_are_invalid_across_an_include(sandbox):
    gold, tin = (
        {"header": {"name": name, "exact": tier}} for name, tier in (("x-tier", "gold"), ("X-Tier", "tin"))
    )
    await sandbox.run(app)
    for obj in (service("web"), root("r", include("child", gold)), proxy("child", routes=[route(tin)])):
        await sandbox.apply(obj)
    await sandbox.not_ready(proxy("child"), "HeaderMatchConditionsNotValid")
    await sandbox.ready(root("r"))
