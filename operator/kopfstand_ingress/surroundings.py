"""The objects that one pass needs. Each read is tracked, so what a pass reads is what wakes it."""

from kubernetes_asyncio.client import V1Secret, V1Service

from kopfstand import Context, NotReady, Stalled
from kopfstand_ingress.certificates import Certificate, certificate_in
from kopfstand_ingress.indexes import by_certificate_name, by_host, by_include
from kopfstand_ingress.models import HTTPProxy
from kopfstand_ingress.rules import (
    Fault,
    Key,
    duplicate_faults,
    followed,
    host_of,
    key_of,
    secret_advice,
    secret_of,
)
from kopfstand_ingress.tree import MAX_DEPTH


class Surroundings:
    """Statuses are left out of the reads, so one proxy's verdict wakes no other."""

    def __init__(self, ctx: Context, *known: HTTPProxy) -> None:
        self._ctx = ctx
        self.proxies: dict[Key, HTTPProxy | None] = {key_of(proxy): proxy for proxy in known}
        self.services: dict[Key, V1Service | None] = {}
        self._secrets: dict[str, V1Secret | None] = {}
        self._rivals: dict[Certificate, list[tuple[HTTPProxy, Certificate]]] = {}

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
        """What other objects make wrong with a root's host."""
        same_host = await self._ctx.list(HTTPProxy, index=by_host, key=host_of(root), status=False)
        faults = list(duplicate_faults(root, same_host))
        if root.spec.virtualhost and root.spec.virtualhost.tls:
            advice = secret_advice(root, await self.secret(secret_of(root))) or await self._rival_advice(root)
            if advice:
                faults.append(Fault("SecretNotValid", "spec.virtualhost.tls.secretName", advice))
        return faults

    async def secret(self, name: str) -> V1Secret | None:
        """A Secret of the pass's own namespace."""
        if name and "/" not in name and name not in self._secrets:
            self._secrets[name] = await self._ctx.get(V1Secret, name)
        return self._secrets.get(name)

    async def _rival_advice(self, root: HTTPProxy) -> str | None:
        """What to mend if the root's certificate could be served for another root's host."""
        ours = certificate_in(await self.secret(secret_of(root)))
        assert ours
        for other, theirs in await self._rivals_of(ours):
            # Where each could take the other's host, the older root keeps being served.
            if not (theirs.competes_with(ours, host_of(root)) and _age(root) < _age(other)):
                return (
                    f"the certificate also covers {host_of(other)}, for which {other.metadata.name} has "
                    "another: use one that does not, or the same Secret for both"
                )
        return None

    async def _rivals_of(self, ours: Certificate) -> list[tuple[HTTPProxy, Certificate]]:
        """Each root whose host could get this certificate, with the sound one that it should get."""
        if ours not in self._rivals:
            self._rivals[ours] = [
                (other, theirs)
                for name in sorted(ours.names)
                for other in await self._ctx.list(
                    HTTPProxy, index=by_certificate_name, key=name, status=False
                )
                if (theirs := certificate_in(await self.secret(secret_of(other))))
                and theirs.covers(host_of(other))
                and ours.competes_with(theirs, host_of(other))
            ]
        return self._rivals[ours]

    async def _proxy(self, key: Key) -> HTTPProxy | None:
        if key not in self.proxies:
            try:
                self.proxies[key] = await self._ctx.get(HTTPProxy, key[1], key[0], status=False)
            except (Stalled, NotReady):
                # In a namespace that we do not serve, or unreadable: the includer's fault, and nobody else's.
                self.proxies[key] = None
        return self.proxies[key]


def _age(proxy: HTTPProxy) -> tuple[str, str]:
    return str(proxy.metadata.creation_timestamp), proxy.metadata.name
