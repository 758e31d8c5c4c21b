"""Credentials that someone else issues: a kubeconfig's exec plugin, or its OpenID Connect provider."""

import asyncio
import base64
import contextlib
import datetime
import functools
import json
import math
import os
import subprocess
import sys
import time
from typing import NamedTuple
from urllib.parse import quote_plus

import aiohttp
import yaml

from kopfstand.client.errors import LoginError
from kopfstand.client.kubeconfig import Entry, Login, file_or_data, parse_kubeconfig
from kopfstand.client.route import tls_context
from kopfstand.model.json import Json

_TIMEOUT = 60.0
_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")


class Issued(NamedTuple):
    """A token, a certificate with its key, or both. Times are seconds since the epoch."""

    token: str = ""
    certificate: bytes = b""
    key: bytes = b""
    expires: float = math.inf

    def __repr__(self) -> str:
        return f"Issued(expires={self.expires})"


async def issue(login: Login) -> Issued:
    """New credentials from the user's `exec` or `auth-provider`."""
    if "exec" in login.user.values:
        return await _run_plugin(login.user.values["exec"], login.cluster.values)
    if (name := login.user.values["auth-provider"].get("name")) != "oidc":
        raise LoginError(f"the auth-provider {name!r} is not supported: use its exec plugin")
    return await _oidc_token(login.user)


async def _run_plugin(plugin: Json, cluster: Json) -> Issued:
    """Run a plugin. It shares our stderr, and our terminal if we have one, so that its prompts work."""
    command, version, mode = plugin.get("command"), plugin.get("apiVersion"), plugin.get("interactiveMode")
    if not command or version not in _VERSIONS:
        raise LoginError(f"an exec plugin needs a command, and one of the apiVersions {', '.join(_VERSIONS)}")
    interactive = mode != "Never" and os.isatty(0)
    if mode == "Always" and not interactive:
        raise LoginError(f"the exec plugin {command} has interactiveMode Always, and there is no terminal")
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    variables = {item["name"]: str(item.get("value") or "") for item in plugin.get("env") or ()}
    variables["KUBERNETES_EXEC_INFO"] = json.dumps(
        {"apiVersion": version, "kind": "ExecCredential", "spec": spec}
    )
    try:
        process = await asyncio.create_subprocess_exec(
            command,
            *map(str, plugin.get("args") or ()),
            env=os.environ | variables,
            stdin=sys.__stdin__ if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except OSError as error:
        hint = plugin.get("installHint") or ""
        raise LoginError(f"cannot run the exec plugin {command}: {error.strerror}. {hint}".strip()) from None
    try:
        async with asyncio.timeout(None if interactive else _TIMEOUT):
            output, _ = await process.communicate()
    except TimeoutError:
        raise LoginError(f"the exec plugin {command} gave no answer in {_TIMEOUT:g} s") from None
    finally:
        if process.returncode is None:
            process.kill()
            # This closes its pipe, unless a process that it has started still holds that.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await process.wait()
    if process.returncode:
        raise LoginError(f"the exec plugin {command} exited with {process.returncode}")
    try:
        return _issued_by(output, version)
    except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
        problem = f"did not print an ExecCredential of {version} with a token or a certificate"
        raise LoginError(f"the exec plugin {command} {problem}") from None


def _cluster_info(cluster: Json) -> Json:
    shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
    info = {key: cluster[key] for key in shared if key in cluster}
    if authority := file_or_data(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    extensions = {item.get("name"): item.get("extension") for item in cluster.get("extensions", ())}
    return info | {"config": extensions.get("client.authentication.k8s.io/exec")}


def _issued_by(output: bytes, version: str) -> Issued:
    answer = yaml.safe_load(output.replace(b"\t", b" "))
    status = answer["status"]
    expiry = status.get("expirationTimestamp")
    issued = Issued(
        status.get("token") or "",
        (status.get("clientCertificateData") or "").encode(),
        (status.get("clientKeyData") or "").encode(),
        datetime.datetime.fromisoformat(str(expiry)).timestamp() if expiry else math.inf,
    )
    if answer["apiVersion"] != version or not (issued.token or issued.certificate):
        raise ValueError
    return issued


async def _oidc_token(user: Entry) -> Issued:
    """The stored ID token, renewed first if it is about to expire."""
    config = user.values["auth-provider"].get("config") or {}
    if _expiry_of(config.get("id-token")) < time.time() + 10:
        if not config.get("refresh-token"):
            raise LoginError("its oidc id-token has expired, and it has no refresh-token")
        config = config | await _renew(config)
        _save(user, config)
    return Issued(config["id-token"], expires=_expiry_of(config["id-token"]))


def _expiry_of(token: str | None) -> float:
    return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"]) if token else 0


async def _renew(config: Json) -> Json:
    tls = tls_context(file_or_data(config, "idp-certificate-authority"), b"", b"", insecure=False)
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    client = {"client_id": config["client-id"], "client_secret": config.get("client-secret") or ""}
    basic = base64.b64encode(":".join(map(quote_plus, client.values())).encode()).decode()
    issuer, timeout = config["idp-issuer-url"].rstrip("/"), aiohttp.ClientTimeout(_TIMEOUT)
    try:
        async with aiohttp.ClientSession(raise_for_status=True, trust_env=True, timeout=timeout) as session:
            found = await (await session.get(f"{issuer}/.well-known/openid-configuration", ssl=tls)).json()
            post = functools.partial(session.post, found["token_endpoint"], ssl=tls)
            # Issuers differ in where they want the client's name, and kubectl tries both places too.
            try:
                answer = await post(data=form, headers={"Authorization": f"Basic {basic}"})
            except aiohttp.ClientResponseError:
                answer = await post(data=form | {key: value for key, value in client.items() if value})
            tokens = await answer.json()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise LoginError(f"the oidc issuer {issuer} did not renew the id-token: {error}") from None
    return {
        "id-token": tokens["id_token"],
        "refresh-token": tokens.get("refresh_token") or form["refresh_token"],
    }


def _save(user: Entry, config: Json) -> None:
    """Write renewed tokens back, as kubectl does, since an issuer may take a refresh token only once."""
    assert user.file
    file = user.file.resolve()
    document = parse_kubeconfig(file.read_bytes(), str(file))
    for item in document["users"]:
        if str(item.get("name") or "") == user.name:
            item["user"]["auth-provider"]["config"] = config
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    draft.touch(0o600)
    draft.write_text(yaml.safe_dump(document, sort_keys=False))
    draft.replace(file)
