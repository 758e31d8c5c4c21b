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
