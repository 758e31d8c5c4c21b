"""What the result of a pass is worth in the log and as an Event. A pass that changes nothing says nothing."""

import logging
from collections.abc import Callable

from kopfstand.client.errors import ApiError
from kopfstand.controller.cause import Cause
from kopfstand.controller.retries import RetryState
from kopfstand.controller.schedule import QUICK_RERUNS, NextRun
from kopfstand.declarations.operator import Handler
from kopfstand.model.errors import text_of
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.result import PassResult
from kopfstand.status.conditions import cut
from kopfstand.status.outcome import Outcome, State
from kopfstand.telemetry.events import Event
from kopfstand.telemetry.logs import ObjectLog, is_verbose

# With this many objects waiting, a line for each success would bury the failures.
_CROWD = 100


class Announcer:
    """Speaks about the objects of one handler. `post` sends an Event."""

    def __init__(self, handler: Handler, post: Callable[[Event], None]) -> None:
        self._handler, self._post = handler, post

    def warn(self, obj: Snapshot, reason: str, message: str) -> None:
        """Leave a warning about an object, in the log and as an Event."""
        self._log(obj).warning("%s", message)
        self._event(obj, reason, message, warning=True)

    def outcome(self, result: PassResult, outcome: Outcome, retry: RetryState | None, waiting: int) -> None:
        """Announce how a pass ended. `retry` is from the pass before, and `waiting` is the queue's length."""
        obj = result.first
        before = (retry.reason, retry.message) if retry else self._stored_failure(obj)
        if outcome.state is not State.READY:
            self._unready(result, outcome, retry, is_news=before != (outcome.reason, cut(outcome.message)))
        # The end of a rollout or of a pause is no recovery, as nothing was wrong.
        elif before and (not retry or retry.state.is_failure):
            reason, _ = before
            self._log(obj).info("Recovered from %s.", reason)
            self._event(obj, "Recovered", f"Recovered from {reason}.", warning=False)
        elif result.statuses_sent and waiting < _CROWD:
            self._log(obj).info("Reconciled.")

    def _unready(self, result: PassResult, outcome: Outcome, retry: RetryState | None, is_news: bool) -> None:
        obj, text = result.first, ": ".join(filter(None, (outcome.reason, cut(outcome.message, 2000))))
        if outcome.state is State.OVERTAKEN:
            if retry and retry.state is State.OVERTAKEN and retry.streaks.get(retry.state, 0) >= QUICK_RERUNS:
                self.warn(obj, outcome.reason, outcome.message)
        elif not outcome.state.is_failure:
            if is_news and result.statuses_sent:
                self._log(obj).info("%s", text)
        elif (error := outcome.error) is not None:
            # The server's refusal says it all, and a traceback would only show our own frames.
            trace = None if isinstance(outcome.raised, ApiError) else outcome.raised
            self._log(obj).error("%s: %s", outcome.reason, text_of(error) or outcome.message, exc_info=trace)
            self._event(obj, outcome.reason, outcome.message, warning=True)
        elif is_news:
            self._log(obj).log(logging.ERROR if outcome.state is State.STALLED else logging.INFO, "%s", text)
            self._event(obj, outcome.reason, outcome.message, warning=True)

    def summary(self, cause: Cause, result: PassResult, took: float, upcoming: NextRun | None) -> None:
        """The one line about each pass that `--verbose` shows."""
        if is_verbose():
            self._log(result.first).debug(
                "Pass for %s took %.0f ms and ended %s. Writes: %s. Next run: %s.",
                cause,
                took * 1000,
                result.outcome.reason if result.outcome else "with nothing to report",
                ", ".join(result.writes) or "none",
                f"in {upcoming.delay:.1f} s, for {upcoming.trigger.value}" if upcoming else "when woken",
            )

    def _stored_failure(self, obj: Snapshot) -> tuple[str, str] | None:
        """The reason and message of a failure from before this term, as the status has them."""
        if self._handler.gives_verdict and obj.ready and obj.ready.status != "True":
            return obj.ready.reason, obj.ready.message
        return None

    def _log(self, obj: Snapshot) -> ObjectLog:
        return ObjectLog(self._handler.kind, obj, self._handler.status_manager)

    def _event(self, obj: Snapshot, reason: str, message: str, warning: bool) -> None:
        self._post(Event.about(self._handler.kind, obj, reason, message, warning))
