"""The pods' network, which never leaves this machine.

Each pod with a process has a network namespace of its own, so that two pods can listen on the same port of
"all addresses". A virtual cable joins it to the *hub*, a namespace that routes between the pods and has the
addresses of the Services. All addresses are loopback ones, so `services` can open the same on the machine.

Linux moves only the calling thread into a namespace. So one thread enters each namespace in turn, and hands
out the sockets that it makes there.
"""

import asyncio
import concurrent.futures
import contextlib
import ctypes
import itertools
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from kopfstand.controlplane.subnet import Subnet
from kopfstand.node.relay import Connection

T = TypeVar("T")

_CLONE_NEWNET = 0x40000000
_LOOPBACK = 1
_SETTINGS = {"conf/all/route_localnet": "1", "ip_forward": "1", "ip_unprivileged_port_start": "0"}
# The two ends of every cable. ARP does not work for packets that are routed between loopback addresses.
_HUB_END, _POD_END = "02:00:00:00:00:01", "02:00:00:00:00:02"


class Network:
    """The namespaces of the hub and the pods. Each is known by the address that it has."""

    def __init__(self, subnet: Subnet) -> None:
        self.hub, self._subnet, self._numbers = subnet.hub, subnet, itertools.count()
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._namespaces: dict[str, int] = {}

    def new_address(self) -> str:
        """An address that no pod has had."""
        return self._subnet.pod(next(self._numbers))

    def has(self, address: str) -> bool:
        """Whether there is a namespace with this address."""
        return address in self._namespaces

    async def attach(self, address: str) -> str:
        """Make a pod's namespace unless it exists, and return its path. Raises `OSError`."""
        await self._in_thread(self._attach, address)
        return f"/proc/{os.getpid()}/fd/{self._namespaces[address]}"

    async def detach(self, address: str) -> None:
        """Give up a pod's namespace. Its cable goes with it."""
        if self.has(address):
            await self._in_thread(lambda it: os.close(self._namespaces.pop(it)), address)

    async def socket_in(self, namespace: str) -> socket.socket:
        """A new TCP socket in a pod or in the hub. Raises `OSError` if there is no such namespace."""
        return await self._in_thread(self._socket_in, namespace)

    async def connect(self, namespace: str, address: str, port: int) -> Connection:
        """Open a connection from a pod or from the hub. Raises `OSError`."""
        made = await self.socket_in(namespace)
        try:
            await asyncio.get_running_loop().sock_connect(made, (address, port))
        except BaseException:
            made.close()
            raise
        return await asyncio.open_connection(sock=made)

    async def _in_thread(self, function: Callable[[str], T], address: str) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, address)

    def _socket_in(self, namespace: str) -> socket.socket:
        self._enter(namespace)
        made = socket.socket(proto=socket.IPPROTO_TCP)
        made.setblocking(False)
        # The thread must keep no pod's namespace alive.
        self._enter(self.hub)
        return made

    def _attach(self, address: str) -> None:
        if not self.has(self.hub):
            self._create(self.hub)
            with _routing() as ip:
                ip.addr("add", index=_LOOPBACK, address=self.hub, prefixlen=32)
                ip.route(
                    "add", dst=self._subnet.services, oif=_LOOPBACK, type="local", table=255, scope="host"
                )
        if self.has(address):
            return
        self._create(address)
        with _routing() as ip:
            peer = {"ifname": address, "address": _HUB_END, "net_ns_fd": self._namespaces[self.hub]}
            ip.link("add", ifname="eth0", address=_POD_END, kind="veth", peer=peer)
            ip.addr("add", index=ip.link_lookup(ifname="eth0")[0], address=address, prefixlen=32)
            _plug_in(ip, "eth0", address, self.hub, _HUB_END)
            ip.route("add", dst=self._subnet.whole, gateway=self.hub, prefsrc=address)
        self._enter(self.hub)
        with _routing() as ip:
            _plug_in(ip, address, self.hub, address, _POD_END)

    def _create(self, address: str) -> None:
        _system_call("unshare", _CLONE_NEWNET)
        for name, value in _SETTINGS.items():
            Path("/proc/sys/net/ipv4", name).write_text(value)
        with _routing() as ip:
            # Otherwise every loopback address would be the namespace's own.
            ip.link("set", index=_LOOPBACK, state="up")
            ip.addr("add", index=_LOOPBACK, address="127.0.0.1", prefixlen=32)
            ip.addr("del", index=_LOOPBACK, address="127.0.0.1", prefixlen=8)
        self._namespaces[address] = os.open("/proc/thread-self/ns/net", os.O_RDONLY)

    def _enter(self, namespace: str) -> None:
        if not self.has(namespace):
            raise ConnectionRefusedError("no process runs in that pod")
        _system_call("setns", self._namespaces[namespace], _CLONE_NEWNET)


@contextlib.contextmanager
def _routing() -> Iterator[Any]:
    """The kernel's tables for the present namespace."""
    import pyroute2  # Only Linux has this, and only a pod with a process needs it.

    try:
        with pyroute2.IPRoute() as ip:
            yield ip
    except pyroute2.NetlinkError as error:
        raise OSError(f"the kernel refuses to connect network namespaces by veth: {error}") from None


def _plug_in(ip: Any, cable: str, own: str, other: str, other_end: str) -> None:
    [index] = ip.link_lookup(ifname=cable)
    ip.link("set", index=index, state="up")
    ip.neigh("add", ifindex=index, dst=other, lladdr=other_end, state="permanent")
    ip.route("add", dst=f"{other}/32", oif=index, scope="link", prefsrc=own)


def _system_call(name: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
