"""Values that fit a model, made from its JSON schema and a seeded source of randomness. Pure."""

import contextlib
import datetime
import functools
import importlib
import math
import random
import re
import string
import uuid
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from kopfstand.model.json import Json

# The standard library's own parser of regular expressions. It is private, so a test pins what we use of it.
_REGEX: Any = importlib.import_module("re._parser")
_CATEGORIES = {"CATEGORY_DIGIT": string.digits, "CATEGORY_SPACE": " ", "CATEGORY_WORD": string.ascii_letters}
_UNICODE_MEMBERS = {"Lu": "A", "N": "1", "P": "_", "Z": " "}
_AWKWARD = ("", " ", "a b", "A", "é", "0", "a,b", "a/b", "a:b", "-")
_DEEPEST = 8


@functools.cache
def schema_of(cls: type[BaseModel]) -> Json:
    """A model's JSON schema, on wire names."""
    return cls.model_json_schema()


class Sampler:
    """Makes wire values for one model. Its validators are not run, so a caller must still check a result.

    A `plain` sampler leaves out what is optional, and avoids awkward values such as empty text. With the
    seed 0, its numbers are as near to zero as they can be.
    """

    def __init__(self, model: type[BaseModel] | Json, seed: object, plain: bool = False) -> None:
        """`model` is a class, or its schema."""
        self.root = model if isinstance(model, dict) else schema_of(model)
        self._random, self._plain = random.Random(str(seed)), plain
        self._least = plain and seed == 0

    def resolved(self, schema: Json) -> Json:
        """A schema with its reference followed, and without the choice of null."""
        if "$ref" in schema:
            return self.resolved(self.root["$defs"][schema["$ref"].rpartition("/")[2]])
        choices = [choice for choice in schema.get("anyOf", ()) if choice.get("type") != "null"]
        return self.resolved(choices[0]) if len(choices) == 1 else schema

    def value(self, schema: Json, depth: int = 0) -> Any:
        """A value for one of the model's schemas."""
        schema, pick = self.resolved(schema), self._random.choice
        if "const" in schema:
            return schema["const"]
        if choices := schema.get("enum") or schema.get("examples"):
            return pick(choices)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self.value(pick([c for c in choices if c.get("type") != "null"]), depth)
        match schema.get("type"):
            case "object":
                return self._object(schema, depth)
            case "array":
                count = self._count(schema.get("minItems", 0), schema.get("maxItems"), depth)
                items = schema.get("prefixItems") or [schema.get("items", {})] * count
                return [self.value(item, depth + 1) for item in items]
            case "boolean":
                return not self._least and pick([False, True])
            case "integer" | "number":
                return self._number(schema)
        return self._text(schema)

    def completed(self, value: Any, schema: Json) -> Any:
        """A copy of `value` in which each required field that is missing has a made-up value."""
        schema = self.resolved(schema)
        if isinstance(value, list):
            return [self.completed(item, schema.get("items", {})) for item in value]
        if not isinstance(value, dict):
            return value
        fields, others = schema.get("properties", {}), schema.get("additionalProperties")
        others = others if isinstance(others, dict) else {}
        missing = {name: self.value(fields[name]) for name in schema.get("required", ()) if name not in value}
        present = {name: self.completed(item, fields.get(name, others)) for name, item in value.items()}
        return present | missing

    def _object(self, schema: Json, depth: int) -> Json:
        if "properties" in schema:
            wanted = 0 if self._plain or depth > _DEEPEST else 0.7
            return {
                name: self.value(field, depth + 1)
                for name, field in schema["properties"].items()
                if name in schema.get("required", ()) or self._random.random() < wanted
            }
        if not isinstance(values := schema.get("additionalProperties"), dict):
            return {}
        count = self._count(schema.get("minProperties", 0), schema.get("maxProperties"), depth)
        keys = schema.get("propertyNames", {"pattern": "^[a-z]{3}$"})
        return {self.value(keys): self.value(values, depth + 1) for _ in range(count)}

    def _count(self, least: int, most: int | None, depth: int) -> int:
        more = 0 if self._plain or depth > _DEEPEST else self._random.randint(0, 3)
        return least + more if most is None else min(least + more, most)

    def _number(self, schema: Json) -> float:
        step = schema.get("multipleOf") or (1 if schema["type"] == "integer" else 1 / 64)
        low = math.ceil(schema.get("minimum", schema.get("exclusiveMinimum", -1e18) + step) / step)
        high = math.floor(schema.get("maximum", schema.get("exclusiveMaximum", 1e18) - step) / step)
        near = [self._random.randint(1, 9), self._random.randint(10, 999)]
        count = 0 if self._least else self._random.choice(near if self._plain else [*near, 0, 1, -1])
        number = step * min(max(count, low), high)
        return float(number) if step % 1 else int(number)

    def _text(self, schema: Json) -> str:
        number = self._random.randint(1, 250)
        moment = datetime.datetime(2020, 1, 1) + datetime.timedelta(days=number, seconds=number)
        formats = {
            "date-time": f"{moment.isoformat()}Z",
            "date": str(moment.date()),
            "time": str(moment.time()),
            "duration": f"PT{number}S",
            "uuid": str(uuid.UUID(int=number, version=4)),
            "uri": f"https://example.com/{number}",
            "email": f"user{number}@example.com",
            **dict.fromkeys(("ipv4", "ipvanyaddress"), f"127.0.0.{number}"),
            **dict.fromkeys(("ipv4network", "ipvanynetwork"), f"127.0.{number}.0/24"),
            "ipv6": f"2001:db8::{number}",
        }
        if schema.get("format") in formats:
            return formats[schema["format"]]
        if "pattern" in schema:
            # Rust and Go know more syntax than Python. A word may not fit, which callers allow for.
            with contextlib.suppress(re.error):
                return "".join(self._matching(_REGEX.parse(_in_python(schema["pattern"]))))
        word = "".join(self._random.choices(string.ascii_lowercase, k=self._random.randint(3, 8)))
        if not self._plain and self._random.random() < 0.3:
            word = self._random.choice(_AWKWARD)
        return word.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]

    def _matching(self, pattern: Any) -> Iterator[str]:
        for operation, argument in pattern:
            match str(operation):
                case "LITERAL":
                    yield chr(argument)
                case "ANY" | "NOT_LITERAL":
                    yield self._random.choice(string.ascii_lowercase)
                case "IN":
                    yield self._random.choice(_characters(argument))
                case "BRANCH":
                    yield from self._matching(self._random.choice(argument[1]))
                case "SUBPATTERN":
                    yield from self._matching(argument[3])
                case "MAX_REPEAT" | "MIN_REPEAT":
                    for _ in range(self._random.randint(argument[0], min(argument[1], argument[0] + 4))):
                        yield from self._matching(argument[2])


