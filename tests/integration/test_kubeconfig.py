"""Each form of kubeconfig, given to the real kubectl and to `Client`, on servers that say who called."""

import asyncio
import base64
import contextlib
import json
import os
import ssl
import sys
import tempfile
import time
import traceback

import pytest
import yaml
from aiohttp import web
from kubernetes_asyncio.client import V1ConfigMap
from yarl import URL

from kopfstand import Client, LoginError, Unavailable
from kopfstand.client.route import proxy_for
from kopfstand.controlplane.binaries import program
from kopfstand.controlplane.cluster import connection_of, user_of
from kopfstand.controlplane.plane import kubeconfig_for, serving_certificate
from kopfstand.testing.waiting import until
from tests.support.certificates import certificate_for

SECRET = "hunter2"
CA = certificate_for("ca", ca=True)
MIDDLE = certificate_for("middle", issuer=CA, ca=True)
LEAF = certificate_for("api.test", "127.0.0.1", issuer=MIDDLE)
ALICE = certificate_for("alice", issuer=CA)
FILES = {
    "ca.crt": "# A comment, as in a bundle: é\n" + CA.certificate,
    "middle.crt": MIDDLE.certificate,
    "leaf.crt": LEAF.certificate,
    "serving.pem": LEAF.certificate + MIDDLE.certificate + LEAF.key,
    "alice.crt": ALICE.certificate,
    "alice.key": ALICE.key,
    "token": "from-file\n",
}
PLUGIN = f"""#!{sys.executable}
import json, os, sys, time
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
print("please log in", file=sys.stderr)
with open(os.path.dirname(__file__) + "/runs", "a") as runs:
    run = runs.tell() + runs.write("x")
print(json.dumps({{"apiVersion": info["apiVersion"], "kind": "ExecCredential", "status": eval(sys.argv[1])}}))
"""
AS_ALICE = {"clientCertificateData": ALICE.certificate, "clientKeyData": ALICE.key}


def inline(text):
    return base64.b64encode(text.encode()).decode()


def id_token(lifetime):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + lifetime}).encode())
    return f"e30.{claims.decode().rstrip('=')}.c2ln"


def config(cluster=(), user=None, name="dev", **top):
    """`@dev` and the like stand for the address of that server."""
    cluster = {"server": f"https://@{name}", "certificate-authority": "ca.crt", **dict(cluster)}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": SECRET} if user is None else user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        **top,
    }


def plugin(status, **options):
    head = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}
    return {"exec": {**head, "command": "./plugin", "args": [str(status)], **options}}


class World:
    """Two HTTPS servers, a plain one and a proxy, with the files that the kubeconfigs name."""

    def __init__(self, folder, patch):
        self.folder, self.patch, self.ports, self.proxied, self.refusals = folder, patch, {}, False, []

    def use(self, *files):
        """Point $KUBECONFIG at these.

        Each is a document, None for no file, or a document and how to save it.
        """
        paths = [self.folder / f"config-{number}" for number in range(len(files))]
        for path, file in zip(paths, files, strict=True):
            document, save = file if isinstance(file, tuple) else (file, str.encode)
            if document is not None:
                text = yaml.safe_dump(document) if document else ""
                for name, port in self.ports.items():
                    text = text.replace(f"@{name}", f"127.0.0.1:{port}").replace(f":%{name}", f":{port}")
                path.write_bytes(save(text))
        self.patch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))

    async def answer(self, name, request):
        if request.path.startswith("/moved"):
            raise web.HTTPTemporaryRedirect(request.path_qs.removeprefix("/moved"))
        if request.path.endswith("openid-configuration"):
            return web.json_response({"token_endpoint": str(request.url.with_path("/token"))})
        if request.path == "/token" and (await request.post())["refresh_token"] == "first":
            return web.json_response(
                {"access_token": "a", "id_token": id_token(3600), "refresh_token": "second"}
            )
        if self.refusals:
            code, headers = self.refusals.pop(0)
            return web.Response(status=code, headers=headers)
        peer = request.transport.get_extra_info("peercert")
        who = [
            f"{k.lower()}={v}" for k, v in request.headers.items() if k.startswith(("Authoriz", "Imperson"))
        ]
        seen = {
            "server": name,
            "path": request.path,
            "who": " ".join(sorted(who)),
            "proxied": str(self.proxied),
        }
        self.proxied = False
        return web.json_response(
            {"kind": "ConfigMap", "data": seen | {"certificate": str(peer and peer["subject"])}}
        )

    async def tunnel(self, reader, writer):
        async def pipe(source, sink):
            with contextlib.closing(sink), contextlib.suppress(OSError):
                while data := await source.read(65536):
                    sink.write(data)

        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.proxied = True
        upstream = await asyncio.open_connection("127.0.0.1", self.ports["dev"])
        await asyncio.gather(pipe(reader, upstream[1]), pipe(upstream[0], writer))


