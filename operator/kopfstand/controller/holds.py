"""The deletions that are held for one handler's objects: counting them, and saying so once."""

from kopfstand.controller.announcements import Announcer
from kopfstand.model.kinds import Key
from kopfstand.pass_state.holds import condition_for, stored_hold
from kopfstand.pass_state.result import PassResult
from kopfstand.status.conditions import DELETION_HELD


class Holds:
    """What each object's last pass held back."""

    def __init__(self, operator: str, announcer: Announcer) -> None:
        self._operator, self._announcer = operator, announcer
        self._counts: dict[Key, int] = {}
        self._messages: dict[Key, str] = {}

    def __len__(self) -> int:
        return sum(self._counts.values())

    def note(self, result: PassResult) -> None:
        """Take in the result of a pass, and warn if it holds something other than before."""
        key, outcome = result.first.key, result.outcome
        if result.held:
            message = condition_for(result.held, self._operator)["message"]
            if message != self._messages.get(key, (stored_hold(result.first) or {}).get("message")):
                self._announcer.warn(result.latest, DELETION_HELD, message)
            self._counts[key], self._messages[key] = len(result.held), message
        # A pass that ends early learns what is still held from the condition, which some kinds cannot have.
        elif result.handler.gives_verdict or not outcome or outcome.state.is_complete:
            self.forget(key)

    def forget(self, key: Key) -> None:
        """Drop what is kept about an object."""
        self._counts.pop(key, None)
        self._messages.pop(key, None)
