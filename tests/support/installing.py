"""Installing Kopfstand as users get it."""

import shutil
import subprocess
import sys
import sysconfig
import venv

from tests.support.process import ROOT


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


def requirement_from(origin, folder):
    """What to give pip for the working tree, as a "wheel" or by a "git" URL."""
    source = folder / "source"
    shutil.copytree(ROOT / "operator", source / "operator", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, source)
        [requirement] = folder.glob("*.whl")
    else:
        commit = (
            "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm test"
        )
        run("sh", "-c", commit, cwd=source)
        requirement = f"git+{source.as_uri()}"
    return requirement
