"""Who we are to the server, kept current.

kubernetes_asyncio reads the credentials. It never runs an exec plugin twice, so refreshing is ours.
"""

import asyncio
import datetime
import logging
import math
import os
import ssl
import time
from pathlib import Path

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import incluster_config

from kopfstand.client.errors import LoginError

log = logging.getLogger("kopfstand.client")

_REREAD = 60.0
_PLUGIN_TIMEOUT = 60.0
# After a failed or useless refresh, so that a burst of 401s runs the plugin once.
_PAUSE = 1.0


class Credentials:
    """From the named kubeconfig, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""

    def __init__(self, kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None) -> None:
        named = os.fspath(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
        self._in_cluster = not named and not context and "KUBERNETES_SERVICE_HOST" in os.environ
        self._kubeconfig = named or "~/.kube/config"
        self._context = context
        self._lock = asyncio.Lock()
        self._due = 0.0
        self._loaded = -math.inf
        self._certificates: list[bytes] | None = None
        self.server = ""
        self.namespace = "default"
        self.authorization = ""
        self.tls: ssl.SSLContext
        self.server_name: str | None = None
        self.proxy: str | None = None

    @property
    def stale(self) -> bool:
        return time.monotonic() >= self._due

    async def refresh(self, *, refused: bool = False) -> None:
        """Load again if that is due, or if the server has `refused` what we have."""
        async with self._lock:
            if not self.stale and not (refused and time.monotonic() - self._loaded >= _PAUSE):
                return
            try:
                lifetime = await self._load()
            except LoginError as error:
                if not self.server:
                    raise
                log.warning("Keeping the credentials that we have: %s", error)
                lifetime = 5 * _PAUSE
            self._loaded = time.monotonic()
            self._due = self._loaded + lifetime

    async def _load(self) -> float:
        source = "the pod's service account" if self._in_cluster else f"the kubeconfig {self._kubeconfig}"
        paths = self._kubeconfig.split(os.pathsep)
        if not self._in_cluster and not any(Path(path).expanduser().is_file() for path in paths):
            raise LoginError(
                f"no kubeconfig at {self._kubeconfig}, and not in a cluster: "
                "set KUBECONFIG, or run under `kopfstand cluster -- COMMAND`"
            )
        loaded = Configuration()
        try:
            async with asyncio.timeout(_PLUGIN_TIMEOUT):
                lifetime = self._read_pod(loaded) if self._in_cluster else await self._read_kubeconfig(loaded)
            if self.server and loaded.host != self.server:
                raise LoginError(f"it now names another server, {loaded.host}")
            self._adopt(loaded)
        # The loader lets anything escape from a malformed file.
        except Exception as error:
            # A YAML error quotes the offending line, which may hold a token.
            cause = getattr(error, "problem", None) or " ".join(str(error).split()) or type(error).__name__
            raise LoginError(f"cannot log in with {source}: {cause}") from None
        return lifetime

    def _read_pod(self, loaded: Configuration) -> float:
        config.load_incluster_config(loaded, try_refresh_token=False)
        self.namespace = (
            Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
        )
        return _REREAD

    async def _read_kubeconfig(self, loaded: Configuration) -> float:
        loader = await config.load_kube_config(self._kubeconfig, self._context, loaded)
        # Pinned, so that `kubectl config use-context` cannot move a running operator.
        context = loader.current_context or {}
        self._context = context["name"]
        self.namespace = context["context"].get("namespace") or "default"
        expiry: datetime.datetime | None = getattr(loader, "exec_plugin_expiry", None)
        return max(_PAUSE, 0.8 * (expiry.timestamp() - time.time())) if expiry else _REREAD

    def _adopt(self, loaded: Configuration) -> None:
        files = (loaded.ssl_ca_cert, loaded.cert_file, loaded.key_file)
        certificates = [Path(file).read_bytes() for file in files if file]
        # Connections are pooled by context, so a new one is made only for new certificates.
        if certificates != self._certificates:
            tls = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
            # Python 3.13 would refuse cluster CAs that kubectl accepts.
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if loaded.cert_file:
                tls.load_cert_chain(loaded.cert_file, loaded.key_file)
            if not loaded.verify_ssl:
                tls.check_hostname = False
                tls.verify_mode = ssl.CERT_NONE
            self.tls, self._certificates = tls, certificates
        self.server = loaded.host or ""
        self.authorization = loaded.api_key.get("BearerToken", "").strip()
        self.server_name = loaded.tls_server_name
        self.proxy = loaded.proxy
