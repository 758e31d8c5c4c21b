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
    """The metadata of a `Resource`. Text that is absent is empty, as it is in Go.

    Attributes:
        name: The object's name.
        generate_name: A prefix from which the server makes a name, if there is none.
        namespace: Its namespace, which is empty for a cluster-scoped object.
        uid: What tells it apart from an earlier or later object of the same name.
        resource_version: The version that was read.
        generation: A number that grows with each change of the spec.
        labels: Its labels.
        annotations: Its annotations.
        finalizers: What must be removed before it can be deleted.
        owner_references: Its owners.
        creation_timestamp: When it was created.
        deletion_timestamp: When its deletion was asked for, if it was.
    """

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


class MetadataSource(Source):
    """The JSON of an object of which only the metadata was read."""


class Resource(Model, Generic[SpecT, StatusT]):
    """The base of a custom resource. It takes the spec's model and the status's model as type arguments.

    The class's docstring becomes the CRD's description. The arguments below are class keywords.

    Args:
        api: The group and the version, like "demo.example.com/v1". It is required.
        kind: The kind's name, which is the class's name by default.
        plural: Its name in URLs, which is the English plural by default.
        scope: "Namespaced", which is the default, or "Cluster".
        short_names: Further names that kubectl takes.
        categories: Groups of kinds that it belongs to, like "all".
        scale: True gives it the scale subresource, on `spec.replicas`, `status.replicas` and, if it exists,
            `status.selector`. A tuple names those paths yourself.
        external: Someone else ships the CRD, so none is generated. Model only the fields that you use.
        also_serves: Other versions that have the same schema.
        deprecated: True, or the warning that the users of this version get.

    Attributes:
        metadata: The object's `ObjectMeta`.
        spec: What the user wants.
        status: What controllers have reported. It is None until something has been written.

    Example:
        class Welcome(Resource[GreetingSpec, GreetingStatus], api="demo.example.com/v1", short_names=["wel"]):
            pass
    """

    __definition__: ClassVar[Definition | None] = None

    metadata: ObjectMeta = Field(default_factory=ObjectMeta)
    spec: SpecT = Field(default_factory=dict, validate_default=True)
    status: StatusT | None = None

    _source: Source = PrivateAttr(default_factory=Source)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def api_version(self) -> str:
        """The group and the version, like "demo.example.com/v1"."""
        return definition_of(type(self)).kind.api_version

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kind(self) -> str:
        """The name of the kind."""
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
