"""Traefik's configuration: the routes as a file, the rest as arguments. Pure."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from kubernetes_asyncio.client import V1Service

from kopfstand_ingress.rules import Key, address_of
from kopfstand_ingress.tree import Branch

ROUTES_FOLDER, TLS_FOLDER = "/etc/gateway/routes", "/etc/gateway/tls"
# Below the routes, where Traefik reads it and does not watch it.
CERTIFICATES_FOLDER = f"{ROUTES_FOLDER}/certificates"
PORTS = {"web": 8000, "websecure": 8443, "traefik": 8082}

# Traefik matches a path with its escapes decoded, but for those of URLs' reserved characters.
_DECODED = re.compile("(%(?!2[13-9abcf]|3[abdf]|40|5[bd])[0-9a-f]{2})+", re.IGNORECASE)
_DEFAULTS = {"global.checknewversion": "false", "global.sendanonymoususage": "false"}
_OURS = {
    **{f"entrypoints.{name}.address": f"[$(POD_IP)]:{port}" for name, port in PORTS.items()},
    "providers.file.directory": ROUTES_FOLDER,
    "ping.entrypoint": "traefik",
}


class Host(NamedTuple):
    name: str
    secret: str
    branches: list[Branch]


def routes_file(hosts: Sequence[Host], services: Mapping[Key, V1Service | None]) -> str:
    """The dynamic configuration, but for the certificates."""
    routers: dict[str, Any] = {}
    pools: dict[tuple[tuple[str, int], ...], str] = {}
    for host in hosts:
        ranked = sorted(host.branches, key=lambda branch: branch.precedence)
        host_rule = _host_rule(host.name, hosts)
        for rank, branch in enumerate(ranked, 1):
            name = f"{host.name.replace('.', '_').replace('*', '')}-{rank}"
            pool = pools.setdefault(_servers(branch, services), f"pool-{len(pools)}")
            router = {
                "rule": _rule(host_rule, branch),
                "priority": rank,
                "service": pool,
                "entryPoints": ["web"],
            }
            if host.secret:
                routers[f"{name}-redirect"] = router | {"middlewares": ["https"]}
                router |= {"entryPoints": ["websecure"], "tls": {}}
            routers[name] = router

    http: dict[str, Any] = {
        "middlewares": {"https": {"redirectScheme": {"scheme": "https", "permanent": True}}}
    }
    if routers:
        http["routers"] = routers
        http["services"] = {name: {"loadBalancer": _balancer(servers)} for servers, name in pools.items()}
    return json.dumps({"http": http}, separators=(",", ":"))


def certificates_file(secrets: Iterable[str]) -> str:
    """The dynamic configuration that lists the certificates of these Secrets."""
    certificates = [
        {"certFile": f"{TLS_FOLDER}/{secret}/tls.crt", "keyFile": f"{TLS_FOLDER}/{secret}/tls.key"}
        for secret in secrets
    ]
    return json.dumps({"tls": {"certificates": certificates}} if certificates else {}, separators=(",", ":"))


def _servers(branch: Branch, services: Mapping[Key, V1Service | None]) -> tuple[tuple[str, int], ...]:
    """The backends that exist. Traefik answers 503 for a route that is left with none."""
    backends, namespace = branch.route.services, branch.proxy.metadata.namespace
    # As in Contour, a backend without a weight gets nothing if another has one.
    return tuple(
        (f"http://{address}", backend.weight or 1)
        for backend in [backend for backend in backends if backend.weight] or backends
        if (address := address_of(backend, services[namespace, backend.name]))
    )


def _balancer(servers: Sequence[tuple[str, int]]) -> dict[str, Any]:
    # Traefik refuses a file with an empty element, so an empty pool states one of its defaults.
    listed = [{"url": url, "weight": weight} for url, weight in servers]
    return {"servers": listed} if listed else {"passHostHeader": True}


def _host_rule(name: str, hosts: Sequence[Host]) -> str:
    if "*" not in name:
        return _call("Host", name)
    # The host is chosen before the route, so a wildcard never answers for a host that has its own root.
    own = [h.name for h in hosts if h.name != name and h.name.partition(".")[2] == name[2:]]
    wildcard = _call("HostRegexp", f"(?i)^[^.]+{re.escape(name[1:])}$")
    return " && !".join([wildcard, *(_call("Host", other) for other in own)])


def _rule(host_rule: str, branch: Branch) -> str:
    path = _DECODED.sub(lambda codes: unquote(codes[0]), branch.path)
    terms = [host_rule, _call("Path" if branch.exact else "PathPrefix", path)]
    for header in branch.headers:
        if header.exact:
            terms.append(_call("Header", header.name, header.exact))
        else:
            terms.append(_call("HeaderRegexp", header.name, re.escape(header.contains or "") or ".*"))
    return " && ".join(terms)


def _call(matcher: str, *texts: str) -> str:
    """A rule is Go, in a file that is a Go template. With each sign escaped, text is neither."""
    escaped = (re.sub(rb"[^-\w./]", lambda sign: b"\\x%02x" % sign[0][0], text.encode()) for text in texts)
    return matcher + "(" + ", ".join(f'"{text.decode()}"' for text in escaped) + ")"


def arguments(config: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The arguments, and the options of `config` that give way to ours.

    Traefik takes a file or arguments but not both, and only an argument can hold the pod's address.
    """
    given = dict(_flattened(config, ""))
    overridden = [name for name in given if name.lower() in (*_OURS, "configfile")]
    # The kubelet would expand $(NAME).
    theirs = [
        f"--{name}={value}".replace("$", "$$") for name, value in given.items() if name not in overridden
    ]
    defaults, ours = ([f"--{name}={value}" for name, value in part.items()] for part in (_DEFAULTS, _OURS))
    return [*defaults, *theirs, *ours], overridden


def _flattened(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        if name and not value:
            yield name, "true"
        for key, item in sorted(value.items()):
            yield from _flattened(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        for at, item in enumerate(value):
            yield from _flattened(item, f"{name}[{at}]")
    elif value not in (None, []):
        items = value if isinstance(value, list) else [value]
        yield name, ",".join(item if isinstance(item, str) else json.dumps(item) for item in items)
