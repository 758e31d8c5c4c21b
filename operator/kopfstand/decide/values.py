"""Inputs and results, as the JSON text that the record holds.

A value is read back even in the pass that made it, so a workflow sees the same before and after a restart.
"""

import contextlib
import functools
import math
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel, ValidationError, create_model

from kopfstand.model.base import Model
from kopfstand.model.codec.builtin import is_builtin
from kopfstand.model.codec.dump import dump
from kopfstand.model.codec.recovery import ADVICE, lost_in
from kopfstand.model.errors import UsageError, problems_in
from kopfstand.model.hiding import secrets_in
from kopfstand.model.json import serialised
from kopfstand.status.outcome import Stalled
from kopfstand.status.record import MAX_VALUE


class Codec(NamedTuple):
    """Writes and reads the values of one type. A `type` of `Any` stands for plain JSON data."""

    type: Any
    # How messages name the value, like "the input of upgrade".
    subject: str

    def encode(self, value: Any) -> str:
        """The text of a value. Raises `UsageError` if it is no JSON, is too large or holds a secret."""
        try:
            typed = value if self.type is Any else self._validated(value).value
            if next(secrets_in([value, typed]), None) is not None:
                raise UsageError("it holds a secret, and the status is no place for one: use a Secret")
            text = serialised(self._as_json(value), sort_keys=True)
            if self.type is not Any and any(lost_in(typed, self._read(text.decode()), "it")):
                raise UsageError(f"it does not come back the same. {ADVICE}")
        except ValidationError as error:
            raise UsageError(f"{self.subject} does not fit its annotation: {_problems(error)}") from None
        except UsageError as error:
            raise UsageError(f"{self.subject} cannot be recorded: {error}") from None
        except (ValueError, TypeError, RecursionError):
            raise UsageError(f"{self.subject} cannot be recorded, as it has no form as JSON") from None
        if len(text) > MAX_VALUE:
            raise UsageError(
                f"{self.subject} is too large to be recorded: it has {len(text)} bytes as JSON, and the "
                f"limit is {MAX_VALUE}"
            )
        return text.decode()

    def decode(self, text: str) -> Any:
        """The value of a recorded text. Raises `Stalled` if it no longer fits the type."""
        if self.type is Any:
            return orjson.loads(text)
        try:
            return self._read(text)
        except ValidationError as error:
            raise Stalled(
                "RecordedValueInvalid",
                f"What was recorded as {self.subject} no longer fits its model: {_problems(error)}. Make the "
                "model accept it, with a default or a validator.",
            ) from None

    def _read(self, text: str) -> Any:
        return vars(_holder_of(self.type).model_validate_json(f'{{"value":{text}}}'))["value"]

    def _as_json(self, value: Any) -> Any:
        if self.type is Any:
            _require_plain(value)
            return value
        return dump(self._validated(value), "recorded")["value"]

    def _validated(self, value: Any) -> Any:
        return _holder_of(self.type).model_validate({"value": value})


def input_codec(function: Callable[..., Any], input: Any, subject: str) -> Codec:
    """The codec for the `T` of a function that takes a `Run[T]`, or else for the class of a model."""
    hints = _hints(function)
    hints.pop("return", None)
    runs = (hint for hint in hints.values() if getattr(typing.get_origin(hint), "__name__", "") == "Run")
    declared = _known(next((typing.get_args(hint)[0] for hint in runs), Any))
    is_model = isinstance(input, BaseModel) or is_builtin(type(input))
    return Codec(type(input) if declared is Any and is_model else declared, subject)


def result_codec(function: Callable[..., Any], subject: str) -> Codec:
    """The codec for what a function is annotated to return."""
    return Codec(_known(_hints(function).get("return", Any)), subject)


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    while isinstance(function, functools.partial):
        function = function.func
    # An annotation may name a class that exists only for the type checker.
    with contextlib.suppress(NameError, TypeError):
        return typing.get_type_hints(function)
    return {}


def _known(annotation: Any) -> Any:
    return Any if annotation is object or isinstance(annotation, typing.TypeVar) else annotation


@functools.lru_cache(maxsize=256)
def _holder_of(annotation: Any) -> type[Model]:
    """A model around the value, since only a `Model` knows how to hold a kubernetes_asyncio one."""
    return create_model("Holder", __base__=Model, value=(annotation, ...))


def _problems(error: ValidationError) -> str:
    named = ((path.removeprefix("value").lstrip("."), problem) for path, problem in problems_in(error)[:5])
    return "; ".join(f"{path}: {problem}" if path else problem for path, problem in named)


def _require_plain(value: Any) -> None:
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise UsageError("it has a key that is not text, which JSON cannot hold")
        for item in value.values():
            _require_plain(item)
    elif isinstance(value, list | tuple):
        for item in value:
            _require_plain(item)
    elif isinstance(value, float) and not math.isfinite(value):
        raise UsageError(f"it holds {value}, which JSON cannot")
    elif not isinstance(value, str | int | float | None):
        raise UsageError(
            f"it holds a {type(value).__name__}, which is not JSON: use plain data, or name its model in the "
            "function's annotations"
        )
