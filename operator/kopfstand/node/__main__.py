"""The node's process. `controlplane/pods.py` starts it, with its `NodeConfig` as the one argument."""

import asyncio
import json
import logging
import sys

from kopfstand.cache.store import Change
from kopfstand.client.api import Api
from kopfstand.client.client import Client, api_of
from kopfstand.controlplane.pods import NODE_NAME, NodeConfig
from kopfstand.model.kinds import NODE, POD, STORAGE_CLASS, Key, key_of
from kopfstand.node.claims import DEFAULT_CLASS, Claims
from kopfstand.node.node import MANAGER, Node
from kopfstand.node.pod import Pod
from kopfstand.node.server import Server
from kopfstand.node.services import Services

_CAPACITY = {"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "4Ti", "pods": "1000"}


async def serve(config: NodeConfig) -> None:
    """Join the control plane, and run its pods until this process is killed."""
    async with Client(config.kubeconfig) as client, asyncio.TaskGroup() as tasks:
        node = Node(config, api_of(client), tasks)
        pods: dict[str, Pod] = {}
        services = Services(node, pods.values())

        def on_pod(change: Change) -> None:
            if change.old and change.old.uid in pods and (not change.new or change.new.uid != change.old.uid):
                pods[change.old.uid].update(None)
            if not change.new:
                return
            obj, uid = change.new.parse(), change.new.uid
            if obj["spec"].get("nodeName") != NODE_NAME:
                return
            if uid not in pods:
                pods[uid] = Pod(node, obj, services.refresh)
                tasks.create_task(pods[uid].run()).add_done_callback(lambda _: pods.pop(uid))
            pods[uid].update(obj)

        node.stores[POD].listeners.append(on_pod)
        for work in (node.events.run(), services.follow(), Claims(node).follow()):
            tasks.create_task(work)
        node.watch()
        await _register(node.api, await Server(node, pods.values()).start())


async def _register(api: Api, port: int) -> None:
    labels = {"kubernetes.io/hostname": NODE_NAME, "kubernetes.io/os": "linux"}
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        "capacity": _CAPACITY,
        "allocatable": _CAPACITY,
        "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
    }
    key = Key("", NODE_NAME)
    await api.write("apply", STORAGE_CLASS, key_of(DEFAULT_CLASS), DEFAULT_CLASS, manager=MANAGER)
    await api.write(
        "create",
        NODE,
        key,
        NODE.stub(key) | {"metadata": {"name": NODE_NAME, "labels": labels}, "status": status},
    )
    # The server taints each new node as not ready, for a controller that we do not run to undo.
    await api.write("merge", NODE, key, {"spec": {"taints": None}})


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    asyncio.run(serve(NodeConfig(*json.loads(sys.argv[1]))))
