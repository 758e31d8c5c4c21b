"""`make test-node`. With NODE_FOLDER, the images and the console's log are kept there for another run."""

import os
import shutil
from pathlib import Path

import pytest

from tests.node.guest import PlaneWithNode
from tests.node.images import build_all


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    missing = [
        name for name in ("buildah", "debootstrap", "qemu-system-x86_64", "socat") if not shutil.which(name)
    ]
    assert not missing and os.geteuid() == 0, f"make test-node must run as root, and lacks: {missing}"
    folder = Path(os.environ.get("NODE_FOLDER") or tmp_path_factory.mktemp("node"))
    if not (folder / "images").exists():
        build_all(folder)
    return folder


@pytest.fixture(scope="session")
def cluster(folder):
    with PlaneWithNode(folder) as plane:
        plane.wait_for_the_node()
        yield plane