@pytest.fixture
async def world(tmp_path, monkeypatch):
    for name, text in (FILES | {"plugin": PLUGIN}).items():
        (tmp_path / name).write_text(text)
    (tmp_path / "plugin").chmod(0o755)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "serving.pem")
    tls.load_verify_locations(cadata=CA.certificate)
    tls.verify_mode = ssl.CERT_OPTIONAL
    world = World(tmp_path, monkeypatch)
    async with contextlib.AsyncExitStack() as stack:
        for name, context in (("dev", tls), ("prod", tls), ("plain", None)):
            runner = web.ServerRunner(web.Server(lambda r, n=name: world.answer(n, r)), shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
            world.ports[name] = runner.addresses[0][1]
        proxy = await asyncio.start_server(world.tunnel, "127.0.0.1", 0)
        stack.callback(proxy.close)
        world.ports["proxy"] = proxy.sockets[0].getsockname()[1]
        yield world


async def by_kubectl():
    arguments = "get", "--raw", "/api/v1/namespaces/default/configmaps/x"
    process = await asyncio.create_subprocess_exec(program("kubectl"), *arguments, stdin=-3, stdout=-1)
    return json.loads((await process.communicate())[0])["data"]


async def by_client():
    async with Client(timeout=10) as client:
        return (await client.get(V1ConfigMap, "x")).data


NO_CA = {"certificate-authority": None}
AS_FILES = {"client-certificate": "alice.crt", "client-key": "alice.key"}
FORMS = {
    "one file": [config()],
    "the first current context wins": [config(), config(name="prod")],
    "an empty current context does not": [config(**{"current-context": ""}), config(name="prod")],
    "the first entry of a name wins whole": [config(), config({"server": "https://@prod"}, {"as": "x"})],
    "an empty and a missing file": [{}, None, config()],
    "a user from another file": [config(users=None), {"users": config(user=AS_FILES)["users"]}],
    "inline data": [
        config(
            NO_CA | {"certificate-authority-data": inline(CA.certificate)},
            {"client-certificate-data": inline(ALICE.certificate), "client-key-data": inline(ALICE.key)},
        )
    ],
    "a path": [config({"server": "https://@dev/clusters/one/"})],
    "a redirect": [config({"server": "https://@dev/moved"})],
    "plain HTTP gets no token": [config({"server": "http://@plain"})],
    "no scheme": [config(NO_CA | {"server": "@plain"})],
    "proxy-url": [config({"proxy-url": "http://@proxy"})],
    "tls-server-name": [config({"server": "https://localhost:%dev", "tls-server-name": "api.test"})],
    "insecure": [config(NO_CA | {"insecure-skip-tls-verify": True})],
    "an intermediate CA": [config({"certificate-authority": "middle.crt"})],
    "the leaf as CA": [config({"certificate-authority": "leaf.crt"})],
    "empty values": [config({"tls-server-name": "", "proxy-url": ""}, {"token": "t", "client-key": ""})],
    "tokenFile": [config(user={"tokenFile": "token"})],
    "tokenFile and token": [config(user={"tokenFile": "token", "token": "stale"})],
    "a password": [config(user={"username": "u", "password": "p"})],
    "impersonation": [
        config(
            user={
                "token": "t",
                "as": "bo",
                "as-uid": "1",
                "as-groups": ["a", "b"],
                "as-user-extra": {"k": ["v"]},
            }
        )
    ],
    "BOM and CRLF": [(config(), lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"))],
    "UTF-16": [(config(), lambda text: text.encode("utf-16"))],
    "JSON with tabs": [(config(), lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode())],
    "exec with env": [config(user=plugin("{'token': os.environ['T']}", env=[{"name": "T", "value": "e"}]))],
    "exec v1beta1": [
        config(user=plugin({"token": "e"}, apiVersion="client.authentication.k8s.io/v1beta1", env=None))
    ],
    "exec with a certificate": [config(user=plugin(AS_ALICE | {"token": "", "expirationTimestamp": None}))],
    "exec with both": [
        config(
            user=plugin(
                AS_ALICE | {"token": "e", "expirationTimestamp": "2099-01-01T00:00:00.123456789+02:00"}
            )
        )
    ],
    "exec with cluster info": [
        config(user=plugin("{'token': info['spec']['cluster']['server']}", provideClusterInfo=True))
    ],
    "exec yields to a token": [config(user=plugin({"token": "e"}) | {"token": "static"})],
    "exec yields to a certificate": [config(user=plugin({"token": "e"}) | AS_FILES)],
    "oidc": [
        config(
            user={
                "auth-provider": {
                    "name": "oidc",
                    "config": {
                        "id-token": id_token(36000),
                        "client-id": "c",
                        "idp-issuer-url": "https://@prod",
                    },
                }
            }
        )
    ],
}


@pytest.mark.parametrize("form", FORMS)
async def test_we_reach_the_same_server_as_the_same_user(world, form):
    world.use(*FORMS[form])
    assert await by_client() == await by_kubectl()


@pytest.mark.parametrize(("no_proxy", "proxied"), [("other.test", "True"), ("*", "False")])
async def test_the_environments_proxy_is_used(world, monkeypatch, no_proxy, proxied):
    # Go goes straight to "localhost", but only when it is spelled so.
    world.use(config({"server": "https://LocalHost:%dev", "tls-server-name": "api.test"}))
    monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{world.ports['proxy']}")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert (ours := await by_client()) == await by_kubectl()
    assert ours["proxied"] == proxied


@pytest.mark.parametrize(
    ("entry", "direct", "proxied"),
    [
        ("10.0.0.0/8", "10.96.0.1", "11.0.0.1"),
        ("a.test", "x.a.test", "xa.test"),
        (".a.test", "x.a.test", "a.test"),
        ("b, a.test:6443", "a.test:6443", "a.test"),
    ],
)
def test_no_proxy_takes_networks_domains_and_ports(monkeypatch, entry, direct, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", entry)
    found = [proxy_for({"server": f"https://{host}"}, URL(f"https://{host}")) for host in (direct, proxied)]
    assert found == [None, "http://127.0.0.1:1"]


REFUSED = {
    "socks5": config({"proxy-url": f"socks5://u:{SECRET}@127.0.0.1:1"}),
    "auth-provider 'gcp'": config(
        user={"auth-provider": {"name": "gcp", "config": {"access-token": SECRET}}}
    ),
    "insecure-skip-tls-verify": config({"insecure-skip-tls-verify": True}),
    "without `as`": config(user={"token": SECRET, "as-groups": ["a"]}),
    "no user 'dev'": config(users=[{"name": "", "user": {"token": SECRET}}]),
    "no context 'x'": config(**{"current-context": "x"}),
    "no current-context": config(**{"current-context": ""}),
    "no client-key": config(user={"client-certificate": "alice.crt"}),
    "line break": config(user={"token": f"{SECRET}\nx"}),
    "malformed": config(users=[SECRET]),
    "not valid YAML, at line": (config(), lambda text: text.replace(SECRET, f"*{SECRET}").encode()),
    "did not print an ExecCredential": config(user=plugin({"tokn": SECRET})),
    "exited with 1": config(user=plugin("1/0")),
    "install it": config(user=plugin({}, command="./absent", installHint="install it")),
}


@pytest.mark.parametrize("cause", REFUSED)
async def test_what_cannot_be_honoured_is_refused_by_name_and_without_secrets(world, cause):
    world.use(REFUSED[cause])
    with pytest.raises(LoginError, match=cause) as caught:
        await by_client()
    assert SECRET not in "".join(traceback.format_exception(caught.value))


async def test_a_plugin_without_expiry_runs_again_only_after_a_401_and_leaves_no_key(
    world, monkeypatch, capfd
):
    monkeypatch.setattr("kopfstand.client.credentials._REREAD", 0.01)
    monkeypatch.setattr("kopfstand.client.credentials._PAUSE", 0)
    (scratch := world.folder / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    world.use(config(user=plugin(f"{AS_ALICE} | {{'token': str(run)}}")))
    async with Client() as client:
        for _ in range(20):
            await asyncio.sleep(0.01)
            assert (await client.get(V1ConfigMap, "x")).data["who"].endswith(" 1")
        world.refusals = [(401, {})]
        assert (await client.get(V1ConfigMap, "x")).data["who"].endswith(" 2")
        assert list(scratch.iterdir()) == []
    assert capfd.readouterr().err.count("please log in") == 2


async def test_no_request_waits_for_a_plugin_while_its_credentials_are_good(world, monkeypatch):
    hangs_later = (
        "{'token': str(run), 'expirationTimestamp': '2099-01-01T00:00:00Z'} if run == 1 else time.sleep(50)"
    )
    world.use(config(user=plugin(hangs_later)))
    monkeypatch.setattr("kopfstand.client.credentials._REREAD", 0.01)
    monkeypatch.setattr("kopfstand.client.credentials._RENEW_AT", 0)
    async with Client() as client:

        async def running_again():
            await client.get(V1ConfigMap, "x")
            return (world.folder / "runs").read_text() == "xx"

        await until(running_again, lambda: "the plugin was not run again")
        assert (await asyncio.wait_for(client.get(V1ConfigMap, "x"), 30)).data["who"].endswith(" 1")


async def test_an_expired_oidc_token_is_renewed_and_saved_for_kubectl(world):
    provider = {"id-token": id_token(-5), "refresh-token": "first", "client-id": "c"}
    provider |= {"idp-issuer-url": "https://@prod", "idp-certificate-authority-data": inline(CA.certificate)}
    world.use(config(user={"auth-provider": {"name": "oidc", "config": provider}}))
    ours = await by_client()
    assert ours == await by_kubectl()
    assert provider["id-token"] not in ours["who"]
    assert "refresh-token: second" in (world.folder / "config-0").read_text()


async def test_a_client_comes_back_ten_times_when_it_is_told_to(world):
    world.use(config())
    world.refusals = [(503, {"Retry-After": "1"}), *[(429, {"Retry-After": "0"})] * 9]
    assert (await by_client())["server"] == "dev"
    for refusals in ([(429, {"Retry-After": "0"})] * 11, [(503, {})]):
        world.refusals = refusals
        with pytest.raises(Unavailable):
            await by_client()
        assert refusals == []


async def test_credentials_do_not_follow_a_redirect_to_another_server(world):
    world.use(config())
    world.refusals = [(307, {"Location": f"https://127.0.0.1:{world.ports['prod']}/"})]
    with pytest.raises(Unavailable, match="redirects to"):
        await by_client()


async def test_a_401_runs_the_plugin_even_just_after_the_files_were_read_again(world, monkeypatch):
    monkeypatch.setattr("kopfstand.client.credentials._REREAD", 0)
    world.use(config(user=plugin("{'token': str(run)}")))
    async with Client() as client:
        await asyncio.sleep(1.1)
        world.refusals = [(401, {})]
        assert (await client.get(V1ConfigMap, "x")).data["who"].endswith(" 2")


async def test_only_the_kubeconfigs_authority_is_trusted_and_not_the_systems_too(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(serving_certificate(cluster)[0]))
    another = base64.b64encode(certificate_for("another")[0].encode()).decode()
    server = {"server": connection_of(cluster)["server"], "certificate-authority-data": another}
    (path := tmp_path / "config").write_text(kubeconfig_for(server, user_of(cluster), "default"))
    with pytest.raises(Unavailable, match="certificate verify failed"):
        async with Client(path) as client:
            await client.list("namespaces")
