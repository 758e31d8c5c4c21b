"""A control plane for each other cluster that the operator asks for."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from kopfstand.client.client import Client, api_of
from kopfstand.controlplane.cluster import Cluster, connection_of, user_of
from kopfstand.controlplane.plane import kubeconfig_for
from kopfstand.model.json import Json
from kopfstand.testing.install import install_crds
from kopfstand.testing.staging import Step, make_namespaces

_MOST_CLUSTERS = 4


class OtherClusters:
    """Gives `ctx.cluster` a throwaway cluster for each Secret's name, so that no real one is ever dialled."""

    def __init__(
        self,
        home: Client,
        steps: Sequence[Step],
        crds: Sequence[Json],
        add: Callable[[str], Awaitable[tuple[Cluster, Client]]],
    ) -> None:
        """`add` starts one. It gets the `crds`, and the namespaces of the steps."""
        self._steps, self._crds, self._add = steps, crds, add
        self.admins = {"": api_of(home)}
        # Once the undisturbed runs are over, a new name can only come from a generated edit.
        self.may_add: Callable[[], bool] = lambda: True
        self._kubeconfigs: dict[str, bytes] = {}
        self._turn = asyncio.Lock()

    async def kubeconfig(self, name: str) -> bytes:
        """The kubeconfig that stands in for the one in a Secret."""
        async with self._turn:
            if name not in self._kubeconfigs and self.may_add() and len(self._kubeconfigs) < _MOST_CLUSTERS:
                cluster, client = await self._add(name)
                await install_crds(client, self._crds)
                await make_namespaces(client, self._steps)
                self.admins[name] = api_of(client)
                self._kubeconfigs[name] = kubeconfig_for(
                    connection_of(cluster), user_of(cluster), "default"
                ).encode()
        return self._kubeconfigs.get(name, b"")
