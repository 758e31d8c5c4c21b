"""Log lines about watches and Leases that cannot do their work."""

import logging
import time

log = logging.getLogger("kopfstand.watch")

_REMINDER = 60.0


class OutageLog:
    """Says each problem once a minute, however many watches have it, and says when it is over."""

    def __init__(self) -> None:
        self._said: dict[str, float] = {}
        # The problem of each subject that has one.
        self._problems: dict[str, str] = {}

    def report(self, subject: str, problem: str, everywhere: bool = False) -> None:
        """Note a problem with `subject`. One that is `everywhere` makes the whole replica unready."""
        now = time.monotonic()
        self._said = {text: when for text, when in self._said.items() if now - when < _REMINDER}
        self._problems[subject] = problem
        if problem not in self._said:
            self._said[problem] = now
            state = "Not ready" if everywhere else f"Cannot follow {subject}"
            log.warning("%s, and will keep trying: %s", state, problem)

    def end(self, subject: str) -> None:
        """Note that `subject` works, and say so if its problem was the last one logged about it."""
        if (problem := self._problems.pop(subject, None)) and self._said.pop(problem, None):
            log.info("Following %s again.", subject)

    def forget(self, subject: str) -> None:
        """Drop the problem of a subject that is no longer followed."""
        self._problems.pop(subject, None)
