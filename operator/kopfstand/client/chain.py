"""The one way from the framework to the API server: a chain of links.

A link is an async function that takes a request and the rest of the chain, and returns the response.
It may refuse the request, change it, or look at the answer. The Lease's fence, the cache's echo of our
own writes, metrics, dry runs and the test kit's faults are all links, so no request can miss them.

A request of a pass meets them in this order:

1. `Retry`, which goes around the links so that each new attempt passes them all (`api.py`)
2. the note of the pass's writes, and the fence of its shard (`effects/live.py`)
3. the span of a trace (`runtime/manager.py`, as are the rest)
4. the echo, and the recheck of a watch after a refusal
5. the fence of the main Lease
6. the count for the metrics, and then whatever the test kit adds

A failure travels back through the links as an `ApiError`, whose `code` is 0 if nothing answered.
"""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import aiohttp

from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind

JSON = "application/json"
# The answer to a request that accepts this is not parsed, and comes as `{"text": ...}`.
ANYTHING = "*/*"


class Conversation(NamedTuple):
    """Makes a request a WebSocket. It is answered once `talk` has returned."""

    protocols: Sequence[str]
    query: Sequence[tuple[str, str]]
    talk: Callable[[aiohttp.ClientWebSocketResponse], Awaitable[None]]


class Request(NamedTuple):
    """One HTTP request. `kind` and `key` say what it is about, so that no link has to parse the path."""

    method: str
    path: str
    params: Mapping[str, str | int] = MappingProxyType({})
    body: Any = None
    content_type: str = JSON
    accept: str = JSON
    kind: Kind | None = None
    # For a list or a watch, the name is empty.
    key: Key = Key("", "")
    subresource: str | None = None
    dry_run: bool = False
    # Sent on connections that no handler can use up, as watches and the Lease must be.
    reserved: bool = False
    # Makes the request a watch, which counts as dead after this many seconds without a byte.
    max_silence: float | None = None
    # For a request to another cluster: the name of the Secret that has its kubeconfig.
    cluster: str = ""
    conversation: Conversation | None = None

    @property
    def is_write(self) -> bool:
        """Whether the request asks for a change, be it only in a dry run."""
        return self.method != "GET"

    @property
    def changes_an_object(self) -> bool:
        """Whether it is a real write to the API's storage, which a command in a pod is not."""
        return self.is_write and not self.dry_run and not self.conversation


class EventStream(Protocol):
    """An open watch, which yields batches of events. Its reader must close it."""

    def __aiter__(self) -> AsyncIterator[list[Json]]: ...
    def close(self) -> None:
        """End the watch."""


class Response(NamedTuple):
    """A successful answer. A watch has `events` and an empty `body`."""

    code: int
    body: Json
    size: int = 0
    events: EventStream | None = None


Send = Callable[[Request], Awaitable[Response]]
Link = Callable[[Request, Send], Awaitable[Response]]


def chained(links: Sequence[Link], last: Send) -> Send:
    """Join links into one function. A request meets them in the order given, and then `last`."""
    return functools.reduce(_prepend, reversed(links), last)


def _prepend(rest: Send, link: Link) -> Send:
    return lambda request: link(request, rest)


def dry_run(request: Request, send: Send) -> Awaitable[Response]:
    """The link that makes each write a server-side dry run."""
    return send(request._replace(dry_run=True) if request.is_write else request)


def reserve(request: Request, send: Send) -> Awaitable[Response]:
    """The link that sends each request on the reserved connections."""
    return send(request._replace(reserved=True))
