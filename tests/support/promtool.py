"""promtool, which conda-forge's Prometheus lacks."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import filelock

from kopfstand.controlplane.binaries import cache_folder


def promtool():
    """The one on the PATH, or else Debian's. That is unpacked into the user's cache, and needs no root."""
    if found := shutil.which("promtool"):
        return found
    with filelock.FileLock(cache_folder() / "promtool.lock"):
        if not (kept := cache_folder() / "promtool").exists():
            assert shutil.which("apt-get"), "put promtool on the PATH"
            with tempfile.TemporaryDirectory() as folder:
                _unpack_into(Path(folder))
                shutil.move(Path(folder) / "usr/bin/promtool", kept)
    return kept


def _unpack_into(folder):
    (folder / "lists").mkdir()
    apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
    subprocess.run([*apt, "update"], capture_output=True)
    # Debian 12 has it in the second package.
    for package in ("promtool", "prometheus"):
        done = subprocess.run([*apt, "download", package], cwd=folder, capture_output=True, text=True)
        if not done.returncode:
            break
    assert not done.returncode, f"put promtool on the PATH, as apt has none: {done.stderr}"
    subprocess.run(["dpkg", "-x", *folder.glob("*.deb"), folder], check=True)
