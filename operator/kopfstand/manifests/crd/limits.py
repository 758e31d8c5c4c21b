"""Bounds and defaults that pydantic takes and the server does not."""

import operator
import re
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from kopfstand.manifests.crd.unions import PRESERVE
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json


def with_usable_limits(schema: Json, path: str) -> Json:
    """A field's schema, without the bounds and the default for which the server would refuse the CRD."""
    if schema.get("multipleOf", 1) % 1:
        raise UsageError(f"{path}: the server cannot check a fractional multiple_of: use a validator")
    # The server's integers end there anyway, and such a bound would overflow on its way through a float.
    beyond = {key for key in ("minimum", "maximum") if abs(float(schema.get(key, 0))) >= 2**63}
    if schema.get("type") == "integer":
        unusable = beyond | {f"exclusive{key.capitalize()}" for key in beyond}
        schema = {key: value for key, value in schema.items() if key not in unusable}
    # pydantic does not check a default. Left out of the CRD, it is still what the model fills in.
    if "default" in schema and not admits(schema, schema["default"]):
        del schema["default"]
    return schema


def admits(schema: Json, value: Any) -> bool:
    """Whether a value is within a schema's enum, bounds and pattern."""
    if value is None:
        return bool(schema.get("nullable"))
    if value not in schema.get("enum", [value]):
        return False
    if isinstance(value, int | float):
        above = operator.gt if schema.get("exclusiveMinimum") else operator.ge
        below = operator.lt if schema.get("exclusiveMaximum") else operator.le
        return bool(
            above(value, schema.get("minimum", value - 1)) and below(value, schema.get("maximum", value + 1))
        )
    if isinstance(value, str):
        unit = "Length"
    elif isinstance(value, list):
        unit = "Items"
    else:
        unit = "Properties"
    if not schema.get(f"min{unit}", 0) <= len(value) <= schema.get(f"max{unit}", len(value)):
        return False
    if isinstance(value, list):
        return "items" not in schema or all(admits(schema["items"], item) for item in value)
    if isinstance(value, dict):
        return all(_admits_member(schema, key, item) for key, item in value.items())
    # The server demands a time zone, and takes no empty text for any format.
    if schema.get("format") == "date-time" and not re.search(r"(Z|[-+]\d\d:\d\d)$", value):
        return False
    if "format" in schema and not value:
        return False
    return _matches(schema.get("pattern", ""), value)


def _admits_member(schema: Json, key: str, item: Any) -> bool:
    if member := schema.get("properties", {}).get(key, schema.get("additionalProperties")):
        return admits(member, item)
    return "properties" not in schema or PRESERVE in schema


def _matches(pattern: str, text: str) -> bool:
    try:
        return bool(SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python(text))
    except SchemaError:
        return False
