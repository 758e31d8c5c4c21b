"""Why an object is woken. The cause reaches the log, and never the handler, which looks only at state."""

from enum import Enum
from typing import NamedTuple

from kopfstand.model.kinds import Key, Kind


class Trigger(Enum):
    """The sorts of cause. Each value is how a log line says it."""

    START = "start-up"
    OBJECT = "a change of the object"
    STATUS = "a change of its status"
    CHILD = "a change of its child"
    READ = "a change of what it read"
    TIMER = "a timer"
    RETRY = "a retry"
    RECOVERY = "the end of a fault"
    MANUAL = "a call of wake"


_PROMPTED = frozenset({Trigger.OBJECT, Trigger.STATUS, Trigger.CHILD, Trigger.READ, Trigger.MANUAL})


class Cause(NamedTuple):
    """A trigger, and the other object that it is about, if there is one."""

    trigger: Trigger
    kind: Kind | None = None
    key: Key | None = None

    @property
    def prompted(self) -> bool:
        """Whether something has changed. Such passes go ahead of start-up, timers and retries."""
        return self.trigger in _PROMPTED

    def __str__(self) -> str:
        subject = f" ({self.kind.describe(self.key)})" if self.kind and self.key else ""
        return self.trigger.value + subject