def _in_python(pattern: str) -> str:
    """A pattern with one member in place of each Unicode class, and with Python's anchor for the end."""

    def member(match: re.Match[str]) -> str:
        name = match[1].strip("{}")
        return _UNICODE_MEMBERS.get(name) or _UNICODE_MEMBERS.get(name[:1], "a")

    return re.sub(r"\\p(\{\w+\}|\w)", member, pattern).replace(r"\z", "$")


def _characters(members: Any) -> str:
    """What a character class of a regular expression allows."""
    listed = ""
    for operation, argument in members:
        if str(operation) == "RANGE":
            listed += "".join(map(chr, range(argument[0], min(argument[1], argument[0] + 99) + 1)))
        elif str(operation) != "NEGATE":
            listed += chr(argument) if str(operation) == "LITERAL" else _CATEGORIES.get(str(argument), "a")
    if str(members[0][0]) == "NEGATE":
        return "".join(c for c in string.ascii_letters + string.digits + "-" if c not in listed) or "~"
    return listed


def simpler(value: Any) -> Iterator[Any]:
    """Each value that is one step smaller than this one, for finding the smallest that still fails."""
    if isinstance(value, dict):
        yield from ({k: v for k, v in value.items() if k != key} for key in value)
        yield from (value | {key: less} for key, item in value.items() for less in simpler(item))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield value[:at] + value[at + 1 :]
            yield from ([*value[:at], less, *value[at + 1 :]] for less in simpler(item))
    elif isinstance(value, str) and value:
        yield from ("", value[1:], value[:-1])
        if len(value) == 1 and value > "a":
            yield "a"
    elif value is True:
        yield False
    elif isinstance(value, int | float) and value:
        steps = (0, 1, int(value / 2), int(value - math.copysign(1, value)))
        yield from (number for number in steps if abs(number) < abs(value))
