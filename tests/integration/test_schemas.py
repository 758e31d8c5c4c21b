"""The server and the model agree on each value."""

import datetime
import decimal
import enum
import random
import uuid
from ipaddress import IPv4Network
from typing import Annotated, Any, Literal

import pytest
from kubernetes_asyncio.client import V1PodTemplateSpec
from pydantic import AwareDatetime, ConfigDict, Field, IPvAnyAddress, create_model

from kopfstand import (
    Atomic,
    Column,
    Immutable,
    Invalid,
    InvalidObject,
    ListMap,
    Model,
    Resource,
    Rule,
    Status,
    StatusReporter,
    from_dict,
    to_dict,
)
from kopfstand.model.codec.dump import dump
from tests.support.widgets import fresh_group


class Colour(enum.StrEnum):
    RED = "red"
    NO = "no"


class Inner(Model):
    depth: int = 3
    name: str | None = None


class Cat(Model):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1)


class Dog(Model):
    kind: Literal["dog"] = "dog"
    trick: str


class Closed(Model):
    model_config = ConfigDict(extra="forbid")
    a: int = 0


class Named(Model):
    name: str
    value: int = 0


class Fixed(Model):
    name: str
    disk: Annotated[str | None, Field(max_length=999), Immutable()] = None


POD = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "newField": {"x": 1}}]}}
NESTED = {"a": {"b": {"c": [1, {"d": None}, {}]}, "e": {}}}

# A field's type and default, values that fit, and values that do not.
FIELDS = {
    "optional": ((int | None, None), [1, 0], ["1x", 1.5]),
    "nullable": ((int | None, 5), [None, 1], ["x"]),
    "choice": ((Colour | None, None), ["red", "no"], ["blue"]),
    "nullchoice": ((Colour | None, Colour.RED), ["no", None], ["blue"]),
    "inner": ((Inner | None, None), [{"depth": 1}, {"depth": 2, "name": "n"}], [{"depth": "x"}, 3]),
    "literal": ((Literal["a", "y", "1e3"] | None, None), ["a", "y", "1e3"], ["b"]),
    "single": ((Literal[7], 7), [7], [8]),
    "tags": ((set[str], set()), [["a", "b"], []], [[1]]),
    "positive": ((Annotated[float, Field(gt=0, le=1)], 1), [0.5, 1], [0, 1.5]),
    "text": (
        (Annotated[str, Field(min_length=1, max_length=2, pattern=r"^\D+$")], "a"),
        ["éé"],
        ["", "abc", "1"],
    ),
    "pet": (
        (Annotated[Cat | Dog, Field(discriminator="kind")] | None, None),
        [{"kind": "cat", "lives": 9}, {"kind": "dog", "trick": "sit"}],
        [{"kind": "cat", "trick": "sit"}, {"kind": "cat", "lives": 0}, {"kind": "cow"}, {"lives": 1}],
    ),
    "port": ((int | str, 80), [1, "http", "80"], [1.5, [1]]),
    "number": ((int | float, 0), [1, 1.5], ["x"]),
    "when": ((AwareDatetime | None, None), ["2026-01-02T03:04:05Z"], ["soon", "2026-01-02T03:04:05"]),
    "naive": ((datetime.datetime | None, None), ["2026-01-02T03:04:05Z"], ["soon"]),
    "day": ((datetime.date | None, None), ["2026-02-28"], ["2026-02-30"]),
    "span": ((datetime.timedelta | None, None), ["PT5M"], ["5 parsecs"]),
    "money": ((decimal.Decimal | None, None), ["1.50"], ["much"]),
    "id": ((uuid.UUID | None, None), [str(uuid.UUID(int=7))], ["7"]),
    "closed": ((Closed | None, None), [{"a": 1}], [{"b": 1}]),
    "free": ((dict[str, Any], {}), [NESTED, {}], [[1]]),
    "deep": ((dict[str, list[dict[str, Any]]], {}), [{"k": [NESTED]}], [{"k": [1]}]),
    "anything": ((Any, None), [NESTED, [None, NESTED], "x", 0, False], []),
    "pod": ((V1PodTemplateSpec | None, None), [POD], ["x"]),
    "pair": ((tuple[int, int] | None, None), [[1, 2]], [[1], [1, 2, 3]]),
    "keyed": ((dict[Colour, int], {}), [{"red": 1}], [{"blue": 1}]),
    "holes": ((list[int | None], []), [[1, None]], [["x"]]),
    "named": ((Annotated[list[Named], ListMap("name")], []), [[{"name": "a", "value": 1}]], [[{"value": 1}]]),
    "wide": ((Annotated[int, Field(ge=-(2**63), le=2**64 - 1)], 0), [5, -5], ["x"]),
    "keyeds": ((list[dict[Colour, int]], []), [[{"red": 1}]], [[{"blue": 1}]]),
    "pairs": ((set[tuple[int, int]], set()), [[[1, 2]]], [[[1]]]),
    "maybes": ((set[int | None], set()), [[1]], [["x"]]),
    "unset": ((Annotated[str, Field(pattern="^a$")], ""), ["a"], ["b"]),
    "several": ((Annotated[list[int], Field(min_length=1)], []), [[1]], [[]]),
    "address": ((IPvAnyAddress | None, None), ["192.0.2.1", "::1"], ["junk"]),
    "network": ((IPv4Network | None, None), ["192.0.2.0/24"], ["junk"]),
    "fixed": ((Annotated[list[Fixed], ListMap("name"), Field(max_length=99)], []), [[{"name": "a"}]], [[{}]]),
    "whole": ((Annotated[dict[str, str], Atomic()], {}), [{"a": "b"}], [{"a": 1}]),
}
AllSpec = create_model("AllSpec", __base__=Model, **{name: row[0] for name, row in FIELDS.items()})


