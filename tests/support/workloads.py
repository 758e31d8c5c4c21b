"""Built-in workloads, as small as the server takes them."""


def workload(kind="Deployment", pod=None, container=None, **spec):
    labels = {"app": "x"}
    pod = {"containers": [{"name": "a", "image": "a", **(container or {})}], **(pod or {})}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
        **spec,
    }
    return {"apiVersion": "apps/v1", "kind": kind, "spec": spec}


def deployment(**container):
    return workload(container=container)


def job(**container):
    pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a", **container}]}
    return {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod}}}


async def roll_out(box, name, ready=None):
    """Write the status that a Deployment has with `ready` of its pods up, or all."""
    live = await box.client.get("deployments", name)
    count = live["spec"]["replicas"]
    ready = count if ready is None else ready
    status = {
        "observedGeneration": live["metadata"]["generation"],
        "replicas": count,
        "updatedReplicas": count,
    }
    conditions = [
        {"type": "Available", "status": str(ready == count)},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]
    status |= {"readyReplicas": ready, "availableReplicas": ready, "conditions": conditions}
    await box.client.patch(live, {"status": status}, subresource="status")


def claim(name=None, size="1Gi", **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, **spec}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def autoscaler(version):
    spec = {
        "maxReplicas": 3,
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
    }
    return {"apiVersion": f"autoscaling/{version}", "kind": "HorizontalPodAutoscaler", "spec": spec}
