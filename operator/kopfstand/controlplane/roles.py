"""Filling the `admin`, `edit` and `view` ClusterRoles, which on a real cluster a controller does."""

from kopfstand.model.json import Json


def aggregated(roles: list[Json]) -> list[Json]:
    """Each of the server's own roles that has an aggregation rule, with the rules that it selects."""

    def rules_of(role: Json) -> list[Json]:
        if "aggregationRule" not in role:
            return role.get("rules") or []
        return [
            rule
            for selector in role["aggregationRule"]["clusterRoleSelectors"]
            for other in roles
            if selector["matchLabels"].items() <= other["metadata"].get("labels", {}).items()
            for rule in rules_of(other)
        ]

    return [role | {"rules": rules_of(role)} for role in roles if "aggregationRule" in role]
