"""The ways to a pod's ports: through its Services from anywhere, and by its own address from this machine."""

import asyncio
import contextlib
import functools
import itertools
import socket
from collections.abc import Collection
from typing import NamedTuple

from kopfstand.model.json import Json
from kopfstand.model.kinds import POD, SERVICE, Kind
from kopfstand.node.endpoints import hosts_for, routes_of
from kopfstand.node.node import Node, wait_for
from kopfstand.node.pod import Pod
from kopfstand.node.relay import relay

# How often we look for ports that a program has opened without declaring them.
_LOOK_AGAIN = 0.5


class Door(NamedTuple):
    """An address at which we listen, in the hub or on the machine."""

    address: str
    port: int
    is_in_hub: bool = False


class Services:
    """Listens only where a process can be reached, so that any other connection is refused."""

    def __init__(self, node: Node, pods: Collection[Pod]) -> None:
        self._node, self._pods, self._changed = node, pods, node.changes_of(SERVICE, POD)
        self._targets: dict[Door, list[tuple[str, int]]] = {}
        self._servers: dict[Door, asyncio.Server | None] = {}
        self._turn, self._connections = asyncio.Lock(), itertools.count()

    async def follow(self) -> None:
        """Run until cancelled."""
        while True:
            await wait_for(self._changed, _LOOK_AGAIN)
            self._changed.clear()
            await self.refresh()

    async def refresh(self) -> None:
        """Make the listeners and the pods' names agree with the Services and the pods as they are now."""
        async with self._turn:
            node = self._node
            running = [pod for pod in self._pods if node.network.has(pod.address)]
            services = node.all(SERVICE) if running else []
            backends = [pod.backend for pod in running]
            self._targets, subjects = {}, {}
            for pod in running:
                pod.write_hosts(hosts_for(pod.backend, services, backends))
                for port in pod.ports():
                    door = Door(pod.address, port)
                    self._targets[door] = [(pod.address, port)]
                    subjects[door] = POD, pod.obj
            for service in services:
                for port, targets in routes_of(service, backends).items():
                    for is_in_hub in (True, False):
                        door = Door(service["spec"]["clusterIP"], port, is_in_hub)
                        self._targets[door] = targets
                        subjects[door] = SERVICE, service
            for door in self._servers.keys() - self._targets.keys():
                if server := self._servers.pop(door):
                    server.close()
            for door in self._targets.keys() - self._servers.keys():
                self._servers[door] = await self._open(door, *subjects[door])

    async def _open(self, door: Door, kind: Kind, subject: Json) -> asyncio.Server | None:
        network = self._node.network
        if door.is_in_hub:
            listener = await network.socket_in(network.hub)
        else:
            listener = socket.socket(proto=socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((door.address, door.port))
        except OSError as error:
            listener.close()
            message = f"Its port {door.port} cannot be opened on this machine ({error.strerror}), "
            message += "so only pods and a port-forward reach it."
            self._node.warn(kind, subject, "PortNotOpened", message)
            return None
        return await asyncio.start_server(functools.partial(self._pass_on, door), sock=listener)

    async def _pass_on(self, door: Door, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        network = self._node.network
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if targets := self._targets.get(door):
                address, port = targets[next(self._connections) % len(targets)]
                await relay((reader, writer), await network.connect(network.hub, address, port))
