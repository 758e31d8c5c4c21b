"""What a pod gives its process, without a kubelet."""

import asyncio
import base64
import os
import re
import shutil
import time
from pathlib import Path
from urllib.parse import urlsplit

from kopfstand.controlplane.cluster import connection_of
from kopfstand.controlplane.plane import serving_certificate
from tests.support.process import BIN, ROOT

# The account's folder is a constant under /var/run, which a test must not write to.
_REDIRECT = """\
from kubernetes_asyncio.config import incluster_config

incluster_config.SERVICE_TOKEN_FILENAME = {token!r}
incluster_config.SERVICE_CERT_FILENAME = {certificate!r}
"""


def as_pod(cluster, folder, namespace, token):
    """An environment with a service account and no kubeconfig."""
    (folder / "token").write_text(token)
    (folder / "namespace").write_text(namespace)
    redirect = _REDIRECT.format(token=str(folder / "token"), certificate=str(serving_certificate(cluster)[0]))
    (folder / "sitecustomize.py").write_text(redirect)
    return {
        "PATH": str(BIN),
        "HOME": str(folder),
        "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)]),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(urlsplit(connection_of(cluster)["server"]).port),
    }


async def project(volume, files):
    """Lay files out as the kubelet does: in a dated folder, behind a link that is swapped if they change."""
    link = volume / "..data"
    old = link.resolve() if link.exists() else None
    if old and all((old / name).read_text() == text for name, text in files.items()):
        return
    new = volume / f"..{time.time_ns()}"
    for name, text in files.items():
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).write_text(text)
    (volume / "..data_tmp").symlink_to(new.name)
    (volume / "..data_tmp").rename(link)
    for top in {Path(name).parts[0] for name in files}:
        if not (volume / top).is_symlink():
            (volume / top).symlink_to(f"..data/{top}")
    if old:
        # Both folders exist for a moment, which a reader must bear.
        await asyncio.sleep(0.3)
        shutil.rmtree(old)


async def container_of(client, deployment, folder, pod_ip):
    """The command and variables of a stored Deployment's container, with its volumes laid out in `folder`.

    Calling it again updates the volumes.
    """
    pod = deployment["spec"]["template"]["spec"]
    [container], namespace = pod["containers"], deployment["metadata"]["namespace"]
    volumes = {volume["name"]: volume for volume in pod["volumes"] if "emptyDir" not in volume}
    mounts = {m["mountPath"]: volumes[m["name"]] for m in container["volumeMounts"] if m["name"] in volumes}

    def moved(text):
        for path in mounts:
            text = re.sub(rf"(?<![\w/]){re.escape(path)}\b", f"{folder}{path}", text)
        return text

    annotations = deployment["spec"]["template"]["metadata"].get("annotations", {})
    for path, volume in mounts.items():
        if "secret" in volume:
            data = (await client.get("secrets", volume["secret"]["secretName"], namespace))["data"]
            files = {name: base64.b64decode(value).decode() for name, value in data.items()}
        elif "downwardAPI" in volume:
            items = volume["downwardAPI"]["items"]
            files = {item["path"]: annotations[item["fieldRef"]["fieldPath"].split("'")[1]] for item in items}
        else:
            files = (await client.get("configmaps", volume["configMap"]["name"], namespace))["data"]
            if items := volume["configMap"].get("items"):
                files = {item["path"]: files[item["key"]] for item in items}
        await project(Path(moved(path)), {name: moved(text) for name, text in files.items()})

    fields = {"status.podIP": pod_ip, "metadata.name": "pod"}
    variables = {
        item["name"]: moved(item.get("value") or fields[item["valueFrom"]["fieldRef"]["fieldPath"]])
        for item in container["env"]
    }

    def expanded(word):
        return re.sub(
            r"\$\$|\$\((\w+)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", word
        )

    return [moved(expanded(word)) for word in (*container.get("command", ()), *container["args"])], variables
