"""The handlers."""

import asyncio

from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1Secret, V1Service

from kopfstand import Admission, Context, Stalled
from kopfstand_ingress import traefik, workload
from kopfstand_ingress.indexes import app as app
from kopfstand_ingress.models import GatewayStatus, HTTPProxy, IngressGateway, LoadBalancer, ProxyStatus
from kopfstand_ingress.rules import host_of, key_of, own_faults, own_host_faults, secret_of, service_faults
from kopfstand_ingress.surroundings import Surroundings
from kopfstand_ingress.tree import Tree

# A ConfigMap holds 1 MiB.
MAX_ROUTES_BYTES = 1_000_000


@app.validate(HTTPProxy)
async def validate(proxy: HTTPProxy, admission: Admission[HTTPProxy]) -> None:
    for fault in own_faults(proxy):
        admission.deny(fault.field, f"{fault.message} ({fault.reason})")


@app.reconcile(HTTPProxy, reads=[HTTPProxy, V1Service, V1Secret])
async def judge(proxy: HTTPProxy, ctx: Context) -> ProxyStatus:
    key, around = key_of(proxy), Surroundings(ctx)
    roots = await around.read_above(proxy)
    # Only a root answers for the size of its tree. The others need not look further than they include.
    await around.read_below(proxy, whole=bool(proxy.spec.virtualhost))
    trees = [Tree(root, around.proxies) for root in roots]
    trees = [tree for tree in trees if key in tree.faults]  # Those that reach this proxy.
    if not trees and not proxy.spec.virtualhost:
        fix = "No root reaches this proxy: include it from one, or give it a virtualhost."
        raise Stalled("Orphaned", fix, ProxyStatus(current_status="orphaned", description=fix))

    await around.read_services(proxy)
    faults = [
        *own_faults(proxy),
        *(await around.host_faults(proxy) if host_of(proxy) else ()),
        *service_faults(proxy, around.services),
        *(fault for tree in trees for fault in tree.faults[key]),
    ]
    if faults:
        fix = "; ".join(dict.fromkeys(f"{fault.field}: {fault.message}" for fault in faults))[:2000]
        raise Stalled(faults[0].reason, fix, ProxyStatus(current_status="invalid", description=fix))
    return ProxyStatus(current_status="valid", description="Valid HTTPProxy")


@app.report(HTTPProxy, manager="kopfstand-ingress-address", reads=[IngressGateway], on_status=True)
async def publish_address(proxy: HTTPProxy, ctx: Context) -> ProxyStatus | None:
    if not host_of(proxy) or not proxy.status or proxy.status.current_status != "valid":
        return None
    balancers = [gateway.status.load_balancer for gateway in await ctx.list(IngressGateway) if gateway.status]
    addresses = [address for balancer in balancers if balancer for address in balancer.ingress]
    return ProxyStatus(load_balancer=LoadBalancer(ingress=addresses)) if addresses else None


@app.reconcile(
    IngressGateway, owns=[V1ConfigMap, V1Deployment, V1Service], reads=[HTTPProxy, V1Service, V1Secret]
)
async def run_gateway(gateway: IngressGateway, ctx: Context) -> GatewayStatus:
    proxies = await ctx.list(HTTPProxy, status=False)
    around = Surroundings(ctx, *proxies)
    hosts = [host for root in proxies if host_of(root) and (host := await _served(root, around))]
    routes = await asyncio.to_thread(traefik.routes_file, hosts, around.services)
    names = sorted({host.secret for host in hosts} - {""})
    size = len(routes)
    is_too_large = size > MAX_ROUTES_BYTES
    if is_too_large:
        last = await ctx.get(V1ConfigMap, gateway.metadata.name)
        routes, names = workload.routes_in(last)
    await ctx.apply(workload.config_map_for(routes, names))

    arguments, overridden = traefik.arguments(gateway.spec.config)
    if overridden:
        ctx.set_condition(
            "ConfigAccepted", False, "Overridden", f"The gateway sets {', '.join(overridden)} itself."
        )
    secrets = {name: await around.secret(name) for name in names}
    certificates = {name: ((s and s.data) or {}).get("tls.crt", "") for name, s in secrets.items()}
    deployment = await ctx.apply(workload.deployment_for(gateway, arguments, certificates))
    service = await ctx.apply(workload.service_for(gateway))

    status = GatewayStatus(
        replicas=(deployment.status and deployment.status.replicas) or 0,
        selector=f"{workload.LABEL}={gateway.metadata.name}",
        hosts=None if is_too_large else len(hosts),
        load_balancer=workload.load_balancer_of(service),
    )
    if is_too_large:
        why = f"The routes take {size} bytes, over a ConfigMap's {MAX_ROUTES_BYTES}"
        largest = ", ".join(host.name for host in sorted(hosts, key=lambda host: -len(host.branches))[:3])
        fix = f"the last that fitted stay until some roots shrink or move elsewhere. The largest: {largest}"
        raise Stalled("RoutesTooLarge", f"{why}: {fix}.", status)
    # One available pod serves every route, so this does not wait for a whole rollout.
    if not workload.is_available(deployment):
        ctx.not_ready("DeploymentUnavailable", "No Traefik pod is available yet.")
    return status


async def _served(root: HTTPProxy, around: Surroundings) -> traefik.Host | None:
    """A sound host, with the routes of each proxy in its tree that lacks nothing but perhaps a Service."""
    await asyncio.sleep(0)  # Cached reads never wait, and there can be thousands of roots.
    if any(own_host_faults(root)) or await around.host_faults(root):
        return None
    await around.read_below(root, whole=True)
    tree, valid = Tree(root, around.proxies), set()
    for key, proxy in {key_of(branch.proxy): branch.proxy for branch in tree.branches}.items():
        await around.read_services(proxy)
        if not (tree.faults[key] or any(own_faults(proxy))):
            valid.add(key)
    branches = [branch for branch in tree.branches if key_of(branch.proxy) in valid]
    return traefik.Host(host_of(root), secret_of(root), branches) if branches else None
