"""What a probe or a lifecycle hook does once."""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import Sequence

import aiohttp

from kopfstand.model.json import Json
from kopfstand.node.network import Network
from kopfstand.node.programs import Process
from kopfstand.node.spec import port_of


async def succeeds(action: Json, process: Process, network: Network, address: str, container: Json) -> bool:
    """Carry out an action on a container whose pod has this address.

    The caller limits how long that takes.
    """
    if "sleep" in action:
        await asyncio.sleep(action["sleep"]["seconds"])
        return True
    if "exec" in action:
        return await _runs_well(process, action["exec"]["command"])
    request = action.get("httpGet")
    if not (port := port_of((request or action["tcpSocket"])["port"], [container])):
        return False
    try:
        if request:
            return await _answers_well(request, await network.socket_in(network.hub), address, port)
        (await network.connect(network.hub, address, port))[1].close()
    except (OSError, aiohttp.ClientError):
        return False
    return True


async def _runs_well(process: Process, command: Sequence[str]) -> bool:
    started = await process.exec(command)
    try:
        await started.communicate(b"")
        return started.returncode == 0
    finally:
        if started.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(started.pid, signal.SIGKILL)


async def _answers_well(request: Json, made: socket.socket, address: str, port: int) -> bool:
    url = f"{request['scheme'].lower()}://{address}:{port}/{request.get('path', '').lstrip('/')}"
    headers = [(each["name"], each["value"]) for each in request.get("httpHeaders", ())]
    connector = aiohttp.TCPConnector(socket_factory=lambda _: made, ssl=False)
    with made:
        async with (
            aiohttp.ClientSession(connector=connector) as session,
            session.get(url, headers=headers, allow_redirects=False) as answer,
        ):
            return 200 <= answer.status < 400
