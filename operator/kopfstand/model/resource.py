"""Custom resources."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, ClassVar, Generic, Literal, Union, get_args, get_origin

from pydantic import BaseModel, Field, PrivateAttr, computed_field
from typing_extensions import TypeVar

from kopfstand.model.base import Model
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import Kind, plural_of
from kopfstand.model.names import DNS_LABEL
from kopfstand.model.status import Status

SpecT = TypeVar("SpecT", default=dict[str, Any])
StatusT = TypeVar("StatusT", default=Status)

_NAME = re.compile("[a-z]([-a-z0-9]{0,61}[a-z0-9])?")


class OwnerReference(Model):
    """One owner of an object. At most one is its controller."""

    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class ObjectMeta(Model):
    """An object's metadata. Text that is absent is empty, as in Go."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: list[str] = Field(default_factory=list)
    owner_references: list[OwnerReference] = Field(default_factory=list)
    creation_timestamp: datetime.datetime | None = None
    deletion_timestamp: datetime.datetime | None = None


@dataclass(frozen=True)
class Definition:
    """What a resource's class keywords say."""

    kind: Kind
    short_names: tuple[str, ...]
    categories: tuple[str, ...]
    scale: bool | tuple[str, ...]
    external: bool
    also_serves: tuple[str, ...] = ()
    deprecated: bool | str = False


class Source(bytes):
    """The JSON that an object was read from. It takes no part in comparing objects."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source)

    __hash__ = bytes.__hash__

    def __deepcopy__(self, _: object) -> "Source":
        return self


class Resource(Model, Generic[SpecT, StatusT]):
    """A custom resource: `class Greeting(Resource[Spec, Status], api="demo.example.com/v1")`.

    Class keywords: `api`, and optionally `kind`, `plural`, `scope`, `short_names`, `categories`,
    `scale` (True, or the JSON paths of desired replicas, observed replicas and selector),
    `external` (someone else ships the CRD), `also_serves` (other versions with the same schema) and
    `deprecated` (True, or the warning that users of this version get).
    """

    __definition__: ClassVar[Definition | None] = None

    metadata: ObjectMeta = Field(default_factory=ObjectMeta)
    spec: SpecT = Field(default_factory=dict, validate_default=True)
    status: StatusT | None = None

    _source: Source = PrivateAttr(Source())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def api_version(self) -> str:
        return definition_of(type(self)).kind.api_version

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kind(self) -> str:
        return definition_of(type(self)).kind.name

    def __init_subclass__(
        cls,
        *,
        api: str | None = None,
        kind: str | None = None,
        plural: str | None = None,
        scope: Literal["Namespaced", "Cluster"] = "Namespaced",
        short_names: Sequence[str] = (),
        categories: Sequence[str] = (),
        scale: bool | tuple[str, ...] = False,
        external: bool = False,
        also_serves: Sequence[str] = (),
        deprecated: bool | str = False,
    ) -> None:
        super().__init_subclass__()
        if api is None:
            return
        kind = kind or cls.__name__
        plural = plural or plural_of(kind)
        group, _, version = api.rpartition("/")
        has_domain = "." in group and all(map(DNS_LABEL.fullmatch, group.split(".")))
        if not _NAME.fullmatch(version) or not (external or has_domain):
            raise UsageError(f"{kind}: api={api!r} is not a group and version, like 'demo.example.com/v1'")
        if scope not in ("Namespaced", "Cluster"):
            raise UsageError(f"{kind}: scope={scope!r} must be 'Namespaced' or 'Cluster'")
        if isinstance(short_names, str) or isinstance(categories, str):
            raise UsageError(f"{kind}: short_names= and categories= take a list of names, not one string")
        for name in (kind.lower(), plural, *short_names, *categories):
            if not _NAME.fullmatch(name):
                raise UsageError(f"{kind}: {name!r} cannot name a resource: use a-z, then a-z, 0-9 or '-'")
        if (
            isinstance(also_serves, str)
            or version in also_serves
            or not all(map(_NAME.fullmatch, also_serves))
        ):
            raise UsageError(f"{kind}: also_serves= takes a list of other versions, like ['v1beta1']")
        where = Kind(group, version, kind, plural, scope == "Namespaced")
        cls.__definition__ = Definition(
            where,
            tuple(short_names),
            tuple(categories),
            scale,
            external,
            tuple(dict.fromkeys(also_serves)),
            deprecated,
        )


def definition_of(cls: type[Resource[Any, Any]]) -> Definition:
    """What a resource class's keywords said. Raises `UsageError` if it has no `api=`."""
    if cls.__definition__ is None:
        raise UsageError(f"{cls.__name__} has no API group: add api='example.com/v1' to its class keywords")
    return cls.__definition__


def model_of(cls: type[BaseModel], field: str) -> type[BaseModel] | None:
    """The model class that a field holds, whether optional or annotated."""
    annotation: Any = cls.model_fields[field].annotation
    while get_origin(annotation) in (Annotated, Union, UnionType):
        annotation = get_args(annotation)[0]
    annotation = getattr(annotation, "__default__", annotation)
    is_class = isinstance(annotation, type) and not get_origin(annotation)
    return annotation if is_class and issubclass(annotation, BaseModel) else None


def status_model_of(cls: type) -> type[BaseModel] | None:
    """The model of a resource class's status. Built-in kinds and dicts have none."""
    return model_of(cls, "status") if issubclass(cls, Resource) else None


def is_foreign(cls: type) -> bool:
    """Whether the schema of a kind is not one that we generate from its class."""
    return not issubclass(cls, Resource) or definition_of(cls).external


def replicas_path(cls: type) -> list[str]:
    """The field that a kind's scale subresource sets. It is empty if the kind has none."""
    if issubclass(cls, Resource):
        scale = definition_of(cls).scale
    else:
        scale = cls.__name__ in ("V1Deployment", "V1ReplicaSet", "V1ReplicationController", "V1StatefulSet")
    if isinstance(scale, tuple | list):
        return scale[0].lstrip(".").split(".") if scale else []
    return ["spec", "replicas"] if scale else []
