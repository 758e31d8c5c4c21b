"""The control plane's programs, fetched from conda-forge on first use."""

import asyncio
import concurrent.futures
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import filelock
import platformdirs

DEFAULT_VERSION = "1.34"
_ELSE = (
    "Put helm on the PATH, and set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver and kubectl. "
    "Tests can also use the cluster that KOPFSTAND_TEST_KUBECONFIG names."
)


class ControlPlaneError(Exception):
    """The control plane could not be fetched or started."""


def program(name: str, version: str | None = None) -> Path:
    """One of etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubectl and helm."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        if found := shutil.which(name, path=assets) or shutil.which(name):
            return Path(found)
        raise ControlPlaneError(f"{name} is neither in KUBEBUILDER_ASSETS ({assets}) nor on the PATH")
    version = version or os.environ.get("KOPFSTAND_TEST_KUBERNETES") or DEFAULT_VERSION
    if not re.fullmatch(r"1\.\d+(\.\d+)?", version):
        raise ControlPlaneError(f"{version!r} is not a Kubernetes version, like {DEFAULT_VERSION}")
    packages = [
        f"kubernetes-server {version}.*",
        f"kubernetes-client {version}.*",
        "etcd",
        "kubernetes-helm 4.*",
    ]
    return fetched(f"kubernetes-{version}", packages) / name


def helm() -> Path:
    """The helm on the PATH, or else one that is fetched without the control plane."""
    found = shutil.which("helm") or shutil.which("helm", path=os.environ.get("KUBEBUILDER_ASSETS", ""))
    return Path(found) if found else fetched("helm", ["kubernetes-helm 4.*"]) / "helm"


def cache_folder() -> Path:
    """Where we keep what can be made again."""
    return platformdirs.user_cache_path("kopfstand")


def fetched(label: str, packages: Sequence[str]) -> Path:
    """The `bin` folder of `packages`, in the user's cache."""
    cache = cache_folder()
    prefix = cache / label
    complete = prefix / ".complete"
    if not complete.exists():
        with filelock.FileLock(cache / f"{label}.lock"):
            if not complete.exists():
                print(f"Fetching {label} into {prefix} (once).", file=sys.stderr)
                # In a thread, since the caller may be inside an event loop.
                with concurrent.futures.ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, _install(packages, prefix)).result()
                complete.touch()
    return prefix / "bin"


async def _install(packages: Sequence[str], prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise ControlPlaneError(
            "fetching the control plane needs py-rattler: install Kopfstand's `test` extra"
        ) from None
    try:
        records = await rattler.solve(
            ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=True)
    # Its errors have no common base.
    except Exception as error:
        raise ControlPlaneError(
            f"cannot fetch {', '.join(packages)} from conda-forge: {error}\n"
            f"It may not be built for this platform. {_ELSE}"
        ) from None


# `make demo` runs this file before most of Kopfstand's dependencies are installed. The Makefile names those
# that it may import.
if __name__ == "__main__":
    try:
        program("kube-apiserver")
    except ControlPlaneError as failure:
        sys.exit(str(failure))
