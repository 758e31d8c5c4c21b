"""`assert_round_trips`: trying an operator's converters on generated objects, with no server."""

import traceback
from collections.abc import Callable

import orjson

from kopfstand.declarations.versions import ResourceClass, Versions
from kopfstand.host.operator import Operator, declarations_of
from kopfstand.manifests.yaml import to_yaml
from kopfstand.model.codec.convert import kind_of, load
from kopfstand.model.codec.dump import dump
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, difference
from kopfstand.model.samples import Sampler, simpler
from kopfstand.model.status import stated
from kopfstand.webhooks.conversion import ConversionError, content_of, convert


def assert_round_trips(app: Operator, *, examples: int = 200, seed: int = 0) -> None:
    """Assert that each converter takes every valid object, and that the way back restores it.

    Objects are generated from the models. A failure shows the smallest one that fails. What only one version
    can hold is no failure, since the framework keeps it. A value that drifts with each trip is a failure.

    Args:
        app: The operator whose converters are tried.
        examples: How many objects to generate for each converter.
        seed: Another seed gives other objects.

    Example:
        def test_the_converters() -> None:
            assert_round_trips(app)
    """
    __tracebackhide__ = True
    declared = declarations_of(app)
    if not declared.converters:
        raise UsageError(f"{app.name} has no `@app.convert` function to try")
    kinds = declared.versions()
    for source, target in declared.converters:
        trip = _Trip(kinds[kind_of(source).resource], source, target)
        generated = (trip.generate(f"{seed}/{number}") for number in range(examples * 5))
        valid = list(filter(trip.is_valid, generated))
        if not valid:
            raise AssertionError(
                f"no generated {source.__name__} passed its own validators: give its fields `examples=`"
            )
        for obj in valid[:examples]:
            if trip.problem(obj):
                smallest = _shrunk(obj, trip.fails)
                raise AssertionError(
                    f"This {source.__name__} does not survive the way to {target.__name__} and back:\n\n"
                    f"{to_yaml(smallest)}\n{trip.problem(smallest)}"
                )


def _shrunk(obj: Json, fails: Callable[[Json], object]) -> Json:
    while (less := next(filter(fails, simpler(obj)), None)) is not None:
        obj = less
    return obj


class _Trip:
    """From one class to another, and back. Objects here are only their spec and status."""

    def __init__(self, versions: Versions, source: ResourceClass, target: ResourceClass) -> None:
        self._versions, self._source, self._target = versions, source, target

    def generate(self, seed: str) -> Json:
        sampler = Sampler(self._source, seed)
        spec = sampler.value(sampler.root["properties"]["spec"])
        return content_of({"spec": spec} | sampler.value(sampler.root))

    def is_valid(self, content: Json) -> bool:
        try:
            self._source.model_validate_json(orjson.dumps(content))
        except ValueError:
            return False
        return True

    def fails(self, content: Json) -> bool:
        return self.is_valid(content) and bool(self.problem(content))

    def problem(self, content: Json) -> str:
        kind = kind_of(self._source)
        obj = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": "sample"}, **content}
        try:
            there = convert(self._versions, obj, kind_of(self._target).version)
            self._target.model_validate_json(orjson.dumps(there))
            back = convert(self._versions, there, kind.version)
            unaided = convert(self._versions, there | {"metadata": obj["metadata"]}, kind.version)
            again = convert(
                self._versions, unaided | {"metadata": obj["metadata"]}, kind_of(self._target).version
            )
        except ConversionError as error:
            return "".join(traceback.format_exception(error.__cause__ or error, limit=-2))
        except ValueError as error:
            return f"The result is not a valid {self._target.__name__}: {error}"
        if changed := difference(self._seen(obj), self._seen(back)):
            return f"It comes back with:\n\n{to_yaml(changed)}"
        # The first trip may drop or round what the target cannot hold. A second one must change nothing.
        if changed := difference(content_of(there), content_of(again)):
            name = self._target.__name__
            return f"The converters disagree. A second trip gives the {name}:\n\n{to_yaml(changed)}"
        return ""

    def _seen(self, obj: Json) -> Json:
        model = load(self._source, orjson.dumps(obj), lenient=True)
        return content_of(dump(model) | {"status": stated(model.status)})
