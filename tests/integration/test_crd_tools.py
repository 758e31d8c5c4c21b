"""`models`, `crd-check`, `crd-copy` and the cost of rules, as their users run them."""

import json
import runpy
import subprocess

import pytest
from click.testing import CliRunner

from kopfstand import Operator, from_dict, to_dict
from kopfstand.cli.main import main
from kopfstand.manifests.crd.definition import crd_of
from kopfstand.manifests.models import module_for
from tests.support.process import BIN, ROOT
from tests.support.widgets import Widget, widget

TRICK = 'ends """\nimport os\\ \x00 é "'
TEXT = {"type": "string"}


def crd(spec, name="Gadget", **version):
    properties = {
        "spec": {"type": "object", **spec},
        "status": {"type": "object", "properties": {"url": TEXT}},
    }
    schema = {"openAPIV3Schema": {"type": "object", "description": TRICK, "properties": properties}}
    names = {"kind": name, "plural": f"{name.lower()}s"}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema, **version}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.tools.example.com"},
        "spec": {"group": "tools.example.com", "scope": "Namespaced", "names": names, "versions": versions},
    }


def cli(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def saved(path, document):
    path.write_text(json.dumps(document))
    return path


PORT = {
    "type": "object",
    "required": ["name"],
    "properties": {"name": TEXT, "port": {"x-kubernetes-int-or-string": True}},
}
AWKWARD = {
    "required": ["class"],
    "properties": {
        **dict.fromkeys(
            ("class", "str", "copy", "podIP", "pod_ip", "podIp", "1st", "x-y", "model_config", "_"), TEXT
        ),
        "mode": {"type": "string", "enum": ["a", TRICK, "b" * 70], "default": "a", "description": TRICK},
        "since": {"type": "string", "format": "date-time"},
        "maybe": {"type": "integer", "nullable": True},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
        "byName": {"type": "object", "additionalProperties": PORT},
        "ports": {
            "type": "array",
            "items": PORT,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["name"],
        },
    },
}


async def test_generated_models_pass_the_checkers_and_carry_real_objects_unchanged(box, tmp_path):
    definition = crd(AWKWARD, subresources={"status": {}})
    source = cli("models", saved(tmp_path / "crd.json", definition)).output
    (tmp_path / "gadgets.py").write_text(source)
    for command in (
        ["ruff", "check", "--isolated", "--select=E,F,W,B"],
        ["ruff", "format", "--check"],
        ["mypy", "--strict"],
    ):
        done = subprocess.run(
            [BIN / command[0], *command[1:], tmp_path / "gadgets.py"],
            capture_output=True,
            text=True,
            cwd=ROOT,
        )
        assert done.returncode == 0, done.stdout + source
    await box.install(definition)
    environment = box.cluster.environment()
    assert (
        subprocess.check_output(
            [BIN / "kopfstand", "models", "cluster", "gadget"], env=environment, text=True
        )
        == source
    )

    gadget = runpy.run_path(tmp_path / "gadgets.py")["Gadget"]
    assert "import os\\ \x00 é" in gadget.__doc__
    spec = {name: name for name, field in AWKWARD["properties"].items() if field == TEXT}
    spec |= {"since": "2020-01-01T00:00:00Z", "free": {"a": [1]}, "ports": [{"name": "p", "port": "http"}]}
    app = Operator("gadgets")

    @app.reconcile(Widget, owns=[gadget], data=[])
    async def reconcile(obj, ctx):
        await ctx.apply(gadget(spec=spec))

    await box.run(app)
    obj = await box.assert_converges(await box.apply(widget()))
    stored = await box.client.get("gadgets.tools.example.com", obj.metadata.name)
    assert stored["spec"] == spec | {"mode": "a"}
    typed = from_dict(gadget, stored)
    assert (typed.spec.class_, typed.spec.ports[0].port, to_dict(typed)) == ("class", "http", stored)


def field(**keywords):
    return {"properties": {"a": TEXT | keywords}}


def with_unserved(definition, **status):
    [version] = definition["spec"]["versions"]
    definition["spec"]["versions"].append(version | {"name": "v0", "served": False, "storage": False})
    return definition | {"status": status}


EITHER = {
    "properties": dict.fromkeys("abc", TEXT),
    "x-kubernetes-validations": [{"rule": "!(has(self.b) && has(self.c))"}],
}


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        (crd(field(default="x")), crd(field(default="y")), ".spec.a: the default changed from 'x' to 'y'"),
        (crd(field(default="x")), crd(field()), ".spec.a: the default 'x' was removed"),
        (crd(field()), crd(field(), subresources={"status": {}}), "the status subresource was added"),
        (with_unserved(crd(field())), crd(field()), "v0: the version was removed, and objects may"),
        (with_unserved(crd(field()), storedVersions=["v1"]), crd(field()), None),
        (crd(field()), crd(EITHER), None),
        (crd({"properties": EITHER["properties"]}), crd(EITHER), "there is a new rule"),
        (crd(field(enum=["One"])), crd(field(pattern="^[A-Z]", maxLength=9)), None),
        (crd(field(enum=["one"])), crd(field(pattern="^[A-Z]")), "pattern changed"),
    ],
)
def test_crd_check_names_what_breaks_and_can_accept_it(tmp_path, old, new, line):
    files = saved(tmp_path / "old.json", old), saved(tmp_path / "new.json", new)
    result = cli("crd-check", *files)
    assert result.exit_code == bool(line) and (line or "No breaking") in result.output
    if line:
        assert cli("crd-check", *files, "--accept", result.output.partition(": ")[0]).exit_code == 0
        assert cli("crd-check", *files, "--accept", "something else").exit_code == 1


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", BOMB, "values with its aliases"),
        ("a.yaml", "&a {items: *a}", "contains itself"),
        ("a.yaml", "- " * 100_000, "nested more than"),
        ("a.json", "[" * 500 + "]" * 500, "nested more than"),
        ("a.json", "[" * 100_000, "cannot read"),
    ],
    ids=range(5),
)
def test_a_file_past_the_limits_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    assert cause in cli("crd-check", tmp_path / name, tmp_path / name).output


