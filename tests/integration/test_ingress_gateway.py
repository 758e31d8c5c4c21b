"""IngressGateway, down to requests through the real Traefik."""

import collections
import json
import ssl

import aiohttp
import pytest
from aiohttp import web
from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1Service

from kopfstand import field_owners
from kopfstand.controlplane.binaries import fetched
from kopfstand.controlplane.processes import free_ports
from kopfstand.reconcile.reconciler import Reconciler
from kopfstand.testing.waiting import until
from kopfstand_ingress import HTTPProxy, IngressGateway, app
from tests.support.certificates import certificate_for
from tests.support.ingress import GATEWAY, include, prefix, proxy, root, route, service, tls_secret
from tests.support.pod import container_of
from tests.support.process import in_batches, until_status


async def routes_of(sandbox):
    await sandbox.idle(120)
    return (await sandbox.client.get(V1ConfigMap, "edge")).data["routes.yaml"]


async def test_a_gateway_follows_its_deployment_scales_and_gives_its_roots_an_address(sandbox):
    client, config = (
        sandbox.client,
        {"log": {"level": "DEBUG"}, "a": [{"b": {}}, None, 1.5], "z": "$(POD_IP)"},
    )
    await sandbox.run(app)
    await client.patch(
        await client.get("namespaces", sandbox.namespace),
        {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
    )
    for obj in (service("web"), root("r", include("child")), proxy("child"), root("bad", include("absent"))):
        await sandbox.apply(obj)
    await sandbox.apply(IngressGateway(metadata={"name": "edge"}, spec={"config": config}))
    assert (await sandbox.not_ready(GATEWAY, "DeploymentUnavailable")).spec.config == config

    deployment = await client.get("deployments", "edge")
    template = deployment["spec"]["template"]
    assert {"--log.level=DEBUG", "--z=$$(POD_IP)"} < set(template["spec"]["containers"][0]["args"])
    await client.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": template["spec"]}
    )
    available = {"replicas": 1, "conditions": [{"type": "Available", "status": "True"}]}
    await client.patch(deployment, {"status": available}, subresource="status")
    assert (await sandbox.ready(GATEWAY)).status.hosts == 1

    address = {"status": {"loadBalancer": {"ingress": [{"ip": "127.0.0.9"}]}}}
    await client.patch(await client.get(V1Service, "edge"), address, subresource="status")
    await sandbox.idle()
    proxies = {obj.metadata.name: obj for obj in await client.list(HTTPProxy, sandbox.namespace)}
    assert [name for name, obj in proxies.items() if obj.status.load_balancer] == ["r"]
    assert proxies["r"].status.load_balancer.ingress[0].ip == "127.0.0.9"
    owners = {owner.field: owner.manager for owner in field_owners(proxies["r"])}
    assert owners["status.loadBalancer.ingress"] == "kopfstand-ingress-address"
    assert owners["status.currentStatus"] == "kopfstand-ingress"

    sandbox.cluster.run("kubectl", "scale", "ingressgateway/edge", "--replicas=3", "-n", sandbox.namespace)
    await sandbox.ready(GATEWAY)
    assert (await client.get(V1Deployment, "edge")).spec.replicas == 3
    before = sandbox.writes
    await sandbox.restart()
    assert sandbox.writes == before
    await client.delete(GATEWAY)
    await sandbox.wait(proxies["r"], lambda live: not live.status.load_balancer)


async def test_routes_that_outgrow_a_config_map_leave_the_last_good_ones(sandbox):
    await sandbox.run(app)
    for obj in (service("web"), tls_secret("tls"), root("small", secret="tls"), GATEWAY):
        await sandbox.apply(obj)
    good = await routes_of(sandbox)
    huge = root("huge", secret="tls", routes=[route(prefix(f"/{n}" + "{" * 190)) for n in range(900)])
    await sandbox.ready(await sandbox.apply(huge))
    gateway = await sandbox.not_ready(GATEWAY, "RoutesTooLarge")
    assert "the last that fitted stay" in gateway.status.condition("Ready").message
    assert await routes_of(sandbox) == good and "small.example.com" in good
    assert len((await sandbox.client.get(V1Deployment, "edge")).spec.template.spec.volumes) == 3
    await sandbox.client.delete(huge)
    await sandbox.not_ready(GATEWAY, "DeploymentUnavailable")


