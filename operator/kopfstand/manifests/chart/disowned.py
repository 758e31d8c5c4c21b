"""Noticing what a release has taken out of `owns=`, by the chart that it overwrites."""

from collections.abc import Iterator
from pathlib import Path

from kopfstand.declarations.operator import Declarations
from kopfstand.manifests.chart.values import parsed
from kopfstand.manifests.rbac import OWNER_VERBS, rules_of
from kopfstand.model.json import Json

_ADVICE = (
    "To have them pruned, keep that in owns= for one release in which the handler no longer states them."
)


def owned_elsewhere(operator: Declarations) -> Json:
    """What the chart notes of the operator's children."""
    placed: dict[str, set[str]] = {}
    for handler in operator.handlers:
        for kind in handler.placed_kinds:
            placed.setdefault(kind.resource, set()).update(handler.reach[kind].namespaces)
    return {
        "kinds": sorted({kind.resource for handler in operator.handlers for kind in handler.owns}),
        "anywhere": {resource: sorted(placed[resource]) for resource in sorted(placed)},
        "remote": sorted({kind.resource for handler in operator.handlers for kind in handler.remote.owns}),
        "externals": sorted({name for handler in operator.handlers for name in handler.externals}),
    }


def warnings_of_disowned(operator: Declarations, chart: Path) -> Iterator[str]:
    """A warning for each sort of child that the chart on disk could own, and that the operator cannot."""
    data = parsed(chart / "operator.yaml")
    before, now = data.get("ownedElsewhere") or {}, owned_elsewhere(operator)
    placed = before.get("anywhere", {})

    def listing(resource: str) -> str:
        return f"`kubectl get {resource} -A -l kopfstand.dev/operator={operator.slug}` lists them."

    # A chart from before `kinds` was noted shows them only by its rights.
    lost_rights = _owned_by(data.get("rules") or {}) - _owned_by(rules_of(operator)._asdict())
    owned = set(before.get("kinds", lost_rights))
    for resource in sorted(owned - {*now["kinds"], *placed}):
        yield (
            f"the chart had the rights to own {resource}, and this release does not own them. Children of "
            f"that kind stay until their owners are deleted, and data stays for good. {_ADVICE} "
            f"{listing(resource)}"
        )
    for resource, namespaces in placed.items():
        reach = now["anywhere"].get(resource, ())
        lost = [name or "other namespaces or the cluster's scope" for name in namespaces if name not in reach]
        if lost and "" not in reach:
            yield (
                f"this release no longer owns {resource} in {', '.join(lost)}. Such children stay for good, "
                f"even when their owners are deleted. {_ADVICE} {listing(resource)}"
            )
    recorded = [f"{name} in other clusters" for name in before.get("remote", ()) if name not in now["remote"]]
    recorded += [
        f"the External {name}" for name in before.get("externals", ()) if name not in now["externals"]
    ]
    for name in recorded:
        yield (
            f"this release no longer owns {name}. Owners that have such children will say that they cannot "
            f"delete them. {_ADVICE}"
        )


def _owned_by(rules: Json) -> set[str]:
    return {
        f"{rule['resources'][0]}.{rule['apiGroups'][0]}".rstrip(".")
        for scoped in (
            rules.get("namespaced", ()),
            rules.get("cluster", ()),
            *rules.get("elsewhere", {}).values(),
        )
        for rule in scoped
        if set(rule["verbs"]) >= set(OWNER_VERBS)
    }
