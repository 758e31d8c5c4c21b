"""Reading CRDs from YAML and JSON files."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import yaml

from kopfstand.manifests.yaml import DEEPEST, require_bounded
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json

SUFFIXES = (".yaml", ".yml", ".json")
_LARGEST_FILE = 32 << 20


class _Loader(yaml.CSafeLoader):
    """Reads YAML as kubectl does. A bare date is plain text, and so is the `=` in an enum of operators."""


def _number(loader: _Loader, node: yaml.ScalarNode) -> Any:
    """YAML 1.1 would read `22:22` in base 60, which kubectl does not."""
    if ":" in node.value:
        return node.value
    value = loader.construct_yaml_int(node) if node.tag.endswith("int") else loader.construct_yaml_float(node)
    if isinstance(value, float) and not math.isfinite(value):
        _not_finite(node.value)
    return value


def _not_finite(text: str) -> NoReturn:
    raise ValueError(f"{text} is no number that Kubernetes takes")


def _json_documents(content: bytes) -> Iterator[Any]:
    """The values of a JSON file. As for kubectl, it may hold one after another."""
    rest = content.decode(json.detect_encoding(content)).strip()
    decoder = json.JSONDecoder(parse_constant=_not_finite)
    while True:
        document, end = decoder.raw_decode(rest)
        yield document
        if not (rest := rest[end:].lstrip()):
            return


for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _number)
for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def require_small(name: object, size: int) -> None:
    """Raise `UsageError` if a file of this many bytes is too large to be read."""
    if size > _LARGEST_FILE:
        raise UsageError(f"{name} is larger than {_LARGEST_FILE >> 20} MiB: split it into several files")


def bytes_of(path: Path) -> bytes:
    """The bytes of a file or a pipe. Raises `UsageError` if there are too many."""
    with path.open("rb") as file:
        content = file.read(_LARGEST_FILE + 1)
    require_small(path, len(content))
    return content


def read_documents(name: str, content: bytes) -> list[Any]:
    """The documents of a YAML or JSON file.

    Raises `UsageError` if it is unreadable, too deep or too large.
    """
    try:
        if not name.lower().endswith(".json"):
            require_bounded(content, name)
            return list(yaml.load_all(content, _Loader))
        level = documents = list(_json_documents(content))
    except UsageError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {name}: {' '.join(str(error).split())}") from None
    for _ in range(DEEPEST):
        containers = [value for value in level if isinstance(value, dict | list)]
        level = [
            item for value in containers for item in (value.values() if isinstance(value, dict) else value)
        ]
    if level:
        raise UsageError(f"{name} is nested more than {DEEPEST} deep")
    return documents


def read_crds(files: Iterable[tuple[str, bytes]]) -> dict[str, Json]:
    """The CRDs among the documents of each named file, by name."""
    crds: dict[str, Json] = {}
    for name, content in files:
        documents = read_documents(name, content)
        for crd in _crds_in(documents):
            try:
                spec = crd["spec"]
                key = f"{spec['names']['plural']}.{spec['group']}"
                _ = spec["scope"], spec["names"]["kind"], [version["name"] for version in spec["versions"]]
            except (KeyError, TypeError) as error:
                raise UsageError(f"{name} has a CRD that is not a complete v1 CRD: missing {error}") from None
            names = spec["names"]
            texts = {
                "group": spec["group"],
                "scope": spec["scope"],
                "names.kind": names["kind"],
                "names.plural": names["plural"],
            }
            texts |= {f"versions[{at}].name": version["name"] for at, version in enumerate(spec["versions"])}
            for field, text in texts.items():
                if not text or not isinstance(text, str):
                    raise UsageError(f"{name} has a CRD whose spec.{field} is empty, or is not text")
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
