"""The entries of an operator's webhook configurations, without the address at which it is reached."""

from kopfstand.declarations.operator import Declarations
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.json import Json
from kopfstand.model.resource import Resource, definition_of, replicas_path

# The deletions that empty a namespace skip the webhook. The server decides that, not the operator.
_NOT_FOR_A_NAMESPACE = {
    "name": "not-the-deletion-of-a-namespace",
    "expression": "request.userInfo.username != 'system:serviceaccount:kube-system:namespace-controller' "
    "&& (request.userInfo.username != 'system:kube-controller-manager' || has(request.name))",
}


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
        entry: Json = {"name": f"{kind.resource}.kopfstand.dev", "path": f"/{path}", "rules": [rule]}
        if webhook.type == "validate-deletion":
            rule["operations"] = ["DELETE"]
            entry |= {"name": f"deletion.{entry['name']}", "matchConditions": [_NOT_FOR_A_NAMESPACE]}
        if not issubclass(webhook.cls, Resource) or definition_of(webhook.cls).external:
            entry["foreign"] = "Namespaced" if kind.namespaced else "Cluster"
        sort = "Mutating" if webhook.type == "mutate" else "Validating"
        configurations.setdefault(f"{sort}WebhookConfiguration", []).append(entry)
    return configurations