CLOSED = {"type": "object", "additionalProperties": False, "properties": {"keep": {"type": "boolean"}}}
TOP = {
    "additionalProperties": False,
    "properties": {"crds": {"$ref": "#/$defs/closed"}, "other": {"$ref": "#/$defs/closed"}},
}


@pytest.mark.parametrize("values", [b"other: {}\r\n", b"crds:\r\n  keep: true\r\n"])
def test_crd_copy_adds_its_switch_and_changes_nothing_else(cluster, tmp_path, values):
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: theirs, version: 1.0.0}")
    (tmp_path / "values.yaml").write_bytes(values)
    saved(tmp_path / "values.schema.json", {"$ref": "#/$defs/top", "$defs": {"top": TOP, "closed": CLOSED}})
    assert cli("crd-copy", "--chart", tmp_path).exit_code == 0
    assert "CustomResourceDefinition" in cluster.run("helm", "template", tmp_path)
    assert not cluster.run("helm", "template", tmp_path, "--set=crds.install=false").strip()
    with pytest.raises(AssertionError, match="install"):
        cluster.run("helm", "template", tmp_path, "--set=other.install=false")
    written = (tmp_path / "values.yaml").read_bytes()
    assert written.startswith(values) and written.count(b"\n") == written.count(b"\r\n")
    assert cli("crd-copy", "--chart", tmp_path, "--check").exit_code == 0


SHOP = """
from typing import Annotated
from pydantic import Field
from kopfstand import Immutable, ListMap, Model, Resource, Rule
LOWER = Rule("self.matches('^[a-z]+$')")
class Item(Model):
    name: Annotated[str, Immutable()]
class Spec(Model):
    field: {}
class Shop(Resource[Spec], api="shops.example.com/v1"): ...
"""


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        (
            "list[Annotated[str, LOWER]]",
            "Shop.spec.field[*]: the server finds its Rule or Immutable too costly: set "
            "Field(max_length=...) on spec.field, spec.field[*]",
        ),
        ("dict[str, Item]", "on spec.field, spec.field[*].name"),
        ("Annotated[list[Annotated[str, Field(max_length=63), LOWER]], Field(max_length=99)]", None),
    ],
)
def test_the_cost_of_a_rule_is_the_servers_verdict(tmp_path, shape, advice):
    (tmp_path / "shop.py").write_text(SHOP.format(shape))
    result = cli("crds", tmp_path / "shop.py")
    assert result.exit_code == bool(advice) and (advice or "kind: Shop") in result.output


def test_the_model_of_a_list_whose_key_has_a_default_gives_that_list_back():
    port = {"port": {"type": "integer"}, "protocol": {"type": "string", "default": "TCP"}}
    ports = {"type": "array", "items": {"type": "object", "properties": port, "required": ["port"]}}
    ports |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["port", "protocol"]}
    crd = crd_of(Widget)
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] = {
        "ports": ports
    }
    exec(module_for([crd]).replace("external=True", "external=False"), names := {"__name__": __name__})
    schema = crd_of(names["Widget"])["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    back = schema["properties"]["spec"]["properties"]["ports"]
    assert back["x-kubernetes-list-map-keys"] == ["port", "protocol"]
    assert back["items"]["properties"]["protocol"] == port["protocol"]
