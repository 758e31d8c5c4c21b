"""The fields of an `External` as the record holds them, by which it is found once it is no longer stated."""

from collections.abc import Iterator
from typing import Any, cast, get_args

import orjson
from pydantic import BaseModel, ValidationError

from kopfstand.decide.objects.intent import Options
from kopfstand.declarations.external import External
from kopfstand.declarations.operator import Handler
from kopfstand.model.codec.dump import dump
from kopfstand.model.codec.recovery import ADVICE, lost_in
from kopfstand.model.codec.salvage import salvage
from kopfstand.model.errors import UsageError
from kopfstand.model.hiding import without_secrets
from kopfstand.model.json import Json, same, serialised
from kopfstand.status.record import MAX_VALUE, ExternalEntry

_LONGEST_NAME = 253


def recorded_fields(external: External[Any]) -> str:
    """The fields as the record holds them. Raises `UsageError` if it cannot."""
    try:
        text = serialised(dump(without_secrets(external), "recorded"), sort_keys=True)
    except (ValueError, TypeError):
        raise UsageError(
            f"the fields of {type(external).__name__} cannot be recorded, as one has no form as JSON: get "
            "clients and the like from ctx.use"
        ) from None
    if len(text) > MAX_VALUE:
        raise UsageError(
            f"the fields of {type(external).__name__} have {len(text)} bytes, and the limit is {MAX_VALUE}"
        )
    return text.decode()


def entry_for(external: External[Any], handler: Handler, options: Options) -> ExternalEntry:
    """The entry that a stated resource should have. Raises `UsageError` if it cannot be stated that way."""
    name = type(external).__name__
    if handler.externals.get(name) is not type(external):
        raise UsageError(
            f"{name} is not declared: add owns=[{name}] to @app.reconcile({handler.cls.__name__})"
        )
    if options.adopt or options.initial or options.shared or options.update not in ("apply", "never"):
        raise UsageError(f"{name} is an External, so it takes only keep=, orphan= and update='never'")
    if not isinstance(external.name, str) or len(external.name) > _LONGEST_NAME:
        raise UsageError(f"the name of a {name} is text of at most {_LONGEST_NAME} characters")
    fields = recorded_fields(external)
    return ExternalEntry(
        type=name,
        name=external.name,
        fields=fields,
        data=external.holds_data,
        keep=options.keep,
        orphan=bool(options.orphan),
        goes=external.holds_data and options.orphan is False,
    )


def as_recorded(cls: type[External[Any]], entry: ExternalEntry) -> External[Any]:
    """The `External` that an entry stands for. It must be deletable even if its class has changed since."""
    try:
        return cls.model_validate_json(entry.fields)
    except ValidationError:
        # The placeholder of a secret may fail its field's constraints, too.
        return cast(External[Any], _salvaged(cls, orjson.loads(entry.fields)))


def has_only_gained_nulls(cls: type[External[Any]], entry: ExternalEntry, fields: str) -> bool:
    """Whether all that `fields` has beyond the entry's are optional ones, which a release has added."""
    return recorded_fields(as_recorded(cls, entry)) == fields and same(
        _without_nulls(orjson.loads(entry.fields)), _without_nulls(orjson.loads(fields))
    )


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


def _salvaged(cls: type[BaseModel], data: Json) -> BaseModel:
    """As much as can be read, with models also in the lists and maps that have failed."""
    model = salvage(cls, data)
    for name, value in [*model]:
        inner = [*_models_in(cls.model_fields[name].annotation)] if name in cls.model_fields else []
        if len(inner) == 1 and isinstance(value, list):
            vars(model)[name] = [_salvaged_item(inner[0], item) for item in value]
        elif len(inner) == 1 and isinstance(value, dict):
            vars(model)[name] = {key: _salvaged_item(inner[0], item) for key, item in value.items()}
    return model


def _salvaged_item(cls: type[BaseModel], item: Any) -> Any:
    return _salvaged(cls, item) if isinstance(item, dict) else item


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        if get_args(argument):
            yield from _models_in(argument)
        elif isinstance(argument, type) and issubclass(argument, BaseModel):
            yield argument


def require_recoverable(external: External[Any], entry: ExternalEntry) -> None:
    """Raise `UsageError` unless the entry gives the same fields back, as `find` would look for others."""
    back = as_recorded(type(external), entry)
    if path := next(lost_in(external, back, type(external).__name__), None):
        raise UsageError(
            f"{path} does not come back from the record as it is stated, so the resource could not be found "
            f"to be deleted. {ADVICE}"
        )
