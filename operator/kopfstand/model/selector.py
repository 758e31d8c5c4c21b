"""Label selectors."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kubernetes_asyncio.client import V1LabelSelector
from pydantic import BaseModel

from kopfstand.model.codec.builtin import is_builtin
from kopfstand.model.codec.dump import dump
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json

Labels = Mapping[str, Any] | str | V1LabelSelector | BaseModel | None

_PARTS = frozenset({"matchLabels", "matchExpressions"})
_VALUE = r"(?:[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?)"
_KEY = rf"(?:[a-z0-9][-a-z0-9.]{{0,252}}/)?{_VALUE}"
_TERM = re.compile(
    rf"(?P<absent>!\s*)?(?P<key>{_KEY})"
    rf"(?:\s*(?P<operator>==?|!=)\s*(?P<value>{_VALUE}?)|\s+(?P<set>in|notin)\s*\((?P<values>[-\w.,\s]*)\))?",
    re.ASCII,
)


class _Requirement(NamedTuple):
    key: str
    values: frozenset[str] | None  # None is any value.
    wanted: bool


class Selector(NamedTuple):
    """A parsed label selector, with its text for the server. The empty one matches everything."""

    text: str = ""
    requirements: tuple[_Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str] | None) -> bool:
        """Whether an object with these labels is selected."""
        labels = labels or {}
        for key, values, wanted in self.requirements:
            if (key in labels and (values is None or labels[key] in values)) != wanted:
                return False
        return True


def selector_of(labels: Labels) -> Selector:
    """Parse any way to give a selector. Raises `UsageError`, naming the fix, for anything else.

    It is a dict of labels that must all be present, or kubectl's syntax like `tier in (a,b),!legacy`, or
    a LabelSelector with `matchLabels` and `matchExpressions`, as a model or a dict.
    """
    if labels is None or labels == "":
        return Selector()
    if isinstance(labels, str):
        return Selector(labels, tuple(_requirement(term) for term in re.split(r",(?![^(]*\))", labels)))
    is_model = isinstance(labels, BaseModel) or is_builtin(type(labels))
    given = dump(labels) if is_model or isinstance(labels, Mapping) else None
    if not isinstance(given, dict):
        raise UsageError("labels= takes a dict of labels, a LabelSelector, or text like 'tier=gold,!legacy'")
    if is_model or any(not isinstance(given.get(part, ""), str) for part in _PARTS):
        return selector_of(",".join(_terms_of(given)))
    return selector_of(",".join(f"{key}={_checked(key, value)}" for key, value in sorted(given.items())))


def _terms_of(selector: Json) -> Iterator[str]:
    if strays := sorted(selector.keys() - _PARTS):
        raise UsageError(f"a LabelSelector has no {strays[0]!r}: it has matchLabels and matchExpressions")
    labels, expressions = selector.get("matchLabels") or {}, selector.get("matchExpressions") or []
    if (
        not isinstance(labels, dict)
        or not isinstance(expressions, list)
        or not all(isinstance(e, dict) for e in expressions)
    ):
        raise UsageError(
            "matchLabels is a dict, and matchExpressions is a list of dicts with key and operator"
        )
    yield from (f"{key}={_checked(key, value)}" for key, value in sorted(labels.items()))
    for expression in expressions:
        key, operator = expression.get("key"), expression.get("operator")
        values = expression.get("values") or []
        _checked(key, "")
        if operator in ("In", "NotIn") and values and isinstance(values, list):
            yield f"{key} {operator.lower()} ({','.join(_checked(key, value) for value in values)})"
        elif operator in ("Exists", "DoesNotExist") and not values:
            yield f"{key}" if operator == "Exists" else f"!{key}"
        else:
            raise UsageError(
                f"the expression on {key!r} is not valid: use In or NotIn with a list of values, or "
                "Exists or DoesNotExist with none"
            )


def _checked(key: Any, value: Any) -> str:
    """The value of a label. Anything but a proper key and value could add terms of its own to a selector."""
    are_text = isinstance(key, str) and isinstance(value, str)
    if (
        not are_text
        or not re.fullmatch(_KEY, key, re.ASCII)
        or not re.fullmatch(f"{_VALUE}?", value, re.ASCII)
    ):
        raise UsageError(f"{key!r}: {value!r} is not a label: use text of letters, digits, '-', '_' and '.'")
    return str(value)


def _requirement(text: str) -> _Requirement:
    term = _TERM.fullmatch(text.strip())
    if not term or (term["absent"] and (term["operator"] or term["set"])):
        raise UsageError(
            f"{text!r} is not a label selector: write a=b, a!=b, a in (b,c), a notin (b), a or !a"
        )
    if term["set"]:
        values = frozenset(value.strip() for value in term["values"].split(","))
        return _Requirement(term["key"], values, term["set"] == "in")
    if term["operator"]:
        return _Requirement(term["key"], frozenset({term["value"]}), term["operator"] != "!=")
    return _Requirement(term["key"], None, not term["absent"])
