"""Samples as people save them, and authors' code that prints or exits."""

import json
import sys

import pytest
import yaml
from click.testing import CliRunner

from kopfstand import UsageError
from kopfstand.cli.main import main
from kopfstand.cli.samples import objects_in
from kopfstand.manifests.crd.reading import read_documents
from tests.support.process import ROOT

CLEAN = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "b"}}
OF_THE_SERVER = {
    "uid": "1",
    "resourceVersion": "7",
    "creationTimestamp": "2020-01-01T00:00:00Z",
    "managedFields": [{}],
}
EXPORTED = CLEAN | {"metadata": CLEAN["metadata"] | OF_THE_SERVER}


@pytest.mark.parametrize(
    "saved", [EXPORTED, {"apiVersion": "v1", "kind": "List", "items": [EXPORTED]}, [CLEAN]]
)
def test_what_kubectl_has_printed_is_the_same_sample(tmp_path, saved):
    (path := tmp_path / "sample.yaml").write_text(json.dumps(saved))
    assert objects_in(path) == [CLEAN]


@pytest.mark.parametrize(
    "typo",
    [
        {"metadata": "name:a"},
        {"metadata": {"name": 1}},
        {"metadata": {"name": "a", "namespace": []}},
        {"kind": ["A"]},
    ],
)
def test_a_typo_in_a_sample_is_named(tmp_path, typo):
    (path := tmp_path / "sample.yaml").write_text(json.dumps(CLEAN | typo))
    with pytest.raises(UsageError, match=f"sample.yaml.*{next(iter(typo))}"):
        objects_in(path)


def test_what_an_import_prints_stays_out_of_the_output(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (path := tmp_path / "chatty.py").write_text((ROOT / "examples/greeter.py").read_text() + "print('hello')")
    assert yaml.safe_load(CliRunner().invoke(main, ["crds", str(path)]).stdout)["kind"]


@pytest.mark.parametrize("code", [0, 1])
def test_an_exit_of_the_authors_code_is_neither_a_pass_nor_a_finding(tmp_path, monkeypatch, code):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr("kopfstand.cli.verify.end_in_order_on_signals", lambda: None)
    (tmp_path / "exits.py").write_text(f"raise SystemExit({code})")
    words = [
        "verify",
        f"{ROOT}/examples/greeter.py",
        f"{ROOT}/examples/greeting.yaml",
        "--observe=exits:state",
    ]
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 2 and f"exited with {code}" in result.stderr


def test_release_refuses_an_empty_name():
    result = CliRunner().invoke(main, ["release", "greeting/", "--operator=a", "-y", "--kubeconfig=absent"])
    assert result.exit_code == 2 and "is not KIND/NAME" in result.stderr


def test_files_are_read_as_kubectl_reads_them():
    assert read_documents("a.yaml", b"{port: 22:22, size: 0x10}") == [{"port": "22:22", "size": 16}]
    assert read_documents("a.json", b'{"a": 1}\n{"b": 2}\n') == [{"a": 1}, {"b": 2}]
    for name, content in (("a.yaml", b"a: .nan"), ("a.json", b'{"a": NaN}')):
        with pytest.raises(UsageError, match="no number"):
            read_documents(name, content)
