"""Keeping an operator's Role in a namespace that is being deleted, until the cleanups there have finished.

Kubernetes empties a namespace in no fixed order, so the rights could go before the objects that need them. An
admission policy refuses to delete the Role and its binding until the namespace reports that no finalizer is
left. Kubernetes tries again by itself.
"""

from kopfstand.manifests.policies import policy_with_binding
from kopfstand.model.json import Json

STILL_NEEDED = "an operator needs these rights until the finalizers in this namespace are gone"
_MAY_GO = (
    "!has(namespaceObject.metadata.deletionTimestamp) || (has(namespaceObject.status.conditions) && "
    "namespaceObject.status.conditions.exists(each, "
    "each.type == 'NamespaceFinalizersRemaining' && each.status == 'False'))"
)


def rights_guard(role: str) -> list[Json]:
    """The policy for the Roles and RoleBindings of this name, and its binding."""
    rule = {
        "apiGroups": ["rbac.authorization.k8s.io"],
        "apiVersions": ["*"],
        "operations": ["DELETE"],
        "resources": ["roles", "rolebindings"],
    }
    spec = {
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": [rule]},
        # A namespace is emptied by requests for whole collections, which no `resourceNames` would match.
        "matchConditions": [{"name": "ours", "expression": f"oldObject.metadata.name == '{role}'"}],
        "validations": [{"expression": _MAY_GO, "message": STILL_NEEDED}],
    }
    return policy_with_binding(f"rights.{role}", spec)
