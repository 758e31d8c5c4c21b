"""The least rights that an operator's declarations need."""

from collections.abc import Iterator
from typing import NamedTuple

from kopfstand.declarations.operator import Declarations, Grant
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.json import Json
from kopfstand.model.kinds import EVENT, NAMESPACE, Kind
from kopfstand.model.resource import Resource, replicas_path

_READ = ("get", "list", "watch")
OWNER_VERBS = (*_READ, "create", "patch", "delete")


class Rules(NamedTuple):
    """For each namespace that is served, and for what no Role can grant."""

    namespaced: list[Json]
    cluster: list[Json]


def _grant(kind: Kind, *verbs: str, subresource: str = "") -> Grant:
    return Grant(kind.group, f"{kind.plural}/{subresource}".rstrip("/"), verbs, kind.namespaced)


def _grants(operator: Declarations) -> Iterator[Grant]:
    for handler in operator.handlers:
        kind = handler.kind
        yield _grant(kind, *_READ)
        if issubclass(handler.cls, Resource) or hasattr(handler.cls, "status"):
            yield _grant(kind, "patch", subresource="status")
        if handler.needs_finalizer or operator.legacy_of(handler):
            yield _grant(kind, "patch")
        if handler.owns:
            # For blockOwnerDeletion, where the server enforces it. It allows no request of its own.
            yield _grant(kind, "update", subresource="finalizers")
        yield from (_grant(child, *OWNER_VERBS) for child in handler.owns)
        yield from (_grant(read, *_READ) for read in handler.reads)
        # Events about a cluster-scoped object go to `default`, which we may not be serving.
        yield _grant(EVENT, "create", "patch")._replace(namespaced=kind.namespaced)
    for webhook in operator.webhooks:
        if webhook.type == "validate" and replicas_path(webhook.cls):
            # A request to scale holds only the number, so the webhook reads the object.
            yield _grant(kind_of(webhook.cls), "get")
    if operator.settings.namespace_selector:
        yield _grant(NAMESPACE, "list", "watch")
    yield from operator.grants


def rules_of(operator: Declarations) -> Rules:
    """The RBAC rules that an operator needs, merged by resource and sorted."""
    verbs: dict[tuple[bool, str, str, tuple[str, ...]], set[str]] = {}
    for grant in _grants(operator):
        verbs.setdefault((grant.namespaced, grant.group, grant.resource, grant.names), set()).update(
            grant.verbs
        )
    rules = Rules([], [])
    for (namespaced, group, resource, names), allowed in sorted(verbs.items()):
        rule: Json = {"apiGroups": [group], "resources": [resource], "verbs": sorted(allowed)}
        (rules.namespaced if namespaced else rules.cluster).append(
            rule | ({"resourceNames": list(names)} if names else {})
        )
    return rules
