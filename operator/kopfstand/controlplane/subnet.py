"""The loopback addresses of one control plane's Services and pods, which no other on this machine has."""

import contextlib
import random
import socket
from typing import NamedTuple

_CLAIMED_PORT = 10250


class Subnet(NamedTuple):
    """The addresses 127.`number`.x.y."""

    number: int

    @property
    def whole(self) -> str:
        """The range of all its addresses."""
        return f"127.{self.number}.0.0/16"

    @property
    def services(self) -> str:
        """The range of the Services' addresses."""
        return f"127.{self.number}.0.0/24"

    @property
    def hub(self) -> str:
        """The address from which the node reaches its pods."""
        return f"127.{self.number}.255.1"

    def pod(self, index: int) -> str:
        """The address of the node's first, second or later pod."""
        return f"127.{self.number}.{1 + index // 250 % 250}.{1 + index % 250}"


def claim_subnet(claim: socket.socket) -> Subnet:
    """A subnet that is ours for as long as the socket `claim` is open."""
    for number in random.sample(range(64, 255), 32):
        with contextlib.suppress(OSError):
            claim.bind((Subnet(number).hub, _CLAIMED_PORT))
            break
    # On a system that has only 127.0.0.1, nothing can listen in any subnet, so any will do.
    return Subnet(number)
