"""The least rights that an operator's declarations need."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kopfstand.decide.pods import POD_MAKERS
from kopfstand.declarations.operator import Declarations, Grant, Handler
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.json import Json
from kopfstand.model.kinds import (
    CLAIM,
    CONFIG_MAP,
    EVENT,
    HUB_NAMESPACE,
    JOB,
    NAMESPACE,
    POD,
    SECRET,
    STATEFUL_SET,
    WORKLOADS,
    Kind,
)
from kopfstand.model.resource import Resource, replicas_path

_READ = ("get", "list", "watch")
OWNER_VERBS = (*_READ, "create", "patch", "delete")


class Rules(NamedTuple):
    """The rules for each served namespace, the whole cluster, further namespaces, and the operator's own."""

    namespaced: list[Json]
    cluster: list[Json]
    elsewhere: dict[str, list[Json]]
    home: list[Json]


def _grant(kind: Kind, *verbs: str, subresource: str = "") -> Grant:
    return Grant(kind.group, f"{kind.plural}/{subresource}".rstrip("/"), verbs, kind.namespaced)


def _grants_for_child(kind: Kind, handler: Handler) -> Iterator[Grant]:
    yield _grant(kind, *OWNER_VERBS)
    if kind == STATEFUL_SET:
        yield _grant(CLAIM, *_READ, "patch", "delete")
        yield _grant(POD, "get", "list", "delete")
    if kind in (POD, STATEFUL_SET) and "roll" in handler.mentions:
        yield _grant(POD, "create", subresource="eviction")
    if handler.has_workflows and (kind == JOB or kind.resource in POD_MAKERS):
        yield _grant(POD, "list")


def _grants(operator: Declarations) -> Iterator[Grant]:
    for handler in operator.handlers:
        kind = handler.kind
        yield _grant(kind, *_READ)
        if issubclass(handler.cls, Resource) or hasattr(handler.cls, "status"):
            yield _grant(kind, "patch", subresource="status")
        if (
            handler.may_finalize
            or operator.legacy_of(handler)
            or (operator.replaces and not handler.is_report)
        ):
            yield _grant(kind, "patch")
        if handler.owns:
            # For blockOwnerDeletion, where the server enforces it. It allows no request of its own.
            yield _grant(kind, "update", subresource="finalizers")
        for child, reach in handler.reach.items():
            for grant in _grants_for_child(child, handler):
                if reach.beside:
                    yield grant
                yield from (grant._replace(namespaced=False, namespace=name) for name in reach.namespaces)
        if handler.keeps_record and kind.namespaced:
            yield _grant(CONFIG_MAP, *OWNER_VERBS)
        if handler.remote:
            yield _grant(SECRET, *_READ)
        if handler.remote.owns:
            # Its uid tells this cluster's children from those of another that runs the same operator.
            yield _grant(NAMESPACE, "get")._replace(names=(HUB_NAMESPACE,))
        yield from (_grant(read, *_READ) for read in handler.reads)
        # Events about a cluster-scoped object go to `default`, which we may not be serving.
        yield _grant(EVENT, "create", "patch")._replace(namespaced=kind.namespaced)
    for webhook in operator.webhooks:
        if webhook.type == "validate" and replicas_path(webhook.cls):
            # A request to scale holds only the number, so the webhook reads the object.
            yield _grant(kind_of(webhook.cls), "get")
        if webhook.type == "validate-deletion" and kind_of(webhook.cls).namespaced:
            # To see whether the namespace is being deleted. A Role can grant that for its own namespace.
            yield _grant(NAMESPACE, "get")._replace(namespaced=True)
    if operator.settings.namespace_selector:
        yield _grant(NAMESPACE, "list", "watch")
    yield from operator.grants


def grants_for_kopf(kinds: Sequence[Kind]) -> Iterator[Grant]:
    """What kopf needs to handle these kinds. No declaration of ours shows that it does."""
    for kind in kinds:
        yield _grant(kind, *_READ, "patch")
        yield _grant(kind, "patch", subresource="status")
        yield _grant(EVENT, "create", "patch")._replace(namespaced=kind.namespaced)


def kind_defined_by(crd: Json) -> Kind:
    """The kind of a CRD, in the version that is stored."""
    spec, names = crd["spec"], crd["spec"]["names"]
    version = max(spec["versions"], key=lambda each: bool(each.get("storage")))["name"]
    return Kind(spec["group"], version, names["kind"], names["plural"], spec["scope"] == "Namespaced")


def rules_of(operator: Declarations) -> Rules:
    """The RBAC rules that an operator needs, merged by resource and sorted."""
    operator.check()
    verbs: dict[Grant, set[str]] = {}
    for grant in _grants(operator):
        verbs.setdefault(grant._replace(verbs=()), set()).update(grant.verbs)
    rules = Rules([], [], {}, [])
    if any(handler.copies_at_home for handler in operator.handlers):
        rules.home.append({"apiGroups": [""], "resources": [CONFIG_MAP.plural], "verbs": sorted(OWNER_VERBS)})
    for grant, allowed in sorted(verbs.items()):
        rule: Json = {"apiGroups": [grant.group], "resources": [grant.resource], "verbs": sorted(allowed)}
        if grant.names:
            rule["resourceNames"] = list(grant.names)
        if grant.namespace:
            rules.elsewhere.setdefault(grant.namespace, []).append(rule)
        elif grant.namespaced:
            rules.namespaced.append(rule)
        else:
            rules.cluster.append(rule)
    return rules


def makes_workloads(operator: Declarations) -> bool:
    """Whether an operator may create anything that needs Kubernetes' controllers or a node."""
    workloads = {(kind.group, kind.plural) for kind in WORKLOADS} | {("batch", "cronjobs")}
    return any(
        (grant.group, grant.resource) in workloads and {"create", "*"} & {*grant.verbs}
        for grant in _grants(operator)
    )


def user_rules_of(crds: Sequence[Json]) -> dict[str, list[Json]]:
    """What Kubernetes' `view` and `edit` roles should gain for these kinds. Neither may write a status."""
    rules: dict[str, list[Json]] = {}
    for spec in (crd["spec"] for crd in crds):
        plural = spec["names"]["plural"]
        can_scale = any("scale" in each.get("subresources", {}) for each in spec["versions"])
        scale = [f"{plural}/scale"] if can_scale else []
        for role, resources, verbs in (
            ("view", [plural, f"{plural}/status", *scale], _READ),
            ("edit", [plural, *scale], (*OWNER_VERBS, "update", "deletecollection")),
        ):
            rule = {"apiGroups": [spec["group"]], "resources": resources, "verbs": sorted(verbs)}
            rules.setdefault(role, []).append(rule)
    return rules
