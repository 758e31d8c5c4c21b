"""A container's variables, and the data that they and its volumes take from ConfigMaps and Secrets."""

import base64
import os

from kopfstand.model.json import Json
from kopfstand.model.kinds import CONFIG_MAP, SECRET, SERVICE, Key, Kind
from kopfstand.node.endpoints import has_address
from kopfstand.node.node import Node
from kopfstand.node.spec import Missing, downward_value, expanded


async def content_of(node: Node, kind: Kind, pod: Json, name: str, is_optional: bool) -> dict[str, bytes]:
    """The data of a ConfigMap or a Secret beside a pod. Raises `Missing` unless it exists or is optional."""
    if not (obj := await node.find(kind, Key(pod["metadata"]["namespace"], name))):
        if is_optional:
            return {}
        raise Missing(f"the {kind.name} {name} does not exist")
    encoded = obj.get("data" if kind == SECRET else "binaryData") or {}
    texts = {} if kind == SECRET else obj.get("data") or {}
    return {key: text.encode() for key, text in texts.items()} | {
        key: base64.b64decode(text) for key, text in encoded.items()
    }


async def environment_of(node: Node, pod: Json, container: Json) -> dict[str, str]:
    """The variables that a kubelet would give a container. Raises `Missing`."""
    variables = _of_services(node, pod) | {"HOSTNAME": hostname_of(pod), "HOME": "/tmp"}
    for source in container.get("envFrom", ()):
        kind = SECRET if "secretRef" in source else CONFIG_MAP
        reference = source.get("secretRef") or source["configMapRef"]
        data = await content_of(node, kind, pod, reference["name"], reference.get("optional", False))
        variables |= {source.get("prefix", "") + key: os.fsdecode(value) for key, value in data.items()}
    for variable in container.get("env", ()):
        name, source = variable["name"], variable.get("valueFrom")
        if not source:
            variables[name] = expanded(variable.get("value", ""), variables)
        elif reference := source.get("secretKeyRef") or source.get("configMapKeyRef"):
            kind = SECRET if "secretKeyRef" in source else CONFIG_MAP
            is_optional = reference.get("optional", False)
            data = await content_of(node, kind, pod, reference["name"], is_optional)
            if reference["key"] in data:
                variables[name] = os.fsdecode(data[reference["key"]])
            elif not is_optional:
                raise Missing(f"the {kind.name} {reference['name']} has no key {reference['key']}")
        else:
            variables[name] = downward_value(source, pod, container["name"])
    return variables


def hostname_of(pod: Json) -> str:
    """What a pod's processes call their machine."""
    return str(pod["spec"].get("hostname") or pod["metadata"]["name"][:63].rstrip("-."))


def _of_services(node: Node, pod: Json) -> dict[str, str]:
    if not pod["spec"].get("enableServiceLinks", True):
        return {}
    variables: dict[str, str] = {}
    for service in node.all(SERVICE):
        metadata, spec = service["metadata"], service["spec"]
        if (
            metadata["namespace"] == pod["metadata"]["namespace"]
            and spec.get("selector")
            and has_address(service)
        ):
            prefix = f"{metadata['name'].upper().replace('-', '_')}_SERVICE"
            variables |= {
                f"{prefix}_HOST": spec["clusterIP"],
                f"{prefix}_PORT": str(spec["ports"][0]["port"]),
            }
    return variables
