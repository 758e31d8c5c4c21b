"""The deletions that are held for one handler's objects: counting them, and saying so once."""

from kopfstand.controller.announcements import Announcer
from kopfstand.decide.holds import Hold, stored_hold
from kopfstand.model.kinds import Key
from kopfstand.pass_state.result import PassResult
from kopfstand.status.conditions import DELETION_HELD


class Holds:
    """What each object's last pass held back."""

    def __init__(self, announcer: Announcer) -> None:
        self._announcer = announcer
        self._holds: dict[Key, Hold] = {}

    def __len__(self) -> int:
        return sum(hold.deletions for hold in self._holds.values())

    def note(self, result: PassResult) -> None:
        """Take in the result of a pass, and warn if it holds something other than before."""
        before = self._holds.pop(result.first.key, None)
        if hold := result.hold:
            self._holds[result.first.key] = hold
            shown = before.condition if before else stored_hold(result.first) or {}
            if hold.condition["message"] != shown.get("message"):
                self._announcer.warn(result.latest, DELETION_HELD, hold.condition["message"])

    def forget(self, key: Key) -> None:
        """Drop what is kept about an object."""
        self._holds.pop(key, None)
