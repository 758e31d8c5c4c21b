"""Reading CRDs from YAML and JSON files."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json

SUFFIXES = (".yaml", ".yml", ".json")


class _Loader(yaml.CSafeLoader):
    """To the server these are plain text: a bare date, and the `=` in an enum of operators."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_crds(files: Iterable[tuple[str, bytes]]) -> dict[str, Json]:
    """The CRDs among the documents of each named file, by name."""
    crds: dict[str, Json] = {}
    for name, content in files:
        try:
            documents = (
                [json.loads(content)]
                if name.lower().endswith(".json")
                else list(yaml.load_all(content, _Loader))
            )
        except (yaml.YAMLError, ValueError) as error:
            raise UsageError(f"cannot read {name}: {' '.join(str(error).split())}") from None
        for crd in _crds_in(documents):
            try:
                spec = crd["spec"]
                key = f"{spec['names']['plural']}.{spec['group']}"
                _ = spec["scope"], spec["names"]["kind"], [version["name"] for version in spec["versions"]]
            except (KeyError, TypeError) as error:
                raise UsageError(f"{name} has a CRD that is not a complete v1 CRD: missing {error}") from None
            if crds.setdefault(key, crd) != crd:
                raise UsageError(f"{name} defines {key} a second time, differently: keep one")
    return crds


def _crds_in(document: Any) -> Iterator[Json]:
    if isinstance(document, list):
        for item in document:
            yield from _crds_in(item)
    elif isinstance(document, dict):
        if document.get("kind") == "CustomResourceDefinition":
            yield document
        yield from _crds_in(document.get("items"))
