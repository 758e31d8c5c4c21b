"""The storage driver: a volume for each claim, whatever its class.

Kubernetes' own controller binds the two.
"""

import contextlib

from kopfstand.client.deleting import delete
from kopfstand.client.errors import ApiError
from kopfstand.controlplane.pods import folder_of_volume
from kopfstand.controlplane.processes import remove_folder
from kopfstand.model.json import Json
from kopfstand.model.kinds import CLAIM, STORAGE_CLASS, VOLUME, Key, key_of
from kopfstand.model.quantity import quantity_of
from kopfstand.node.node import MANAGER, Node, wait_for
from kopfstand.telemetry.events import reference_to

_PROVISIONER = "kopfstand.dev/node"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
DEFAULT_CLASS: Json = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": _PROVISIONER,
    "allowVolumeExpansion": True,
}


class Claims:
    """Makes, grows and deletes volumes. A size is only a number here, and limits nothing."""

    def __init__(self, node: Node) -> None:
        self._node, self._api, self._changed = node, node.api, node.changes_of(CLAIM, VOLUME)

    async def follow(self) -> None:
        """Run until cancelled. What a request has failed to do is done a second later."""
        while True:
            await wait_for(self._changed, 1)
            self._changed.clear()
            for kind, tend in ((CLAIM, self._tend_claim), (VOLUME, self._tend_volume)):
                for obj in self._node.all(kind):
                    with contextlib.suppress(ApiError):
                        await tend(obj)

    async def _tend_claim(self, claim: Json) -> None:
        spec, status = claim["spec"], claim.get("status", {})
        size = {"storage": spec["resources"]["requests"]["storage"]}
        if status.get("phase") == "Bound":
            if (quantity_of(size["storage"]) or 0) > (quantity_of(status["capacity"]["storage"]) or 0):
                await self._api.write(
                    "merge", VOLUME, Key("", spec["volumeName"]), {"spec": {"capacity": size}}
                )
                await self._api.write(
                    "merge", CLAIM, key_of(claim), {"status": {"capacity": size}}, subresource="status"
                )
        elif spec.get("dataSourceRef") or spec.get("volumeMode") == "Block":
            message = "This node has no snapshots, clones or block devices, so the claim stays Pending."
            self._node.warn(CLAIM, claim, "ProvisioningFailed", message)
        # A claim with an empty class, or with the name of a volume, waits for one that someone makes by hand.
        elif spec.get("storageClassName") and not spec.get("volumeName"):
            await self._provision(claim, size)

    async def _provision(self, claim: Json, size: Json) -> None:
        spec, key = claim["spec"], Key("", f"pvc-{claim['metadata']['uid']}")
        if key in self._node.stores[VOLUME].objects:
            return
        storage_class = await self._node.find(STORAGE_CLASS, Key("", spec["storageClassName"])) or {}
        folder = folder_of_volume(self._node.folder, key.name)
        folder.mkdir(parents=True, exist_ok=True)
        volume = VOLUME.stub(key)
        volume["metadata"]["annotations"] = {_PROVISIONED_BY: _PROVISIONER}
        volume["spec"] = {
            "capacity": size,
            "accessModes": spec["accessModes"],
            "storageClassName": spec["storageClassName"],
            "persistentVolumeReclaimPolicy": storage_class.get("reclaimPolicy", "Delete"),
            "claimRef": reference_to(CLAIM, key_of(claim), claim["metadata"]["uid"]),
            "hostPath": {"path": str(folder)},
        }
        await self._api.write("create", VOLUME, key, volume, manager=MANAGER)

    async def _tend_volume(self, volume: Json) -> None:
        metadata = volume["metadata"]
        is_ours = metadata.get("annotations", {}).get(_PROVISIONED_BY) == _PROVISIONER
        is_spent = (
            volume["status"].get("phase") == "Released"
            and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        )
        if is_ours and is_spent and "deletionTimestamp" not in metadata:
            await delete(
                self._api,
                VOLUME,
                key_of(volume),
                uid=metadata["uid"],
                version=int(metadata["resourceVersion"]),
            )
            remove_folder(folder_of_volume(self._node.folder, metadata["name"]))
