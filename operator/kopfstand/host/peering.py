"""Setting kopf up to run beside us, and saying so when two replicas could be active at once."""

import itertools
import logging

import kopf

from kopfstand.declarations.operator import Declarations
from kopfstand.declarations.settings import Settings, uses_leases

log = logging.getLogger("kopfstand")

_UNGATED = (
    "kopf's peering is off, so a second replica would run every handler twice: "
    "set KOPFSTAND_LEADER_ELECTION=true, or pass --standalone if this is the only one."
)
_UNPAUSED = (
    "kopf's peering (--peering, --priority, --dev) does not pause Kopfstand's reconcilers, here or on "
    "another replica, so two can be active at once: set KOPFSTAND_LEADER_ELECTION=true on each, or stop "
    "the other."
)


def configure_kopf(
    theirs: kopf.OperatorSettings, operator: Declarations, ours: Settings, must_scan: bool
) -> None:
    """Make kopf need no rights of its own, and outlast an outage, unless it `must_scan` for namespaces."""
    # A kopf operator that is adopting us keeps its peering and scanning, until it asks for the Lease.
    is_adopting = operator.reporting or operator.kopf_status is not None
    asks_for_lease = uses_leases(ours) and {"leader_election", "shards"} & ours.model_fields_set
    if is_adopting and not asks_for_lease:
        return
    if not must_scan:
        theirs.scanning.disabled = True
        # With scanning on, this would retry a 403 for ever.
        theirs.networking.error_backoffs = itertools.repeat(5)
    if not theirs.peering.mandatory:
        theirs.peering.standalone = True


def warn_if_unguarded(
    theirs: kopf.OperatorSettings, operator: Declarations, ours: Settings, plain_handlers: bool
) -> None:
    """Warn where the author seems to count on kopf's peering to keep a second replica idle."""
    if uses_leases(ours):
        return
    if operator.handlers and (not theirs.peering.standalone or theirs.peering.priority):
        log.warning(_UNPAUSED)
    elif plain_handlers and theirs.peering.standalone:
        log.warning(_UNGATED)
