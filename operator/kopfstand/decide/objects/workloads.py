"""What a workload or a claim keeps of its live self when it is written: sizes, and what old pods need."""

import datetime

from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.intent import Child
from kopfstand.decide.pods import POD_MAKERS
from kopfstand.model.data import claim_prefixes
from kopfstand.model.json import Json
from kopfstand.model.kinds import CLAIM
from kopfstand.model.quantity import quantity_of
from kopfstand.model.shape import value_at, with_value
from kopfstand.status.readiness import unreadiness

SIZE = "spec", "resources", "requests", "storage"
_TEMPLATES = "spec", "volumeClaimTemplates"
# The members of a pod's spec that name another object, with that object's kind.
_REFERENCES = {
    "configMap": "ConfigMap",
    "configMapRef": "ConfigMap",
    "configMapKeyRef": "ConfigMap",
    "secret": "Secret",
    "secretRef": "Secret",
    "secretKeyRef": "Secret",
    "imagePullSecrets": "Secret",
    "persistentVolumeClaim": "PersistentVolumeClaim",
}
# The members of those that can hold the object's name.
_NAMES = "name", "secretName", "claimName"


def is_larger(size: object, than: object) -> bool:
    """Whether one quantity exceeds another. It does not if either is missing or malformed."""
    first, second = quantity_of(size), quantity_of(than)
    return first is not None and second is not None and first > second


def template_sizes(stateful_set: Json) -> dict[str, object]:
    """The size that a StatefulSet asks for, by the prefix of its claims' names."""
    templates = value_at(stateful_set, _TEMPLATES) or ()
    return dict(zip(claim_prefixes(stateful_set), (value_at(each, SIZE) for each in templates), strict=False))


def fitted_to(live: Json, child: Child, now: datetime.datetime) -> Child:
    """A child as it is written onto `live`. None of this is part of its digest."""
    body = child.body
    if child.kind == CLAIM and is_larger(size := value_at(live, SIZE), value_at(body, SIZE)):
        unsized = with_value(child.required or body, SIZE, None)
        return child._replace(body=with_value(body, SIZE, size), required=unsized)
    if child.kind.resource not in POD_MAKERS:
        return child
    if value_at(body, _TEMPLATES) and child.options.update != "recreate":
        # Kubernetes lets no template change, so the claims themselves are grown.
        required = child.required and _with_sizes_of(live, child.required)
        child = child._replace(body=_with_sizes_of(live, body), required=required)
    needs = Marks.of(live).needs
    if not child.was_last_stated_of(live):
        earlier = needs_of(live, now) | _named_in(value_at(live, ("spec", "template", "spec")))
        needs = ",".join(sorted(earlier - _named_in(value_at(body, ("spec", "template", "spec")))))
    return child._replace(body=Marks(needs=needs).onto(child.body)) if needs else child


def needs_of(workload: Json, now: datetime.datetime) -> set[str]:
    """What pods of a workload's earlier revisions may still need, like `ConfigMap/settings-1`."""
    needs = Marks.of(workload).needs
    return set(needs.split(",")) if needs and unreadiness(workload, now) else set()


def used_by(member: Json) -> set[str]:
    """What a pod, or the template of a workload, refers to. The names are as those of `needs_of`."""
    return _named_in(value_at(member, ("spec", "template", "spec")) or member.get("spec"))


def takes_port_of(service: Json, other: Json) -> bool:
    """Whether a Service asks for a node port or an address that another has."""
    return bool(_allocations(service) & _allocations(other))


def _allocations(service: Json) -> set[object]:
    spec = service.get("spec") or {}
    ports = (each.get("nodePort") for each in spec.get("ports") or ())
    return {*ports, spec.get("healthCheckNodePort"), spec.get("clusterIP")} - {None, 0, "", "None"}


def _with_sizes_of(live: Json, body: Json) -> Json:
    sizes = template_sizes(live)
    templates = []
    for prefix, template in zip(claim_prefixes(body), value_at(body, _TEMPLATES) or (), strict=False):
        size, stated = sizes.get(prefix), quantity_of(value_at(template, SIZE))
        differs = size and stated not in (None, quantity_of(size))
        templates.append(with_value(template, SIZE, size) if differs else template)
    return with_value(body, _TEMPLATES, templates or None)


def _named_in(value: object, kind: str | None = None) -> set[str]:
    if isinstance(value, list):
        return set().union(*(_named_in(item, kind) for item in value))
    if not isinstance(value, dict):
        return set()
    named = {f"{kind}/{value[name]}" for name in _NAMES if kind and value.get(name)}
    if account := value.get("serviceAccountName"):
        named.add(f"ServiceAccount/{account}")
    return named.union(*(_named_in(item, _REFERENCES.get(name)) for name, item in value.items()))
