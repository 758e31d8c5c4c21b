"""The status model, and what a status states."""

import datetime
import difflib
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from kopfstand.model.base import Model
from kopfstand.model.codec.builtin import is_builtin
from kopfstand.model.codec.dump import dump, fields_of, is_stated
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, fits_64_bits
from kopfstand.model.markers import ListMap

# The server parses an apply as YAML, where a key ends within 1,024 characters.
MAX_KEY_LENGTH = 1000


# The default of `observedGeneration` in a generated CRD, by which kstatus sees that no pass has run yet.
UNOBSERVED = -1


class Condition(Model):
    """One entry of `status.conditions`. It accepts further members, as other projects' conditions have them.

    Attributes:
        type: What the condition is about, like "Ready".
        status: "True", "False" or "Unknown".
        reason: Why, as one CamelCase word.
        message: Why, as a sentence for people.
        observed_generation: The generation that it reports on. A pass fills this in.
        last_transition_time: When `status` last changed. The framework fills this in.
    """

    model_config = ConfigDict(extra="allow")
    # A subclass keeps its own members even in a field that is declared to hold this class.
    __dumps_subclasses__: ClassVar[bool] = True

    type: str
    status: str
    reason: str | None = None
    message: str = ""
    observed_generation: int | None = None
    last_transition_time: datetime.datetime | None = None


class Status(Model):
    """The base of status models. Give each field of your own a default, since a status is written in parts.

    A misspelled field raises `UsageError` when you make one.

    Attributes:
        observed_generation: The generation that the last pass saw. The framework writes it.
        conditions: The conditions, one of each type. The framework writes Ready and its relatives.

    Example:
        class BackupStatus(Status):
            size: int | None = None
    """

    observed_generation: int | None = Field(default=None, description="The generation last acted on.")
    conditions: Annotated[list[Condition], ListMap("type")] = Field(default_factory=list)

    def condition(self, type: str) -> Condition | None:
        """Return the condition of this type, or None if there is none."""
        return next((condition for condition in self.conditions if condition.type == type), None)

    if not TYPE_CHECKING:  # Type checkers derive the signature from the fields.

        def __init__(self, /, **values):
            super().__init__(**values)
            if len(values) > len(self.model_fields_set):
                _refuse_unknown(type(self), values)

        # Keeps pydantic from calling it for stored objects, which may hold fields of other writers.
        __init__.__pydantic_base_init__ = True


def _refuse_unknown(cls: type[Status], values: Json) -> None:
    known = {name for field in fields_of(cls) for name in (field.name, field.wire)}
    for name in sorted(values.keys() - known):
        hint = "".join(f": did you mean {match!r}?" for match in difflib.get_close_matches(name, known, 1))
        raise UsageError(f"{cls.__name__} has no field {name!r}{hint}")


def stated(status: Any) -> Json:
    """What a status model or dict states, in a form that is safe to apply."""
    if status is None:
        return {}
    if not isinstance(status, BaseModel | Mapping) and not is_builtin(type(status)):
        raise UsageError(f"a status is a model, a dict or None, not {type(status).__name__}")
    fields: Json = dump(status, "status")
    if isinstance(status, BaseModel):
        for field in fields_of(type(status)):
            if field.wire in fields and not is_stated(status, field):
                del fields[field.wire]
    cleaned: Json = _clean(fields, "status", in_list=False)
    return cleaned


def _clean(value: Any, path: str, in_list: bool) -> Any:
    """Leave out nulls and empty objects: applied over our own fields, either is a 422, not a removal."""
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, dict):
        result = {}
        for key, item in value.items():
            if len(key) > MAX_KEY_LENGTH:
                raise UsageError(f"{path} has a key of {len(key)} characters: the limit is {MAX_KEY_LENGTH}")
            item = _clean(item, f"{path}.{key}", in_list)
            if item is not None and (in_list or item != {}):
                result[well_formed(key)] = item
        return result
    if isinstance(value, list):
        return [_clean(item, f"{path}[{at}]", in_list=True) for at, item in enumerate(value)]
    if isinstance(value, int) and not fits_64_bits(value):
        raise UsageError(
            f"{path} is an integer of more than 64 bits, which the server cannot hold: state it as text"
        )
    if isinstance(value, float) and not math.isfinite(value):
        raise UsageError(f"{path} is {value}, which JSON cannot hold: state a finite number, or None")
    return value


def well_formed(text: str) -> str:
    """Replace lone surrogates, which no JSON encoder or server accepts."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
