"""What a CRD cannot express is an error with the field's path."""

import re
from collections.abc import Callable
from typing import Annotated, Any

import pytest
from pydantic import Field, PastDate, create_model

from kopfstand import Immutable, ListMap, Model, Resource, Status, UsageError
from kopfstand.manifests.crd.definition import crd_of
from tests.support.widgets import Detail


class Node(Model):
    children: list["Node"] = []


class Fixed(Model):
    name: Annotated[str | None, Immutable()] = None


def thing(annotation, **keywords):
    spec = create_model("Spec", __base__=Model, odd_one=(annotation, ...))

    class Thing(Resource[spec, Status], api="test.example.com/v1", **keywords):
        pass

    return Thing


@pytest.mark.parametrize(
    ("annotation", "error"),
    [
        (Node, ".children[*]: Node contains itself"),
        (Annotated[str, Field(pattern="^(?!x).*$")], ": look-around"),
        (Annotated[str, Field(pattern=re.compile("(?=x)x"))], ": the server's regular expressions"),
        (list[str] | str, ": a CRD cannot express this union"),
        (tuple[int, str], ": a CRD cannot express a tuple"),
        (dict[int, str], ": a map's keys must be text"),
        (dict[Annotated[str, Field(pattern="^a")], str], ": a CRD cannot"),
        (Callable[[], None], ": core_schema.CallableSchema has no JSON form"),
        (Annotated[Any, Immutable()], ": a field of type Any cannot be Immutable"),
        (
            Annotated[str, Field(pattern="^a{1,1024}$")],
            ": the server's regular expressions (RE2) have no {1,1024}",
        ),
        (Annotated[float, Field(multiple_of=0.5)], ": the server cannot check a fractional"),
        (PastDate, ": a date or time travels as text"),
        (list[Fixed], "[*].name: a field in a plain list cannot be Immutable"),
        (Annotated[list[Detail], ListMap("left")], ": ListMap's key 'left' must be a required"),
    ],
)
def test_it_is_refused_with_the_path(annotation, error):
    with pytest.raises(UsageError, match=re.escape(f"Thing.spec.oddOne{error}")):
        crd_of(thing(annotation))


def test_scale_needs_its_fields():
    with pytest.raises(UsageError, match=r"Thing\.spec\.replicas: scale= needs"):
        crd_of(thing(int, scale=True))


def test_status_is_an_optional_subresource_with_keyed_conditions():
    [version] = crd_of(thing(int))["spec"]["versions"]
    schema = version["schema"]["openAPIV3Schema"]
    assert (version["subresources"], schema["required"]) == ({"status": {}}, ["spec"])
    assert schema["properties"]["status"]["properties"]["conditions"]["x-kubernetes-list-map-keys"] == [
        "type"
    ]
