"""From a model to a structural schema that means the same, or to an error that names the field.

The API server takes only a subset of JSON Schema: every node has one type, there are no references, and
unknown fields are dropped unless the schema keeps them. This walks pydantic's schema and rewrites each
node into that subset. Where the subset cannot say the same, it refuses instead of quietly saying less.
"""

import copy
import re
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import SchemaError

from kopfstand.manifests.crd.limits import with_usable_limits
from kopfstand.manifests.crd.pydantic_schema import REFUSED, CrdSource
from kopfstand.manifests.crd.unions import PRESERVE, SCALARS, merge_union
from kopfstand.model.base import camel
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.markers import IMMUTABLE, RULES

LIST_TYPE = "x-kubernetes-list-type"

# A field takes over 20 bytes, and the server stores objects of up to about 1.5 MB.
_MOST_FIELDS = 75_000
_KEPT = (
    *("type", "description", "default", "enum", "pattern", "minimum", "maximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
)
_ANNOTATIONS = {
    "title",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "contentMediaType",
    "contentSchema",
}
_HANDLED = {
    *("format", "const", "exclusiveMinimum", "exclusiveMaximum", "uniqueItems", "items", "prefixItems"),
    *("properties", "required", "additionalProperties", "propertyNames", "anyOf", "oneOf", "discriminator"),
}
_FORMATS = {
    *("date", "date-time", "duration", "uri", "email", "hostname", "ipv4", "ipv6", "cidr"),
    *("uuid", "uuid3", "uuid4", "uuid5", "byte", "password", "int32", "int64"),
}
_NETWORK_FORMATS = "ipv4interface", "ipv6interface", "ipv4network", "ipv6network", "ipvanynetwork"
# The server's regular expressions have no lookaround, atomic groups, conditionals, verbose mode, possessive
# repeats, backreferences, \Z, \u, or counts over 1,000.
_NOT_RE2 = re.compile(
    r"\(\?(?:[=!>(#]|<[=!]|P=|[a-z]*[xau])|[*+?}]\+|\\[1-9ZuU]|\{(?:\d*,)?(?!1000\b)\d{4,},?\}"
)
_CEL_WORDS = re.compile(
    "true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package|namespace|return"
    "|var|void|while"
)


class _Place(NamedTuple):
    path: str
    models: tuple[str, ...] = ()
    # Whether it is in a list whose items have no identity, so that the server cannot find their old values.
    anonymous: bool = False

    def at(self, step: str) -> "_Place":
        return self._replace(path=self.path + step)

    def refuse(self, problem: str) -> UsageError:
        return UsageError(f"{self.path}: {problem}")


def structural_schema(annotation: Any, path: str) -> Json:
    """The structural schema of a type. It still has our keyword for columns, which the CRD collects."""
    try:
        source = TypeAdapter(annotation).json_schema(schema_generator=CrdSource)
    except SchemaError as error:
        # pydantic's own engine has no lookaround either, and names the fields only in its text.
        steps = "".join(f".{camel(name)}" for name in re.findall(r'Field "(\w+)"', str(error)))
        raise _Place(path + steps).refuse(str(error).splitlines()[-1].removeprefix("error: ")) from None
    return _Converter(source.pop("$defs", {})).convert(source, _Place(path))


class _Converter:
    def __init__(self, definitions: Json) -> None:
        self._definitions, self._fields = definitions, 0

    def convert(self, source: Json, place: _Place) -> Json:
        self._fields += 1
        if self._fields > _MOST_FIELDS:
            raise UsageError(
                f"{place.path.partition('.')[0]} has over {_MOST_FIELDS:,} fields, which no server would "
                "store. A CRD spells a model out wherever it is used: make a part of it dict[str, Any]."
            )
        source, place, nullable = self._unwrap(source, place)
        if REFUSED in source:
            raise place.refuse(source[REFUSED])
        for key in sorted(source.keys() - {*_KEPT, *_ANNOTATIONS, *_HANDLED}):
            if not key.startswith(("x-kubernetes-", "x-kopfstand-")):
                raise place.refuse(f"a CRD cannot express {key}: check it in a validator, or with a Rule")
        schema = {key: source[key] for key in _KEPT if source.get(key) is not None}
        schema |= {key: value for key, value in source.items() if key.startswith("x-")}
        schema |= self._shape(source, place)
        schema = with_usable_limits(schema, place.path)
        if "description" in schema:
            schema["description"] = " ".join(schema["description"].split())
        # Without `nullable` the server drops a null, which is right only if the default is None.
        defaults_to_none = "default" in source and source["default"] is None
        if (nullable or _is_any(schema)) and not defaults_to_none:
            schema["nullable"] = True
            if "enum" in schema:
                # No enum admits null, even one that lists it. The server skips `allOf` for a null.
                schema["allOf"] = [{"enum": schema.pop("enum")}]
        if schema.get(IMMUTABLE):
            if place.anonymous:
                raise place.refuse("a field in a plain list cannot be Immutable: mark the list with ListMap")
            if _is_any(schema):
                raise place.refuse("a field of type Any cannot be Immutable: give it a type")
            schema[RULES] = [*schema.get(RULES, ()), {"rule": "self == oldSelf", "message": "is immutable"}]
        return schema

    def _unwrap(self, source: Json, place: _Place) -> tuple[Json, _Place, bool]:
        """Inline references, and take `None` out of unions."""
        nullable = False
        while True:
            outer = dict(source)
            if "$ref" in outer:
                name = outer.pop("$ref").rpartition("/")[2]
                if name in place.models:
                    raise place.refuse(f"{name} contains itself, which a CRD cannot: use dict[str, Any] here")
                inner, place = self._definitions[name], place._replace(models=(*place.models, name))
            elif {"type": "null"} in outer.get("anyOf", ()):
                rest = [branch for branch in outer.pop("anyOf") if branch != {"type": "null"}]
                inner = rest[0] if len(rest) == 1 else {"anyOf": rest}
                nullable = True
            elif None in outer.get("enum", ()):
                values = [value for value in outer.pop("enum") if value is not None]
                types = {TypeAdapter(type(value)).json_schema()["type"] for value in values}
                inner, nullable = {"enum": values}, True
                if len(types) == 1:
                    inner["type"] = types.pop()
            else:
                return outer, place, nullable
            source = {**inner, **outer}
            if RULES in inner and RULES in outer:
                source[RULES] = inner[RULES] + outer[RULES]

    def _shape(self, source: Json, place: _Place) -> Json:
        if branches := source.get("oneOf") or source.get("anyOf"):
            converted = [self.convert(branch, place) for branch in branches]
            if tag := source.get("discriminator", {}).get("propertyName"):
                for branch in converted:
                    branch["required"] = sorted({tag, *branch.get("required", ())})
            return merge_union(converted, tagged=bool(tag), path=place.path)
        match source.get("type"):
            case "object":
                return self._object(source, place)
            case "array":
                return self._array(source, place)
            case "null":
                raise place.refuse("a field that is always None has no type: remove it")
            case None if "enum" in source:
                raise place.refuse("the values of an enum or Literal must have one type")
            case None:
                return {PRESERVE: True}
        return _scalar(source, place)

    def _object(self, source: Json, place: _Place) -> Json:
        extra = source.get("additionalProperties")
        if "properties" not in source:
            values = self.convert(extra, place.at("[*]")) if isinstance(extra, dict) and extra else None
            if "propertyNames" in source:
                keys = self._keys(source, place)
                return {"properties": {key: copy.deepcopy(values) or {PRESERVE: True} for key in keys}}
            # `additionalProperties: true` would prune whatever is nested.
            return {"additionalProperties": values} if values else {PRESERVE: True}
        if isinstance(extra, dict) and extra:
            raise place.refuse(
                "a CRD cannot type extra fields beside named ones: move them into a dict field"
            )
        properties = {
            name: self.convert(item, place.at(f".{name}")) for name, item in source["properties"].items()
        }
        required = source.get("required", [])
        schema: Json = {"properties": properties} | ({"required": required} if required else {})
        # A field's own rule is not run when the field is added or removed.
        rules = [
            {
                "rule": f"has(self.{_cel(name)}) == has(oldSelf.{_cel(name)})",
                "message": f"{name} is immutable",
            }
            for name, item in properties.items()
            if item.pop(IMMUTABLE, False) and name not in required and "default" not in item
        ]
        if rules:
            schema[RULES] = [*source.get(RULES, ()), *rules]
        if extra:
            schema[PRESERVE] = True
        return schema

    def _keys(self, source: Json, place: _Place) -> list[str]:
        keys = self._unwrap(source["propertyNames"], place)[0]
        allowed = [keys["const"]] if "const" in keys else keys.get("enum")
        if not allowed or not all(isinstance(key, str) for key in allowed):
            raise place.refuse("a CRD cannot constrain a map's keys: use str, an enum or a Literal")
        return list(allowed)

    def _array(self, source: Json, place: _Place) -> Json:
        forms = source.get("prefixItems") or [source.get("items", {})]
        if any(form != forms[0] for form in forms):
            raise place.refuse("a CRD cannot express a tuple of different types: use a Model")
        keyed = source.get(LIST_TYPE) == "map"
        items = self.convert(forms[0], place.at("[*]")._replace(anonymous=place.anonymous or not keyed))
        for key in source.get("x-kubernetes-list-map-keys", ()):
            field = items.get("properties", {}).get(key)
            if not field or not (key in items.get("required", ()) or "default" in field):
                raise place.refuse(
                    f"ListMap's key {key!r} must be a required or defaulted field of the items"
                )
        # The server can merge only a set of scalars. In any other, the model drops the repeats.
        if source.get("uniqueItems") and items.get("type") in SCALARS and not items.get("nullable"):
            return {"items": items, LIST_TYPE: "set"}
        return {"items": items}


def _is_any(schema: Json) -> bool:
    return "type" not in schema and bool(schema.get(PRESERVE))


def _scalar(source: Json, place: _Place) -> Json:
    schema: Json = {"enum": [source["const"]]} if "const" in source else {}
    if source.get("format") in _FORMATS:
        schema["format"] = source["format"]
    elif source.get("format") in _NETWORK_FORMATS:
        schema["pattern"] = "^[0-9A-Fa-f.:]+(/[0-9.]+)?$"
    elif source.get("format") == "ipvanyaddress":
        schema["anyOf"] = [{"format": "ipv4"}, {"format": "ipv6"}]
    for exclusive, bound, tighter in (
        ("exclusiveMinimum", "minimum", max),
        ("exclusiveMaximum", "maximum", min),
    ):
        limit: Any = source.get(exclusive)
        if limit is not None and tighter([limit, source.get(bound, limit)]) == limit:
            schema |= {bound: limit, exclusive: True}
    # Escapes and character classes are taken out first, as what is in them is not syntax.
    syntax = re.sub(r"\\[pP]\{\w+\}|\\[^1-9ZuU]|\[(?:\\.|[^\]\\])*\]", "x", source.get("pattern", ""))
    if found := _NOT_RE2.search(syntax):
        raise place.refuse(f"the server's regular expressions (RE2) have no {found[0]}: use a validator")
    return schema


def _cel(name: str) -> str:
    if _CEL_WORDS.fullmatch(name):
        return f"__{name}__"
    for text, escape in (("__", "underscores"), (".", "dot"), ("-", "dash"), ("/", "slash")):
        name = name.replace(text, f"__{escape}__")
    return name
