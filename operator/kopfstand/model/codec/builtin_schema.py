"""The JSON schema of a kubernetes_asyncio model, for a CRD that embeds it.

It has types, and nothing else. A newer Kubernetes may add a field or drop a requirement, so unknown fields
are kept and none is required.
"""

import re
from typing import Any

from kubernetes_asyncio import client as generated

from kopfstand.model.json import Json

_SCALARS = {
    "str": "string",
    "datetime": "string",
    "date": "string",
    "int": "integer",
    "bool": "boolean",
    "float": "number",
}
# The client calls these strings, but a quantity may be written as a number.
_QUANTITIES = (
    "limits",
    "requests",
    "capacity",
    "allocatable",
    "hard",
    "overhead",
    "default",
    "defaultRequest",
    "max",
    "min",
    "maxLimitRequestRatio",
    "sizeLimit",
    "divisor",
    "averageValue",
    "value",
)


def schema_of(cls: Any, above: tuple[type, ...] = ()) -> Json:
    """`above` has the classes that contain this one. Where one contains itself, its schema ends."""
    if cls in above:
        return {"type": "object"}
    properties = {}
    for name, type_ in cls.openapi_types.items():
        wire = cls.attribute_map[name]
        is_quantity = wire in _QUANTITIES and (wire != "value" or "Metric" in cls.__name__)
        properties[wire] = _schema_of_type(type_, is_quantity, (*above, cls))
    return {"type": "object", "properties": properties, "additionalProperties": True}


def _schema_of_type(type_: str, is_quantity: bool, above: tuple[type, ...]) -> Json:
    if found := re.fullmatch(r"[Ll]ist\[(.*)\]", type_):
        return {"type": "array", "items": _schema_of_type(found[1], False, above)}
    if found := re.fullmatch(r"[Dd]ict[(\[]str, (.*)[)\]]", type_):
        return {"type": "object", "additionalProperties": _schema_of_type(found[1], is_quantity, above)}
    if type_ in _SCALARS:
        return {} if is_quantity and type_ == "str" else {"type": _SCALARS[type_]}
    return {} if type_ == "object" else schema_of(getattr(generated, type_), above)
