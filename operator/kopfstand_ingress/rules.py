"""What can be wrong with one proxy. Pure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kubernetes_asyncio.client import V1Secret, V1Service

from kopfstand_ingress.certificates import certificate_in
from kopfstand_ingress.models import Backend, Header, HTTPProxy, Include, Match, Open

# Namespace and name.
Key = tuple[str, str]

_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_HOST = re.compile(rf"(\*\.)?{_LABEL}(\.{_LABEL})*")
_HEADER = re.compile(r"[-\w!#$%&'*+.^`|~]+", re.ASCII)


class Fault(NamedTuple):
    reason: str
    field: str
    message: str


def key_of(proxy: HTTPProxy) -> Key:
    return proxy.metadata.namespace, proxy.metadata.name


def host_of(proxy: HTTPProxy) -> str:
    return (proxy.spec.virtualhost.fqdn or "").lower() if proxy.spec.virtualhost else ""


def secret_of(proxy: HTTPProxy) -> str:
    host = proxy.spec.virtualhost
    return (host.tls.secret_name or "") if host and host.tls else ""


def own_faults(proxy: HTTPProxy) -> Iterator[Fault]:
    """All that can be told from the proxy alone."""
    yield from own_host_faults(proxy)
    if not proxy.spec.routes and not proxy.spec.includes:
        yield Fault("NothingDefined", "spec", "add a route or an include")
    for at, route in enumerate(proxy.spec.routes):
        field = f"spec.routes[{at}]"
        yield from _unsupported(route, field)
        yield from _match_faults(route.conditions, f"{field}.conditions")
        if not route.services:
            yield Fault("NoServicesPresent", f"{field}.services", "name a Service")
        for number, backend in enumerate(route.services):
            if not 1 <= backend.port <= 65535:
                yield Fault("ServicePortInvalid", f"{field}.services[{number}].port", "use 1 to 65535")
    for _, _, faults in _judged_includes(proxy):
        yield from faults


def own_host_faults(proxy: HTTPProxy) -> Iterator[Fault]:
    host, field = proxy.spec.virtualhost, "spec.virtualhost"
    if host and not host.fqdn:
        yield Fault("FQDNNotSpecified", f"{field}.fqdn", "name the host")
    elif host and (len(host_of(proxy)) > 253 or not _HOST.fullmatch(host_of(proxy))):
        yield Fault("FQDNNotValid", f"{field}.fqdn", "use a DNS name, like shop.example.com or *.example.com")
    yield from _unsupported(proxy.spec, "spec", skip=("routes", "includes"))


def duplicate_faults(root: HTTPProxy, same_host: Sequence[HTTPProxy]) -> Iterator[Fault]:
    """The fault of a root whose host another root has too."""
    if rivals := ", ".join(other.metadata.name for other in same_host if key_of(other) != key_of(root)):
        yield Fault("DuplicateVhost", "spec.virtualhost.fqdn", f"{rivals} also has this host: keep one root")


def secret_advice(root: HTTPProxy, secret: V1Secret | None) -> str | None:
    """What to mend about the Secret of a root with `tls`, if anything."""
    name, data = secret_of(root), (secret and secret.data) or {}
    if not name:
        return "name a Secret with this host's certificate, as TLS always ends at the gateway"
    if "/" in name:
        return f"copy the Secret into this namespace, and name it as {name.rpartition('/')[2]!r}"
    if not secret:
        return f"create the Secret {name!r} in this namespace"
    if not data.get("tls.crt") or not data.get("tls.key"):
        return f"give the Secret {name!r} a tls.crt and a tls.key"
    if not (certificate := certificate_in(secret)):
        return f"give the Secret {name!r} a PEM certificate, and the unencrypted key that belongs to it"
    if not certificate.covers(host_of(root)):
        return f"give the Secret {name!r} a certificate that names {host_of(root)}"
    return None


def service_faults(proxy: HTTPProxy, services: Mapping[Key, V1Service | None]) -> Iterator[Fault]:
    for at, route in enumerate(proxy.spec.routes):
        for number, backend in enumerate(route.services):
            service = services.get((proxy.metadata.namespace, backend.name))
            if not address_of(backend, service):
                fix = f"give the Service {backend.name!r} the TCP port {backend.port}"
                if not service or service.spec.type == "ExternalName":
                    fix = f"create the Service {backend.name!r}, of any type but ExternalName"
                elif service.spec.cluster_ip == "None":
                    fix += ", with a number as its targetPort"
                yield Fault("ServiceUnresolvedReference", f"spec.routes[{at}].services[{number}]", fix)


def address_of(backend: Backend, service: V1Service | None) -> str | None:
    """The host and port at which Traefik reaches a backend, or None if its Service offers none."""
    if not service or not (ip := service.spec.cluster_ip):
        return None
    port = next((p for p in service.spec.ports or () if (p.port, p.protocol) == (backend.port, "TCP")), None)
    if not port:
        return None
    if ip == "None":
        # Its name resolves to the pods themselves, so nothing translates the port.
        name = f"{backend.name}.{service.metadata.namespace}.svc"
        return f"{name}:{port.target_port}" if isinstance(port.target_port, int) else None
    return f"[{ip}]:{port.port}" if ":" in ip else f"{ip}:{port.port}"


def followed(proxy: HTTPProxy) -> list[tuple[str, Key, list[Match]]]:
    """The field, target and conditions of each include that is sound in itself."""
    return [
        (field, (include.namespace or proxy.metadata.namespace, include.name), include.conditions)
        for field, include, faults in _judged_includes(proxy)
        if not faults
    ]


def _judged_includes(proxy: HTTPProxy) -> Iterator[tuple[str, Include, list[Fault]]]:
    first: dict[object, str] = {}
    for at, include in enumerate(proxy.spec.includes):
        field, matches = f"spec.includes[{at}]", include.conditions
        faults = [*_unsupported(include, field), *_match_faults(matches, f"{field}.conditions")]
        if any(match.exact for match in matches):
            faults.append(
                Fault("PathMatchConditionsNotValid", f"{field}.conditions", "use prefix, not exact")
            )
        prefix = "".join(match.prefix or "" for match in matches) or "/"
        headers = frozenset((h.name.lower(), h.exact, h.contains) for m in matches if (h := m.header))
        if not faults and (prefix != "/" or headers) and first.setdefault((prefix, headers), field) != field:
            message = f"{first[prefix, headers]} has the same conditions: change one"
            faults.append(Fault("DuplicateMatchConditions", f"{field}.conditions", message))
        yield field, include, faults


def repeats_exact(headers: Sequence[Header]) -> bool:
    """Whether one header has two exact conditions."""
    exact = [header.name.lower() for header in headers if header.exact]
    return len(set(exact)) < len(exact)


def _match_faults(matches: Sequence[Match], field: str) -> Iterator[Fault]:
    paths = [path for match in matches for path in (match.prefix, match.exact) if path]
    if len(paths) > 1:
        yield Fault("PathMatchConditionsNotValid", field, "keep one prefix or exact condition")
    elif paths and not paths[0].startswith("/"):
        yield Fault("PathMatchConditionsNotValid", field, "start the path with /")
    headers = [match.header for match in matches if match.header]
    if repeats_exact(headers):
        yield Fault("HeaderMatchConditionsNotValid", field, "keep one exact condition for each header")
    for header in headers:
        ways = sum(map(bool, (header.exact, header.contains, header.present)))
        if ways != 1 or not _HEADER.fullmatch(header.name) or header.name.lower() == "host":
            fix = "give each header a valid name other than Host, and one of exact, contains and present"
            yield Fault("HeaderMatchConditionsNotValid", field, fix)


def _unsupported(value: object, field: str, skip: Sequence[str] = ()) -> Iterator[Fault]:
    if isinstance(value, list):
        for at, item in enumerate(value):
            yield from _unsupported(item, f"{field}[{at}]")
    elif isinstance(value, Open):
        for name in value.model_extra or ():
            yield Fault("UnsupportedField", f"{field}.{name}", "is not supported: remove it")
        for name, item in vars(value).items():
            if name not in skip:
                yield from _unsupported(item, f"{field}.{name}")
