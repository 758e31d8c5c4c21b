"""Pods for the embedded node. The image `python` runs this interpreter, and any other is a stand-in."""

import sys
import textwrap
from pathlib import Path

IMAGES = {"python": Path(sys._base_executable).resolve().parent}
SLEEP = "import time; time.sleep(9999)"


def container(code=SLEEP, name="main", **more):
    return {"name": name, "image": "python:3", "command": ["python3", "-uc", textwrap.dedent(code)], **more}


def pod(name="p", *containers, labels=None, **spec):
    metadata = {"name": name, "labels": labels or {"app": name}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": list(containers or [container()]), **spec},
    }


def service(name, port, **spec):
    spec = {"selector": {"app": name}, "ports": [{"port": port}], **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def claim(name, size="1Gi"):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def template(name, main, **spec):
    return {"metadata": {"labels": {"app": name}}, "spec": {"containers": [main], **spec}}


def stateful_set(name, main, replicas=1, size="1Gi", **more):
    """Each pod has a claim at /data."""
    spec = {
        "serviceName": name,
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": template(name, main | {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}),
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim("", size)["spec"]}],
    }
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": spec | more}


def is_ready(live):
    return any(
        each["type"] == "Ready" and each["status"] == "True" for each in live["status"].get("conditions", ())
    )


def has_phase(*phases):
    return lambda live: live["status"].get("phase") in phases


async def started(box, obj):
    return await box.wait(await box.apply(obj), is_ready)