@pytest.mark.thorough
async def test_editing_one_leaf_of_two_thousand_runs_only_its_tree_and_the_gateway(sandbox, monkeypatch):
    def tree(t):
        yield root(f"t{t}", *(include(f"t{t}-{a}", prefix(f"/{a}")) for a in range(3)))
        for a in range(3):
            yield proxy(f"t{t}-{a}", *(include(f"t{t}-{a}-{b}", prefix(f"/{b}")) for b in range(2)))
            yield from (proxy(f"t{t}-{a}-{b}") for b in range(2))

    await sandbox.install(HTTPProxy, IngressGateway)
    await in_batches(sandbox.apply, [service("web"), GATEWAY, *(obj for t in range(200) for obj in tree(t))])
    await sandbox.run(app, webhooks=False)
    assert len(json.loads(await routes_of(sandbox))["http"]["routers"]) == 2000

    ran, before, run = set(), len(sandbox.writes), Reconciler.run
    monkeypatch.setattr(
        Reconciler, "run", lambda self, obj, **how: ran.add(obj.key.name) or run(self, obj, **how)
    )
    await sandbox.apply(proxy("t7-1-1", routes=[route(to="absent")]))
    await sandbox.idle(60)
    assert ran == {"t7", "t7-1", "t7-1-1", "edge"}
    written = sorted(write.split(f"{sandbox.namespace}/")[1] for write in sandbox.writes[before:])
    assert written == ["configmaps/edge", "httpproxies/t7-1-1/status"]


@pytest.fixture
async def backend(sandbox):
    """Makes a Service, and answers with its name on its ClusterIP."""
    runners, port = [], free_ports(1)[0]

    async def start(name):
        async def answer(request):
            return web.Response(text=name)

        address = (await sandbox.apply(service(name, port))).spec.cluster_ip
        runners.append(runner := web.ServerRunner(web.Server(answer), shutdown_timeout=0.1))
        await runner.setup()
        await web.TCPSite(runner, address, port).start()
        return {"name": name, "port": port}

    yield start
    for runner in runners:
        await runner.cleanup()


