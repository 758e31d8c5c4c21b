"""One pass over one object: finalizer, handler, pruning, status."""

import asyncio
import functools
import shlex
from collections.abc import Callable
from typing import Any

from kopfstand.client.client import Client, client_on
from kopfstand.client.errors import ApiError, Forbidden, Invalid, NotFound
from kopfstand.model.convert import load
from kopfstand.model.errors import InvalidObject, UsageError
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot
from kopfstand.runtime.children import Children
from kopfstand.runtime.context import Context
from kopfstand.runtime.declarations import Function, Handler
from kopfstand.runtime.finalizer import set_finalizer
from kopfstand.runtime.logs import ObjectLog
from kopfstand.runtime.progress import DeferredProgress
from kopfstand.runtime.reads import Reads
from kopfstand.runtime.services import Services
from kopfstand.runtime.tracker import Wake
from kopfstand.status.intent import intent_for
from kopfstand.status.outcome import Outcome, State, outcome_of_error, outcome_of_return
from kopfstand.status.writer import AtomicConditions, StatusWriter

# No event tells us that a CRD was put right, so a refused status is offered again, slowly.
_RECHECK = 60.0


class Pass:
    def __init__(
        self,
        handler: Handler,
        services: Services,
        writer: StatusWriter,
        obj: Snapshot,
        wake: Wake,
        prompted: bool = False,
        ending: Callable[[], bool] = lambda: True,
    ) -> None:
        """`prompted` says that something changed. While not `ending`, nothing of ours cancels a pass."""
        self._handler, self._services, self._writer = handler, services, writer
        self._prompted, self._ending = prompted, ending
        self._deferred: DeferredProgress | None = None
        # The version that we started from, the one that the handler saw, and the newest that we know of.
        self.first = self.seen = self.latest = obj
        self.reads = Reads(handler, services.caches, services.bodies, (wake, obj.key))
        self.children = Children(handler, services, obj)
        self.conditions: dict[str, Json] = {}
        # The versions that our own writes to the object made.
        self.written: set[int] = set()
        self.sent = self.skipped = 0

    @functools.cached_property
    def client(self) -> Client:
        return client_on(self._services.api)

    @functools.cached_property
    def log(self) -> ObjectLog:
        return ObjectLog(self._handler.kind, self.seen, self._handler.manager)

    @property
    def dry_run(self) -> bool:
        return self._services.api.dry_run

    async def apply(self, child: Any, keep: bool) -> Any:
        return await self.children.apply(child, keep)

    async def progress(self, outcome: Outcome, always: bool) -> None:
        if always or not self._is_settled():
            await self._write(outcome)
        elif self._deferred:
            await self._deferred.update(outcome)
        elif self._prompted:
            self._deferred = DeferredProgress(self._write, outcome)

    def event(self, reason: str, message: str, warning: bool) -> None:
        self._services.events.record(self._handler.kind, self.seen, reason, message, warning)

    async def run(self) -> Outcome | None:
        """None if there was nothing to do, or the object went away."""
        try:
            try:
                outcome = await (self._clean_up() if self.seen.deleting else self._reconcile())
            except ApiError as error:
                if isinstance(error, NotFound):
                    raise
                outcome = outcome_of_error(error)
            return outcome and await self._report(outcome)
        except NotFound:
            return None

    async def _reconcile(self) -> Outcome | None:
        handler = self._handler
        try:
            obj = load(handler.cls, self.seen.body)
            if not handler.is_report and await self._settle_finalizer():
                obj = load(handler.cls, self.seen.body)
        except InvalidObject as error:
            if error.__cause__:
                self.log.error("A validator failed.", exc_info=error.__cause__)
            return Outcome(State.STALLED, "InvalidObject", error.summary) if handler.function else None
        if not handler.function or self.seen.deleting:
            return None
        return await self._call(handler.function, obj, prune=bool(handler.owns))

    async def _settle_finalizer(self) -> bool:
        """Hold it exactly if there is a cleanup handler. Whether that changed the object."""
        wanted = self._handler.cleanup is not None
        if wanted == (self._services.declarations.finalizer in self.seen.finalizers):
            return False
        try:
            await self._set_finalizer(wanted)
        except Forbidden:
            if wanted:
                raise
            condition = {"type": "FinalizerReleased", "status": "False", "reason": "FinalizerStuck"}
            self.conditions["FinalizerReleased"] = {**condition, "message": self._release_advice()}
        self.seen = self.latest
        return True

    async def _clean_up(self) -> Outcome | None:
        handler = self._handler
        if handler.is_report or self._services.declarations.finalizer not in self.seen.finalizers:
            return None
        if handler.cleanup:
            if not self._is_settled():
                await self._report(Outcome(State.WAITING, "Deleting", "Cleanup is running."))
            # An object that has come to fail its model must still be deletable.
            outcome = await self._call(
                handler.cleanup, load(handler.cls, self.seen.body, lenient=True), prune=False
            )
            if outcome.state is not State.READY:
                return outcome
            if len(self._newest().finalizers) > 1:
                message = "Cleanup has finished. Other finalizers still hold the object."
                await self._report(Outcome(State.FINISHED, "CleanedUp", message, outcome.fields))
        try:
            await self._set_finalizer(False)
        except Forbidden:
            return Outcome(State.STALLED, "FinalizerStuck", self._release_advice(), after=_RECHECK)
        return None

    async def _call(self, function: Function, obj: Any, prune: bool) -> Outcome:
        try:
            async with (timeout := asyncio.timeout(self._services.settings.pass_timeout)):
                outcome = outcome_of_return(await function(obj, Context(self)))
                if prune:
                    await self.children.prune()
        except asyncio.CancelledError as error:
            # A handler that awaited a cancelled task has failed; only our own cancellation ends the worker.
            # The count alone cannot tell: before Python 3.13, a TaskGroup that fails leaves it raised.
            if (task := asyncio.current_task()) and task.cancelling() and self._ending():
                raise
            return outcome_of_error(TimeoutError() if timeout.expired() else error)
        except Exception as error:
            return outcome_of_error(error)
        finally:
            if self._deferred:
                await self._deferred.end()
        return outcome

    async def _report(self, outcome: Outcome) -> Outcome:
        """Write the status, and return the outcome that the pass has in the end."""
        try:
            try:
                await self._write(outcome)
            except AtomicConditions as error:
                await self._write(outcome, conditions=False)
                outcome = Outcome(
                    State.STALLED, "AtomicConditions", str(error), after=outcome.after or _RECHECK
                )
            except (Invalid, UsageError) as error:
                self.conditions.clear()
                outcome = Outcome(State.STALLED, "StatusRejected", str(error), after=_RECHECK)
                await self._write(outcome)
        except NotFound:
            raise
        except ApiError as error:
            # The handler's own failure would go unsaid. One that the outage caused says nothing more.
            if outcome.state is not State.READY and not isinstance(outcome.error, ApiError):
                self.log.warning("%s: %s", outcome.reason, outcome.message, exc_info=outcome.error)
            return outcome_of_error(error)
        return outcome

    async def _write(self, outcome: Outcome, conditions: bool = True) -> None:
        handler = self._handler
        intent = intent_for(
            outcome, self.conditions.values(), self.seen, handler.manager, verdict=handler.gives_verdict
        )
        self.latest, sent = await self._writer.write(
            handler.kind, self._newest(), intent if conditions else intent._replace(conditions=[])
        )
        if sent:
            self.sent += 1
            self.written.add(self.latest.version)
        else:
            self.skipped += 1

    async def _set_finalizer(self, present: bool) -> None:
        api, name = self._services.api, self._services.declarations.finalizer
        self.latest = await set_finalizer(
            api, self._handler.kind, self._newest(), name, present, self._handler.manager
        )
        self.written.add(self.latest.version)

    def _newest(self) -> Snapshot:
        cached = self._services.caches.handled[self._handler.kind].objects.get(self.seen.key)
        if not cached or cached.uid != self.seen.uid:
            # Deleted, replaced, or passed to another install by its labels.
            raise NotFound(f"{self._handler.kind.describe(self.seen.key)} is gone", code=404)
        return cached if cached.version > self.latest.version else self.latest

    def _is_settled(self) -> bool:
        """Whether an earlier pass has reported on this generation."""
        if self._handler.gives_verdict:
            return self.seen.ready is not None and self.seen.ready.generation == self.seen.generation
        return bool(self.seen.applied_by(self._handler.manager, "status"))

    def _release_advice(self) -> str:
        operator, namespace = self._services.declarations, self.seen.key[0]
        command = ["kopfstand", "release", self._handler.kind.resource, "--operator", operator.name]
        command += ["-n", namespace] if namespace else []
        return f"The operator may not remove its finalizer {operator.finalizer}: run `{shlex.join(command)}`."
