"""The public surface is a promise, and the manual covers it."""

import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

import kopfstand
import kopfstand.testing
from kopfstand.cache.cache import Cache
from kopfstand.cli import main
from kopfstand.declarations.operator import Declarations
from kopfstand.model import names
from kopfstand.runtime.census import Census
from kopfstand.telemetry.metrics import Metrics
from tests.support.docs import ENTRIES, EXAMPLES
from tests.support.process import ROOT
from tools import api_page

VALUES = yaml.safe_load((ROOT / "operator/kopfstand/manifests/chart/source/values.yaml").read_text())

COMMANDS = {name: main.main.get_command(None, name) for name in main.COMMANDS}


def parameters(function):
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name not in ("self", "cls")
    ]
    return re.sub(r"<function .*?>(?=[,)])", "...", str(inspect.Signature(bare)))


def described(name, value):
    if not inspect.isclass(value):
        yield name + parameters(value)
        return
    ours = [base for base in value.__mro__ if base.__module__.startswith("kopfstand")]
    made = (
        any("__init__" in vars(base) for base in ours)
        and name not in api_page.GIVEN
        and not issubclass(value, BaseModel)
    )
    yield name + (parameters(value.__init__) if made else "")
    members = {*vars(value), *inspect.get_annotations(value)} - {"model_config", "model_post_init"}
    for member in sorted(member for member in members if not member.startswith("_")):
        function = vars(value).get(member)
        yield f"{name}.{member}" + (parameters(function) if inspect.isfunction(function) else "")


def dotted(values, prefix=""):
    for key, value in values.items():
        opened = (
            isinstance(value, dict)
            and value
            and key not in ("resources", "podSecurityContext", "securityContext")
        )
        yield from dotted(value, f"{prefix}{key}.") if opened else [prefix + key]


def options(command):
    return [name for parameter in command.params for name in parameter.opts if name.startswith("-")]


def metrics():
    found = [
        *Metrics().registry.collect(),
        *Census(Declarations("any"), Cache(Declarations("any")), list).collect(),
    ]
    return [m.name + "_total" * (m.type == "counter") for m in found if not m.name.startswith("process_")]


def surface():
    for module in (kopfstand, kopfstand.testing):
        for name in module.__all__:
            yield from (f"{module.__name__}.{line}" for line in described(name, getattr(module, name)))
    yield "class keywords " + parameters(kopfstand.Resource.__init_subclass__)
    for name, command in sorted(COMMANDS.items()):
        yield from (f"command {name} {option}".strip() for option in ("", *options(command)))
    yield from (f"value {name}" for name in dotted(VALUES))
    yield from (f"metric {name}" for name in metrics())
    yield from (
        f"stored {value}"
        for name, value in vars(names).items()
        if name.endswith(("TION", "_LABEL", "_FIELD", "_MANAGER")) and isinstance(value, str)
    )
    yield from (f"stored {names.finalizer_of(name)}" for name in ("greeter", "My Operator"))


def test_the_surface_is_as_promised():
    assert list(surface()) == Path(__file__).with_name("surface.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("api", [*kopfstand.__all__, *kopfstand.testing.__all__]),
        ("settings", list(kopfstand.Settings.model_fields)),
        ("chart", [part for name in dotted(VALUES) if "settings." not in name for part in name.split(".")]),
        ("cli", [*COMMANDS, *(o for c in COMMANDS.values() for o in options(c) if "--" in o)]),
        ("production", metrics()),
    ],
)
def test_the_reference_names_all_of_it(page, words):
    code = " ".join(re.findall("`([^`\n]+)`", (ROOT / "docs" / f"{page}.md").read_text()))
    assert [word for word in words if not re.search(rf"(?<!\w){word}\b", code)] == []


def test_the_api_page_is_the_one_that_the_docstrings_give():
    assert api_page.PAGE.read_text() == api_page.page(), "run `make docs`"


def test_every_public_name_is_explained():
    explained = {entry.name: entry.parts for entry in ENTRIES}
    assert [name for name, parts in explained.items() if not parts[""].endswith(".")] == []
    for line in surface():
        if match := re.fullmatch(r"kopfstand(?:\.testing)?\.([A-Z]\w+)\.(\w+)", line):
            owner, member = match.groups()
            # A setting has its description in its field, and `permanent` is explained once, on ApiError.
            if f"{owner}.{member}" not in explained and owner != "Settings" and member != "permanent":
                assert f"\n{member}: " in "\n" + explained[owner].get("Attributes", ""), line


def test_each_declaration_and_each_member_of_the_context_has_an_example():
    wanted = {entry.name for entry in ENTRIES if entry.name.startswith(("Operator.", "Context."))}
    assert wanted - EXAMPLES.keys() == {"Operator.name"}


def test_the_manual_stays_short():
    pages = [page for page in ROOT.glob("docs/*.md") if page.name != "api.md"]
    assert sum(len(page.read_text().split()) for page in pages) <= 24_000


def test_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / file if file else page).read_bytes().decode(errors="replace")
            headings = re.findall("^#+ (.*)", text, re.MULTILINE)
            assert anchor in [
                "",
                *(re.sub(r"[^\w ]", "", text).lower().replace(" ", "-") for text in headings),
            ]


@pytest.mark.parametrize(
    "entry", [each for each in ENTRIES if "Args" in each.parts], ids=lambda each: each.name
)
def test_each_argument_in_a_docstring_is_real_and_has_its_own_sentences(entry):
    function = entry.value.__init__ if inspect.isclass(entry.value) else entry.value
    real = {*inspect.signature(function).parameters, *getattr(entry.value, "model_fields", ())}
    if entry.name == "Resource":
        real = {*inspect.signature(entry.value.__init_subclass__).parameters}
    for row in re.split(r"\n(?=\S)", entry.parts["Args"]):
        name, _, text = " ".join(row.split()).partition(": ")
        assert name in real and text.endswith("."), row
        assert not any(re.search(rf"(?<![`\w]){other}: ", text) for other in real), row


def test_the_architecture_names_every_stored_name_and_only_files_that_exist():
    text = (ROOT / "docs" / "architecture.md").read_text()
    stored = [line.split()[1] for line in surface() if line.startswith("stored ")]
    ours = [name for name in stored if "kopfstand" in name and not re.search("greeter|my-operator", name)]
    assert [name for name in ours if name not in text.partition("## What is stored")[2]] == []
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", text)
    assert [
        path
        for path in paths
        if not any((base / path).exists() for base in (ROOT, ROOT / "operator/kopfstand"))
    ] == []


def test_the_chart_has_the_projects_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((ROOT / "deploy/chart/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version, "run `make manifests`"


def test_the_help_has_the_first_sentence_of_each_command():
    assert {name: each.get_short_help_str(200) for name, each in COMMANDS.items()} == {
        name: each[1] for name, each in main.COMMANDS.items()
    }


@pytest.mark.parametrize("module", ["kopfstand.cli.main", "kopfstand.testing.fixtures"])
def test_the_command_and_the_plugin_start_without_the_framework(module):
    code = (
        f"import sys, {module}; print(sorted({{'kopf', 'aiohttp', 'kubernetes_asyncio', 'pydantic'}} & "
        "sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