async def test_the_real_traefik_sends_each_request_to_the_right_backend(sandbox, backend, spawn, tmp_path):
    names = ("home", "api", "exact", "canary", "posts", "other", "heavy", "light", "secure", "wild", "odd")
    backends = {name: await backend(name) for name in names}

    def to(name, *conditions):
        return {"conditions": list(conditions), "services": [backends[name]]}

    def header(name, **how):
        return {"header": {"name": name, **how}}

    trick = '`) || Host(`evil.example.com") {{ env "HOME" }} \\ é'
    weighted = [backends["heavy"] | {"weight": 9}, backends["light"] | {"weight": 1}, backends["other"]]
    shop = [
        to("home"),
        to("api", prefix("/api")),
        to("exact", {"exact": "/api"}),
        to("canary", prefix("/api"), header("x-canary", exact="yes")),
        to("canary", header("x-agent", contains="a.b (c)")),
        to("canary", header("x-debug", present=True)),
        to("odd", header("x-odd", exact=trick)),
        to("exact", header("x-tier", exact="gold")),
        to("api", header("x-tier", contains="ol")),
        to("other", header("x-tier", present=True)),
        to("secure", prefix("/login")),
        route(prefix("/gone"), to="absent"),
        to("odd", prefix("/`{{")),
        to("odd", prefix("/caf%C3%A9%20a%2Fb")),
        {"conditions": [prefix("/split")], "services": weighted},
    ]
    certificate, key = certificate_for("secure.example.com", "twin.example.com")
    await sandbox.run(app, webhooks=False)
    for obj in (
        root("shop", include("blog", prefix("/blog/")), include("intruder"), routes=shop),
        proxy("blog", routes=[to("posts", prefix("/posts"))]),
        root("other", fqdn="Other.example.com", routes=[to("other")]),
        root("wild", fqdn="*.example.com", routes=[to("wild", prefix("/wild"))]),
        root("narrow", routes=[to("api", prefix("/api"))]),
        root("secure", secret="tls", routes=[to("secure")]),
        tls_secret("tls", (certificate, key)),
        root("twin", secret="twin", routes=[to("secure")]),
        tls_secret("twin", (certificate, key)),
        root("thief", secret="thief", routes=[to("odd")]),
        tls_secret("thief", certificate_for("thief.example.com", "secure.example.com")),
        root("anyone", secret="wildcard", routes=[to("wild")]),
        tls_secret("wildcard"),
        proxy("intruder", routes=[to("odd", prefix("/login"))]),
        root("bad-service", routes=[route(to="absent")]),
        root("bad-host", fqdn="`{{", routes=[to("odd")]),
        root("bad-certificate", secret="junk", routes=[to("odd")]),
        tls_secret("junk", ("certificate", "key")),
        IngressGateway(metadata={"name": "edge"}, spec={"config": {"log": {"level": "DEBUG"}, "api": {}}}),
    ):
        await sandbox.apply(obj)
    await sandbox.idle()

    ip = (await sandbox.client.get(V1Service, "edge")).spec.cluster_ip
    deployment = await sandbox.client.get("deployments", "edge")
    arguments, variables = await container_of(sandbox.client, deployment, tmp_path, ip)
    traefik = spawn([fetched("traefik", ["traefik 3.*"]) / "traefik", *arguments], variables, tmp_path)

    async with aiohttp.ClientSession() as session:

        async def ask(host, path="/", url=f"http://{ip}:8000", headers=(), **keywords):
            headers = {"Host": f"{host}.example.com", **dict(headers)}
            async with session.get(url + path, headers=headers, allow_redirects=False, **keywords) as answer:
                return await answer.text() if answer.status == 200 else answer.status

        async def loaded():
            return await ask("shop") == "home"

        await until_status(8082, "/ping", 200, host=ip)
        await until(loaded, lambda: traefik.log)
        paths = ("/api/x", "/api", "/blog/posts/1", "/posts", "/blog/", "/`{{x", "/wild")
        assert [await ask("shop", path) for path in paths] == [
            "api",
            "exact",
            "posts",
            "home",
            "home",
            "odd",
            "home",
        ]
        assert [await ask(host) for host in ("OTHER", "evil", "bad-service")] == ["other", 404, 503]
        assert [await ask("shop", path) for path in ("/login", "/gone")] == ["secure", 503]
        tiers = [await ask("shop", headers={"x-tier": tier}) for tier in ("gold", "old", "tin")]
        assert tiers == ["exact", "api", "other"]
        assert [await ask(host, "/wild") for host in ("any", "narrow")] == ["wild", 404]
        assert await ask("shop", "/caf%C3%A9%20a%2Fb") == "odd"

        assert await ask("shop", "/api/x", headers={"x-canary": "yes"}) == "canary"
        assert await ask("shop", "/api/x", headers={"x-canary": "yes!"}) == "api"
        assert await ask("shop", headers={"x-agent": "<a.b (c)>"}) == "canary"
        assert await ask("shop", headers={"x-agent": "aXb c"}) == "home"
        assert await ask("shop", headers={"x-debug": "0"}) == "canary"
        assert await ask("shop", headers={"x-odd": trick}) == "odd"

        shares = collections.Counter([await ask("shop", "/split") for _ in range(100)])
        assert shares == {"heavy": 90, "light": 10}

        tls = {"ssl": ssl.create_default_context(cadata=certificate), "server_hostname": "secure.example.com"}
        assert await ask("secure", url=f"https://{ip}:8443", **tls) == "secure"
        assert await ask("secure") == 301

        for name in ("api", "other", "light"):
            await sandbox.apply(root("narrow", routes=[to(name)]))
            await sandbox.idle()
            await container_of(sandbox.client, deployment, tmp_path, ip)

            async def reloaded(name=name):
                return await ask("narrow") == name

            await until(reloaded, lambda: traefik.log)
        assert await ask("secure", url=f"https://{ip}:8443", **tls) == "secure"
    assert "PRIVATE KEY" not in traefik.log and key.splitlines()[1] not in traefik.log
