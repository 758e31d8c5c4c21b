"""JSON that is nested deeper than our parsers go.

The server takes such an object, and one of them in a list or a watch must not stop us from reading the
rest. So the part that is too deep is cut off, in such a way that the object still fails its model.
"""

import re
from typing import Any

import orjson

# Deeper than pydantic reads, so that the object still fails its model, and within what orjson writes.
_WRITABLE = 220
# Within what orjson reads, and deeper than it writes, so that a cut object cannot be sent back.
_READABLE = 1000
_TOKEN = re.compile(rb'"(?:[^"\\]+|\\.)*+"|[\[\]{}]')


def parse(data: bytes) -> Any:
    """Parse JSON, and replace with null whatever is nested too deep to read."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return orjson.loads(_readable(data))


def _readable(data: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[0] in b"[{":
            depth += 1
            if depth == _READABLE:
                kept += [data[start : token.start()], b"null"]
        elif token[0] in b"]}":
            if depth == _READABLE:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])


def writable(value: Any, room: int = _WRITABLE) -> Any:
    """A copy of a value without whatever is nested too deep to write."""
    if isinstance(value, dict):
        return {key: writable(item, room - 1) for key, item in value.items() if room}
    return [writable(item, room - 1) for item in value if room] if isinstance(value, list) else value
