"""The objects that one pass needs. Each read is tracked, so what a pass reads is what wakes it."""

from kubernetes_asyncio.client import V1Secret, V1Service

from kopfstand import Context, NotReady, Stalled
from kopfstand_ingress.indexes import by_host, by_include
from kopfstand_ingress.models import HTTPProxy
from kopfstand_ingress.rules import Fault, Key, followed, host_faults, host_of, key_of, secret_of
from kopfstand_ingress.tree import MAX_DEPTH


class Surroundings:
    """Statuses are left out of the reads, so one proxy's verdict wakes no other."""

    def __init__(self, ctx: Context, *known: HTTPProxy) -> None:
        self._ctx = ctx
        self.proxies: dict[Key, HTTPProxy | None] = {key_of(proxy): proxy for proxy in known}
        self.services: dict[Key, V1Service | None] = {}

    async def read_above(self, proxy: HTTPProxy) -> list[HTTPProxy]:
        """Read whatever includes `proxy`, up to the roots, and return those that have a host."""
        level, seen = [proxy], {key_of(proxy): proxy}
        for _ in range(MAX_DEPTH):
            found = {
                key_of(parent): parent
                for child in level
                if not child.spec.virtualhost
                for parent in await self._ctx.list(
                    HTTPProxy,
                    all_namespaces=True,
                    index=by_include,
                    key="/".join(key_of(child)),
                    status=False,
                )
                if key_of(parent) not in seen
            }
            level, seen = list(found.values()), seen | found
        self.proxies |= seen
        return [other for other in seen.values() if host_of(other)]

    async def read_below(self, proxy: HTTPProxy, whole: bool) -> None:
        """Read what `proxy` includes: directly, or its `whole` tree."""
        level, seen = [proxy], {key_of(proxy)}
        for _ in range(MAX_DEPTH + 1 if whole else 1):
            targets = {target for parent in level for _, target, _ in followed(parent)} - seen
            seen |= targets
            level = [
                child for key in targets if (child := await self._proxy(key)) and not child.spec.virtualhost
            ]

    async def read_services(self, proxy: HTTPProxy) -> None:
        for name in {backend.name for route in proxy.spec.routes for backend in route.services}:
            if (key := (proxy.metadata.namespace, name)) not in self.services:
                self.services[key] = await self._ctx.get(V1Service, name, key[0], status=False)

    async def host_faults(self, root: HTTPProxy) -> list[Fault]:
        same_host = await self._ctx.list(HTTPProxy, index=by_host, key=host_of(root), status=False)
        secret = await self._ctx.get(V1Secret, secret_of(root)) if secret_of(root) else None
        return list(host_faults(root, same_host, secret))

    async def _proxy(self, key: Key) -> HTTPProxy | None:
        if key not in self.proxies:
            try:
                self.proxies[key] = await self._ctx.get(HTTPProxy, key[1], key[0], status=False)
            except (Stalled, NotReady):
                # In a namespace that we do not serve, or unreadable: the includer's fault, and nobody else's.
                self.proxies[key] = None
        return self.proxies[key]
