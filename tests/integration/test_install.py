"""Kopfstand as users get it: installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv

import pytest

from tests.support.process import BIN, ROOT


def run(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment_in(folder):
    """A new one that borrows our dependencies. Their folder's .pth files, and so this checkout, stay out."""
    venv.create(folder)
    [site] = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin" / "python"


def install(python, requirement):
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "-I", requirement)
    assert run(python, "-c", "import kopfstand; print(kopfstand.__file__)").startswith(str(python.parents[1]))


@pytest.mark.parametrize("origin", ["wheel", "git"])
async def test_the_example_runs_and_a_new_project_passes_its_tests(sandbox, spawn, tmp_path, origin):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "operator", source / "operator", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        [requirement] = tmp_path.glob("*.whl")
    else:
        commit = (
            "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm test"
        )
        run("sh", "-c", commit, cwd=source)
        requirement = f"git+{source.as_uri()}"
    install(python := environment_in(tmp_path / "venv"), requirement)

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
