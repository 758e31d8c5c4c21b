import copy
import json
import subprocess

import pytest
import yaml
from click.testing import CliRunner

from kopfstand.cli.main import main
from kopfstand.manifests.crd.definition import crd_of
from tests.support.widgets import Widget

OLD = crd_of(Widget)
OLD["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] |= {
    "colour": {"type": "string", "enum": ["red", "blue"]},
    "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    "count": {"type": "integer", "maximum": 10},
}


def edited(path, value):
    """`spec.` is the object's, and `crd.` the CRD's. None removes."""
    crd = copy.deepcopy(OLD)
    root, *steps, last = path.split(".")
    node = crd["spec"]
    if root == "spec":
        node = node["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    for step in steps:
        node = node[int(step) if step.isdigit() else step]
    node.pop(last) if value is None else node.update({last: value})
    return crd


def check(*arguments):
    return CliRunner().invoke(main, ["crd-check", *map(str, arguments)])


def compare(tmp_path, new):
    for name, crd in (("old.yaml", OLD), ("new.yaml", new)):
        (tmp_path / name).write_text(yaml.safe_dump(crd))
    return check(tmp_path / "old.yaml", tmp_path / "new.yaml")


@pytest.mark.parametrize(
    ("path", "value", "line"),
    [
        ("spec.properties.mode", None, "v1 .spec.mode: the field was removed"),
        ("spec.properties.names.items.type", "integer", ".spec.names[*]: the type changed"),
        ("spec.required", ["count"], ".spec.count: the field is newly required"),
        ("spec.properties.colour.enum", ["red"], ".spec.colour: the enum lost 'blue'"),
        ("spec.properties.count.maximum", 9, ".spec.count: maximum narrowed from 10 to 9"),
        ("spec.properties.count.exclusiveMaximum", True, ".spec.count: maximum narrowed"),
        ("spec.properties.mode.minLength", 1, ".spec.mode: minLength narrowed"),
        ("spec.properties.free.properties", {"a": {"type": "string"}}, ".spec.free.a: the type changed"),
        ("crd.names.shortNames", None, "the short name wg was removed"),
        ("crd.scope", "Cluster", "the scope changed"),
        ("crd.versions.0.name", "v2", "v1: the version was removed"),
    ],
)
def test_a_breaking_change_is_named(tmp_path, path, value, line):
    result = compare(tmp_path, edited(path, value))
    assert result.exit_code == 1 and line in result.stdout


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("spec.properties.new", {"type": "string"}),
        ("spec.properties.colour.enum", ["red", "blue", "green"]),
        (
            "spec.properties.colour",
            {"type": "string", "nullable": True, "allOf": [{"enum": ["red", "blue"]}]},
        ),
        ("spec.properties.count.maximum", None),
        ("spec.properties.count.type", "number"),
    ],
)
def test_a_widening_passes(tmp_path, path, value):
    assert compare(tmp_path, edited(path, value)).exit_code == 0


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.yaml", lambda crd: f"# note\n---\nkind: Namespace\n---\n{yaml.safe_dump(crd)}---\n".encode()),
        ("a.yml", lambda crd: yaml.safe_dump(crd).replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.yaml", lambda crd: yaml.safe_dump(crd).encode("utf-16")),
        ("a.JSON", lambda crd: json.dumps(crd, indent="\t").encode("utf-8-sig")),
        ("a.json", lambda crd: json.dumps({"kind": "List", "items": [crd]}).encode()),
    ],
)
def test_files_are_read_as_people_save_them(tmp_path, name, save):
    new = edited("spec.properties.mode", None)
    clean = compare(tmp_path, new)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / name).write_bytes(save(new))
    assert check(tmp_path / "old.yaml", tmp_path / "folder").output == clean.output


def test_a_git_revision_is_compared_with_the_tree(tmp_path):
    (tmp_path / "crds").mkdir()
    (tmp_path / "crds" / "w.yaml").write_text(yaml.safe_dump(OLD))
    commit = (
        "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm test"
    )
    subprocess.run(commit, shell=True, cwd=tmp_path, check=True, timeout=60)
    assert check("HEAD", tmp_path / "crds").exit_code == 0
    (tmp_path / "crds" / "w.yaml").write_text(yaml.safe_dump(edited("crd.scope", "Cluster")))
    assert "the scope changed" in check("HEAD", tmp_path / "crds").stdout


@pytest.mark.parametrize(("text", "cause"), [("a: [", "cannot read"), ("a: b", "holds no CRD")])
def test_bad_input_never_passes(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    result = check(tmp_path / "a.yaml", tmp_path / "a.yaml")
    assert result.exit_code == 1 and cause in result.stderr


def test_a_quoted_bound_is_an_error_and_not_a_traceback(tmp_path):
    assert "such as a quoted number" in compare(tmp_path, edited("spec.properties.count.maximum", "9")).stderr
