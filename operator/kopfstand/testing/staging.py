"""Putting in place an author's objects, with the CRDs and the namespaces that they need."""

import itertools
from collections.abc import Sequence
from typing import Any

from kopfstand.client.client import Client, api_of
from kopfstand.client.target import Target, target_of
from kopfstand.model.json import Json
from kopfstand.model.kinds import CRD, NAMESPACE, Key
from kopfstand.testing.install import MANAGER, install_crds

# Objects that are applied together.
Step = Sequence[Target[Any]]
# What `kubectl get -o yaml` prints of one cluster, and no other would take.
OF_THE_SERVER = "uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"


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
    for target in itertools.chain(*targets):
        for name in OF_THE_SERVER:
            target.body.get("metadata", {}).pop(name, None)
    await make_namespaces(client, targets)
    return targets


async def apply_all(client: Client, objects: list[Json]) -> None:
    """Apply an author's objects, with their CRDs and namespaces first."""
    for target in (await staged(client, [objects]))[0]:
        await api_of(client).write("apply", target.kind, target.key, target.body, manager=MANAGER, force=True)


async def make_namespaces(client: Client, steps: Sequence[Step]) -> None:
    """Create each namespace that has an object of the steps."""
    for name in {each.key.namespace for step in steps for each in step} - {""}:
        await client.apply(NAMESPACE.stub(Key("", name)), manager=MANAGER)


def _as_list(step: Any) -> list[Any]:
    return list(step) if isinstance(step, list | tuple) else [step]
