"""Calling a handler's function under the pass's timeout, and pruning after it. An error is an outcome."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from kopfstand.children.children import Children
from kopfstand.client.deadlines import Deadline
from kopfstand.decide.gate import Motive
from kopfstand.decide.problems import verdict
from kopfstand.declarations.operator import Function
from kopfstand.model.codec.convert import load
from kopfstand.pass_state.explaining import explained
from kopfstand.pass_state.scene import Scene
from kopfstand.reconcile.context import Context
from kopfstand.status.outcome import Outcome, State, UnderWay, outcome_of_return
from kopfstand.status.record import body_without_record
from kopfstand.workflows.workflows import Workflows


class Invocation:
    """The author's code in one pass, with the children and the workflows that it works on."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self.children = scene, Children(scene)
        self.workflows = Workflows(scene, self.children.cluster)
        self.context = Context(scene, self.children, self.workflows)

    def load(self, lenient: bool = False) -> Any:
        """The object as a handler is given it. Raises `InvalidObject`, unless `lenient`."""
        return load(self._scene.handler.cls, body_without_record(self._scene.owner.seen), lenient=lenient)

    async def call(self, function: Function, obj: Any, is_cleanup: bool = False) -> Outcome:
        """Call a handler. After the reconciler, prune what it has left out."""
        scene, returned = self._scene, None
        is_reconciler = not (is_cleanup or scene.handler.is_report)

        async def work() -> Outcome | None:
            nonlocal returned
            if is_cleanup:
                await self.workflows.unfinished.see_all_out()
            elif is_reconciler and scene.recorder.exists:
                self.workflows.unfinished.guard_stopped_workloads()
            try:
                status = await function(obj, self.context)
                outcome = verdict(outcome_of_return(status), scene.journal.problems, is_cleanup)
            except UnderWay:
                await self.workflows.see_others_out()
                raise
            # A handler that swallowed its cancellation may have skipped children that it still wants.
            if (scene.deadline and scene.deadline.has_expired) or scene.supervision.is_ending():
                raise asyncio.CancelledError
            scene.siblings.claim_status(outcome.fields or {})
            returned = outcome
            if outcome.state.is_complete:
                scene.siblings.conclude()
            await self.workflows.conclude(is_cleanup=not is_reconciler)
            may_have_children = scene.handler.owns or scene.holds_finalizer
            if not (is_reconciler and outcome.state.is_complete and may_have_children):
                return None
            await self.children.conclude()
            return await self.prune(Motive.PRUNE)

        try:
            stopped = await self.guarded(work())
        finally:
            await scene.status.end_progress()
        if returned and stopped:
            return stopped._replace(fields=returned.fields, shape=returned.shape)
        outcome = self.workflows.with_way_out(stopped) if stopped else returned
        assert outcome
        return outcome

    async def prune(self, motive: Motive) -> Outcome | None:
        """Delete the children that are not stated. If that has to wait, return how the pass ends."""
        deferred = await self.children.prune(motive)
        return Outcome(State.WAITING, "PruneDeferred", deferred) if deferred else None

    async def guarded(self, work: Awaitable[Outcome | None]) -> Outcome | None:
        """Await work that runs the author's code, under the timeout."""
        deadline = self._scene.deadline = Deadline(self._scene.deadlines)
        try:
            with deadline:
                return await work
        # SystemExit and a Rust library's panic are not Exceptions, and must fail this pass alone too.
        except BaseException as error:
            # We cancel a pass only at shutdown or when the Lease is lost. Any other CancelledError came
            # from the handler, which has awaited a task that someone else cancelled.
            if self._scene.supervision.is_ending():
                raise asyncio.CancelledError from None
            timed_out = isinstance(error, asyncio.CancelledError) and deadline.has_expired
            return explained(TimeoutError() if timed_out else error, self._scene)
