"""Reading the files of objects that `verify` and `dev` apply."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kopfstand.manifests.crd.reading import bytes_of, read_documents
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.testing.staging import OF_THE_SERVER


def objects_in(path: Path) -> list[Json]:
    """The objects in a sample file. Raises `UsageError` if it has none, or anything else."""
    found = list(_unlisted(read_documents(str(path), bytes_of(path))))
    if not found or not all(isinstance(each, dict) and each.get("kind") for each in found):
        raise UsageError(f"{path} must hold Kubernetes objects")
    return [_to_apply(obj, path) for obj in found]


def _unlisted(document: Any) -> Iterator[Any]:
    if isinstance(document, dict) and str(document.get("kind")).endswith("List") and "items" in document:
        document = document["items"]
    if isinstance(document, list):
        for item in document:
            yield from _unlisted(item)
    elif document:
        yield document


def _to_apply(obj: Json, path: Path) -> Json:
    if not isinstance(metadata := obj.get("metadata") or {}, dict):
        raise UsageError(
            f"{path} has an object whose metadata is not a mapping: is a space missing after a colon?"
        )
    texts = {name: obj.get(name) for name in ("apiVersion", "kind")}
    texts |= {f"metadata.{name}": metadata.get(name) for name in ("name", "namespace")}
    for field, value in texts.items():
        if not isinstance(value, str | None):
            raise UsageError(f"{path} has an object whose {field} is not text: put it in quotes")
    return obj | {"metadata": {name: value for name, value in metadata.items() if name not in OF_THE_SERVER}}
