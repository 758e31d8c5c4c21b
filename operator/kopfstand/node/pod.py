"""The life of one pod, from its init containers to its removal, and its status."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from kopfstand.client.deleting import delete
from kopfstand.client.errors import ApiError
from kopfstand.controlplane.processes import remove_folder
from kopfstand.decide.pods import has_ended
from kopfstand.model.json import Json
from kopfstand.model.kinds import POD, key_of
from kopfstand.model.snapshot import conditions_in, controller_of
from kopfstand.node.container import Container
from kopfstand.node.endpoints import Backend
from kopfstand.node.environment import environment_of, hostname_of
from kopfstand.node.filesystem import filesystem_of
from kopfstand.node.node import MANAGER, Node, wait_for
from kopfstand.node.programs import Launch, Process
from kopfstand.node.spec import containers_of, expanded, folder_for, lacking_for
from kopfstand.node.volumes import Mount, mounts_of, refresh_files
from kopfstand.status.conditions import stamped

log = logging.getLogger("kopfstand.node")

# The user of a container that names none. An image's own default is unknown, and many servers refuse root.
_USER = 1000
# What a pod gets to stop if it was deleted by force.
_LEAST_GRACE = 2.0
_REFRESH = 1.0
# The controllers of these kinds would replace a failed pod at once, and for ever.
_ENDLESS = "ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"


class Pod:
    """`refresh` brings the network up to date, which is done before each status is written."""

    def __init__(self, node: Node, obj: Json, refresh: Callable[[], Awaitable[None]]) -> None:
        self.node, self.obj, self._refresh, spec = node, obj, refresh, obj["spec"]
        self.address, self.folder = node.network.new_address(), node.folder / "pods" / obj["metadata"]["uid"]
        self.folder.mkdir(parents=True, exist_ok=True)
        self._changed, self._is_deleted, self._is_gone = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._deadline, self._started = math.inf, node.timestamp()
        self._is_initialized, self._is_finished, self._refusal = False, False, ""
        once = "Never" if spec["restartPolicy"] == "Never" else "OnFailure"
        inits = spec.get("initContainers", ())
        self._inits = [Container(self, each["name"], each.get("restartPolicy", once)) for each in inits]
        self._sidecars = [each for each in self._inits if each.spec.get("restartPolicy") == "Always"]
        self._mains = [Container(self, each["name"], spec["restartPolicy"]) for each in spec["containers"]]
        self.containers = {each.name: each for each in (*self._inits, *self._mains)}
        self._hosts = ""

    @property
    def backend(self) -> Backend:
        """The pod as a Service sees it."""
        return Backend(self.obj, self.address, hostname_of(self.obj), self._conditions()["Ready"])

    def update(self, obj: Json | None) -> None:
        """Take in a new version, or None if the object has gone."""
        if obj:
            self.obj = obj
        else:
            self._is_gone.set()
        if not obj or "deletionTimestamp" in obj["metadata"]:
            grace = max(obj["metadata"]["deletionGracePeriodSeconds"] if obj else 0, _LEAST_GRACE)
            self._deadline = min(self._deadline, time.monotonic() + grace)
            self._is_deleted.set()
        self.note_change()

    def note_change(self) -> None:
        """Have the status written again, if it differs."""
        self._changed.set()

    def ports(self) -> set[int]:
        """The ports that its processes declare or listen on."""
        running = [
            (each.spec, each.program)
            for each in self.containers.values()
            if isinstance(each.program, Process)
        ]
        if not running:
            return set()
        declared = {port["containerPort"] for spec, _ in running for port in spec.get("ports", ())}
        # The processes share one network, so any of them can tell.
        _, process = running[0]
        return declared | process.listening_ports()

    def write_hosts(self, text: str) -> None:
        """Replace its /etc/hosts. The file is mounted, so it must stay the same file, and never be empty."""
        if text != self._hosts:
            with (self.folder / "hosts").open("r+" if self._hosts else "w") as hosts:
                hosts.truncate(hosts.write(text))
            self._hosts = text

    async def run(self) -> None:
        """Run the pod, stop it when it is deleted, and return once its object has gone."""
        async with asyncio.TaskGroup() as tasks:
            chores = [tasks.create_task(work) for work in (self._publish(), self._refresh_volumes())]
            # A pod that was restored from a backup may have ended long ago.
            if not has_ended(self.obj):
                running = tasks.create_task(self._run_containers(tasks))
                deleted = tasks.create_task(self._is_deleted.wait())
                await asyncio.wait([running, deleted], return_when=asyncio.FIRST_COMPLETED)
                grace = time.monotonic() + self.obj["spec"]["terminationGracePeriodSeconds"]

                def time_left() -> float:
                    return (self._deadline if deleted.done() else grace) - time.monotonic()

                others = [each for each in self.containers.values() if each not in self._sidecars]
                for group in (others, self._sidecars):
                    await asyncio.gather(*(each.stop(time_left) for each in group))
                await running
                await self.node.network.detach(self.address)
            self._is_finished = True
            self.note_change()
            await self._is_gone.wait()
            for chore in chores:
                chore.cancel()
        remove_folder(self.folder)

    async def launch_of(self, container: Json, programs: str) -> Launch:
        """What a container's process is started with. Raises `Missing` or `OSError`."""
        node, pod, hostname = self.node, self._with_address(), hostname_of(self.obj)
        if node.config.obstacle:
            raise OSError(node.config.obstacle)
        variables = await environment_of(node, pod, container)
        mounts = await mounts_of(node, pod, container, self.folder, variables)
        network = await node.network.attach(self.address)
        await self._refresh()
        security = pod["spec"].get("securityContext", {}) | container.get("securityContext", {})
        user, group = security.get("runAsUser", _USER), security.get("runAsGroup", _USER)
        for name, text in (("passwd", f"app:x:{user}:{group}::/tmp:/bin/sh"), ("group", f"app:x:{group}:")):
            path = self.folder / f"{container['name']}.{name}"
            path.write_text(f"{text}\n")
            mounts.append(Mount(path, f"/etc/{name}"))
        mounts.append(Mount(self.folder / "hosts", "/etc/hosts"))
        words = *container.get("command", ()), *container.get("args", ())
        search_path = variables.get("PATH") or os.environ.get("PATH", os.defpath)
        return Launch(
            command=[expanded(word, variables) for word in words],
            environment=variables | {"PATH": f"{programs}:{search_path}"},
            filesystem=filesystem_of(Path(programs), mounts, container.get("workingDir") or "/"),
            network=network,
            hostname=hostname,
            user=user,
            group=group,
        )

    async def _run_containers(self, tasks: asyncio.TaskGroup) -> None:
        if refusal := self._why_refused():
            self._refusal = refusal
            self.node.warn(POD, self.obj, "Unsupported", refusal)
            for each in self.containers.values():
                each.state = {"waiting": {"reason": "CreateContainerError", "message": refusal}}
            if (controller := controller_of(self.obj["metadata"])) and controller.kind in _ENDLESS:
                await self._is_deleted.wait()
            return
        for init in self._inits:
            running = tasks.create_task(init.run())
            while not (running.done() or (init in self._sidecars and init.is_started)):
                await asyncio.wait([running], timeout=0.05)
            if running.done() and not init.has_succeeded:
                return
        self._is_initialized = True
        await asyncio.gather(*(each.run() for each in self._mains))

    def _why_refused(self) -> str:
        config = self.node.config
        if lacking := lacking_for(self.obj, config.images):
            return f"Kopfstand's node lacks what this pod needs: {'; '.join(lacking)}."
        has_process = any(folder_for(each["image"], config.images) for each in containers_of(self.obj))
        return config.obstacle if has_process else ""

    async def _refresh_volumes(self) -> None:
        while not self._is_finished:
            await asyncio.sleep(_REFRESH)
            await refresh_files(self.node, self._with_address(), self.folder)

    async def _publish(self) -> None:
        """Keep the status current, and remove the object once its containers have ended."""
        api, key, uid, written = self.node.api, key_of(self.obj), self.obj["metadata"]["uid"], None
        while await self._changed.wait():
            self._changed.clear()
            status, is_finished = self._status(), self._is_finished
            await self._refresh()
            try:
                if status != written and not has_ended(self.obj):
                    patch = {"metadata": {"uid": uid}, "status": status}
                    await api.write("strategic", POD, key, patch, subresource="status", manager=MANAGER)
                    written = status
                if is_finished and self.obj["metadata"].get("deletionGracePeriodSeconds"):
                    await delete(api, POD, key, uid=uid, grace_period=0)
            except ApiError as error:
                if not await wait_for(self._is_gone, _REFRESH):
                    log.warning("The status of %s is not written yet: %s", POD.describe(key), error)
                    self.note_change()

    def _with_address(self) -> Json:
        addresses = {"hostIP": "127.0.0.1", "hostIPs": [{"ip": "127.0.0.1"}], "podIP": self.address}
        return self.obj | {"status": addresses | {"podIPs": [{"ip": self.address}]}}

    def _conditions(self) -> dict[str, bool]:
        are_ready = all(each.is_ready for each in (*self._mains, *self._sidecars))
        true = {each["type"] for each in conditions_in(self.obj["status"]) if each["status"] == "True"}
        are_gates_open = all(
            gate["conditionType"] in true for gate in self.obj["spec"].get("readinessGates", ())
        )
        return {
            "Initialized": self._is_initialized,
            "ContainersReady": are_ready,
            "Ready": are_ready and are_gates_open,
        }

    def _status(self) -> Json:
        if self._is_finished:
            phase = "Succeeded" if all(each.has_succeeded for each in self._mains) else "Failed"
        else:
            have_run = all("waiting" not in each.state or each.status["lastState"] for each in self._mains)
            phase = "Running" if have_run else "Pending"
        conditions = [{"type": name, "status": str(is_true)} for name, is_true in self._conditions().items()]
        status: Json = self._with_address()["status"] | {
            "phase": phase,
            "startTime": self._started,
            "conditions": stamped(conditions, conditions_in(self.obj["status"]), self.node.timestamp()),
            "initContainerStatuses": [
                each.status | {"ready": each.is_ready if each in self._sidecars else each.has_succeeded}
                for each in self._inits
            ],
            "containerStatuses": [each.status for each in self._mains],
        }
        return status | ({"reason": "Unsupported", "message": self._refusal} if self._refusal else {})
