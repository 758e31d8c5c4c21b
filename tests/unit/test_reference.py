"""The reference pages of `kopfstand generate --docs`."""

from typing import Annotated, Literal

from click.testing import CliRunner
from pydantic import Field

from kopfstand import ListMap, Model, Resource
from kopfstand.cli.main import main
from kopfstand.manifests.crd.definition import crd_of
from kopfstand.manifests.reference import page_for
from tests.support.process import ROOT


class Port(Model):
    name: str = Field(pattern="^(a|b)`$")
    number: int = Field(default=80, gt=0)


class Spec(Model):
    mode: Literal["fast", "safe"] = "safe"
    """One | two <script> [link](x)

    and `a|b`."""
    ports: Annotated[list[Port], ListMap("name"), Field(max_length=4)]
    limits: dict[str, Port] = {}
    side: Literal["left", "right"] | None = None


class Door(Resource[Spec], api="docs.example.com/v1"): ...


def test_each_field_has_one_row_and_the_authors_text_stays_text():
    rows = {
        line.split("`")[1]: line for line in page_for(crd_of(Door)).splitlines() if line.startswith("| `")
    }
    assert rows["spec.mode"] == (
        r'| `spec.mode` | string | `"safe"` | One \| two \<script\> \[link\](x) and `a\|b`. '
        'One of `"fast"`, `"safe"`. |'
    )
    assert "| list of object | **required** |" in rows["spec.ports"] and "`name`" in rows["spec.ports"]
    assert r"`` ^(a\|b)`$ ``" in rows["spec.ports[].name"]
    assert "| `80` | More than 0." in rows["spec.limits.*.number"]
    assert 'One of `"left"`, `"right"`' in rows["spec.side"]


def test_pages_are_checked_and_tidied_beside_the_authors_own(tmp_path):
    def generate(name, *flags):
        arguments = ["generate", str(ROOT / "examples" / name), "--docs", str(tmp_path), *flags]
        return CliRunner().invoke(main, arguments).exit_code

    (tmp_path / "index.md").write_text("Mine.")
    assert (generate("greeter.py", "--check"), generate("greeter.py"), generate("greeter.py", "--check")) == (
        1,
        0,
        0,
    )
    assert generate("vault_with_a_bug.py") == 0
    assert sorted(path.name.partition(".")[0] for path in tmp_path.iterdir()) == ["index", "vaults"]
