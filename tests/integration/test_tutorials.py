"""Both tutorials run as they are typed, outside the checkout, from a wheel and from a git URL."""

import itertools
import os
import re

import pytest

from tests.support.effort import one_quick
from tests.support.installing import environment_in, install, requirement_from, run
from tests.support.process import BIN, ROOT

# What the output of each must show.
SHOWN = {
    "tutorial": ["3 passed", r"\+ ConfigMap default/sample \(create\)", r"sample +12 +True"],
    "tutorial-database": ["1 passed", r"No finding in [1-9]", "Bucket", "upgrade", "stop"],
}


def typed(page):
    """From after its `pip install`. The shell that it opens reads on from the same input."""
    text = (ROOT / "docs" / f"{page}.md").read_text()
    steps = re.findall(r"(?:`(\S+)`:\n\n)?^```(sh|python)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    return "".join(
        code if kind == "sh" else f"cat > {file} <<'END'\n{code}END\n" for file, kind, code in steps
    )


@pytest.mark.parametrize(
    ("page", "origin"),
    one_quick(*itertools.product(SHOWN, ["git", "wheel"])),
)
def test_a_tutorial_runs_to_its_end(tmp_path, page, origin):
    install(python := environment_in(tmp_path / "venv"), requirement_from(origin, tmp_path))
    for tool in ("pytest", "kopf"):
        source = (BIN / tool).read_text().partition("\n")[2]
        python.with_name(tool).write_text(f"#!{python}\n{source}")
        python.with_name(tool).chmod(0o755)
    (empty := tmp_path / "empty").mkdir()
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTEST", "MAKE", "PYTHONPATH"))
    }
    environment = inherited | {"PATH": f"{python.parent}:{os.environ['PATH']}", "SHELLOPTS": "errexit"}
    output = run("bash", input=typed(page), cwd=empty, env=environment)
    assert [words for words in SHOWN[page] if not re.search(words, output)] == [], output
