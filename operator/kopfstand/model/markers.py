"""`Annotated` markers for what a CRD can say and pydantic cannot."""

from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, GetJsonSchemaHandler

from kopfstand.model.json import Json

M = TypeVar("M", bound=BaseModel)

# Keywords of our own, which CRD generation consumes.
COLUMN = "x-kopfstand-column"
IMMUTABLE = "x-kopfstand-immutable"
RULES = "x-kubernetes-validations"


class _Marker:
    def _keywords(self, schema: Json) -> Json:
        raise NotImplementedError

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> Json:
        schema = handler(core)
        return {**schema, **self._keywords(schema)}


@dataclass(frozen=True)
class Column(_Marker):
    """Show a field as a column of `kubectl get`. Ready, Reason and Age are always shown.

    Attributes:
        name: The column's heading.
        wide: Show it only under `-o wide`.

    Example:
        class Spec(Model):
            engine: Annotated[str, Column("Engine")]
    """

    name: str
    wide: bool = False

    def _keywords(self, schema: Json) -> Json:
        return {COLUMN: {"name": self.name, **({"priority": 1} if self.wide else {})}}


@dataclass(frozen=True)
class Rule(_Marker):
    """A CEL rule that the server enforces. As a decorator on a model, it can compare that model's fields.

    Attributes:
        rule: The expression, in which fields have their names on the wire.
        message: What the user is told when the rule refuses an object.

    Example:
        @Rule("self.least <= self.most", "least must not exceed most")
        class Spec(Model):
            least: Annotated[int, Rule("self >= 0")]
            most: int
    """

    rule: str
    message: str | None = None

    def _keywords(self, schema: Json) -> Json:
        rule = {"rule": self.rule, **({"message": self.message} if self.message else {})}
        return {RULES: [*schema.get(RULES, []), rule]}

    def __call__(self, model: type[M]) -> type[M]:
        extra: Any = model.model_config.get("json_schema_extra") or {}
        model.model_config["json_schema_extra"] = {**extra, **self._keywords(extra)}
        return model


@dataclass(frozen=True)
class Immutable(_Marker):
    """Have the server refuse to change, add or remove a field once the object that holds it exists.

    Example:
        class Spec(Model):
            engine: Annotated[str, Immutable()]
    """

    def _keywords(self, schema: Json) -> Json:
        return {IMMUTABLE: True}


@dataclass(frozen=True, init=False)
class ListMap(_Marker):
    """Mark a list whose items are told apart by one or more fields, so that several managers can share it.

    Attributes:
        keys: The fields that identify an item, by their names on the wire.

    Example:
        class Disk(Model):
            name: str

        class Spec(Model):
            disks: Annotated[list[Disk], ListMap("name")] = []
    """

    keys: tuple[str, ...]

    def __init__(self, key: str, *more: str) -> None:
        object.__setattr__(self, "keys", (key, *more))

    def _keywords(self, schema: Json) -> Json:
        return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(self.keys)}


@dataclass(frozen=True)
class Atomic(_Marker):
    """Mark a map or a nested model as one value, which one manager owns and replaces as a whole.

    A list without a marker is atomic already.

    Example:
        class Spec(Model):
            selector: Annotated[dict[str, str], Atomic()] = {}
    """

    def _keywords(self, schema: Json) -> Json:
        return {"x-kubernetes-map-type": "atomic"}


@dataclass(frozen=True)
class SharedList(_Marker):
    """Mark an atomic list in a status that several controllers write.

    State only your own entries. They are merged with the others' entries, which keep their places.

    Attributes:
        key: The field of an entry that says whose it is, by its name on the wire.
        value: What that field holds in your entries.

    Example:
        class RouteStatus(Model):
            parents: Annotated[list[dict[str, str]], SharedList("controllerName", "example.com/edge")] = []
    """

    key: str
    value: str

    def _keywords(self, schema: Json) -> Json:
        return {}
