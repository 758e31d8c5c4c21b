"""Which kinds get their status applied, and whether their CRDs can hold it."""

import asyncio
import time
from collections.abc import Collection

import kopf

from kopfstand.client.api import Api
from kopfstand.client.discovery import kind_for
from kopfstand.client.openapi import Schema, read_schema
from kopfstand.host.kopf_internals import tracked_resources
from kopfstand.model.codec.builtin import is_custom
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import Kind

# For each thing that we add to a status: a path that its schema must allow, and the line that allows it.
_NEEDED = {
    ("kopf", "progress", "any"): "kopf: {type: object, x-kubernetes-preserve-unknown-fields: true}",
    ("observedGeneration",): "observedGeneration: {type: integer}",
    ("conditions", "*", "observedGeneration"): (
        "conditions: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}"
    ),
}
_PUBLISHING = 10.0


async def own_kinds(api: Api, registry: kopf.OperatorRegistry, chosen: Collection[str]) -> dict[Kind, Schema]:
    """The custom kinds whose changes kopf tracks, or those of them that are `chosen`, with their schemas.

    Raises `UsageError` with the lines that a CRD lacks.
    """
    served = await api.discovery.refresh()
    found = {}
    for resource in tracked_resources(registry, served):
        kind = kind_for(resource)
        if is_custom(kind) and (not chosen or kind.resource in chosen):
            found[kind] = await _checked_schema(api, kind, "status" in resource.subresources)
    missing = set(chosen) - {kind.resource for kind in found}
    if missing or not found:
        names = ", ".join(sorted(missing)) or "a custom kind"
        raise UsageError(
            f"kopf_status needs {names} with a kopf handler, and the cluster has none: install its CRD"
        )
    return found


async def _checked_schema(api: Api, kind: Kind, has_subresource: bool) -> Schema:
    deadline = time.monotonic() + _PUBLISHING
    # The server publishes a schema a moment after the kind.
    while not (schema := await read_schema(api, kind)):
        if time.monotonic() > deadline:
            raise UsageError(
                f"kopf_status needs the schema of {kind.resource}, which the server does not publish"
            )
        await asyncio.sleep(0.2)
    fixes = [] if has_subresource else ["to its version, `subresources: {status: {}}`"]
    if schema.lacks(("status",)):
        fixes.append(
            "to its properties, `status: {type: object, x-kubernetes-preserve-unknown-fields: true}`"
        )
    else:
        fixes += [
            f"to the properties of its status, `{line}`"
            for path, line in _NEEDED.items()
            if schema.lacks(("status", *path))
        ]
    if fixes:
        raise UsageError(f"kopf_status needs more of the CRD {kind.resource}. Add {'; and '.join(fixes)}")
    return schema
