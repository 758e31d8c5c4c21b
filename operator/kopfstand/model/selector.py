"""Label selectors."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from kopfstand.model.errors import UsageError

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
        return all(
            (key in labels and (values is None or labels[key] in values)) == wanted
            for key, values, wanted in self.requirements
        )


def selector_of(labels: Mapping[str, str] | str | None) -> Selector:
    """From labels that must all be present, or from kubectl's syntax: `tier in (a,b),!legacy`."""
    if not labels:
        return Selector()
    if isinstance(labels, str):
        return Selector(labels, tuple(_requirement(term) for term in re.split(r",(?![^(]*\))", labels)))
    for key, value in labels.items():
        # Anything else could add terms of its own to the selector.
        if not re.fullmatch(_KEY, key, re.ASCII) or not re.fullmatch(f"{_VALUE}?", value, re.ASCII):
            raise UsageError(f"{key!r}: {value!r} is not a label: use letters, digits, '-', '_' and '.'")
    return selector_of(",".join(f"{key}={value}" for key, value in sorted(labels.items())))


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
