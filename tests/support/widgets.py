"""The kind that most tests use, and ways to make variants of it."""

import uuid
from typing import Annotated, Any

from pydantic import field_validator

from kopfstand import ListMap, Model, Resource, Status, to_dict
from kopfstand.manifests.crd.definition import crd_of


class WidgetSpec(Model):
    size: int = 1
    mode: str = ""
    names: list[str] = []

    @field_validator("size")
    @classmethod
    def _lucky(cls, size):
        if size == 13:
            raise ValueError("must not be 13")
        return size


class Detail(Model):
    left: str | None = None
    right: str | None = None


class Port(Model):
    name: str
    number: int | None = None


class WidgetStatus(Status):
    size: int | None = None
    text: str | None = None
    on: bool | None = None
    phase: str | None = None
    last_error: str | None = None
    detail: Detail | None = None
    counts: dict[str, int] | None = None
    nested: dict[str, dict[str, str]] | None = None
    items: list[str] | None = None
    ports: Annotated[list[Port] | None, ListMap("name")] = None
    free: dict[str, Any] | None = None


class Widget(Resource[WidgetSpec, WidgetStatus], api="test.example.com/v1", short_names=["wg"]):
    """A thing to reconcile."""


def widget(name="w", cls=Widget, **spec):
    return cls(metadata={"name": name}, spec=spec)


def fresh_group():
    return f"g{uuid.uuid4().hex[:8]}.example.com"


def variant(edit=lambda version, status: None, **keywords):
    """A Widget in a group of its own, and its CRD after `edit(version, status schema)`."""
    api = f"{fresh_group()}/v1"

    class Own(Resource[WidgetSpec, WidgetStatus], api=api, kind="Widget", **keywords):
        pass

    class Shipped(Resource[WidgetSpec, WidgetStatus], api=api, kind="Widget", external=True, **keywords):
        pass

    crd = crd_of(Own)
    version = crd["spec"]["versions"][0]
    edit(version, version["schema"]["openAPIV3Schema"]["properties"]["status"])
    return Shipped, crd


def stated(obj):
    """The stored status, less what the framework fills in."""
    status = to_dict(obj).get("status") or {}
    return {key: value for key, value in status.items() if key not in ("conditions", "observedGeneration")}


def conditions(obj):
    return {c["type"]: c["status"] for c in (to_dict(obj).get("status") or {}).get("conditions", ())}


def verdict(obj):
    """The message of the Ready condition."""
    return obj.status.condition("Ready").message


def saying(words):
    """A check for `Sandbox.wait`: the Ready condition is there, and has these words.

    A status can exist without it, since the record is written before the verdict.
    """
    return lambda live: "Ready" in conditions(live) and words in verdict(live)
