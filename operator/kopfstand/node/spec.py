"""What a pod's spec asks of the node, and which of that the node cannot do. Pure."""

import json
import math
import re
from collections.abc import Iterable, Mapping

from kopfstand.model.json import Json
from kopfstand.model.quantity import quantity_of
from kopfstand.model.shape import value_at

_VOLUMES = (
    "emptyDir",
    "configMap",
    "secret",
    "downwardAPI",
    "projected",
    "persistentVolumeClaim",
    "ephemeral",
)
_LACKING_IN_PODS = ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace", "activeDeadlineSeconds")
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


class Missing(Exception):
    """A container needs an object or a key that does not exist yet. The text says which."""


def folder_for(image: str, images: Mapping[str, str]) -> str | None:
    """The folder of an image's programs, or None for a stand-in. A name without a tag matches every tag."""
    tagged = image.partition("@")[0]
    # A colon before the last slash belongs to a registry's port.
    names = image, tagged, re.sub(":[^:/]*$", "", tagged)
    return next((images[name] for name in names if name in images), None)


def containers_of(pod: Json) -> list[Json]:
    """A pod's containers, with its init containers first."""
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def lacking_for(pod: Json, images: Mapping[str, str]) -> list[str]:
    """What a pod's processes need, and the node lacks. A stand-in needs nothing."""
    spec, running = pod["spec"], [each for each in containers_of(pod) if folder_for(each["image"], images)]
    lacking = [name for name in _LACKING_IN_PODS if running and spec.get(name)]
    mounted = {mount["name"] for container in running for mount in container.get("volumeMounts", ())}
    for volume in (each for each in spec.get("volumes", ()) if each["name"] in mounted):
        sources = [volume, *volume.get("projected", {}).get("sources", ())]
        types = [name for source in sources for name in source if name not in ("name", *_VOLUMES)]
        lacking += [f"{name} (in the volume {volume['name']})" for name in types]
    for container in running:
        needs = {
            "an image's entrypoint, so give it a command": not container.get("command"),
            "gRPC probes": any("grpc" in container.get(probe, ()) for probe in _PROBES),
            "hostPort": any(port.get("hostPort") for port in container.get("ports", ())),
            "volumeDevices": container.get("volumeDevices"),
            "privileged containers": container.get("securityContext", {}).get("privileged"),
            "fileKeyRef": any("fileKeyRef" in each.get("valueFrom", ()) for each in container.get("env", ())),
        }
        lacking += [
            f"{what} (in the container {container['name']})" for what, is_needed in needs.items() if is_needed
        ]
    return lacking


def expanded(text: str, variables: Mapping[str, str]) -> str:
    """Text with each `$(NAME)` replaced that has a value. `$$` stands for `$`."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda found: "$" if found[1] is None else variables.get(found[1], found[0]),
        text,
    )


def port_of(port: int | str, containers: Iterable[Json]) -> int | None:
    """The number of a port that may be given by its name."""
    named = (
        each["containerPort"]
        for container in containers
        for each in container.get("ports", ())
        if each.get("name") == port
    )
    return port if isinstance(port, int) else next(named, None)


def downward_value(source: Json, pod: Json, container: str = "") -> str:
    """The text of a `fieldRef` or a `resourceFieldRef`. The pod's status must have its address."""
    if reference := source.get("resourceFieldRef"):
        [spec] = [
            each for each in containers_of(pod) if each["name"] == reference.get("containerName", container)
        ]
        amount = value_at(spec, ("resources", *reference["resource"].split(".", 1))) or 0
        return str(math.ceil((quantity_of(amount) or 0) / (quantity_of(reference.get("divisor", 1)) or 1)))
    path, _, key = source["fieldRef"]["fieldPath"].removesuffix("']").partition("['")
    value = value_at(pod, (*path.split("."), key) if key else tuple(path.split(".")))
    if isinstance(value, dict):
        return "\n".join(f"{name}={json.dumps(text)}" for name, text in sorted(value.items()))
    if isinstance(value, list):
        return ",".join(each["ip"] for each in value)
    return value or ""
