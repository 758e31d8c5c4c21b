"""The base of every model."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from kopfstand.model.codec.builtin import is_builtin, load_builtin
from kopfstand.model.codec.builtin_schema import schema_of
from kopfstand.model.codec.dump import EMBEDDED_SOURCE, dump
from kopfstand.model.json import pack


def camel(name: str) -> str:
    """Raise only the letter after an underscore: `k8s_version` is `k8sVersion`."""
    return re.sub("_+(.?)", lambda match: match[1].upper(), name)


class Model(BaseModel):
    """A pydantic model whose fields are snake_case in Python and camelCase on the wire.

    Only the letter after an underscore is raised, so `k8s_version` becomes `k8sVersion`. For a name like
    `podIP`, write `Field(alias="podIP")`. A field's type may also be a kubernetes_asyncio model, such as
    `V1PodTemplateSpec`.

    Example:
        class BackupSpec(Model):
            keep_days: int = 7
    """

    model_config = ConfigDict(
        alias_generator=camel,
        validate_by_name=True,
        serialize_by_alias=True,
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        protected_namespaces=(),
        defer_build=True,
    )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        _embed_builtins(schema)
        return schema


def _embed_builtins(node: Any) -> None:
    """Replace pydantic's bare isinstance check of each built-in model with a conversion."""
    if isinstance(node, list | tuple):
        for item in node:
            _embed_builtins(item)
    elif isinstance(node, dict) and node.get("type") == "is-instance" and is_builtin(node["cls"]):
        cls = node.pop("cls")
        node.update(
            core_schema.no_info_plain_validator_function(
                lambda value: value if isinstance(value, cls) else _load_embedded(cls, value),
                metadata={"pydantic_js_functions": [lambda *_: schema_of(cls)]},
                serialization=core_schema.plain_serializer_function_ser_schema(lambda value: dump(value)),
            )
        )
    elif isinstance(node, dict):
        for key, value in node.items():
            if key != "default" or "type" not in node:
                _embed_builtins(value)


def _load_embedded(cls: type, data: Any) -> Any:
    embedded = load_builtin(cls, data)
    vars(embedded)[EMBEDDED_SOURCE] = (pack(data), pack(dump(embedded)))
    return embedded
