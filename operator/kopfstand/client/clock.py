"""The API server's clock, which all replicas share although their own may differ.

Each answer has a `Date` header, which is right to the second. So the server's time lay in that second at some
instant between the request and its answer. We start from our own clock, and move it only as far as each
answer demands. A clock that is right is never moved. One that is wrong is corrected to within a second by the
first request.
"""

import datetime
import email.utils
import functools
import time


class ServerClock:
    """The time of one server. It runs on between answers, whatever happens to this machine's wall clock."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> datetime.datetime:
        """The present on the server."""
        return datetime.datetime.fromtimestamp(time.monotonic() + self._offset, datetime.UTC)

    def observe(self, date: str, sent: float, received: float) -> None:
        """Take in the `Date` of an answer. The two other times are from `time.monotonic`."""
        # A proxy that has lost the server may answer with no date.
        if (second := _seconds_of(date)) is not None:
            self._offset = min(max(self._offset, second - received), second + 1 - sent)


@functools.lru_cache(maxsize=2)
def _seconds_of(date: str) -> float | None:
    try:
        return email.utils.parsedate_to_datetime(date).timestamp()
    except ValueError:
        return None
