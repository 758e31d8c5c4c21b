"""Which namespaces an operator serves: names, kopf's patterns, and a label selector. Pure."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kopfstand.model.errors import UsageError
from kopfstand.model.names import DNS_LABEL
from kopfstand.model.selector import Selector, selector_of

_GLOB = r"\s*!?[-a-z0-9*?!\[\]]+\s*"
_PATTERN = re.compile(f"{_GLOB}(,{_GLOB})*")


class Namespaces(NamedTuple):
    """With neither `patterns` nor a `selector`, this is the whole cluster."""

    patterns: tuple[str, ...] = ()
    selector: Selector = Selector()

    @classmethod
    def of(cls, patterns: Iterable[str], selector: str = "") -> "Namespaces":
        """Raises `UsageError` for a pattern that no namespace could match."""
        unique = tuple(sorted(set(patterns)))
        for pattern in unique:
            if not _PATTERN.fullmatch(pattern):
                raise UsageError(
                    f"{pattern!r} is neither a namespace nor a pattern, like 'team-*' or '!kube-*'"
                )
        return cls(unique, selector_of(selector))

    @property
    def has_wildcards(self) -> bool:
        """Whether any pattern is more than a name."""
        return not all(map(DNS_LABEL.fullmatch, self.patterns))

    @property
    def is_dynamic(self) -> bool:
        """Whether the cluster's namespaces have to be watched to know which are served."""
        return self.has_wildcards or bool(self.selector.text)

    def admits(self, name: str, labels: Mapping[str, str] | None) -> bool:
        """Whether a namespace matches the selector and any one of the patterns."""
        return self.selector.matches(labels) and (
            not self.patterns or any(_matches(name, p) for p in self.patterns)
        )

    def __str__(self) -> str:
        labelled = f" with the labels {self.selector.text}" if self.selector.text else ""
        return (", ".join(self.patterns) or "all namespaces") + labelled


def _matches(name: str, pattern: str) -> bool:
    """As in kopf: the first glob selects, one after `!` excludes, and a later one includes again."""
    globs = [glob.strip() for glob in pattern.split(",")]
    if not globs[0].startswith("!") and not fnmatch.fnmatchcase(name, globs[0]):
        return False
    deciding = [glob for glob in globs if fnmatch.fnmatchcase(name, glob.lstrip("!"))]
    return not deciding or not deciding[-1].startswith("!")
