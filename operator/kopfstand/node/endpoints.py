"""Which pods a Service reaches, and the names that pods can look up. Pure.

The API server refuses loopback addresses in an EndpointSlice, so this goes by the pods themselves.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kopfstand.model.json import Json
from kopfstand.model.kinds import key_of
from kopfstand.node.spec import containers_of, port_of


class Backend(NamedTuple):
    """A pod that has an address."""

    pod: Json
    address: str
    hostname: str
    is_ready: bool


def has_address(service: Json) -> bool:
    """Whether a Service has an address of its own, and is not headless."""
    return service["spec"].get("clusterIP") not in (None, "", "None")


def backends_of(service: Json, pods: Iterable[Backend]) -> list[Backend]:
    """The pods to which a Service leads."""
    spec = service["spec"]
    return [
        each
        for each in (pods if spec.get("selector") else ())
        if each.pod["metadata"]["namespace"] == service["metadata"]["namespace"]
        and spec["selector"].items() <= each.pod["metadata"].get("labels", {}).items()
        and (
            spec.get("publishNotReadyAddresses")
            or (each.is_ready and "deletionTimestamp" not in each.pod["metadata"])
        )
    ]


def routes_of(service: Json, pods: Iterable[Backend]) -> dict[int, list[tuple[str, int]]]:
    """For each TCP port of a Service that leads anywhere, the addresses and ports behind it."""
    if not has_address(service):
        return {}
    backends, routes = backends_of(service, pods), defaultdict(list)
    for port in (each for each in service["spec"]["ports"] if each["protocol"] == "TCP"):
        for each in backends:
            if target := port_of(port["targetPort"], containers_of(each.pod)):
                routes[port["port"]].append((each.address, target))
    return routes


def hosts_for(own: Backend, services: Iterable[Json], pods: Sequence[Backend]) -> str:
    """The /etc/hosts that gives a pod what the cluster's DNS would."""
    namespace, subdomain = own.pod["metadata"]["namespace"], own.pod["spec"].get("subdomain")

    def line(address: str, name: str, where: str) -> str:
        names = [f"{name}.{where}{domain}" for domain in (".svc.cluster.local", ".svc", "")]
        if where == namespace:
            names.append(name)
        return " ".join([address, *names])

    itself = line(own.address, f"{own.hostname}.{subdomain}", namespace) if subdomain else own.address
    lines = ["127.0.0.1 localhost", f"{itself} {own.hostname}"]
    lines += [
        " ".join([each["ip"], *each.get("hostnames", ())]) for each in own.pod["spec"].get("hostAliases", ())
    ]
    for service in services:
        where, name = key_of(service)
        if has_address(service):
            lines.append(line(service["spec"]["clusterIP"], name, where))
        for each in backends_of(service, pods):
            if not has_address(service):
                lines.append(line(each.address, name, where))
            if each.pod["spec"].get("subdomain") == name:
                lines.append(line(each.address, f"{each.hostname}.{name}", where))
    return "\n".join(lines) + "\n"
