"""Passing bytes between two connections."""

import asyncio

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]
CHUNK = 1 << 16


async def relay(one: Connection, other: Connection) -> None:
    """Copy in both directions until both have ended or either has broken, and then close both."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while chunk := await reader.read(CHUNK):
            writer.write(chunk)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()
        else:
            writer.close()  # TLS cannot close one direction alone.

    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(copy(one[0], other[1]))
            tasks.create_task(copy(other[0], one[1]))
    except* OSError:
        pass
    finally:
        one[1].close()
        other[1].close()