class Everything(Resource[AllSpec, Status], api="test.example.com/v1"):
    pass


def with_spec(cls, spec, name="x"):
    return to_dict(cls.model_construct(spec=None)) | {"metadata": {"name": name}, "spec": spec}


async def test_server_and_model_agree_on_each_value(sandbox):
    await sandbox.install(Everything)
    for name, (_, good, bad) in FIELDS.items():
        for value in good:
            stored = await sandbox.client.dry_run().apply(with_spec(Everything, {name: value}), manager="m")
            assert stored["spec"][name] == value, name
            assert dump(from_dict(Everything, stored).spec)[name] == value, name
        for value in bad:
            body = with_spec(Everything, {name: value})
            with pytest.raises(InvalidObject, match=f"spec.{name}"):
                from_dict(Everything, body)
            with pytest.raises(Invalid):
                await sandbox.client.dry_run().apply(body, manager="m")
                pytest.fail(f"the server took {name}={value!r}")


def random_spec(rng):
    def text():
        return "".join(
            chr(rng.choice([rng.randint(0, 0xD7FF), rng.randint(0, 0xA0), 0x1F600])) for _ in range(3)
        )

    def free(depth=2):
        below = [lambda: [free(depth - 1)], lambda: {text(): free(depth - 1)}] if depth else []
        return rng.choice([text, rng.random, lambda: rng.randint(-(2**53), 2**53), dict, list, *below])()

    made = {
        "optional": rng.randint(-(2**63), 2**63 - 1),
        "inner": Inner(name=text()),
        "tags": {text() for _ in range(3)},
        "positive": 1 - rng.random(),
        "pet": rng.choice([Cat(lives=rng.randint(1, 9)), Dog(trick=text())]),
        "port": rng.choice([text(), rng.randint(0, 9)]),
        "when": datetime.datetime.fromtimestamp(rng.uniform(0, 2**32), datetime.UTC),
        "span": datetime.timedelta(seconds=rng.uniform(-1e8, 1e8)),
        "money": decimal.Decimal(rng.randint(-999, 999)).scaleb(rng.randint(-9, 9)),
        "free": {text(): free() for _ in range(3)},
        "anything": free(),
    }
    chosen = {
        name: made[name] if name in made and rng.random() < 0.8 else rng.choice(row[1])
        for name, row in FIELDS.items()
    }
    return AllSpec(**{name: value for name, value in chosen.items() if rng.random() < 0.6})


async def test_values_that_fit_the_model_are_accepted_and_come_back_equal(sandbox):
    await sandbox.install(Everything)
    rng = random.Random(0)
    for number in range(150):
        spec = random_spec(rng)
        stored = await sandbox.apply(Everything(metadata={"name": f"x{number}"}, spec=spec))
        assert stored.spec == spec


async def test_both_sides_see_a_nested_default_and_a_random_one_is_not_frozen(sandbox):
    class Token(Model):
        text: str = Field(default_factory=lambda: uuid.uuid4().hex)

    class Spec(Model):
        held: Token = Token()
        inner: Inner = Inner()
        made: Inner = Field(default_factory=Inner)
        token: str = Field(default_factory=lambda: uuid.uuid4().hex)

    class Defaulted(Resource[Spec, Status], api=f"{fresh_group()}/v1"):
        pass

    await sandbox.install(Defaulted)
    body = with_spec(Defaulted, {})
    del body["spec"]
    stored = await sandbox.apply(body)
    assert stored["spec"] == {"held": {}, "inner": {"depth": 3}, "made": {"depth": 3}}
    assert from_dict(Defaulted, stored).spec.inner.depth == 3


async def test_rules_immutability_and_columns_reach_the_server(sandbox):
    @Rule("self.low <= self.high", "low must not exceed high")
    class Spec(Model):
        low: Annotated[int, Column("Low")] = 0
        high: Annotated[int, Rule("self % 2 == 0", "must be even")] = 10
        namespace: Annotated[str | None, Immutable()] = None

    class Policy(
        Resource[Spec, Status], api=f"{fresh_group()}/v1", short_names=["ruled"], categories=["tests"]
    ):
        pass

    await sandbox.install(Policy)
    await sandbox.apply(with_spec(Policy, {"low": 7, "namespace": "a"}))
    for change, message in [
        ({"low": 11}, "low must not exceed high"),
        ({"high": 9}, "must be even"),
        ({"namespace": "b"}, "is immutable"),
        ({"namespace": None}, "namespace is immutable"),
    ]:
        with pytest.raises(Invalid, match=message):
            await sandbox.client.patch(with_spec(Policy, {}), {"spec": change})
    head, row = sandbox.cluster.run("kubectl", "get", "ruled", "-n", sandbox.namespace).splitlines()
    assert (head.split(), row.split()[:2]) == (["NAME", "LOW", "READY", "REASON", "AGE"], ["x", "7"])


async def test_a_status_with_required_and_defaulted_fields_can_be_partial_and_cleared(sandbox):
    class Part(Model):
        counts: dict[str, int]
        note: str | None

    class Strict(Status):
        phase: str
        tries: int = 3
        part: Part | None = None

    class Partial(Resource[Inner, Strict], api=f"{fresh_group()}/v1"):
        pass

    await sandbox.install(Partial)
    obj, reporter = await sandbox.apply(Partial(metadata={"name": "x"})), StatusReporter(sandbox.client, "m")
    assert to_dict(await reporter.report(obj, {"observedGeneration": 1}))["status"] == {
        "observedGeneration": 1
    }
    for counts in ({"a": 1}, {}):
        status = Strict(phase="p", part=Part(counts=counts, note="n"))
        assert (await reporter.report(obj, status)).status.part == status.part
    assert (await reporter.report(obj, None)).status is None
