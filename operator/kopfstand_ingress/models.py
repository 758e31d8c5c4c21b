"""The two resources."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from kopfstand import Column, Model, Resource, Rule, Status

API = "ingress.kopfstand.dev/v1alpha1"


class Open(Model):
    # Contour's other fields are kept, so that a proxy can be refused for them instead of losing them.
    model_config = ConfigDict(extra="allow")


class Header(Open):
    """A header, and one way to match it."""

    name: str
    exact: str | None = None
    contains: str | None = None
    present: bool | None = None


class Match(Open):
    prefix: str | None = None
    exact: str | None = None
    header: Header | None = None


class Backend(Open):
    """A Service in the proxy's namespace."""

    name: str
    port: int
    weight: int | None = Field(default=None, ge=0, le=1_000_000)
    """Its share of the route's requests. Without any weights the shares are equal."""


class Route(Open):
    conditions: list[Match] = []
    services: list[Backend] = []


class Include(Open):
    """Another proxy, whose routes apply under these conditions."""

    name: str
    namespace: str | None = None
    conditions: list[Match] = []


class Tls(Open):
    secret_name: Annotated[str | None, Column("TLS Secret")] = None


class VirtualHost(Open):
    """Makes the proxy a root, served by the gateways of its namespace."""

    fqdn: Annotated[str | None, Column("FQDN")] = None
    tls: Tls | None = None


class ProxySpec(Open):
    virtualhost: VirtualHost | None = None
    includes: list[Include] = []
    routes: list[Route] = []


class Address(Model):
    ip: str | None = None
    hostname: str | None = None


class LoadBalancer(Model):
    ingress: list[Address]


class ProxyStatus(Status):
    current_status: Annotated[Literal["valid", "invalid", "orphaned"] | None, Column("Status")] = None
    description: Annotated[str | None, Column("Description")] = None
    load_balancer: LoadBalancer | None = None


class HTTPProxy(Resource[ProxySpec, ProxyStatus], api=API):
    """Routes HTTP requests to Services, by a subset of Contour's fields."""


class GatewaySpec(Model):
    replicas: int = Field(default=1, ge=0, le=2**31 - 1)
    image: str = Field(default="traefik:v3.7", min_length=1)
    service_type: Literal["LoadBalancer", "NodePort", "ClusterIP"] = "LoadBalancer"
    config: dict[str, Any] = {}
    """Traefik's static configuration."""


class GatewayStatus(Status):
    replicas: Annotated[int | None, Column("Replicas")] = None
    selector: str | None = None
    hosts: Annotated[int | None, Column("Hosts")] = None
    load_balancer: LoadBalancer | None = None


@Rule("self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')", "the name must suit a Service")
class IngressGateway(Resource[GatewaySpec, GatewayStatus], api=API, scale=True):
    """A Traefik that serves the root proxies of its namespace."""
