"""A kind's schema, from the server's OpenAPI document."""

from collections.abc import Sequence
from typing import NamedTuple

from kopfstand.client.api import Api
from kopfstand.client.errors import ApiError
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind


class Schema(NamedTuple):
    """The schema of one kind, and the named ones to which it refers."""

    root: Json
    components: Json

    def lacks(self, path: Sequence[str]) -> bool:
        """Whether the server would refuse a field at `path`, in which "*" is any item or map value."""
        node = self.root
        for step in path:
            while "$ref" in (first := (node.get("allOf") or [node])[0]):
                node = self.components.get(first["$ref"].rpartition("/")[2], {})
            below = (
                node.get("properties", {}).get(step) or node.get("items") or node.get("additionalProperties")
            )
            if not isinstance(below, dict):
                return "properties" in node and not node.get("x-kubernetes-preserve-unknown-fields")
            node = below
        return False


async def read_schema(api: Api, kind: Kind) -> Schema | None:
    """None if the server does not publish it, or not yet."""
    try:
        document = await api.document(f"/openapi/v3{kind.path().rpartition('/')[0]}")
    except ApiError:
        return None
    components = document.get("components", {}).get("schemas", {})
    wanted = {"group": kind.group, "version": kind.version, "kind": kind.name}
    roots = (
        schema
        for schema in components.values()
        if wanted in schema.get("x-kubernetes-group-version-kind", ())
    )
    return next((Schema(root, components) for root in roots), None)
