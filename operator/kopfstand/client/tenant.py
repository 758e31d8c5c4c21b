"""Credentials from a kubeconfig that a tenant has put into a Secret.

It may only say, in its own text, where a server is and who we are there. It runs no command and reads no
file. It gets nothing of the operator's own: not its token, and not the proxy in its environment. No error
message quotes it.
"""

import functools
import math
from pathlib import Path

import yaml
from yarl import URL

from kopfstand.client.credentials import Credentials
from kopfstand.client.errors import LoginError
from kopfstand.client.kubeconfig import PATH_KEYS, Login, login_in, parse_kubeconfig
from kopfstand.client.route import proxy_for, tls_context
from kopfstand.model.json import Json

MAX_KUBECONFIG = 128 << 10
# Each level costs the parser time for all that follows, and a kubeconfig has five.
_DEEPEST = 20
_REFUSED = {
    "exec": "run a command",
    "auth-provider": "use a plugin",
    **dict.fromkeys(PATH_KEYS, "read a file"),
}


def _own_proxy(cluster: Json, server: URL) -> str | None:
    try:
        return proxy_for(cluster, server) if cluster.get("proxy-url") else None
    except LoginError:
        raise LoginError("its proxy-url is not an http or https URL") from None


class TenantCredentials(Credentials):
    """They never change. A new kubeconfig gets new ones."""

    # The system's authorities take about a megabyte each time that they are loaded.
    _proxy_for, _tls_context = staticmethod(_own_proxy), staticmethod(functools.lru_cache(16)(tls_context))

    async def load(self, kubeconfig: bytes) -> None:
        """Take in the kubeconfig. Raises `LoginError`, with words that are safe in a status."""
        try:
            await self._adopt(_login_of(kubeconfig))
        except (ValueError, LookupError, TypeError, AttributeError, OSError) as error:
            raise LoginError(f"one of its entries is malformed ({type(error).__name__})") from None
        self._reread = math.inf

    async def refresh(self, *, refused: bool = False) -> None:
        """There is nothing to read again."""


def _login_of(kubeconfig: bytes) -> Login:
    if len(kubeconfig) > MAX_KUBECONFIG:
        raise LoginError(f"it has {len(kubeconfig)} bytes, and the limit is {MAX_KUBECONFIG}")
    _require_simple(kubeconfig)
    document = parse_kubeconfig(kubeconfig, "it")
    try:
        login = login_in([(Path(), document)], None)
    except LoginError:
        login = None
    if not login:
        raise LoginError("its current-context does not lead to a server and a user")
    for name, effect in _REFUSED.items():
        if name in login.cluster.values or name in login.user.values:
            raise LoginError(f"its `{name}` would {effect}: put a token or certificates into its own text")
    return login


def _require_simple(kubeconfig: bytes) -> None:
    depth = 0
    try:
        for event in yaml.parse(kubeconfig.replace(b"\t", b" "), yaml.SafeLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if isinstance(event, yaml.AliasEvent) or depth > _DEEPEST:
                raise LoginError("it has YAML aliases, or is nested too deeply")
    except yaml.YAMLError:
        raise LoginError("it is not valid YAML") from None
