"""The entries of an operator's webhook configurations, less how to reach it."""

from kopfstand.declarations.operator import Declarations
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.json import Json
from kopfstand.model.resource import Resource, definition_of, replicas_path

_CONFIGURATIONS = {"validate": "ValidatingWebhookConfiguration", "mutate": "MutatingWebhookConfiguration"}


def webhooks_of(operator: Declarations) -> dict[str, list[Json]]:
    """The entries, by the kind of configuration.

    `foreign` gives the scope of a kind that is not the operator's own. The cluster or the operator's own
    pod may need objects of such a kind, so the chart keeps the webhook out of their way.
    """
    configurations: dict[str, list[Json]] = {}
    for path, webhook in sorted({webhook.path: webhook for webhook in operator.webhooks}.items()):
        kind = kind_of(webhook.cls)
        scales = webhook.type == "validate" and replicas_path(webhook.cls)
        rule = {
            "apiGroups": [kind.group],
            "apiVersions": [kind.version],
            "resources": [kind.plural, f"{kind.plural}/scale"] if scales else [kind.plural],
            "operations": ["CREATE", "UPDATE"],
        }
        entry = {"name": f"{kind.resource}.kopfstand.dev", "path": f"/{path}", "rules": [rule]}
        if not issubclass(webhook.cls, Resource) or definition_of(webhook.cls).external:
            entry["foreign"] = "Namespaced" if kind.namespaced else "Cluster"
        configurations.setdefault(_CONFIGURATIONS[webhook.type], []).append(entry)
    return configurations
