"""What `kopf run` was told on its command line."""

import os

import click
import kopf

from kopfstand.model.errors import UsageError
from kopfstand.model.names import DNS_LABEL


def namespaces_served(settings: kopf.OperatorSettings) -> list[str]:
    """Those that kopf was told to serve. None at all is the whole cluster."""
    if settings.peering.clusterwide:
        return []
    command = click.get_current_context(silent=True)
    if not command or "namespaces" not in command.params:
        raise UsageError(
            "cannot tell which namespaces kopf serves: use `kopf run -n NS`, or clusterwide=True"
        )
    # kopf honours this variable without putting it among the flags.
    namespaces = [*command.params["namespaces"], *filter(None, [os.environ.get("KOPF_RUN_NAMESPACE")])]
    for namespace in namespaces:
        if not DNS_LABEL.fullmatch(namespace):
            raise UsageError(
                f"{namespace!r} is not a namespace, and patterns are not supported: "
                "repeat -n for each namespace, or use -A"
            )
    return sorted(set(namespaces))
