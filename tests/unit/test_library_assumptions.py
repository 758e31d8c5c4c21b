"""Each thing that we rely on and that a library does not promise.

A failure here means: look at that library.
"""

import asyncio
import datetime
import enum
import uuid

import kopf
import pytest
from kubernetes_asyncio import client as generated
from kubernetes_asyncio.client import V1Deployment, V1EnvVar, V1Namespace

from kopfstand import Model, UsageError, from_dict, to_dict
from kopfstand.host.kopf_internals import has_own_login, has_plain_handlers, stopper_of_this_kopf
from kopfstand.manifests.crd.factories import is_constant
from kopfstand.model.codec import builtin
from kopfstand.model.codec.convert import kind_of
from kopfstand.model.codec.dump import dump
from kopfstand.model.kinds import Kind
from tests.support.widgets import Detail, Widget, WidgetStatus


@pytest.mark.parametrize(
    ("decorator", "keywords"),
    [
        (kopf.on.event, {}),
        (kopf.on.create, {}),
        (kopf.on.field, {"field": "spec"}),
        (kopf.timer, {}),
        (kopf.daemon, {}),
    ],
)
def test_kopfs_registry_shows_its_handlers(decorator, keywords):
    registry = kopf.OperatorRegistry()
    kopf.on.startup(registry=registry)(lambda **_: None)
    assert not has_plain_handlers(registry)
    decorator("things", registry=registry, **keywords)(lambda **_: None)
    assert has_plain_handlers(registry)


def test_kopfs_registry_shows_an_authors_login_handler_apart_from_its_own():
    registry = type(kopf.get_default_registry())()
    kopf.on.login(registry=registry, id="kopfstand/ours")(lambda **_: None)
    assert not has_own_login(registry)
    kopf.on.login(registry=registry)(lambda **_: None)
    assert has_own_login(registry)


async def test_kopf_stops_in_order_when_one_root_task_ends_and_runs_its_hooks_in_one_task():
    registry, calls, stoppers = kopf.OperatorRegistry(), [], []

    @kopf.on.startup(registry=registry)
    async def start(**_):
        calls.append("start")
        stoppers.append(stopper_of_this_kopf())

    @kopf.on.login(registry=registry)
    async def login(**_):
        calls.append("login")
        stoppers.pop().cancel()
        await asyncio.Event().wait()

    @kopf.on.cleanup(registry=registry)
    async def ours(**_):
        asyncio.current_task().add_done_callback(lambda _: calls.append("all cleaned up"))

    @kopf.on.cleanup(registry=registry)
    async def theirs(**_):
        await asyncio.sleep(0)
        calls.append("cleanup")

    settings = kopf.OperatorSettings()
    settings.process.ultimate_exiting_timeout = None
    await asyncio.wait_for(kopf.operator(registry=registry, settings=settings, clusterwide=True), 30)
    assert calls == ["start", "login", "cleanup", "all cleaned up"]


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("factory", "constant"),
    [
        (list, True),
        (Detail, True),
        (lambda: ["a", 1], True),
        (lambda: {"colour": Colour.RED}, True),
        (lambda: Detail(left="l"), True),
        (uuid.uuid4, False),
        (lambda: uuid.uuid4().hex, False),
        (lambda: datetime.date.today(), False),
        (lambda: [uuid.uuid4() for _ in range(2)], False),
        (lambda data: data["other"], False),
    ],
)
def test_a_factorys_code_shows_the_names_that_it_uses(factory, constant):
    assert is_constant(factory) is constant


def test_pydantic_calls_our_init_for_an_authors_status_and_not_for_a_stored_one():
    with pytest.raises(UsageError, match="has no field 'theirs'"):
        WidgetStatus(theirs=1)
    assert WidgetStatus.model_validate_json('{"size": 1, "theirs": 1}').size == 1


def test_a_private_attribute_carries_an_objects_source_through_a_copy_and_takes_no_part_in_equality():
    plain = {"metadata": {"name": "w"}}
    obj = from_dict(Widget, plain | {"unknown": 1})
    assert to_dict(obj.model_copy(deep=True))["unknown"] == 1
    assert obj == from_dict(Widget, plain)


def test_pydantic_checks_an_unknown_class_with_a_schema_that_we_can_replace():
    class Spec(Model):
        env: list[V1EnvVar]

    assert Spec(env=[{"name": "A"}]).env[0].name == "A"


def test_the_generated_client_shows_each_kinds_route():
    assert kind_of(V1Deployment) == Kind("apps", "v1", "Deployment", "deployments", True)
    assert kind_of(V1Namespace) == Kind("", "v1", "Namespace", "namespaces", False)


@pytest.mark.parametrize("spelling", ["dict(str, datetime)", "dict[str, datetime]"])
def test_both_spellings_of_a_generated_map_type_load(spelling):
    assert builtin._loader(spelling)({"a": "2020-01-01T00:00:00Z"})["a"].year == 2020


def test_every_generated_model_keeps_each_field_in_its_dict_as_it_was_set():
    models = [cls for cls in vars(generated).values() if isinstance(cls, type) and builtin.is_builtin(cls)]
    assert len(models) > 500
    for cls in models:
        plain = {name for name, type_ in cls.openapi_types.items() if type_ == "str"}
        wire = {cls.attribute_map[name]: name for name in plain}
        loaded = builtin.load_builtin(cls, wire)
        assert builtin.storage_of(cls).keys() == set(cls.attribute_map.values())
        assert {name: getattr(loaded, name) for name in cls.attribute_map} == {
            name: name if name in plain else None for name in cls.attribute_map
        }
        assert dump(loaded) == wire
