"""Parsing the result of a write once, although it comes twice: as the answer, and on a watch.

The server encodes both alike, so equal bytes are one version of one object. Either may come first. The two
readers get the same dict, so neither may change it.
"""

import contextlib
from typing import Any

from kopfstand.model.codec.depth import parse

# A result that has no twin, as when nothing watches its kind, is pushed out by later ones.
_MOST_KEPT, _LARGEST_KEPT = 64, 16 << 10
_ADDED, _MODIFIED = b'{"type":"ADDED","object":', b'{"type":"MODIFIED","object":'


class Twins:
    """The results of which only one copy has come so far."""

    def __init__(self) -> None:
        self._kept: dict[bytes, Any] = {}
        self.writes_in_flight = 0

    def answer(self, data: bytes) -> Any:
        """Parse the answer to a write."""
        return self._parsed(data.removesuffix(b"\n"), keep=True)

    def event(self, line: bytes) -> Any:
        """Parse one line of a watch."""
        if self._kept or self.writes_in_flight:
            for head, type in ((_MODIFIED, "MODIFIED"), (_ADDED, "ADDED")):
                if line.startswith(head) and line.endswith(b"}}"):
                    # It is no JSON if the line has more members after the object.
                    with contextlib.suppress(ValueError):
                        return {
                            "type": type,
                            "object": self._parsed(line[len(head) : -1], bool(self.writes_in_flight)),
                        }
        return parse(line)

    def _parsed(self, data: bytes, keep: bool) -> Any:
        if len(data) > _LARGEST_KEPT:
            return parse(data)
        if (found := self._kept.pop(data, None)) is None:
            found = parse(data)
            if keep:
                self._kept[data] = found
                if len(self._kept) > _MOST_KEPT:
                    del self._kept[next(iter(self._kept))]
        return found
