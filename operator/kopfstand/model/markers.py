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
    """Show this field in `kubectl get`; with `wide`, only under `-o wide`."""

    name: str
    wide: bool = False

    def _keywords(self, schema: Json) -> Json:
        return {COLUMN: {"name": self.name, **({"priority": 1} if self.wide else {})}}


@dataclass(frozen=True)
class Rule(_Marker):
    """A CEL rule that the server enforces, on wire names. Also a decorator, for a rule across fields."""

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
    """The server refuses to change, add or remove this field once its parent exists."""

    def _keywords(self, schema: Json) -> Json:
        return {IMMUTABLE: True}


@dataclass(frozen=True, init=False)
class ListMap(_Marker):
    """A list whose items are told apart by these fields (wire names), so managers can share it."""

    keys: tuple[str, ...]

    def __init__(self, key: str, *more: str) -> None:
        object.__setattr__(self, "keys", (key, *more))

    def _keywords(self, schema: Json) -> Json:
        return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(self.keys)}


@dataclass(frozen=True)
class Atomic(_Marker):
    """A map or nested model that one manager owns and replaces as a whole. Plain lists already are."""

    def _keywords(self, schema: Json) -> Json:
        return {"x-kubernetes-map-type": "atomic"}


@dataclass(frozen=True)
class SharedList(_Marker):
    """An atomic list in a status that several controllers write. Our entries are those whose `key` is
    `value`.

    State only those. They are merged with the others' entries, which keep their places.

    Example:
        class RouteStatus(Model):
            parents: Annotated[list[dict[str, str]], SharedList("controllerName", "example.com/edge")] = []
    """

    key: str
    value: str

    def _keywords(self, schema: Json) -> Json:
        return {}
