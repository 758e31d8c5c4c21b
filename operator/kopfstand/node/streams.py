"""Exec and port-forward, on channels of whatever protocol."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Protocol

import orjson

from kopfstand.model.json import Json
from kopfstand.node.network import Network
from kopfstand.node.programs import Process
from kopfstand.node.relay import CHUNK


class Channel(Protocol):
    """One of the streams that share a connection."""

    incoming: asyncio.StreamReader

    async def send(self, data: bytes) -> None:
        """Send some bytes. With none, end the stream if the protocol can."""


async def serve_exec(process: Process, command: Sequence[str], channels: Mapping[str, Channel]) -> None:
    """Run a command. `channels` has "error" for its result, and may have "stdin", "stdout" and "stderr"."""
    started = await process.exec(command)
    assert started.stdin and started.stdout and started.stderr
    feeding = asyncio.create_task(_copy_in(channels.get("stdin"), started.stdin))
    try:
        await asyncio.gather(
            _copy_out(started.stdout, channels.get("stdout")),
            _copy_out(started.stderr, channels.get("stderr")),
        )
        code = await started.wait()
    finally:
        feeding.cancel()
    result: Json = {"status": "Success"}
    if code:
        cause = {"reason": "ExitCode", "message": str(code if code > 0 else 128 - code)}
        message = f"command terminated with exit code {cause['message']}"
        result = {
            "status": "Failure",
            "reason": "NonZeroExitCode",
            "message": message,
            "details": {"causes": [cause]},
        }
    await channels["error"].send(orjson.dumps(result))
    await channels["error"].send(b"")


async def refuse_exec(why: str, channels: Mapping[str, Channel]) -> None:
    """End a command that cannot be run."""
    await channels["error"].send(orjson.dumps({"status": "Failure", "message": why}))
    for channel in channels.values():
        await channel.send(b"")


async def serve_port(network: Network, pod: str, port: int, data: Channel, errors: Channel) -> None:
    """Connect a channel to a port on the loopback of the pod with this address."""
    try:
        reader, writer = await network.connect(pod, "127.0.0.1", port)
    except OSError as error:
        await errors.send(f"error forwarding port {port}: {error}".encode())
        await data.send(b"")
    else:
        feeding = asyncio.create_task(_copy_in(data, writer))
        with contextlib.closing(writer):
            try:
                await _copy_out(reader, data)
            finally:
                feeding.cancel()
    await errors.send(b"")


async def _copy_in(channel: Channel | None, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while channel and (chunk := await channel.incoming.read(CHUNK)):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()


async def _copy_out(reader: asyncio.StreamReader, channel: Channel | None) -> None:
    with contextlib.suppress(ConnectionResetError):
        while chunk := await reader.read(CHUNK):
            if channel:
                await channel.send(chunk)
    if channel:
        await channel.send(b"")
