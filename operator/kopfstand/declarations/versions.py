"""The versions of each kind, as `@app.convert` declared them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from kopfstand.model.errors import UsageError
from kopfstand.model.resource import Resource, definition_of

ResourceClass = type[Resource[Any, Any]]
# By the classes that each converts from and to.
Converters = Mapping[tuple[ResourceClass, ResourceClass], Callable[[Any], Any]]


class Versions(NamedTuple):
    """All classes of one kind. Handlers see the `stored` one, and each other converts to and from it."""

    stored: ResourceClass
    others: tuple[ResourceClass, ...]
    converters: Converters

    def class_for(self, version: str) -> ResourceClass | None:
        """The class that serves a version of this name."""
        return next((cls for cls in (self.stored, *self.others) if version in served_by(cls)), None)


def served_by(cls: ResourceClass) -> tuple[str, ...]:
    """The names of the versions that a class serves."""
    definition = definition_of(cls)
    return definition.kind.version, *definition.also_serves


def versions_of(
    used: Iterable[type[Any]], converters: Converters, more: Iterable[type[Any]] = ()
) -> dict[str, Versions]:
    """The versions of each kind whose CRD is ours, by the CRD's name.

    `used` are the classes that handlers name, and `more` any others that should get a CRD. Raises
    `UsageError` if a converter is missing, or if the classes of a kind do not fit together.
    """
    used, found = list(used), dict[str, list[ResourceClass]]()
    for cls in dict.fromkeys([*used, *(cls for pair in converters for cls in pair), *more]):
        if issubclass(cls, Resource) and cls.__definition__ and not cls.__definition__.external:
            found.setdefault(cls.__definition__.kind.resource, []).append(cls)
    return {name: _checked(name, found[name], used, converters) for name in sorted(found)}


def _checked(
    name: str, classes: list[ResourceClass], used: list[type[Any]], converters: Converters
) -> Versions:
    serving: dict[str, ResourceClass] = {}
    for cls in classes:
        first, kind = definition_of(classes[0]).kind, definition_of(cls).kind
        if (kind.name, kind.namespaced) != (first.name, first.namespaced):
            raise UsageError(
                f"{classes[0].__name__} and {cls.__name__} both define {name}: give them one kind= and scope="
            )
        for version in served_by(cls):
            if (other := serving.setdefault(version, cls)) is not cls:
                raise UsageError(
                    f"{other.__name__} and {cls.__name__} both define {name} {version}: keep one"
                )
    handled = [cls for cls in classes if cls in used]
    if len(handled) > 1:
        raise UsageError(
            f"handlers use both {handled[0].__name__} and {handled[1].__name__}: use one version of "
            f"{name} in all of them, and `@app.convert` for the other"
        )

    def centrality(cls: ResourceClass) -> tuple[int, bool, bool]:
        definition = definition_of(cls)
        return (
            sum(cls in pair for pair in converters),
            not definition.deprecated,
            cls.__name__ == definition.kind.name,
        )

    stored = handled[0] if handled else max(classes, key=centrality)
    others = tuple(cls for cls in classes if cls is not stored)
    for source, target in (pair for other in others for pair in ((other, stored), (stored, other))):
        if (source, target) not in converters:
            raise UsageError(
                f"{name} has several versions and lacks a converter: add "
                f"`@app.convert({source.__name__}, {target.__name__})`"
            )
    for source, target in converters:
        if source in others and target in others:
            raise UsageError(
                f"the converter from {source.__name__} to {target.__name__} would never run: each version "
                f"converts to and from {stored.__name__}, which handlers use"
            )
    return Versions(stored, others, converters)
