"""A kind that is shaped like those of a shared API: a required atomic list, with defaults and conditions in
it.
"""

from typing import Annotated

from kopfstand import Condition, ListMap, Model, Resource, SharedList
from tests.support.widgets import WidgetSpec

API, OURS = "shared.example.com/v1", "example.com/ours"


class Target(Model):
    name: str
    kind: str | None = None


class Entry(Model):
    controller_name: str = OURS
    target: Target
    note: str | None = None
    conditions: list[Condition] = []


class Lane(Model):
    name: str
    load: int = 0
    conditions: list[Condition] = []


class PlainStatus(Model):
    entries: list[Entry] = []
    lanes: Annotated[list[Lane], ListMap("name")] = []
    conditions: list[Condition] = []
    text: str | None = None


class RouteStatus(PlainStatus):
    entries: Annotated[list[Entry], SharedList("controllerName", OURS)] = []


class Route(Resource[WidgetSpec, RouteStatus], api=API, external=True):
    pass


class PlainRoute(Resource[WidgetSpec, PlainStatus], api=API, kind="Route", external=True):
    """The same kind, for an author who has not marked the list."""


def _object(required=(), **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def _list(items, key=None):
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]} if key else {}
    return {"type": "array", "items": items, **keyed}


_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_MEMBERS = dict.fromkeys(("type", "status", "reason", "message", "lastTransitionTime"), _TEXT)
_CONDITIONS = _list(_object(_MEMBERS, **_MEMBERS, observedGeneration=_NUMBER, severity=_TEXT), "type")
_TARGET = _object(name=_TEXT, kind=_TEXT | {"default": "Gateway"})
_STATUS = _object(
    ["entries"],
    entries=_list(_object(controllerName=_TEXT, target=_TARGET, note=_TEXT, conditions=_CONDITIONS)),
    # These conditions have no observedGeneration, as in some older APIs.
    lanes=_list(_object(["name"], name=_TEXT, load=_NUMBER, conditions=_list(_object(**_MEMBERS))), "name"),
    conditions=_CONDITIONS,
    text=_TEXT,
)
_SCHEMA = _object(spec={"type": "object", "x-kubernetes-preserve-unknown-fields": True}, status=_STATUS)
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "routes.shared.example.com"},
    "spec": {
        "group": "shared.example.com",
        "scope": "Namespaced",
        "names": {"kind": "Route", "plural": "routes"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": _SCHEMA},
            }
        ],
    },
}
