"""The objects whose last pass did not succeed, and bringing them back when the fault has passed.

Backoff is for an object's own faults. One that failed because the server was down or throttling us
should not sit out five minutes once the server is back. Nothing announces the end of an outage, though,
and watches can stay open throughout. So one of those objects at a time is tried every few seconds, and
when it gets through, all the others follow at once.
"""

import asyncio
from typing import NamedTuple

from kopfstand.client.backoff import backoff
from kopfstand.client.errors import ApiError, is_outage
from kopfstand.controller.cause import Cause, Trigger
from kopfstand.controller.queue import Queue
from kopfstand.controller.schedule import Streaks, streaks_after
from kopfstand.model.kinds import Key
from kopfstand.status.conditions import cut
from kopfstand.status.outcome import Outcome, State

_FIRST_PROBE, _SLOWEST_PROBE = 1.0, 4.0
_RECOVERY = Cause(Trigger.RECOVERY)


class RetryState(NamedTuple):
    """What is kept of a pass that did not succeed. It is text, so that it holds on to nothing of the pass."""

    state: State
    streaks: Streaks
    reason: str
    message: str
    failed_on_request: bool


class Retries:
    """The retry state of each of one handler's objects."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._states: dict[Key, RetryState] = {}
        # The objects that an outage has failed, with the one that was tried longest ago first.
        self._cut_off: dict[Key, None] = {}
        self._probes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._retry_after = 0.0

    def state_of(self, key: Key) -> RetryState | None:
        """How an object's last pass ended, unless it succeeded."""
        return self._states.get(key)

    def note(self, key: Key, outcome: Outcome, child_failed: bool) -> int:
        """Record how a pass ended. Return how many have ended that way since one last went well."""
        before, was_cut_off = self._states.get(key), key in self._cut_off
        self.forget(key)
        error = outcome.error
        if isinstance(error, ApiError) and is_outage(error):
            self._cut_off[key], self._retry_after = None, error.retry_after or 0
            self._arm_probe()
        elif was_cut_off:
            self._end_outage()
        if outcome.state is State.READY:
            return 0
        streaks = streaks_after(before.streaks if before else {}, outcome, child_failed)
        self._states[key] = RetryState(
            outcome.state, streaks, outcome.reason, cut(outcome.message), isinstance(error, ApiError)
        )
        return streaks.get(outcome.state, 0)

    def reset_backoff(self, key: Key) -> None:
        """Start an object's backoff over, because its spec has changed."""
        if state := self._states.get(key):
            self._states[key] = state._replace(streaks={})

    def retry_failed_requests(self, namespace: str) -> None:
        """Wake the objects that failed on a request, as a watch in `namespace` has recovered. "" is all."""
        for key, state in self._states.items():
            if state.failed_on_request and key.namespace in ("", namespace or key.namespace):
                self._queue.add(key, _RECOVERY)

    def forget(self, key: Key) -> None:
        """Drop an object's state."""
        self._states.pop(key, None)
        self._cut_off.pop(key, None)

    def close(self) -> None:
        """Stop probing."""
        if self._timer:
            self._timer.cancel()

    def _arm_probe(self) -> None:
        if not self._timer:
            self._probes += 1
            delay = max(backoff(self._probes, _FIRST_PROBE, _SLOWEST_PROBE), self._retry_after)
            self._timer = asyncio.get_running_loop().call_later(delay, self._probe)

    def _probe(self) -> None:
        self._timer = None
        if key := next(iter(self._cut_off), None):
            self._queue.add(key, _RECOVERY)
            self._arm_probe()

    def _end_outage(self) -> None:
        waiting, self._cut_off, self._probes = self._cut_off, {}, 0
        for key in waiting:
            self._queue.add(key, _RECOVERY)
