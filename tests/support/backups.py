"""Backing a namespace up and restoring it, in the ways of Velero and of `kubectl get -o yaml`."""

import contextlib

from kopfstand import NotFound, to_dict

DELETE_DATA = {"metadata": {"annotations": {"kopfstand.dev/delete-data": "true"}}}


def annotated(name, value):
    return {"metadata": {"annotations": {f"kopfstand.dev/{name}": value}}}


async def erase(box, obj, **options):
    """Delete an owner together with its data, and wait until it is gone."""
    await box.client.delete(await box.client.patch(obj, DELETE_DATA))
    await box.gone(obj, **options)


async def back_up(box, *kinds):
    """The objects of these kinds, in the order in which they are to be restored."""
    return [to_dict(obj) for kind in kinds for obj in await box.client.list(kind, box.namespace)]


async def wipe(box, backup):
    """Remove the objects as the loss of a cluster does: with no cleanup, and no operator looking."""
    for obj in reversed(backup):
        with contextlib.suppress(NotFound):
            await box.client.delete(obj)
            await box.client.patch(obj, {"metadata": {"finalizers": None}})


async def restore(box, backup, with_status=False, by_velero=True):
    """Create the objects in the sandbox's namespace.

    Velero drops references, and writes a status afterwards.
    """
    for obj in backup:
        kept = "name", "labels", "annotations", "finalizers", *(() if by_velero else ["ownerReferences"])
        metadata = {name: obj["metadata"][name] for name in kept if name in obj["metadata"]}
        if by_velero:
            metadata["labels"] = metadata.get("labels", {}) | {"velero.io/restore-name": "r"}
        body = {name: value for name, value in obj.items() if name != "status"} | {"metadata": metadata}
        made = await box.client.create(body, manager="restorer")
        if with_status and "kopfstand" in obj.get("status", ()):
            patch = [{"op": "add", "path": "/status", "value": obj["status"]}]
            await box.client.patch(made, patch, subresource="status", manager="restorer")


async def copies_in(box):
    return await box.client.list("configmaps", box.namespace, labels="kopfstand.dev/record-of")
