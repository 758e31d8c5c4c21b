"""The part of SPDY/3.1 that a kubelet needs: streams that the peer opens, with no flow control."""

import asyncio
import contextlib
import struct
import zlib
from collections.abc import AsyncIterator, Mapping

from kopfstand.node.relay import Connection

_CONTROL = 0x80030000
_SYN_STREAM, _SYN_REPLY, _RST_STREAM, _PING = (_CONTROL + type for type in (1, 2, 3, 6))
_FIN = 1
# The dictionary with which headers are compressed, from section 2.6.10.1 of the protocol's draft 3.
_WORDS = (
    "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,"
    "accept-ranges,age,allow,authorization,cache-control,connection,content-base,content-encoding,"
    "content-language,content-length,content-location,content-md5,content-range,content-type,date,etag,"
    "expect,expires,from,host,if-match,if-modified-since,if-none-match,if-range,if-unmodified-since,"
    "last-modified,location,max-forwards,pragma,proxy-authenticate,proxy-authorization,range,referer,"
    "retry-after,server,te,trailer,transfer-encoding,upgrade,user-agent,vary,via,warning,"
    "www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,keep-alive,origin"
)
_DICTIONARY = b"".join(len(word).to_bytes(4) + word for word in _WORDS.encode().split(b",")) + (
    b"100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    b"203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized"
    b"403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented503 Service Unavailable"
    b"Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMT"
    b"chunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,"
    b"text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)


class SpdyStream:
    """A `Channel` on a SPDY connection."""

    def __init__(self, writer: asyncio.StreamWriter, id: int, headers: Mapping[str, str]) -> None:
        self._writer, self._id, self.headers, self.incoming = writer, id, headers, asyncio.StreamReader()

    async def send(self, data: bytes) -> None:
        """Send some bytes. With none, end the stream."""
        _write_frame(self._writer, self._id, data, flags=0 if data else _FIN)
        await self._writer.drain()


async def streams_of(connection: Connection, protocol: str) -> AsyncIterator[SpdyStream]:
    """Accept an upgrade, and yield each stream that is opened.

    They get their data only while this is iterated.
    """
    reader, writer = connection
    streams: dict[int, SpdyStream] = {}
    inflater, deflater = zlib.decompressobj(zdict=_DICTIONARY), zlib.compressobj(zdict=_DICTIONARY)
    head = "Connection: Upgrade", "Upgrade: SPDY/3.1", f"X-Stream-Protocol-Version: {protocol}"
    writer.write("\r\n".join(["HTTP/1.1 101 Switching Protocols", *head, "", ""]).encode())
    with contextlib.suppress(asyncio.IncompleteReadError, OSError):
        while True:
            first, flags, size = struct.unpack(">IB3s", await reader.readexactly(8))
            body = await reader.readexactly(int.from_bytes(size))
            # A data frame begins with the id of its stream. A control frame has its type there.
            id = int.from_bytes(body[:4]) if first >= _CONTROL else first
            if first == _SYN_STREAM:
                streams[id] = SpdyStream(writer, id, _headers_in(inflater.decompress(body[10:])))
                _write_frame(
                    writer,
                    _SYN_REPLY,
                    body[:4] + deflater.compress(bytes(4)) + deflater.flush(zlib.Z_SYNC_FLUSH),
                )
                yield streams[id]
            elif first == _PING:
                _write_frame(writer, _PING, body)
            elif first in streams:
                streams[id].incoming.feed_data(body)
            if id in streams and (first == _RST_STREAM or (first in (id, _SYN_STREAM) and flags & _FIN)):
                streams.pop(id).incoming.feed_eof()
    for stream in streams.values():
        stream.incoming.feed_eof()


def _write_frame(writer: asyncio.StreamWriter, first: int, body: bytes, flags: int = 0) -> None:
    writer.write(struct.pack(">IB3s", first, flags, len(body).to_bytes(3)) + body)


def _headers_in(block: bytes) -> dict[str, str]:
    texts, at = [], 4
    while at < len(block):
        end = at + 4 + int.from_bytes(block[at : at + 4])
        texts.append(block[at + 4 : end].decode())
        at = end
    return dict(zip(texts[::2], texts[1::2], strict=True))
