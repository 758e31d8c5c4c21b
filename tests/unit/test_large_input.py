"""Input that is large, or that would be once it is spelled out, costs little or is refused at a limit."""

import pytest
from click.testing import CliRunner
from pydantic import create_model

from kopfstand import Model, UsageError
from kopfstand.cli.main import main
from kopfstand.manifests.crd.compatibility import _narrowings
from kopfstand.manifests.crd.definition import crd_of
from kopfstand.manifests.crd.reading import read_documents
from kopfstand.manifests.crd.schema import structural_schema
from kopfstand.manifests.models import module_for
from tests.support.process import SIZER, script
from tests.support.widgets import Widget


def run(*arguments):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments])
    return result.exit_code, result.output


@pytest.mark.parametrize("command", ["models", "crd-check"])
def test_a_huge_file_is_refused_unread(tmp_path, command):
    with (path := tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(33 << 20)
    code, output = run(command, *[path] * (1 + (command == "crd-check")))
    assert code and "larger than 32 MiB" in output


def test_a_document_with_too_many_values_is_refused_before_it_is_built():
    with pytest.raises(UsageError, match="500,000 in a document"):
        read_documents("big.yaml", b"- {a: b}\n" * 200_000)


def test_thousands_of_clashing_names_give_a_module_of_linear_size():
    crd, names = crd_of(Widget), ["f" + f"{n:012b}".translate({48: "-", 49: "_"}) for n in range(3000)]
    fields = {
        name: {"type": "object", "properties": {f"a{n}": {"type": "string"}}} for n, name in enumerate(names)
    }
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] = fields
    source = module_for([crd])
    assert len(source) < 200 * len(names) and compile(source, "made", "exec")


def test_two_enums_are_compared_without_comparing_each_pair_of_values():
    class Counted(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Counted.comparisons += 1
            return str.__eq__(self, other)

    old, new = ({"type": "string", "enum": [Counted(n) for n in range(size)]} for size in (2000, 1999))
    assert list(_narrowings(old, new)) == ["the enum lost '1999'"] and Counted.comparisons < 10_000


def test_models_that_each_hold_the_last_twice_are_refused():
    model = create_model("M0", __base__=Model, a=(str, ""))
    for number in range(1, 18):
        model = create_model(f"M{number}", __base__=Model, a=(model | None, None), b=(model | None, None))
    with pytest.raises(UsageError, match="over 75,000 fields"):
        structural_schema(model, "spec")


@pytest.mark.parametrize("command", ["generate", "verify"])
def test_code_that_exits_while_it_is_imported_fails_a_check(tmp_path, command):
    path = script(tmp_path, SIZER + "raise SystemExit(0)")
    (example := tmp_path / "example.yaml").write_text("a: b")
    code, output = run(
        command, path, *(["--check", "--crds", tmp_path] if command == "generate" else [example])
    )
    assert code and "exited with 0 while it was imported" in output
