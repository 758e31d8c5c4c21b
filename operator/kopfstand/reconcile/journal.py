"""The record that a pass keeps while it runs, and from which its result is made."""

import functools
from collections.abc import Callable

from kopfstand.client.chain import Request, Response, Send
from kopfstand.declarations.operator import Handler
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.reconcile.result import ChildChange, Write
from kopfstand.telemetry.events import Event
from kopfstand.telemetry.logs import ObjectLog


class Journal:
    """What the handler has said, and what has been done, so far. `post` sends an Event on its way."""

    def __init__(self, handler: Handler, obj: Snapshot, post: Callable[[Event], None]) -> None:
        self._handler, self._obj, self._post = handler, obj, post
        self.conditions: dict[str, Json] = {}
        self.events: list[Event] = []
        self.writes: list[Write] = []
        self.children: dict[tuple[Kind, Key], ChildChange] = {}
        self.echoes: set[tuple[str, int | None]] = set()
        self.statuses_sent = self.statuses_skipped = 0
        # Each reason why the pass may not have seen all that it asked about. With any, nothing is pruned.
        self.unknowns: list[str] = []
        self._open = True

    @functools.cached_property
    def log(self) -> ObjectLog:
        """The logger for lines about this object."""
        return ObjectLog(self._handler.kind, self._obj, self._handler.field_manager)

    def event(self, reason: str, message: str, warning: bool = False) -> None:
        """Post an Event about this object at once, since the pass may go on for long."""
        event = Event.about(self._handler.kind, self._obj, reason, message, warning)
        self._post(event)
        if self._open:
            self.events.append(event)

    def announce(self, reason: str, message: str) -> None:
        """Leave both a log line and an Event, as every deletion must."""
        self.log.info("%s", message)
        self.event(reason, message)

    def note_child(self, change: ChildChange) -> None:
        """Record what became of a child. If it is applied twice, the first `before` stands."""
        if earlier := self.children.get((change.kind, change.key)):
            change = earlier._replace(after=change.after)
        self.children[change.kind, change.key] = change

    async def record_write(self, request: Request, send: Send) -> Response:
        """The link that notes each write of this pass."""
        response = await send(request)
        if request.is_write and self._open:
            self.writes.append(Write(request.method, request.path))
        return response

    def close(self) -> None:
        """Stop recording. A handler may have kept its client, and use it long after the pass."""
        self._open = False
