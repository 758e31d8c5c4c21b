"""Field selectors, which only the server can evaluate in full."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.shape import value_at

Fields = Mapping[str, str | int | bool] | str | None

_PATH = r"[A-Za-z_][-\w]*(?:\.[A-Za-z_][-\w]*)*"
_TERM = re.compile(rf"\s*({_PATH})\s*(==?|!=)((?:[^\\,=]|\\[\\,=])*)(?:,(?!$)|$)", re.ASCII)


class _Requirement(NamedTuple):
    path: str
    value: str
    wanted: bool

    def is_met_by(self, obj: Json) -> bool:
        found = _text_at(obj, self.path)
        is_equal = self.value in ("", "false") if found is None else found == self.value
        return is_equal == self.wanted


class FieldSelector(NamedTuple):
    """A parsed field selector. The empty one matches everything."""

    requirements: tuple[_Requirement, ...] = ()

    @property
    def text(self) -> str:
        """The selector as the server reads it."""
        return ",".join(
            path + ("=" if wanted else "!=") + re.sub(r"[\\,=]", r"\\\g<0>", value)
            for path, value, wanted in self.requirements
        )

    def can_judge(self, obj: Json) -> bool:
        """Whether `matches` is sure to agree with the server, which has names of its own for some fields."""
        return all(_text_at(obj, path) is not None for path, _, _ in self.requirements)

    def matches(self, obj: Json) -> bool:
        """Whether an object is selected. A field that it lacks counts as empty, or as false."""
        return all(requirement.is_met_by(obj) for requirement in self.requirements)


def field_selector_of(fields: Fields) -> FieldSelector:
    """Parse a dict of fields that must all be equal, or kubectl's syntax. Raises `UsageError` otherwise."""
    advice = "fields= takes a dict like {'spec.nodeName': 'a'}, or text like 'status.phase!=Succeeded'"
    if isinstance(fields, Mapping):
        for path, value in fields.items():
            if not (re.fullmatch(_PATH, str(path), re.ASCII) and isinstance(value, str | int)):
                raise UsageError(f"{path!r}: {value!r} does not select by a field: {advice}")
        return FieldSelector(tuple(_Requirement(path, _text(fields[path]), True) for path in sorted(fields)))
    if not isinstance(fields, str | None):
        raise UsageError(advice)
    requirements, position = [], 0
    while fields and position < len(fields):
        if not (term := _TERM.match(fields, position)):
            raise UsageError(f"{fields!r} is not a field selector: {advice}")
        requirements.append(_Requirement(term[1], re.sub(r"\\(.)", r"\1", term[3].strip()), term[2] != "!="))
        position = term.end()
    return FieldSelector(tuple(requirements))


def _text_at(obj: Json, path: str) -> str | None:
    value = value_at(obj, tuple(path.split(".")))
    return _text(value) if isinstance(value, str | int) else None


def _text(value: str | int) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
