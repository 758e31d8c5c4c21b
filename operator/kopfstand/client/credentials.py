"""Who we are to the server, kept current.

Files are read again each minute. A plugin runs again only near the expiry of what it issued, or after a
401. Both happen in the background, so that no request waits while its credentials are still good.
"""

import asyncio
import base64
import logging
import math
import os
import ssl
import time
from pathlib import Path
from urllib.parse import quote

from kopfstand.client.errors import LoginError
from kopfstand.client.kubeconfig import Login, file_or_data, kubeconfig_paths, pod_login, read_login
from kopfstand.client.plugins import Issued, issue
from kopfstand.client.route import proxy_for, server_of, tls_context
from kopfstand.model.json import Json

log = logging.getLogger("kopfstand.client")

_REREAD = 60.0
# The share of their lifetime after which a plugin's credentials are renewed.
_RENEW_AT = 0.8
# The least time between two refreshes that 401s force, so that a burst of them runs the plugin once.
_PAUSE = 1.0


class Credentials:
    """From the named kubeconfig, else $KUBECONFIG, else ~/.kube/config, else the pod's service account."""

    _proxy_for, _tls_context = staticmethod(proxy_for), staticmethod(tls_context)

    def __init__(self, kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None) -> None:
        self._named = os.fspath(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
        self._context = context
        self._in_pod = False
        self._loading: asyncio.Task[None] | None = None
        # These times are on the wall clock, which unlike the monotonic one runs on while a laptop sleeps.
        self._forced = self._reread = self._reissue = -math.inf
        self._issued = Issued()
        self._issuer: object = None
        self._tls_inputs: object = None
        self.server = ""
        self.namespace = "default"
        # Authorization and impersonation. A name can repeat.
        self.headers: list[tuple[str, str]] = []
        self.tls: ssl.SSLContext
        self.server_name: str | None = None
        self.proxy: str | None = None

    @property
    def stale(self) -> bool:
        """Whether `refresh` has something to do."""
        return time.time() >= self._reread

    async def refresh(self, *, refused: bool = False) -> None:
        """Load again if that is due, or if the server has `refused` what we have.

        It waits for the result only if we have no credentials that could still work.
        """
        if refused and self._loading:
            # A load that is under way may be one that only reads the files again.
            before = self.headers, self.tls
            await asyncio.shield(self._loading)
            if before != (self.headers, self.tls):
                return
        if not self._loading or self._loading.done():
            if refused and abs(time.time() - self._forced) >= _PAUSE:
                self._forced, self._reread, self._reissue = time.time(), -math.inf, -math.inf
            if not self.stale:
                return
            self._loading = asyncio.create_task(self._load_or_keep())
        if refused or not self.server or time.time() >= self._issued.expires:
            # Shielded, since other requests wait for the same result.
            await asyncio.shield(self._loading)

    async def close(self) -> None:
        """End a plugin that is still running."""
        if self._loading and not self._loading.done():
            self._loading.cancel()
            await asyncio.wait([self._loading])

    async def _load_or_keep(self) -> None:
        try:
            await self._load()
            pause = min(_REREAD, max(_PAUSE, self._reissue - time.time())) if self._issuer else _REREAD
        except LoginError as error:
            if not self.server:
                raise
            log.warning("Keeping the credentials that we have: %s", error)
            pause = 5 * _PAUSE
        self._reread = time.time() + pause

    async def _load(self) -> None:
        try:
            await self._adopt(self._read())
            return
        except (LoginError, OSError) as error:
            cause = str(error)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            # The text of such an error can quote a value, which may be a secret.
            cause = f"one of its entries is malformed ({type(error).__name__})"
        source = f"the kubeconfig {self._named or '~/.kube/config'}"
        if self._in_pod:
            source = "the pod's service account"
        raise LoginError(f"cannot log in with {source}: {cause}")

    def _read(self) -> Login:
        files = [] if self._in_pod else kubeconfig_paths(self._named)
        if login := read_login(files, self._context):
            # Pinned, so that `kubectl config use-context` cannot move a running operator.
            self._context = login.context
            return login
        if not self._named and "KUBERNETES_SERVICE_HOST" in os.environ:
            self._in_pod = True
            return pod_login()
        if files:
            raise LoginError("it has no current-context")
        raise LoginError(
            f"no kubeconfig at {self._named or '~/.kube/config'}, and not in a cluster: "
            "set KUBECONFIG, or run under `kopfstand cluster -- COMMAND`"
        )

    async def _adopt(self, login: Login) -> None:
        cluster, url = login.cluster.values, server_of(login.cluster.values)
        server, proxy = str(url).rstrip("/"), self._proxy_for(cluster, url)
        if self.server and server != self.server:
            raise LoginError(f"it now names another server, {server}")
        # As in kubectl, no credentials are sent over plain HTTP.
        user = login.user.values if url.scheme == "https" else {}
        authorization = _static_authorization(user)
        certificate, key = file_or_data(user, "client-certificate"), file_or_data(user, "client-key")
        if not authorization and ("auth-provider" in user or ("exec" in user and not certificate)):
            issued = await self._issue(login)
            authorization = issued.token and f"Bearer {issued.token}"
            certificate, key = issued.certificate or certificate, issued.key or key
        else:
            self._issued, self._issuer = Issued(), None
        headers = [("Authorization", authorization)] if authorization else []
        headers += _impersonation(login.user.values)
        if not all(value.isprintable() for _, value in headers):
            raise LoginError("its token, or a name to impersonate, holds a line break or a control character")
        insecure = cluster.get("insecure-skip-tls-verify") is True
        inputs = file_or_data(cluster, "certificate-authority"), certificate, key, insecure
        # Connections are pooled by context, so a new one is made only for new certificates.
        if inputs != self._tls_inputs:
            self.tls, self._tls_inputs = self._tls_context(*inputs), inputs
        self.server, self.proxy, self.headers, self.namespace = server, proxy, headers, login.namespace
        self.server_name = cluster.get("tls-server-name") if url.scheme == "https" else None

    async def _issue(self, login: Login) -> Issued:
        if login.user != self._issuer or time.time() >= self._reissue:
            self._issued, self._issuer = await issue(login), login.user
            self._reissue = time.time() + _RENEW_AT * (self._issued.expires - time.time())
        return self._issued


def _static_authorization(user: Json) -> str:
    """The header for a token or a password that the kubeconfig itself gives."""
    token = user.get("token", "")
    if "tokenFile" in user and (not token or Path(user["tokenFile"]).exists()):
        token = Path(user["tokenFile"]).read_text().strip() or token
        if not token:
            raise LoginError(f"{user['tokenFile']} is empty")
    if "username" not in user and "password" not in user:
        return f"Bearer {token.strip()}" if token else ""
    if token:
        raise LoginError("its user has both a token and a password")
    pair = f"{user.get('username', '')}:{user.get('password', '')}"
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


def _impersonation(user: Json) -> list[tuple[str, str]]:
    headers = [("Impersonate-Uid", user["as-uid"])] if "as-uid" in user else []
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for name, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(name, safe='')}", value) for value in values]
    if headers and "as" not in user:
        raise LoginError("its user has as-uid, as-groups or as-user-extra without `as`")
    return [("Impersonate-User", user["as"]), *headers] if "as" in user else []
