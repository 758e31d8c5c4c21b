"""Kopfstand as users get it: installed outside the checkout."""

import importlib.metadata
import os
import shutil
import sys
import tomllib

import pytest

from tests.support.effort import one_quick
from tests.support.installing import environment_in, install, requirement_from, run
from tests.support.process import BIN, ROOT


@pytest.mark.parametrize("origin", one_quick("wheel", "git"))
async def test_the_example_runs_and_a_new_project_passes_its_tests(sandbox, spawn, tmp_path, origin):
    install(python := environment_in(tmp_path / "venv"), requirement_from(origin, tmp_path))

    kopfstand, example = (
        python.with_name("kopfstand"),
        shutil.copy(ROOT / "examples" / "greeter.py", tmp_path),
    )
    sandbox.cluster.run("kubectl", "apply", "-f", "-", input=run(kopfstand, "crds", example))
    sandbox.cluster.run("kubectl", "wait", "--for=condition=Established", "crd/greetings.demo.example.com")
    spawn(
        [python, "-m", "kopf", "run", "-n", sandbox.namespace, example],
        sandbox.cluster.environment(),
        tmp_path,
    )
    greeting = {"apiVersion": "demo.example.com/v1", "kind": "Greeting", "metadata": {"name": "hello"}}
    assert (await sandbox.ready(await sandbox.apply(greeting)))["status"]["text"] == "Hello, world"

    run(kopfstand, "new", "web-site", cwd=tmp_path)
    project = tmp_path / "web-site"
    run(kopfstand, "generate", "web_site.py", "--crds", "crds", "--chart", "chart", "--check", cwd=project)
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    assert "2 passed" in run(python, "-m", "pytest", cwd=project, env=variables)

    [dependency] = tomllib.loads((project / "pyproject.toml").read_text())["project"]["dependencies"]
    assert dependency.startswith("kopfstand @ ")
    assert f"\nkopf=={importlib.metadata.version('kopf')}\n" in (project / "constraints.txt").read_text()
    install(environment_in(tmp_path / "another"), dependency)


def test_a_new_package_passes_its_tests_installs_and_its_models_start_nothing(tmp_path):
    run(BIN / "kopfstand", "new", "web-site", "--package", cwd=tmp_path)
    project = tmp_path / "web-site"
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST", "MAKE"))}
    assert "2 passed" in run(
        "make", "test", cwd=project, env=variables | {"PATH": f"{BIN}:{variables['PATH']}"}
    )
    python = environment_in(tmp_path / "venv")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", project)
    code = (
        "import sys, web_site.models; print([name for name in sys.modules if name.startswith('web_site.')])"
    )
    assert run(python, "-c", code, env={"PYTHONPATH": str(ROOT / "operator")}) == "['web_site.models']\n"
