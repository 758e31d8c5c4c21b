"""A kubeconfig from a Secret is a tenant's input."""

import json

import pytest
import yaml

from kopfstand import LoginError
from kopfstand.client.tenant import TenantCredentials
from kopfstand.controlplane.plane import kubeconfig_for


def text(user=None, **cluster):
    where = {"server": "https://spoke.invalid", **cluster}
    return kubeconfig_for(where, {"token": "private"} if user is None else user, "default")


async def loaded(content):
    await (credentials := TenantCredentials()).load(
        content if isinstance(content, bytes) else content.encode()
    )
    return credentials


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (text({"exec": {"command": "private"}}), "run a command"),
        (text({"token": "t", "exec": {"command": "private"}}), "run a command"),
        (text({"auth-provider": {"name": "private"}}), "use a plugin"),
        *(
            (text({name: "private"}), "read a file")
            for name in ("tokenFile", "client-key", "client-certificate")
        ),
        (text(**{"certificate-authority": "private"}), "read a file"),
        (text({"token": "private\n\rX: y"}), "line break"),
        (text({"token": ["private"]}), "malformed"),
        (text(**{"certificate-authority-data": "cHJpdmF0ZQ=="}), "malformed"),
        (text(server="ftp://private"), "not an http"),
        (text(**{"proxy-url": "private://x"}), "proxy"),
        (text() + " " * 200_000, "the limit is"),
        ("a: &private [1]\nb: *private", "aliases"),
        ("[" * 50_000, "nested"),
        ("private: [", "not valid YAML"),
        (b"\xff\x00private", "not valid YAML"),
        ("private", "not a kubeconfig"),
        ("current-context: private", "current-context"),
        ("clusters: private", "malformed"),
    ],
    ids=lambda value: str(value)[-20:],
)
async def test_it_is_refused_without_being_quoted(content, words):
    with pytest.raises(LoginError, match=words) as refusal:
        await loaded(content)
    assert "private" not in str(refusal.value)


async def test_it_gets_nothing_of_the_operators_own(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("HTTPS_PROXY", "http://operator:password@127.0.0.1:1")
    credentials = await loaded(text({}))
    await credentials.refresh(refused=True)
    assert (credentials.headers, credentials.proxy, credentials.stale) == ([], None, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_it_is_read_as_people_save_it(encoding):
    as_yaml = yaml.safe_dump(json.loads(text())).replace("\n", "\r\n")
    assert (await loaded(as_yaml.encode(encoding))).headers == [("Authorization", "Bearer private")]
