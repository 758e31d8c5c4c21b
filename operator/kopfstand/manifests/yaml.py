"""YAML that Go's parsers read as we do."""

import math
import re
from collections.abc import Iterable
from typing import Any

import yaml

from kopfstand.model.errors import UsageError

DEEPEST = 200
# The parser holds a whole document at about a kilobyte for each value.
_MOST_VALUES, _MOST_IN_ONE_DOCUMENT = 2_000_000, 500_000

# PyYAML would leave `y`, `n` and `1e3` bare, which Go reads as booleans and a number.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+.\d][-+.\w:]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    quoted = _AMBIGUOUS.fullmatch(text) or not text.isprintable() or "<no value>" in text
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"' if quoted else None)


_Dumper.add_representer(str, _text)


def to_yaml(document: Any) -> str:
    """One document, with its keys in their given order."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)


def to_stream(documents: Iterable[Any]) -> str:
    """Several documents, as `kubectl apply` takes them."""
    return "".join(f"---\n{to_yaml(document)}" for document in documents)


def for_helm(text: str) -> str:
    """`to_yaml`'s output as a template that renders to the same values."""
    # Helm runs `{{`, and deletes `<no value>` from whatever it renders.
    return text.replace("{{", '{{ "{{" }}').replace("<no value>", r"\x3cno value>")


def require_bounded(content: bytes | str, name: object) -> None:
    """Raise `UsageError` if YAML nests too deep, or if its aliases would make it huge or endless."""
    # For each anchor: the count of values that it stands for, and their depth. An open one is endless.
    sizes: dict[str | None, tuple[float, int]] = {}
    # For each collection that is open: its anchor, the count of values before it, and the depth within it.
    opened: list[list[Any]] = []
    count = before_document = 0.0
    for event in yaml.parse(content, yaml.CSafeLoader):
        size, depth = 0.0, 0
        if isinstance(event, yaml.DocumentStartEvent):
            before_document = count
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, count, 0])
            size, sizes[event.anchor] = 1, (math.inf, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, within = opened.pop()
            depth, sizes[anchor] = within + 1, (count - before, within + 1)
        elif isinstance(event, yaml.AliasEvent):
            size, depth = sizes.get(event.anchor, (1, 0))
        elif isinstance(event, yaml.ScalarEvent):
            size = 1
        count += size
        if opened:
            opened[-1][2] = max(opened[-1][2], depth)
        if len(opened) + depth > DEEPEST:
            raise UsageError(f"{name} is nested more than {DEEPEST} deep")
        if count > _MOST_VALUES or count - before_document > _MOST_IN_ONE_DOCUMENT:
            raise UsageError(
                f"{name} has an alias that contains itself, or too many values with its aliases: the limits "
                f"are {_MOST_IN_ONE_DOCUMENT:,} in a document and {_MOST_VALUES:,} in a file"
            )
