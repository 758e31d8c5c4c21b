"""What kopf was told to serve."""

import os

import kopf

from kopfstand.declarations.namespaces import Namespaces
from kopfstand.declarations.settings import Settings
from kopfstand.host.command import run_command
from kopfstand.model.errors import UsageError


def namespaces_served(theirs: kopf.OperatorSettings, ours: Settings) -> Namespaces:
    """The namespaces that `kopf run` was given, or else those in our settings. None at all is the cluster."""
    flagged: list[str] = []
    if command := run_command():
        # kopf honours this variable without putting it among the flags.
        flagged = [*command.params["namespaces"], *filter(None, [os.environ.get("KOPF_RUN_NAMESPACE")])]
    namespaces = flagged or ours.namespaces
    if not namespaces and not theirs.peering.clusterwide:
        raise UsageError(
            "kopf does not pass on the namespaces that it is embedded with: give them to Kopfstand too, "
            "as Operator(..., settings=Settings(namespaces=[...])) or in KOPFSTAND_NAMESPACES"
        )
    return Namespaces.of(namespaces, ours.namespace_selector)
