"""pydantic's JSON Schema, bent where it would hide something that a CRD needs."""

import re
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from kopfstand.manifests.crd.docstrings import field_docstrings
from kopfstand.manifests.crd.factories import is_constant
from kopfstand.model.codec.dump import dump, fields_of
from kopfstand.model.json import Json

# This keyword says why a CRD cannot hold a node. The error is raised later, when the node's path is known.
REFUSED = "x-kopfstand-refused"

_BOUNDS = {"gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places"}
_DURATION = r"^-?P(\d+Y)?(\d+M)?(\d+W)?(\d+D)?(T(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?$"
_TIME = r"^([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?$"


def _unless_bounded(schema: Any, result: Json) -> Json:
    if {*_BOUNDS, "now_op"} & schema.keys():
        return {
            REFUSED: "a date or time travels as text, which cannot be bounded: use a Rule, or a validator"
        }
    return result


class CrdSource(GenerateJsonSchema):
    """pydantic's generator of JSON Schema. Each method overrides how one of its types is described."""

    def model_schema(self, schema: core_schema.ModelSchema) -> Json:
        result = super().model_schema(schema)
        cls: Any = schema["cls"]
        if cls.__module__.startswith("kopfstand."):
            # Our own docstrings are for the authors of operators, and not for the users of their kinds.
            result.pop("description", None)
        docstrings, properties = field_docstrings(cls), result.get("properties", {})
        for field in fields_of(cls):
            if field.name in docstrings and field.wire in properties:
                properties[field.wire].setdefault("description", docstrings[field.name])
        return result

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Json:
        inner = self.generate_inner(schema["schema"])
        if "default" in schema:
            default = schema["default"]
        elif is_constant(factory := schema["default_factory"]):
            default = factory()  # type: ignore[call-arg]
        else:
            return inner
        # This has only what was set, so the server fills in nested defaults, and no random one is frozen.
        return {**inner, "default": dump(default, "set")}

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> Json:
        if any(schema.get(bound) is not None for bound in _BOUNDS):
            return {REFUSED: "a Decimal travels as text, which cannot be bounded: use float or int"}
        return {"type": "string", "pattern": r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"}

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> Json:
        if _BOUNDS & schema.keys():
            return {REFUSED: "a timedelta travels as text, which cannot be bounded: use seconds as an int"}
        # The `duration` format would also admit Go's `5m`, which pydantic does not read.
        return {"type": "string", "pattern": _DURATION, "minLength": 3}

    def time_schema(self, schema: core_schema.TimeSchema) -> Json:
        return _unless_bounded(schema, {"type": "string", "pattern": _TIME})

    def date_schema(self, schema: core_schema.DateSchema) -> Json:
        return _unless_bounded(schema, super().date_schema(schema))

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> Json:
        return _unless_bounded(schema, super().datetime_schema(schema))

    def dict_schema(self, schema: core_schema.DictSchema) -> Json:
        result = super().dict_schema(schema)
        keys = self.generate_inner(schema["keys_schema"]) if "keys_schema" in schema else {}
        if keys.get("type", "string") != "string":
            return {REFUSED: "a map's keys must be text: use dict[str, ...]"}
        return result

    def str_schema(self, schema: core_schema.StringSchema) -> Json:
        if getattr(schema.get("pattern"), "flags", 0) & ~re.UNICODE.value:  # That flag is always set.
            return {REFUSED: "a compiled pattern's flags would be lost: write them inline, like (?i)"}
        return super().str_schema(schema)

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {REFUSED: f"{error_info} has no JSON form: use a Model, or plain types"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
