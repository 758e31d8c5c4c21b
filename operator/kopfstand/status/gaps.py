"""The standard status fields that a kind's schema turned out to lack."""

import logging
import re
import time

from kopfstand.client.errors import Invalid
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind

log = logging.getLogger("kopfstand.status")

_UNDECLARED = re.compile(
    r"\.status\.(?:(conditions|observedGeneration)"
    r"|conditions\[[^\]]*\]\.(observedGeneration|lastTransitionTime|message|reason)): field not declared"
)
# A CRD can gain the fields while we run.
_MEMORY = 600.0


class Gaps:
    """Learnt from the server's refusals, since reading a CRD takes a cluster-wide right."""

    def __init__(self) -> None:
        self._missing: dict[Kind, tuple[set[str], float]] = {}

    def learn(self, kind: Kind, error: Invalid, from_pass: bool) -> bool:
        """Whether `error` is about a field that we add ourselves, and can therefore leave out."""
        found = {
            top or f"conditions.{member}"
            for top, member in _UNDECLARED.findall(str(error))
            if from_pass or not top
        }
        known = self._of(kind)
        for path in sorted(found - known):
            log.warning("%s has no status.%s in its schema, so that is left out.", kind.resource, path)
        if found:
            self._missing[kind] = known | found, time.monotonic() + _MEMORY
        return bool(found)

    def trim(self, kind: Kind, status: Json, from_pass: bool) -> Json:
        """`status` without the fields that the kind is known to lack."""
        if not (missing := self._of(kind)):
            return status
        status = {key: value for key, value in status.items() if not from_pass or key not in missing}
        if "conditions" in status:
            status["conditions"] = [
                {key: value for key, value in condition.items() if f"conditions.{key}" not in missing}
                for condition in status["conditions"]
            ]
        return status

    def _of(self, kind: Kind) -> set[str]:
        known = self._missing.get(kind)
        return known[0] if known and time.monotonic() < known[1] else set()
