"""A pod's volumes, each of which is a folder on this machine."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kopfstand.client.errors import ApiError
from kopfstand.controlplane.pods import folder_of_volume
from kopfstand.model.json import Json
from kopfstand.model.kinds import CLAIM, CONFIG_MAP, SECRET, Key
from kopfstand.node.environment import content_of
from kopfstand.node.node import Node
from kopfstand.node.spec import Missing, downward_value, expanded


class Mount(NamedTuple):
    """A file or a folder of this machine, and where a container sees it."""

    source: Path
    target: str
    is_read_only: bool = True


async def mounts_of(
    node: Node, pod: Json, container: Json, folder: Path, variables: Mapping[str, str]
) -> list[Mount]:
    """Prepare what a container mounts. `folder` is the pod's own. Raises `Missing`."""
    volumes, mounts = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}, []
    for mount in container.get("volumeMounts", ()):
        volume = volumes[mount["name"]]
        if "persistentVolumeClaim" in volume or "ephemeral" in volume:
            claim = volume.get("persistentVolumeClaim") or {
                "claimName": f"{pod['metadata']['name']}-{volume['name']}"
            }
            root, is_read_only = await _folder_of_claim(node, pod, claim["claimName"]), claim.get("readOnly")
        else:
            root, is_read_only = folder / "volumes" / volume["name"], "emptyDir" not in volume
            root.mkdir(parents=True, exist_ok=True)
            if is_read_only:
                _write(root, await _files_of(node, pod, volume))
        source = root / (mount.get("subPath") or expanded(mount.get("subPathExpr", ""), variables))
        if not source.resolve().is_relative_to(root.resolve()):
            raise Missing(f"the subPath of {mount['mountPath']} leads out of its volume")
        if not source.exists():
            source.mkdir(parents=True)
        mounts.append(Mount(source, mount["mountPath"], bool(is_read_only or mount.get("readOnly"))))
    return mounts


async def refresh_files(node: Node, pod: Json, folder: Path) -> None:
    """Bring the mounted files from ConfigMaps, Secrets and the pod itself up to date."""
    for volume in pod["spec"].get("volumes", ()):
        if "emptyDir" not in volume and (root := folder / "volumes" / volume["name"]).is_dir():
            # The files stay as they are if their source has gone.
            with contextlib.suppress(Missing, ApiError):
                _write(root, await _files_of(node, pod, volume))


async def _folder_of_claim(node: Node, pod: Json, name: str) -> Path:
    claim = await node.find(CLAIM, Key(pod["metadata"]["namespace"], name))
    if not claim or not claim["spec"].get("volumeName"):
        raise Missing(f"the claim {name} is not bound")
    folder = folder_of_volume(node.folder, claim["spec"]["volumeName"])
    folder.mkdir(parents=True, exist_ok=True)
    return folder


async def _files_of(node: Node, pod: Json, volume: Json) -> dict[str, tuple[bytes, int]]:
    """The content and the mode of each file, by its path in the volume."""
    projected, files = volume.get("projected"), dict[str, tuple[bytes, int]]()
    for source in projected.get("sources", ()) if projected else [volume]:
        [type] = source.keys() - {"name"}
        spec, mode = source[type], (projected or source[type]).get("defaultMode", 0o644)
        if type == "downwardAPI":
            files |= {
                item["path"]: (downward_value(item, pod).encode(), item.get("mode", mode))
                for item in spec.get("items", ())
            }
            continue
        kind = SECRET if type == "secret" else CONFIG_MAP
        name = spec.get("secretName") or spec["name"]
        data = await content_of(node, kind, pod, name, spec.get("optional", False))
        for item in spec.get("items") or [{"key": key, "path": key} for key in data]:
            if item["key"] in data:
                files[item["path"]] = data[item["key"]], item.get("mode", mode)
            elif not spec.get("optional"):
                raise Missing(f"the {kind.name} {name} has no key {item['key']}")
    return files


def _write(root: Path, files: Mapping[str, tuple[bytes, int]]) -> None:
    for path in [*root.rglob("*")]:
        if path.is_file() and str(path.relative_to(root)) not in files:
            path.unlink()
    for name, (content, mode) in files.items():
        path = root / name
        if not path.is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            # A program must never read half of a file.
            draft = root / "..draft"
            draft.write_bytes(content)
            draft.chmod(mode | 0o400)
            draft.replace(path)
