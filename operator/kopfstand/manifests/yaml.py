"""YAML that Go's parsers read as we do."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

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
