"""Driving one of our own operators inside this process, where it can be asked whether it is quiet."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from kopfstand.client.chain import EventStream, Request, Response, Send
from kopfstand.client.errors import ApiError, Unavailable
from kopfstand.client.target import Target
from kopfstand.effects.calls import CallOptions
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.testing.running import Running
from kopfstand.testing.verification.driver import Expected, Restless, Tending, View
from kopfstand.testing.verification.plan import Disturbance, edits_by_model
from kopfstand.testing.verification.tap import Answer, Injected, Tap, TappedWrite, is_bookkeeping
from kopfstand.testing.verification.world import Identity

# How often a pass that fails or waits is run again, with no write, before it counts as stuck there.
_PATIENCE = 4
# Every `settles_in` is cut to this many seconds, and an outside resource or a program gets this long to come
# or to go.
_LONGEST_SETTLING, _OUTSIDE_PATIENCE = 3.0, 8.0
_LAG = 0.15


class InProcess:
    """A `Driver`. Timers and retries fire early, so nothing waits for a backoff."""

    guesses = False

    def __init__(self, running: Running) -> None:
        self._running = running
        self._classes = {handler.kind: handler.cls for handler in running.declared.handlers}

    def rank(self, kind: Kind) -> int:
        """Only a kind that has a handler can be verified."""
        return kind in self._classes

    def edits_of(self, subject: Target[Any], seed: int) -> Iterator[Disturbance]:
        """They come from the model."""
        return edits_by_model(self._classes[subject.kind], subject.body, seed)

    def essence(self, obj: Json) -> object:
        """Any change counts. Removing the last finalizer leaves the version as it was."""
        return obj["metadata"].get("resourceVersion"), obj["metadata"].get("finalizers")

    async def start(self, tap: Tap, subject: Identity, view: View) -> None:
        """Start it, and wait until it is ready."""

        async def link(request: Request, send: Send) -> Response:
            kind = request.kind
            if kind and request.changes_an_object and not is_bookkeeping(kind):
                return await _tapped(tap, kind, request, send)
            response = await send(request)
            if kind and response.events and view.lags and view.lags(kind):
                return response._replace(events=_Lagging(response.events))
            return response

        self._running.links[:] = [link]
        self._running.calls = CallOptions([tap.call], _LONGEST_SETTLING)
        await self._running.start()

    async def stop(self) -> None:
        """Stop it, and leave no disturbance for a later start."""
        await self._running.stop()
        self._running.links.clear()
        self._running.calls = CallOptions()

    async def settle(self, tap: Tap, tending: Tending, expected: Expected | None, is_patient: bool) -> None:
        """Let the operator and the stand-ins work until neither has anything to do."""
        running, calm, last_active = self._running, 0, time.monotonic()
        deadline = last_active + tending.longest_step
        while True:
            before = len(tap.points)
            await self._idle(tap, tending, deadline)
            acted = await tending.stand_in()
            calm = 0 if acted or len(tap.points) != before else calm + 1
            last_active = last_active if calm else time.monotonic()
            waiting = any(running.errors_of(*identity) for identity in running.due)
            awaits_others = running.awaiting_outside & running.due.keys() or (
                waiting and calm > _PATIENCE and tending.has_programs and not (expected and await expected())
            )
            if awaits_others and time.monotonic() < last_active + _OUTSIDE_PATIENCE:
                calm = min(calm, 2)
            if calm > (_PATIENCE if waiting else 1 if running.due else 0):
                return
            if calm:
                await asyncio.sleep(0.05 * calm * waiting)
                for identity in list(running.due):
                    running.wake(*identity)

    def has_handled(self, subject: Identity, tap: Tap) -> bool:
        """A pass that ends without an outcome has called no handler."""
        return bool(tap.history) or (subject.kind, subject.key) in self._running.handled

    def errors_of(self, identity: Identity) -> str:
        """What its last passes ran into."""
        return self._running.errors_of(identity.kind, identity.key)

    def is_failing(self, obj: Json) -> bool:
        """`exception_of` knows that."""
        return False

    def exception_of(self, identity: Identity) -> type[BaseException] | None:
        """The error of any of its handlers."""
        return next(iter(self._running.exceptions.get((identity.kind, identity.key), {}).values()), None)

    async def _idle(self, tap: Tap, tending: Tending, deadline: float) -> None:
        while True:
            await tending.revive()
            idle = asyncio.create_task(self._running.idle(2 * tending.longest_step))
            try:
                while not tap.crashed.is_set():
                    if time.monotonic() > deadline:
                        raise Restless
                    await tending.revive()
                    if (await asyncio.wait([idle], timeout=0.02))[0]:
                        return idle.result()
            finally:
                idle.cancel()


async def _tapped(tap: Tap, kind: Kind, request: Request, send: Send) -> Response:
    async def sent() -> Answer:
        try:
            code, body, *_ = await send(request)
        except ApiError as error:
            return Answer(error.code, {}, error)
        return Answer(code, body)

    write = TappedWrite(
        request.method, Identity(kind, request.key, request.cluster), request.subresource or ""
    )
    try:
        answer = await tap.write(write, sent)
    except Injected as fault:
        raise Unavailable(str(fault), code=500) from None
    if answer.refusal:
        raise answer.refusal
    return Response(answer.code, answer.body)


class _Lagging:
    """A watch whose events come late."""

    def __init__(self, stream: EventStream) -> None:
        self._stream, self.close = stream, stream.close

    async def __aiter__(self) -> AsyncIterator[list[Json]]:
        async for events in self._stream:
            await asyncio.sleep(_LAG)
            yield events
