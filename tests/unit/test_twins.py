"""What spares a write's result from being parsed twice, and a dropped child from being loaded."""

import copy
import json
import pickle

import orjson
import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1DeploymentSpec, V1Service

from kopfstand import to_dict
from kopfstand.client.twins import Twins
from kopfstand.model.codec.convert import load, load_child
from kopfstand.model.snapshot import Snapshot
from tests.support.workloads import deployment

OBJECT = b'{"kind":"ConfigMap","metadata":{"resourceVersion":"7"}}'
LIVE = orjson.dumps(deployment() | {"metadata": {"name": "w"}, "status": {"replicas": 1}, "unknown": 1})


def line(obj=OBJECT, type="MODIFIED"):
    return b'{"type":"%b","object":%b}' % (type.encode(), obj)


@pytest.mark.parametrize("type", ["ADDED", "MODIFIED"])
def test_twins_share_one_parse_whichever_comes_first(type):
    twins = Twins()
    answer = twins.answer(OBJECT + b"\n")
    assert (event := twins.event(line(type=type))) == json.loads(line(type=type)) and event[
        "object"
    ] is answer
    twins.writes_in_flight = 1
    assert twins.event(line(type=type))["object"] is twins.answer(OBJECT + b"\n") is not answer


@pytest.mark.parametrize(
    "text",
    [
        line(OBJECT.replace(b"7", b"8")),
        line(type="DELETED"),
        line(OBJECT + b',"more":{}'),
        b'{"object":%b,"type":"MODIFIED"}' % OBJECT,
    ],
)
def test_any_other_line_is_parsed_as_it_is(text):
    (twins := Twins()).answer(OBJECT)
    assert twins.event(text) == json.loads(text)


@pytest.mark.parametrize(
    "use",
    [
        repr,
        to_dict,
        lambda obj: obj.to_dict(),
        lambda obj: obj == load(V1Deployment, LIVE) == obj,
        lambda obj: to_dict(copy.deepcopy(obj)),
        lambda obj: pickle.loads(pickle.dumps(obj.spec)).to_dict(),
        lambda obj: to_dict(V1Deployment(spec=obj.spec)),
        lambda obj: isinstance(obj.spec, V1DeploymentSpec),
        lambda obj: (setattr(obj.spec, "replicas", 5), to_dict(obj)),
    ],
)
def test_a_child_that_is_loaded_on_demand_behaves_like_any_other(use):
    assert use(load_child(V1Deployment, Snapshot(orjson.loads(LIVE)))) == use(load(V1Deployment, LIVE))


@pytest.mark.parametrize(
    ("cls", "members"),
    [
        (V1ConfigMap, {"data": {"a": "b"}, "immutable": True}),
        (V1Service, {"spec": {}}),
        (V1Service, {"status": None}),
        (V1Service, {"apiVersion": "serving.knative.dev/v1"}),
    ],
)
def test_it_has_just_the_members_that_are_stored(cls, members):
    live = {"apiVersion": "v1", "kind": cls.__name__[2:], "metadata": {"name": "w"}, **members}
    assert load_child(cls, Snapshot(live)).to_dict() == load(cls, orjson.dumps(live)).to_dict()
