"""A chart's values: ours are added to what the author has, which is never changed."""

import json
import re
from pathlib import Path

import yaml

from kopfstand.declarations.settings import Settings
from kopfstand.manifests.files import read
from kopfstand.manifests.yaml import require_bounded
from kopfstand.model.base import camel
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json


def parsed(path: Path) -> Json:
    """The mapping in a values file or its schema. Empty if there is no such file."""
    text = read(path) or ""
    try:
        if path.suffix != ".json":
            require_bounded(text, path)
        document = json.loads(text) if text and path.suffix == ".json" else yaml.safe_load(text)
    except (yaml.YAMLError, json.JSONDecodeError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    if not isinstance(document, dict | None):
        raise UsageError(f"{path} must hold a mapping")
    return document or {}


def with_missing(path: Path, defaults: str) -> str:
    """The file, followed by each paragraph of `defaults` whose top-level key it lacks."""
    present = parsed(path)
    paragraphs = re.split(r"\n\n(?=\S)", defaults.strip())
    missing = [text for text in paragraphs if not present.keys() >= yaml.safe_load(text).keys()]
    own = read(path) or ""
    if not missing:
        return own
    # A document in flow style cannot be continued.
    if re.search(r"^(\{|\.\.\.)", own, re.MULTILINE):
        own = yaml.safe_dump(present, sort_keys=False) if present else ""
    return "\n\n".join(filter(None, [own.rstrip(), *missing])) + "\n"


def settings_schema() -> Json:
    """The JSON Schema of the chart's `settings` value, derived from the `Settings` class."""
    properties = {}
    for name, field in Settings.model_json_schema()["properties"].items():
        kept = {**field.get("anyOf", [{}])[0], **field}
        properties[camel(name)] = {key: kept[key] for key in kept if key not in ("anyOf", "title", "default")}
    # The chart has a value of its own for these, from which it also makes the Roles.
    del properties["namespaces"]
    required = ["httpPort", "webhookPort"]
    return {"type": "object", "additionalProperties": False, "required": required, "properties": properties}


def as_json(document: Json, like: str = "") -> str:
    """The text of a JSON file, indented for people, and as the text `like` is."""
    indent = re.search(r"^[ \t]+", like, re.MULTILINE)
    return json.dumps(document, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"
