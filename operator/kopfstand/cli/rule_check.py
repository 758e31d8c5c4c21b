"""Asking a throwaway API server whether it would take the rules of generated CRDs."""

import asyncio
import hashlib
from collections.abc import Sequence

import click

from kopfstand.client.client import Client
from kopfstand.client.errors import Invalid
from kopfstand.controlplane.binaries import ControlPlaneError, cache_folder
from kopfstand.controlplane.plane import ControlPlane
from kopfstand.manifests.crd.cost import cost_refusal, may_cost_too_much
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, serialised


def require_affordable(crds: Sequence[Json]) -> None:
    """Raise `UsageError` if the server finds a rule too costly. A CRD that it has taken is remembered."""
    marks = {
        cache_folder() / "affordable" / hashlib.sha256(serialised(crd)).hexdigest(): crd
        for crd in crds
        if may_cost_too_much(crd)
    }
    unknown = {mark: crd for mark, crd in marks.items() if not mark.exists()}
    if not unknown:
        return
    try:
        with ControlPlane() as plane:
            asyncio.run(_try(plane, list(unknown.values())))
        for mark in unknown:
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
    except (ControlPlaneError, OSError) as error:
        click.echo(f"Warning: the cost of the CEL rules may not have been checked: {error}", err=True)


async def _try(plane: ControlPlane, crds: Sequence[Json]) -> None:
    async with Client(plane.kubeconfig) as client:
        for crd in crds:
            try:
                await client.create(crd, dry_run=True)
            except Invalid as error:
                raise UsageError(cost_refusal(crd, error.details) or str(error)) from None
