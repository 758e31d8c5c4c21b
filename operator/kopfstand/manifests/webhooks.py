"""The entries of an operator's webhook configurations, less how to reach it."""

from kopfstand.declarations.operator import Declarations
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.json import Json

_CONFIGURATIONS = {"validate": "ValidatingWebhookConfiguration", "mutate": "MutatingWebhookConfiguration"}


def webhooks_of(operator: Declarations) -> dict[str, list[Json]]:
    """By the kind of configuration."""
    configurations: dict[str, list[Json]] = {}
    for path, webhook in sorted({webhook.path: webhook for webhook in operator.webhooks}.items()):
        kind = kind_of(webhook.cls)
        rule = {
            "apiGroups": [kind.group],
            "apiVersions": [kind.version],
            "resources": [kind.plural],
            "operations": ["CREATE", "UPDATE"],
        }
        entry = {"name": f"{kind.resource}.kopfstand.dev", "path": f"/{path}", "rules": [rule]}
        configurations.setdefault(_CONFIGURATIONS[webhook.type], []).append(entry)
    return configurations
