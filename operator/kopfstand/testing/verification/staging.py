"""Putting in place what all runs share: CRDs, namespaces, and a control plane for each other cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from kopfstand.client.client import Client, api_of
from kopfstand.client.target import target_of
from kopfstand.controlplane.cluster import Cluster, connection_of, user_of
from kopfstand.controlplane.plane import kubeconfig_for
from kopfstand.model.json import Json
from kopfstand.model.kinds import CRD, NAMESPACE, Key
from kopfstand.testing.install import MANAGER, install_crds
from kopfstand.testing.verification.plan import Step

_MOST_CLUSTERS = 4


def crds_among(objects: Sequence[Any]) -> list[Json]:
    """The CRDs in a list of objects, and of lists of objects."""
    return [
        obj
        for step in objects
        for obj in _as_list(step)
        if isinstance(obj, dict) and obj.get("kind") == CRD.name
    ]


async def staged(client: Client, steps: Sequence[Any]) -> list[Step]:
    """The steps without their CRDs, which are installed. Their namespaces exist afterwards."""
    crds = crds_among(steps)
    await install_crds(client, crds)
    targets: list[Step] = [
        [
            await target_of(api_of(client), obj, "stated")
            for obj in _as_list(step)
            if not any(obj is crd for crd in crds)
        ]
        for step in steps
    ]
    await _make_namespaces(client, targets)
    return targets


async def apply_all(client: Client, objects: list[Json]) -> None:
    """Apply an author's objects, with their CRDs and namespaces first."""
    for target in (await staged(client, [objects]))[0]:
        await api_of(client).write("apply", target.kind, target.key, target.body, manager=MANAGER, force=True)


async def _make_namespaces(client: Client, steps: Sequence[Step]) -> None:
    for name in {each.key.namespace for step in steps for each in step} - {""}:
        await client.apply(NAMESPACE.stub(Key("", name)), manager=MANAGER)


def _as_list(step: Any) -> list[Any]:
    return list(step) if isinstance(step, list | tuple) else [step]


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
                await _make_namespaces(client, self._steps)
                self.admins[name] = api_of(client)
                self._kubeconfigs[name] = kubeconfig_for(
                    connection_of(cluster), user_of(cluster), "default"
                ).encode()
        return self._kubeconfigs.get(name, b"")
