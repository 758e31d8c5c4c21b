"""What an outcome is worth in the log and as an Event. A pass that changes nothing says nothing."""

import logging

from kopfstand.client.errors import ApiError
from kopfstand.runtime.passes import Pass
from kopfstand.status.conditions import cut
from kopfstand.status.outcome import Outcome, State

# The reason and message of a pass that did not succeed.
Failure = tuple[str, str]

# With this many objects waiting, a line for each success would bury the failures.
_CROWD = 100


def announce(finished: Pass, outcome: Outcome, before: Failure | None, waiting: int) -> None:
    if outcome.state is State.READY:
        if before:
            finished.log.info("Recovered from %s.", before[0])
            finished.event("Recovered", f"Recovered from {before[0]}.", False)
        elif finished.sent and waiting < _CROWD:
            finished.log.info("Reconciled.")
    elif outcome.state is State.FAILED:
        error = outcome.error
        # The server's refusal says it all; a traceback would only show our own frames.
        trace = None if isinstance(error, ApiError) else error
        finished.log.error("%s: %s", outcome.reason, str(error) or outcome.message, exc_info=trace)
        finished.event(outcome.reason, outcome.message, True)
    elif before != (outcome.reason, cut(outcome.message)):
        level = logging.ERROR if outcome.state is State.STALLED else logging.INFO
        finished.log.log(level, ": ".join(filter(None, (outcome.reason, cut(outcome.message, 2000)))))
        finished.event(outcome.reason, outcome.message, True)
